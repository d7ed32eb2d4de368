//! Limits the markers that a host gets from all of a node's shards together, since each costs the host
//! about 3 µs of a core.

use crate::link::book;
use spillway::hash::keyed;
use spillway::units::Time;
use spillway::wire::Address;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// The least time between two markers for one host, which makes 60,000 a second.
pub(super) const INTERVAL: Duration = Duration::from_nanos(16_667);
/// Hosts whose hashes collide share one budget.
const SLOTS: usize = 4096;

/// For each host, the time until which its markers have been booked.
pub(crate) struct MarkerBudget([AtomicU64; SLOTS]);

impl MarkerBudget {
    pub fn new() -> Self {
        Self([const { AtomicU64::new(0) }; SLOTS])
    }

    pub(super) fn slot_of(host: Address, seed: u64) -> u16 {
        (keyed(seed).hash_one(keyed(seed).hash_one(host)) as usize % SLOTS) as u16
    }

    /// A queue has sent a marker. Returns the earliest time for its next. Queues book in turn, so they
    /// get equal shares, and a queue that is the host's only one gets the whole budget.
    pub(super) fn book(&self, slot: u16, now: Time) -> Time {
        book(&self.0[usize::from(slot) % SLOTS], now, INTERVAL)
    }
}
