//! Advances PSNs on each loop of a replay, so that a looped flow looks like one long flow.

use crate::flow_limit::FlowLimit;
use foldhash::HashMap;
use spillway::Result;
use spillway::wire::{Address, Encapsulation, Flow, Opcode, Psn, Roce, reseal};

/// The bytes that one flow takes in all the maps that calculate its PSN step.
const FLOW_BYTES: u64 = 512;

/// The PSNs that a flow uses in one loop.
#[derive(Clone, Copy)]
struct PsnRange {
    lowest: Psn,
    len: u32,
}

impl PsnRange {
    fn include(&mut self, other: Self) {
        let offset = other.lowest.since(self.lowest);
        let end = (offset + other.len as i32).max(self.len as i32);
        *self = Self {
            lowest: if offset < 0 { other.lowest } else { self.lowest },
            len: (end - offset.min(0)) as u32,
        };
    }

    fn contains(self, psn: Psn) -> bool {
        (0..self.len as i32).contains(&psn.since(self.lowest))
    }
}

/// The PSNs that each flow has been seen to use.
pub(super) struct PsnRanges {
    by_flow: HashMap<Flow, PsnRange>,
    limit: FlowLimit,
}

/// The amount that is added to each flow's PSNs on each loop.
#[derive(Default)]
pub(super) struct PsnSteps(HashMap<Flow, u32>);

impl PsnRanges {
    pub fn new() -> Self {
        Self { by_flow: HashMap::default(), limit: FlowLimit::new(FLOW_BYTES) }
    }

    pub fn add(&mut self, frame: &[u8]) -> Result<()> {
        if let Some(roce) = numbered(frame) {
            let one = PsnRange { lowest: roce.psn, len: 1 };
            self.by_flow.entry(roce.flow()).or_insert(one).include(one);
        }
        self.limit.check(self.by_flow.len())
    }

    pub fn take_steps(&mut self) -> PsnSteps {
        let mut ranges = std::mem::take(&mut self.by_flow);
        // Responses carry their requests' PSNs, so both must move together. No header links the two
        // flows; they are matched by their hosts and by overlapping PSNs.
        let mut requests: HashMap<(Address, Address), Vec<Flow>> = HashMap::default();
        let (responses, others): (Vec<Flow>, Vec<Flow>) =
            ranges.keys().partition(|flow| flow.is_response);
        others.into_iter().for_each(|flow| {
            requests.entry((flow.source, flow.destination)).or_default().push(flow)
        });
        let mut request_of: HashMap<Flow, Flow> = HashMap::default();
        for response in responses {
            let range = ranges[&response];
            let candidates =
                requests.get(&(response.destination, response.source)).into_iter().flatten();
            if let Some(&request) =
                candidates.filter(|request| ranges[*request].contains(range.lowest)).min()
            {
                ranges.entry(request).and_modify(|it| it.include(range));
                request_of.insert(response, request);
            }
        }
        PsnSteps(
            ranges
                .keys()
                .map(|flow| (*flow, ranges[request_of.get(flow).unwrap_or(flow)].len))
                .collect(),
        )
    }
}

impl PsnSteps {
    pub fn of(&self, frame: &[u8]) -> u32 {
        numbered(frame).and_then(|roce| self.0.get(&roce.flow()).copied()).unwrap_or(0)
    }
}

/// Adds `step` to the frame's PSN, and recalculates its ICRC.
pub(super) fn advance(frame: &mut [u8], step: u32) {
    if step > 0
        && let Ok((encap, mut roce)) = Encapsulation::with_roce(frame)
    {
        roce.set_psn(roce.psn + step, &mut frame[encap.start..]);
        reseal(&encap, &roce, frame);
    }
}

fn numbered(frame: &[u8]) -> Option<Roce> {
    Encapsulation::with_roce(frame)
        .ok()
        .map(|(_, roce)| roce)
        .filter(|roce| roce.opcode != Opcode::CNP)
}
