//! Examines the routed packets that are not the next of their flow. They show that a sender resends, or
//! that the switch steers the node's own packets back to it.
//!
//! A loop that does not lower the TTL, such as one through a bridge, is not recognised. Its packets
//! circle as they would with no node.

use crate::counters::Counters;
use crate::queue::Arrival;
use crate::traffic::{Cost, Networks};
use spillway::units::Time;
use spillway::wire::sequence::{Recovery, Sequence, Step};
use std::time::Duration;

/// The most flows that are followed through a recovery at once. A flow that loses its slot to another
/// forgets its gaps, so its next resend is taken for a loss after the node.
const SLOTS: usize = 4096;
/// A packet in a loop comes back with a lower TTL each time, whereas resends over other paths have only
/// a few TTLs. So it takes this many, with no pause of [`FORGET_AFTER`], to show a loop.
const LOOP_TTLS: u32 = 4;
const FORGET_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Slot {
    flow: u32,
    recovery: Recovery,
    /// A bit for each TTL, modulo 64, of the flow's recent old packets, and when the last one came.
    ttls: u64,
    old_at: Time,
}

pub(super) struct Watch(Vec<Slot>);

impl Watch {
    pub fn new() -> Self {
        Self(Vec::with_capacity(SLOTS))
    }

    fn slot(&mut self, flow: u32) -> &mut Slot {
        self.0.resize(SLOTS, Slot::default());
        let slot = &mut self.0[flow as usize % SLOTS];
        if slot.flow != flow {
            *slot = Slot { flow, ..Slot::default() };
        }
        slot
    }

    /// Examines a packet that has taken this `step` from where its flow's `sequence` stood, after a
    /// `pause`. Returns whether it shows a loss after the node.
    #[inline(never)]
    pub fn examine(
        &mut self,
        now: Time,
        arrival: &Arrival,
        (sequence, step, pause): (Sequence, Step, Duration),
        (counters, networks): (&mut Counters, &mut Networks),
    ) -> bool {
        let slot = self.slot(arrival.flow);
        if let Step::Gap(skipped) = step {
            slot.recovery.on_gap(skipped, arrival.psn);
            return false;
        }
        let earlier = if now - slot.old_at < FORGET_AFTER { slot.ttls } else { 0 };
        (slot.ttls, slot.old_at) = (earlier | 1 << (arrival.ttl % 64), now);
        if slot.ttls.count_ones() >= LOOP_TTLS {
            counters.routed_back += 1;
            return false;
        }
        let len = arrival.packet.wire_len() as u64;
        let resends = slot.recovery.on_old(sequence, arrival.psn, len, pause);
        let network = networks.place_of(arrival.key.address());
        networks.add_costs(network, Cost::of(resends, slot.recovery.was_lost_after()));
        counters.lost_before += u64::from(resends.lost_before);
        counters.lost_after += u64::from(resends.lost_after);
        counters.resent += u64::from(resends.packets);
        resends.lost_after > 0
    }
}
