//! The side table has one slot for each frame: two 32-bit words, kept densely beside the pool.
//! Lists of frames are linked through the slots, so moving a frame never touches its own memory.
//!
//! A slot belongs to its frame's owner. The fields are atomics only so that owners on different
//! threads can share the table; whatever hands the frame over provides the ordering.

use super::atomic::{AtomicU32, Ordering::Relaxed};

/// The end of a list.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Slot {
    /// The next frame of the same packet, or of the same batch on the free list. In a
    /// carrier, the number of values.
    next: AtomicU32,
    /// In a batch's first frame, the next batch on the free list. In a carrier, the next carrier in
    /// the `MpscList`. In a packet's later frames, bits 31..16 are the offset of the packet's bytes
    /// and bits 15..0 are their length.
    link: AtomicU32,
}

impl Slot {
    #[inline]
    pub fn next(&self) -> u32 {
        self.next.load(Relaxed)
    }

    #[inline]
    pub fn set_next(&self, frame: u32) {
        self.next.store(frame, Relaxed);
    }

    #[inline]
    pub fn link(&self) -> u32 {
        self.link.load(Relaxed)
    }

    #[inline]
    pub fn set_link(&self, frame: u32) {
        self.link.store(frame, Relaxed);
    }

    #[inline]
    pub fn span(&self) -> (usize, usize) {
        let span = self.link() as usize;
        (span >> 16, span & 0xffff)
    }

    #[inline]
    pub fn set_span(&self, offset: usize, len: usize) {
        self.set_link((offset << 16 | len) as u32);
    }
}

pub(super) struct Slots(pub Box<[Slot]>);

impl Slots {
    pub fn new(frames: u32) -> Self {
        Self((0..frames).map(|_| Slot::default()).collect())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, frame: u32) -> &Slot {
        &self.0[frame as usize]
    }

    /// The frames from `first` on. Each frame's successor is read before the frame is yielded, so
    /// the caller may give it away at once.
    #[inline]
    pub fn chain(&self, first: u32) -> impl Iterator<Item = u32> {
        let listed = |frame: u32| (frame != NONE).then_some(frame);
        std::iter::successors(listed(first), move |&frame| listed(self.get(frame).next()))
    }
}
