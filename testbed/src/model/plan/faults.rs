//! Turns a scenario's cuts and stalls into a list of events, sorted by time.

use super::Plan;
use crate::model::scenario::Kind;
use std::collections::HashMap;
use std::mem::discriminant;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A link's index, and whether the link is up from now on.
    Link(usize, bool),
    /// A node's index among the nodes, and whether the node runs from now on.
    Node(usize, bool),
}

impl Plan<'_> {
    /// Returns the start and the end of every fault, each with its time from the scenario's start.
    pub fn faults(&self) -> Vec<(Duration, Fault)> {
        let mut faults = Vec::new();
        for cut in &self.scenario.cuts {
            let link = self.scenario.link_between(&cut.ends).expect("cuts have been checked");
            faults.push((cut.at.0, Fault::Link(link, false)));
            faults.extend(cut.lasts.map(|lasts| (cut.at.0 + lasts.0, Fault::Link(link, true))));
        }
        for stall in &self.scenario.stalls {
            if let Some(node) =
                self.all(Kind::Node).position(|it| it == self.scenario.number(&stall.node))
            {
                faults.push((stall.at.0, Fault::Node(node, false)));
                faults.push((stall.at.0 + stall.lasts.0, Fault::Node(node, true)));
            }
        }
        faults.sort_by_key(|(at, _)| *at);
        // Overlapping faults of one link or node merge, from the first start to the last end.
        let mut depths = HashMap::new();
        faults.retain(|(_, fault)| {
            let (Fault::Link(which, ends) | Fault::Node(which, ends)) = *fault;
            let depth = depths.entry((discriminant(fault), which)).or_insert(0);
            *depth += if ends { -1 } else { 1 };
            *depth == i32::from(!ends)
        });
        faults
    }
}
