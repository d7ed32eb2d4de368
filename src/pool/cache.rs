//! Each worker keeps a private cache of free frames, so that it rarely touches the shared free
//! list.

use super::free_list::BATCH;
use super::{Chain, Packet, Pool};
use std::sync::Arc;

/// A cache holds up to 1/256 of the pool's frames, kept within this range (128 to 512). It should
/// be large enough that a worker can free and take a batch of packets in turn without touching the
/// free list. It is smaller in a small pool, because other workers cannot use the frames in it.
const CAPACITY: std::ops::RangeInclusive<usize> = 2 * BATCH..=8 * BATCH;

/// One worker's supply of free frames. It exchanges whole batches with the shared free list, so one
/// busy worker can use all of the pool except the few frames in other caches.
pub struct Cache {
    pool: Arc<Pool>,
    frames: Vec<u32>,
}

impl Cache {
    /// An empty cache.
    pub fn new(pool: &Arc<Pool>) -> Self {
        let capacity = (pool.frames() / 256).clamp(*CAPACITY.start(), *CAPACITY.end());
        Self { pool: Arc::clone(pool), frames: Vec::with_capacity(capacity) }
    }

    /// The pool that the frames belong to.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// How many free frames are in this cache.
    #[inline]
    pub fn cached(&self) -> usize {
        self.frames.len()
    }

    /// How many frames the cache could hand out now: its own, and those on the free list.
    #[inline]
    pub fn available(&self) -> usize {
        self.cached() + self.pool.free_frames()
    }

    /// Copies an Ethernet `frame` of at most 65,535 bytes into the pool. Returns `None` if too few
    /// pool frames are free.
    pub fn store(&mut self, frame: &[u8]) -> Option<Packet> {
        assert!(frame.len() <= u16::MAX.into(), "no frame is {} bytes long", frame.len());
        self.store_parts([frame].into_iter(), frame.len())
    }

    /// Stores a packet of `wire_len` bytes without its payload, in one frame of an
    /// [abridged](Pool::abridged) pool. `kept` holds the packet's headers followed by its last few
    /// bytes, and is at most 192 bytes long. Reads at the packet's start and at its end return what
    /// they would for the whole packet.
    pub fn store_abridged(&mut self, kept: &[u8], wire_len: usize) -> Option<Packet> {
        assert!(self.pool.is_abridged(), "this pool keeps whole packets");
        let offset = self.pool.frame_len.checked_sub(kept.len()).expect("the headers fit a frame");
        if self.frames.is_empty() {
            self.refill()?;
        }
        let mut chain = Chain::default();
        // SAFETY: the cache owned the frame, and lists it no longer.
        unsafe { chain.push(&self.pool, self.frames.pop()?, offset, kept.len()) };
        let mut packet = chain.finish()?.with_wire_len(wire_len);
        self.pool.head_mut(&mut packet).copy_from_slice(kept);
        Some(packet)
    }

    /// Copies a packet from the `other` pool into this one. Returns `None` if too few frames are
    /// free.
    pub(crate) fn copy_from(&mut self, other: &Pool, packet: &Packet) -> Option<Packet> {
        self.store_parts(other.segments(packet), packet.wire_len())
    }

    fn store_parts<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a [u8]>,
        len: usize,
    ) -> Option<Packet> {
        while self.frames.len() < self.pool.frames_for(len) {
            self.refill()?;
        }
        // SAFETY: a cache owns the frames that it lists.
        unsafe { self.pool.store(parts, len, &mut self.frames) }
    }

    /// Takes back the packet's frames.
    #[inline]
    pub fn free(&mut self, packet: Packet) {
        self.pool.split(packet, |span, _| {
            push_free_frame(&self.pool, &mut self.frames, self.pool.locate(span.address() as u64).0)
        });
    }

    /// Cuts the packet down to `len` bytes, and takes back any frames that this empties.
    #[inline]
    pub fn truncate(&mut self, packet: &mut Packet, len: usize) {
        if len < packet.wire_len() {
            self.pool
                .cut(packet, len, |frame| push_free_frame(&self.pool, &mut self.frames, frame));
        }
    }

    /// Hands up to `limit` free frames to `take`, and returns how many. With a `limit` above 0, a
    /// result of 0 means that no frame is free.
    #[inline]
    pub(crate) fn take_many(&mut self, limit: usize, take: impl FnOnce(&[u32])) -> usize {
        if self.frames.is_empty() && limit > 0 {
            self.refill();
        }
        let (count, kept) = (self.frames.len().min(limit), self.frames.len().saturating_sub(limit));
        // The frames leave the cache even if `take` panics, since it may have given some away.
        take(self.frames.drain(kept..).as_slice());
        count
    }

    /// Fills `reserve` to its capacity, or as far as the free frames allow.
    pub(crate) fn top_up(&mut self, reserve: &mut Vec<u32>) {
        while self.take_many(reserve.capacity() - reserve.len(), |frames| reserve.extend(frames))
            > 0
        {}
    }

    /// Takes back frames.
    ///
    /// # Safety
    /// The caller owns `frames` of this cache's pool, and gives them up.
    #[inline]
    pub(crate) unsafe fn put(&mut self, mut frames: impl ExactSizeIterator<Item = u32>) {
        while frames.len() > self.frames.capacity() - self.frames.len() {
            self.frames.extend(frames.by_ref().take(self.frames.capacity() - self.frames.len()));
            return_older_half(&self.pool, &mut self.frames);
        }
        self.frames.extend(frames);
    }

    /// Panics unless this cache belongs to `pool`. A frame number does not name its pool, so a port
    /// checks this before it exchanges frame numbers with a cache.
    #[inline]
    pub(crate) fn assert_same_pool(&self, pool: &Arc<Pool>) {
        assert!(Arc::ptr_eq(&self.pool, pool), "the cache belongs to another pool");
    }

    fn refill(&mut self) -> Option<()> {
        let before = self.frames.len();
        self.pool.free_list.take(&self.pool.slots, &mut self.frames);
        (self.frames.len() > before).then_some(())
    }
}

#[inline]
fn push_free_frame(pool: &Pool, frames: &mut Vec<u32>, frame: u32) {
    if frames.len() == frames.capacity() {
        return_older_half(pool, frames);
    }
    frames.push(frame);
}

/// Returns the older half of `frames` to the free list, in whole batches. The newer frames stay,
/// since they are more likely to be in the CPU's cache.
#[cold]
fn return_older_half(pool: &Pool, frames: &mut Vec<u32>) {
    let count = frames.len() / 2 / BATCH * BATCH;
    frames[..count].chunks(BATCH).for_each(|batch| pool.free_list.put(&pool.slots, batch));
    frames.drain(..count);
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.frames
            .chunks(BATCH)
            .for_each(|batch| self.pool.free_list.put(&self.pool.slots, batch));
    }
}
