//! Sends each packet by the port that will transmit it soonest.
//!
//! Ports whose backlogs differ by a packet or two count as equal, and take turns for each
//! destination. Always picking the very soonest would lock each flow onto the port that its last
//! packet has just left, and flows from several switches could then meet on one link further on.
//!
//! This is the approach of NVIDIA's Spectrum-X.

use super::{Balancer, Choice};
use crate::routes::Hop;
use std::time::Duration;

/// Backlogs that differ by no more than this, two full packets, count as equal.
const TOLERANCE_BYTES: u64 = 8400;

pub(super) struct Adaptive {
    /// For each group of routes, the hop at which the next search starts.
    turns: Vec<usize>,
}

impl Adaptive {
    pub fn new(groups: usize) -> Self {
        Self { turns: vec![0; groups] }
    }
}

impl Balancer for Adaptive {
    fn choose(&mut self, &Choice { now, group, ports, .. }: &Choice<'_>) -> Hop {
        let hops = &group.usable;
        let soonest = hops.iter().map(|hop| ports[hop.port].backlog(now)).min().unwrap_or_default();
        let is_near = |&i: &usize| {
            let port = &ports[hops[i].port];
            port.backlog(now)
                <= soonest + port.rate.map_or(Duration::ZERO, |it| it.time_for(TOLERANCE_BYTES))
        };
        let turn = &mut self.turns[group.id];
        let mut in_turn = (*turn..*turn + hops.len()).map(|i| i % hops.len());
        let chosen = in_turn.find(is_near).expect("the soonest is among them");
        *turn = chosen + 1;
        hops[chosen]
    }
}
