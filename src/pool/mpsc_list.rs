//! A lock-free list that many threads add to and one empties, threaded through the side table.
//!
//! It cannot fill up, so a hand-over between shards never drops a packet. The reader always takes
//! the whole list, which leaves no room for a stale exchange.

use super::atomic::AtomicU32;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::slots::{NONE, Slots};

pub(super) struct Chute {
    newest: AtomicU32,
}

impl Chute {
    pub fn new() -> Self {
        Self { newest: AtomicU32::new(NONE) }
    }

    /// Adds `frames` in one step. Returns whether they are the only ones waiting.
    pub fn add(&self, slots: &Slots, mut frames: impl Iterator<Item = u32>) -> bool {
        let Some(oldest) = frames.next() else { return false };
        let newest = frames.fold(oldest, |older, frame| {
            slots.get(frame).set_link(older);
            frame
        });
        let mut waiting = self.newest.load(Relaxed);
        loop {
            slots.get(oldest).set_link(waiting);
            match self.newest.compare_exchange_weak(waiting, newest, Release, Relaxed) {
                Ok(_) => return waiting == NONE,
                Err(current) => waiting = current,
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.load(Relaxed) == NONE
    }

    /// Takes all that is waiting. Returns the oldest frame, linked to the others in order.
    /// `see` gets each frame as it is found.
    pub fn take_all(&self, slots: &Slots, mut see: impl FnMut(u32)) -> u32 {
        let (mut frame, mut newer) = (self.newest.swap(NONE, Acquire), NONE);
        while frame != NONE {
            see(frame);
            let older = slots.get(frame).link();
            slots.get(frame).set_link(newer);
            (frame, newer) = (older, frame);
        }
        newer
    }
}
