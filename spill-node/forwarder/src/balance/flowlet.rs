//! Picks a new next hop for a flow each time that the flow has been idle for the flowlet gap.

use super::{Balancer, Choice};
use crate::routes::Hop;
use foldhash::quality::FixedState;
use spillway::units::Time;
use std::hash::BuildHasher;
use std::time::Duration;

const SLOTS: usize = 1 << 14;

/// A table of flowlets. Flows whose hashes share a slot move together, as in a real switch.
pub(super) struct Flowlets {
    gap: Duration,
    /// When each slot last saw a packet, and the number that picks its hop.
    slots: Box<[(Time, u64)]>,
}

impl Flowlets {
    pub fn new(gap: Duration) -> Self {
        Self { gap, slots: vec![Default::default(); SLOTS].into() }
    }
}

impl Balancer for Flowlets {
    fn choose(&mut self, &Choice { now, flow, group, .. }: &Choice<'_>) -> Hop {
        let (seen, pick) = &mut self.slots[flow as usize % SLOTS];
        if now - std::mem::replace(seen, now) > self.gap {
            *pick = FixedState::with_seed(flow).hash_one(now.as_nanos());
        }
        group.by_hash(*pick)
    }
}
