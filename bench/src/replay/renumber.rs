//! Moving PSNs on with each loop, so that a looped flow reads as one long flow.

use super::playlist::Item;
use foldhash::HashMap;
use spillway::wire::{Address, Envelope, Flow, Opcode, Psn, Roce, reseal};

/// The PSNs that a flow uses in one loop.
#[derive(Clone, Copy)]
struct Span {
    lowest: Psn,
    len: u32,
}

impl Span {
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

/// Gives each RoCEv2 frame its stride: the span of its flow.
pub(super) fn plan(items: &mut [Item]) {
    let mut spans: HashMap<Flow, Span> = HashMap::default();
    for roce in items.iter().filter_map(numbered) {
        let one = Span { lowest: roce.psn, len: 1 };
        spans.entry(roce.flow()).or_insert(one).include(one);
    }
    // Responses carry their requests' PSNs, so both must move together. No header links the two
    // flows; they are matched by their hosts and by overlapping PSNs.
    let mut requests: HashMap<(Address, Address), Vec<Flow>> = HashMap::default();
    let (responses, others): (Vec<Flow>, Vec<Flow>) =
        spans.keys().partition(|flow| flow.is_response);
    others
        .into_iter()
        .for_each(|flow| requests.entry((flow.source, flow.destination)).or_default().push(flow));
    let mut leader: HashMap<Flow, Flow> = HashMap::default();
    for response in responses {
        let span = spans[&response];
        let candidates =
            requests.get(&(response.destination, response.source)).into_iter().flatten();
        if let Some(&request) =
            candidates.filter(|request| spans[*request].contains(span.lowest)).min()
        {
            spans.entry(request).and_modify(|it| it.include(span));
            leader.insert(response, request);
        }
    }
    for item in items {
        item.stride = numbered(item)
            .map_or(0, |roce| spans[leader.get(&roce.flow()).unwrap_or(&roce.flow())].len);
    }
}

/// Makes the frame ready for the next loop.
pub(super) fn advance(item: &mut Item) {
    if item.stride > 0
        && let Ok((envelope, mut roce)) = Envelope::with_roce(&item.frame)
    {
        roce.set_psn(roce.psn + item.stride, &mut item.frame[envelope.start..]);
        reseal(&envelope, &roce, &mut item.frame);
    }
}

fn numbered(item: &Item) -> Option<Roce> {
    Envelope::with_roce(&item.frame)
        .ok()
        .map(|(_, roce)| roce)
        .filter(|roce| roce.opcode != Opcode::CNP)
}
