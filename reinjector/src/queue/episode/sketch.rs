//! Estimates, in fixed space, which flows brought the most bytes.
//!
//! This is Space-Saving (Metwally, Agrawal and El Abbadi), with the counters split into sets by the
//! flow's hash so that a packet touches one cache line. A flow without a counter takes over the
//! lowest counter of its set. The value that it finds there is an upper bound on its own earlier
//! bytes, and is kept as its error. Flows are identified by a keyed 31-bit hash.

use super::summary::{LISTED, Share};
use spillway::wire::Flow;
use std::cmp::Reverse;

const COUNTERS: usize = 32;
const WAYS: usize = 4;
/// This bit of a tag is set if `names` has the counter's present flow. The other 31 bits are the
/// flow's hash.
const NAMED: u32 = 1;

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Sketch {
    counters: [Counter; COUNTERS],
    errors: [u64; COUNTERS],
    names: [Option<Flow>; COUNTERS],
    /// How often a count of packets has wrapped.
    wraps: u64,
}

#[derive(Clone, Copy, Default)]
struct Counter {
    tag: u32,
    /// The packets of all the flows that have used this counter. `bytes` is summed in the same way.
    packets: u32,
    bytes: u64,
}

/// The counter that a flow takes if it is free. The low bits of a hash choose its set in the flow
/// table, so this uses the high bits.
#[inline(always)]
fn home(hash: u32) -> usize {
    (hash >> (u32::BITS - COUNTERS.ilog2())) as usize
}

impl Sketch {
    pub fn clear(&mut self) {
        (self.counters, self.errors, self.wraps) = Default::default();
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        spillway::sys::prefetch(&self.counters[home(hash)]);
    }

    /// Counts a packet of `len` bytes. `name` parses the packet's headers again to find its flow.
    /// It is called only for a flow that found a free counter, or that has kept its counter until
    /// its next packet, so a large number of small flows costs little.
    #[inline(always)]
    pub fn add(&mut self, hash: u32, len: u64, name: impl FnOnce() -> Option<Flow>) {
        match self.counters[home(hash)].tag == hash | NAMED {
            true => self.count(home(hash), len),
            false => self.add_elsewhere(hash, len, name),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_elsewhere(&mut self, hash: u32, len: u64, name: impl FnOnce() -> Option<Flow>) {
        let (at, needs_name) = self.claim(hash);
        if needs_name {
            (self.counters[at % COUNTERS].tag, self.names[at % COUNTERS]) = (hash | NAMED, name());
        }
        self.count(at, len);
    }

    #[inline(always)]
    fn count(&mut self, at: usize, len: u64) {
        let counter = &mut self.counters[at % COUNTERS];
        counter.bytes += len;
        counter.packets = counter.packets.wrapping_add(1);
        if counter.packets == 0 {
            std::hint::cold_path();
            self.wraps += 1;
        }
    }

    /// Finds or takes over a counter for the flow. Also returns whether to look up the flow's name.
    #[inline(always)]
    fn claim(&mut self, hash: u32) -> (usize, bool) {
        let home = home(hash);
        let set: [usize; WAYS] = std::array::from_fn(|way| home ^ way);
        if let Some(at) = set.into_iter().find(|&at| self.counters[at].tag | NAMED == hash | NAMED)
        {
            return (at, self.counters[at].tag & NAMED == 0);
        }
        // The position in the set goes in the low bits, so that finding the lowest takes no branch.
        let key = |way: usize| self.counters[set[way]].bytes * WAYS as u64 + way as u64;
        let lowest = (0..WAYS).map(key).fold(u64::MAX, u64::min);
        let (at, found) = (home ^ (lowest as usize % WAYS), lowest / WAYS as u64);
        (self.counters[at].tag, self.errors[at]) = (hash & !NAMED, found);
        (at, found == 0)
    }

    pub fn packets(&self) -> u64 {
        (self.wraps << u32::BITS)
            + self.counters.iter().map(|it| u64::from(it.packets)).sum::<u64>()
    }

    /// All the bytes that were added.
    pub fn total(&self) -> u64 {
        self.counters.iter().map(|it| it.bytes).sum()
    }

    /// The largest flows, and an upper bound on the bytes of any other flow.
    pub fn largest(&self) -> ([Option<Share>; LISTED], u64) {
        let share = |at: usize| {
            let (Counter { tag, bytes, .. }, error) = (self.counters[at], self.errors[at]);
            let flow = self.names[at].filter(|_| tag & NAMED != 0);
            (flow.map(|flow| Share { flow, bytes: bytes - error, error }), bytes)
        };
        let mut shares: [_; COUNTERS] = std::array::from_fn(share);
        shares.sort_unstable_by_key(|(share, _)| Reverse(share.map(|it| it.bytes)));
        let unlisted = shares.iter().enumerate().filter(|(i, it)| *i >= LISTED || it.0.is_none());
        // A flow that lost its counter had no more bytes than the error of the flows that took it.
        let bounds = unlisted.map(|(_, it)| it.1).chain(self.errors);
        (std::array::from_fn(|i| shares[i].0), bounds.max().unwrap_or(0))
    }
}
