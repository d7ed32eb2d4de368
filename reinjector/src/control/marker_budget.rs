//! Limits markers. Each costs its host about 3 µs of a core, and its shard as much as several packets.

use crate::link::book;
use spillway::hash::keyed;
use spillway::units::Time;
use spillway::wire::Address;
use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The least time between two markers for one host from the whole node, which makes 60,000 a second.
const HOST_INTERVAL: Duration = Duration::from_nanos(16_667);
/// A shard is busy once it has sent markers faster than one in this time, for as long as `BUSY_AFTER`.
const SHARD_INTERVAL: Duration = Duration::from_micros(4);
const BUSY_AFTER: Duration = Duration::from_millis(1);
/// Hosts whose hashes collide share one budget.
const SLOTS: usize = 4096;
/// A shard counts as one of a host's senders for one or two periods of 2²⁷ ns, or 134 ms.
const PERIOD_BITS: u32 = 27;
const SHARD_BITS: u32 = 48;

#[derive(Default)]
struct Host {
    /// The time until which the host's markers have been booked.
    booked_until: AtomicU64,
    /// For the even and the odd periods, the period's number above a bit for each shard that sent in it.
    senders: [AtomicU64; 2],
}

/// One shard's view of the budgets of a node.
pub(crate) struct MarkerBudget {
    hosts: Arc<[Host]>,
    shard: u32,
    booked_until: Cell<Time>,
}

impl MarkerBudget {
    pub fn new() -> Self {
        let hosts = (0..SLOTS).map(|_| Host::default()).collect();
        Self { hosts, shard: 0, booked_until: Cell::default() }
    }

    /// The view of the shard with this number among all those of the node.
    pub fn for_shard(&self, shard: usize) -> Self {
        Self {
            hosts: Arc::clone(&self.hosts),
            shard: shard as u32 % SHARD_BITS,
            booked_until: Cell::default(),
        }
    }

    pub(super) fn slot_of(host: Address, seed: u64) -> u16 {
        (keyed(seed).hash_one(keyed(seed).hash_one(host)) as usize % SLOTS) as u16
    }

    /// A queue has sent a marker. Returns the earliest time for its next. Queues book in turn, so they
    /// get equal shares, and a queue that is the host's only one gets the whole budget.
    pub(super) fn book(&self, slot: u16, now: Time) -> Time {
        self.count(now);
        book(&self.hosts[usize::from(slot)].booked_until, now, HOST_INTERVAL)
    }

    /// A queue has sent a marker or a probe.
    pub(super) fn count(&self, now: Time) {
        self.booked_until.update(|it| (it.max(now) + SHARD_INTERVAL).min(now + 2 * BUSY_AFTER));
    }

    /// Whether the shard has so many hosts that their markers should be further apart.
    pub(super) fn is_busy(&self, now: Time) -> bool {
        self.booked_until.get() > now + BUSY_AFTER
    }

    /// Notes that this shard sends to a host. Returns how many shards lately have.
    pub(super) fn senders(&self, slot: u16, now: Time) -> u32 {
        let (words, period) =
            (&self.hosts[usize::from(slot)].senders, now.as_nanos() >> PERIOD_BITS);
        let shards_in = |period: u64, word: u64| {
            Some(word ^ period << SHARD_BITS).filter(|it| it >> SHARD_BITS == 0).unwrap_or(0)
        };
        let joined = |word| period << SHARD_BITS | shards_in(period, word) | 1 << self.shard;
        let present = joined(words[period as usize % 2].update(Relaxed, Relaxed, joined));
        let earlier = words[!period as usize % 2].load(Relaxed);
        (shards_in(period, present) | shards_in(period.wrapping_sub(1), earlier)).count_ones()
    }
}
