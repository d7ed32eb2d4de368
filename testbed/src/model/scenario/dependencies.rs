//! Resolves the `after` of flows and barriers, and checks that each of them can start.
//!
//! Flows and barriers are numbered together, the flows first.

use super::check::{LocatedError, check_names};
use super::{Name, Scenario};
use foldhash::HashMap;
use spillway::Error;
use spillway::document::suggest;

/// How far a flow has got. A barrier reaches all three stages at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Each packet has left the sender once.
    Sent,
    Received,
    Acknowledged,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Sent, Self::Received, Self::Acknowledged];

    /// What follows a flow's name in `after`.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Sent => ".sent",
            Self::Received => ".received",
            Self::Acknowledged => "",
        }
    }
}

/// A flow or a barrier starts when `needed` of the stages in `after` have been reached.
#[derive(Debug, Clone, Default)]
pub(crate) struct Wait {
    pub after: Vec<(usize, Stage)>,
    pub needed: usize,
}

impl Scenario {
    pub(super) fn resolve_waits(&self) -> Result<Vec<Wait>, LocatedError> {
        let flows = self.flows.iter().map(|it| (it.name.as_ref(), &it.after, it.wait_for));
        let barriers = self.barriers.iter().map(|it| (Some(&it.name), &it.after, it.wait_for));
        let all = Vec::from_iter(flows.chain(barriers));
        check_names(all.iter().filter_map(|(name, ..)| *name))?;
        let named = all.iter().enumerate().filter_map(|(i, it)| Some((&it.0?.get_ref()[..], i)));
        let numbers = HashMap::from_iter(named);
        let mut waits = Vec::new();
        for (i, (name, after, wait_for)) in all.iter().enumerate() {
            let needed = wait_for.unwrap_or(after.len());
            if needed > after.len() {
                let at = name.unwrap_or_else(|| &self.flows[i].from).span();
                let error = Error::new(format!("this waits for {needed} of {} names", after.len()));
                return Err((at, error.fix("lower `wait_for`, or add to `after`")));
            }
            let after = after.iter().map(|name| resolve(name, &numbers));
            waits.push(Wait { after: after.collect::<Result<_, _>>()?, needed });
        }
        if let Some(stuck) = Wait::first_stuck(&waits) {
            let error =
                Error::new("this can never start, because what it waits for forms a circle");
            return Err((all[stuck].1[0].span(), error.fix("take a name out of an `after`")));
        }
        Ok(if waits.iter().all(|it| it.needed == 0) { Vec::new() } else { waits })
    }
}

fn resolve(name: &Name, numbers: &HashMap<&str, usize>) -> Result<(usize, Stage), LocatedError> {
    let text = name.get_ref();
    let with_stage =
        |stage: Stage| Some((*numbers.get(text.strip_suffix(stage.suffix())?)?, stage));
    Stage::ALL.into_iter().find_map(with_stage).ok_or_else(|| {
        let mut known = Vec::from_iter(numbers.keys());
        known.sort();
        let fix = match text.split_once('.') {
            Some((flow, _)) if numbers.contains_key(flow) => {
                format!("write `{flow}`, `{flow}.sent` or `{flow}.received`")
            }
            _ => suggest(text, known),
        };
        (name.span(), Error::new(format!("there is no flow or barrier `{text}`")).fix(fix))
    })
}

impl Wait {
    /// Lists the entries of `waits` that can start, each after those that let it start.
    pub fn order(waits: &[Self]) -> Vec<usize> {
        let mut waiters = vec![Vec::new(); waits.len()];
        for (waiter, wait) in waits.iter().enumerate() {
            wait.after.iter().for_each(|&(awaited, _)| waiters[awaited].push(waiter));
        }
        let mut left = Vec::from_iter(waits.iter().map(|it| it.needed as isize));
        let mut order = Vec::from_iter((0..waits.len()).filter(|&it| left[it] == 0));
        let mut next = 0;
        while let Some(&started) = order.get(next) {
            for &waiter in &waiters[started] {
                left[waiter] -= 1;
                order.extend((left[waiter] == 0).then_some(waiter));
            }
            next += 1;
        }
        order
    }

    /// The first of `waits` that would never start, even if all that do start finish.
    pub fn first_stuck(waits: &[Self]) -> Option<usize> {
        let mut starts = vec![false; waits.len()];
        Self::order(waits).into_iter().for_each(|entry| starts[entry] = true);
        starts.iter().position(|starts| !starts)
    }
}
