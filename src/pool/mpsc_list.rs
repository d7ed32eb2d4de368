//! A lock-free multi-producer, single-consumer (MPSC) list of frames. `Mailbox` is built on it.
//!
//! The links are kept in the frames' slots, so the list cannot fill up and never drops a packet.
//! The consumer always takes the whole list at once, which rules out the ABA problem.

use super::atomic::AtomicU32;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::slots::{NONE, Slots};

pub(super) struct MpscList {
    newest: AtomicU32,
}

impl MpscList {
    pub fn new() -> Self {
        Self { newest: AtomicU32::new(NONE) }
    }

    /// Adds `frames` in one atomic step. Returns whether they are the only frames waiting, in which
    /// case the consumer may need waking.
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

    /// Empties the list. Returns the oldest frame, whose slot links to the next oldest, and so on,
    /// or `NONE` if the list was empty. `visit` is called for each frame, newest first.
    pub fn take_all(&self, slots: &Slots, mut visit: impl FnMut(u32)) -> u32 {
        let (mut frame, mut newer) = (self.newest.swap(NONE, Acquire), NONE);
        while frame != NONE {
            visit(frame);
            let older = slots.get(frame).link();
            slots.get(frame).set_link(newer);
            (frame, newer) = (older, frame);
        }
        newer
    }
}
