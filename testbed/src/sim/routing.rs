//! Models how a routing protocol withdraws and restores the routes of a node in echo mode that stalls.

use crate::model::plan::{Fault, Plan};
use std::collections::HashMap;
use std::time::Duration;

/// A node loses its routes, or gets them back.
pub(super) struct Change {
    /// The time from the scenario's start.
    pub after: Duration,
    /// The node's index among the nodes.
    pub node: usize,
    pub has_routes: bool,
}

/// Lists the route changes, sorted by time. A node loses its routes once it has stalled for
/// `withdraw_after`, and gets them back once it has run for as long.
pub(super) fn changes(plan: &Plan<'_>) -> Vec<Change> {
    let delay = plan.settings.withdraw_after.0;
    let of_node = |(at, fault)| match fault {
        Fault::Node(node, runs) if plan.settings.steers() => Some((at, node, runs)),
        _ => None,
    };
    let events = Vec::from_iter(plan.faults().into_iter().filter_map(of_node));
    let (mut changes, mut states) = (Vec::new(), HashMap::new());
    for (i, &(at, node, runs)) in events.iter().enumerate() {
        let next = events[i + 1..].iter().find(|(_, other, _)| *other == node);
        let lasts = next.is_none_or(|&(end, ..)| end > at + delay);
        if lasts && states.insert(node, runs).unwrap_or(true) != runs {
            changes.push(Change { after: at + delay, node, has_routes: runs });
        }
    }
    changes
}
