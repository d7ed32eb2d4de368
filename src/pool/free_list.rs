//! The free list holds the free frames that all workers share, as a lock-free stack of batches.
//!
//! The stack is linked through the frames' slots, so it needs no memory of its own. Unlike a ring,
//! it has no half-written state in which a preempted worker could hold up the others.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU64, AtomicUsize};
use super::slots::{NONE, Slots};
use crossbeam_utils::CachePadded;

/// The most frames that move between a cache and the free list at once.
pub(super) const BATCH: usize = 64;

pub(super) struct FreeList {
    /// Bits 63..32: a count of changes. Bits 31..0: the top batch's first frame. The count prevents
    /// the ABA problem: a compare-and-swap fails if the top batch has meanwhile been taken and put
    /// back on top of a different one.
    top: CachePadded<AtomicU64>,
    /// The number of frames. It is raised before a put and lowered after a take, so it never falls
    /// below zero.
    len: CachePadded<AtomicUsize>,
    /// The frames below this number are free too, and have never been on the stack.
    untouched: AtomicUsize,
}

impl FreeList {
    pub fn empty() -> Self {
        Self::untouched(0)
    }

    /// A list of this many frames, which touches a frame's slot only when the frame is put back.
    pub fn untouched(frames: usize) -> Self {
        let (top, len) = (AtomicU64::new(NONE.into()).into(), AtomicUsize::new(frames).into());
        Self { top, len, untouched: AtomicUsize::new(frames) }
    }

    /// A list of every frame, which hands them out from the lowest address up.
    pub fn full(slots: &Slots) -> Self {
        let free_list = Self::empty();
        let frames: Vec<u32> = (0..slots.len() as u32).rev().collect();
        frames.chunks(BATCH).for_each(|batch| free_list.put(slots, batch));
        free_list
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Takes ownership of `batch`, which holds from one to [`BATCH`] frames.
    pub fn put(&self, slots: &Slots, batch: &[u32]) {
        for (i, &frame) in batch.iter().enumerate() {
            slots.get(frame).set_next(batch.get(i + 1).copied().unwrap_or(NONE));
        }
        self.len.fetch_add(batch.len(), Relaxed);
        let mut top = self.top.load(Relaxed);
        loop {
            slots.get(batch[0]).set_link(top as u32);
            match self.top.compare_exchange_weak(top, new_top(top, batch[0]), Release, Relaxed) {
                Ok(_) => return,
                Err(current) => top = current,
            }
        }
    }

    /// Moves one batch to `out`, if there is one.
    pub fn take(&self, slots: &Slots, out: &mut Vec<u32>) {
        let mut top = self.top.load(Acquire);
        while top as u32 != NONE {
            let below = slots.get(top as u32).link();
            match self.top.compare_exchange_weak(top, new_top(top, below), Acquire, Acquire) {
                Ok(_) => break,
                Err(current) => top = current,
            }
        }
        let before = out.len();
        out.extend(slots.chain(top as u32));
        if top as u32 == NONE {
            let fewer = |left: usize| (left > 0).then(|| left.saturating_sub(BATCH));
            let end = self.untouched.fetch_update(Relaxed, Relaxed, fewer).unwrap_or(0);
            out.extend(end.saturating_sub(BATCH) as u32..end as u32);
        }
        if out.len() > before {
            self.len.fetch_sub(out.len() - before, Relaxed);
        }
    }
}

fn new_top(top: u64, first: u32) -> u64 {
    (top >> 32).wrapping_add(1) << 32 | u64::from(first)
}
