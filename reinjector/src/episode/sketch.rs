//! Which flows brought the most bytes, in fixed space.
//!
//! This is Space-Saving (Metwally, Agrawal and El Abbadi), with the counters split into sets by the
//! flow's hash so that a packet touches one cache line. A flow without a counter takes over the
//! lowest of its set. What it finds there is the most that it can have brought before, and is kept
//! as its error. Flows are told apart by a keyed 32-bit hash.

use super::{LISTED, Share};
use spillway::wire::Flow;
use std::cmp::Reverse;

const SETS: usize = 8;
const WAYS: usize = 4;

#[derive(Default)]
pub(super) struct Sketch {
    sets: [Set; SETS],
    errors: [[u64; WAYS]; SETS],
    /// Each is stale unless its set says otherwise.
    names: [[Option<Flow>; WAYS]; SETS],
}

#[derive(Default)]
#[repr(align(64))]
struct Set {
    hashes: [u32; WAYS],
    /// Upper bounds.
    bytes: [u64; WAYS],
    is_named: [bool; WAYS],
}

/// The low bits of a hash choose its line in the table of flows, so these are the high ones.
#[inline(always)]
fn set_of(hash: u32) -> usize {
    (hash >> 24) as usize % SETS
}

impl Sketch {
    pub fn clear(&mut self) {
        (self.sets, self.errors) = Default::default();
    }

    /// `name` reads the packet's headers again. It is called only for a flow that has kept its
    /// counter until its next packet, or that found one free, so a crowd of small flows is cheap.
    #[inline(always)]
    pub fn add(&mut self, hash: u32, len: u16, name: impl FnOnce() -> Option<Flow>) {
        let at = set_of(hash);
        let set = &mut self.sets[at];
        // Which way it is in is a toss-up, so this does not branch on it.
        let found =
            (0..WAYS).fold(0u32, |ways, way| ways | u32::from(set.hashes[way] == hash) << way);
        let way = match found {
            0 => (0..WAYS).min_by_key(|&way| set.bytes[way]).unwrap_or(0),
            _ => found.trailing_zeros() as usize % WAYS,
        };
        let before = set.bytes[way];
        set.bytes[way] += u64::from(len);
        if found == 0 {
            (set.hashes[way], set.is_named[way], self.errors[at][way]) = (hash, false, before);
        }
        if !set.is_named[way] && (found != 0 || before == 0) {
            (set.is_named[way], self.names[at][way]) = (true, name());
        }
    }

    /// All the bytes that were added.
    pub fn total(&self) -> u64 {
        self.sets.iter().flat_map(|set| set.bytes).sum()
    }

    /// The largest flows, and the most that any other can have brought.
    pub fn largest(&self) -> ([Option<Share>; LISTED], u64) {
        let counter = |i: usize| {
            let (set, way) = (&self.sets[i / WAYS], i % WAYS);
            let flow = self.names[i / WAYS][way].filter(|_| set.is_named[way]);
            let error = self.errors[i / WAYS][way];
            (flow.map(|flow| Share { flow, bytes: set.bytes[way] - error, error }), set.bytes[way])
        };
        let mut counters: [_; SETS * WAYS] = std::array::from_fn(counter);
        counters.sort_unstable_by_key(|(share, _)| Reverse(share.map(|it| it.bytes)));
        let unlisted = counters.iter().enumerate().filter(|(i, it)| *i >= LISTED || it.0.is_none());
        // A flow that has lost its counter had no more than its successors found there.
        let bounds = unlisted.map(|(_, it)| it.1).chain(self.errors.into_iter().flatten());
        (std::array::from_fn(|i| counters[i].0), bounds.max().unwrap_or(0))
    }
}
