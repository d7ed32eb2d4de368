//! A worker's private supply of free frames.

use super::stock::BATCH;
use super::{Chain, Packet, Pool};
use std::sync::Arc;

/// A worker that frees and takes a batch of packets in turn should leave the stock alone. Yet
/// what one cache holds, the others cannot have, so in a small pool it holds less.
const CAPACITY: std::ops::RangeInclusive<usize> = 2 * BATCH..=8 * BATCH;

/// One shard of the pool. It trades whole batches with the shared stock, so one busy shard can
/// use all of the pool but the few frames in other caches.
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

    /// The pool that it draws on.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// How many frames it holds.
    #[inline]
    pub fn cached(&self) -> usize {
        self.frames.len()
    }

    /// How many frames it could hand out now.
    #[inline]
    pub fn available(&self) -> usize {
        self.cached() + self.pool.free_frames()
    }

    /// Copies `frame`, of at most 65,535 bytes, into the pool, unless the pool is empty.
    pub fn store(&mut self, frame: &[u8]) -> Option<Packet> {
        assert!(frame.len() <= u16::MAX.into(), "no frame is {} bytes long", frame.len());
        self.store_parts([frame].into_iter(), frame.len())
    }

    /// Stores a packet of `wire_len` bytes by its headers and its last few bytes, which `kept` has
    /// one after the other, in at most 192. It takes one frame of an [abridged](Pool::abridged) pool.
    /// Reads at its start and at its end find what they would in the whole packet.
    pub fn store_abridged(&mut self, kept: &[u8], wire_len: usize) -> Option<Packet> {
        assert!(self.pool.is_abridged(), "this pool keeps whole packets");
        let offset = self.pool.frame_len.checked_sub(kept.len()).expect("the headers fit a frame");
        if self.frames.is_empty() {
            self.restock()?;
        }
        let mut chain = Chain::default();
        // SAFETY: the cache owned the frame, and lists it no longer.
        unsafe { chain.push(&self.pool, self.frames.pop()?, offset, kept.len()) };
        let mut packet = chain.finish()?.stretched_to(wire_len);
        self.pool.head_mut(&mut packet).copy_from_slice(kept);
        Some(packet)
    }

    /// Copies in a packet of another pool, unless this one is empty.
    pub(crate) fn copy_from(&mut self, other: &Pool, packet: &Packet) -> Option<Packet> {
        self.store_parts(other.segments(packet), packet.wire_len())
    }

    fn store_parts<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a [u8]>,
        len: usize,
    ) -> Option<Packet> {
        while self.frames.len() < self.pool.frames_for(len) {
            self.restock()?;
        }
        // SAFETY: a cache owns the frames that it lists.
        unsafe { self.pool.store(parts, len, &mut self.frames) }
    }

    /// Takes back the packet's frames.
    #[inline]
    pub fn free(&mut self, packet: Packet) {
        self.pool
            .take_apart(packet, |segment, _| keep(&self.pool, &mut self.frames, segment.frame));
    }

    /// Cuts the packet down to `len` bytes, and takes back any frames that this empties.
    #[inline]
    pub fn truncate(&mut self, packet: &mut Packet, len: usize) {
        if len < packet.wire_len() {
            self.pool.cut(packet, len, |frame| keep(&self.pool, &mut self.frames, frame));
        }
    }

    /// Hands up to `limit` free frames to `take`, and returns how many. None means that there are none.
    #[inline]
    pub(crate) fn take_many(&mut self, limit: usize, take: impl FnOnce(&[u32])) -> usize {
        if self.frames.is_empty() && limit > 0 {
            self.restock();
        }
        let (count, kept) = (self.frames.len().min(limit), self.frames.len().saturating_sub(limit));
        // They leave the cache even if `take` panics, when it may have given some away.
        take(self.frames.drain(kept..).as_slice());
        count
    }

    /// Has up to `count` frames at hand. Returns how many it has.
    pub(super) fn gather(&mut self, count: usize) -> usize {
        while self.frames.len() < count.min(BATCH) && self.restock().is_some() {}
        self.frames.len().min(count)
    }

    /// Fills `reserve` to its capacity, if there are frames for that.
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
            spill(&self.pool, &mut self.frames);
        }
        self.frames.extend(frames);
    }

    /// Panics unless this cache draws on `pool`. A port checks that before it trades bare frames.
    #[inline]
    pub(crate) fn assert_draws_on(&self, pool: &Arc<Pool>) {
        assert!(Arc::ptr_eq(&self.pool, pool), "the cache belongs to another pool");
    }

    fn restock(&mut self) -> Option<()> {
        let before = self.frames.len();
        self.pool.stock.take(&self.pool.slots, &mut self.frames);
        (self.frames.len() > before).then_some(())
    }
}

#[inline]
fn keep(pool: &Pool, frames: &mut Vec<u32>, frame: u32) {
    if frames.len() == frames.capacity() {
        spill(pool, frames);
    }
    frames.push(frame);
}

/// The oldest go: the newer are more likely to be in the CPU's cache.
#[cold]
fn spill(pool: &Pool, frames: &mut Vec<u32>) {
    let count = frames.len() / 2 / BATCH * BATCH;
    frames[..count].chunks(BATCH).for_each(|batch| pool.stock.put(&pool.slots, batch));
    frames.drain(..count);
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.frames.chunks(BATCH).for_each(|batch| self.pool.stock.put(&self.pool.slots, batch));
    }
}
