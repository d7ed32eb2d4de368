//! A worker's private supply of free frames.

use super::stock::BATCH;
use super::{Packet, Pool};
use std::sync::Arc;

/// Room for two batches, so that a worker that takes and frees in turn leaves the stock alone.
const CAPACITY: usize = 2 * BATCH;

/// One shard of the pool. It trades whole batches with the shared stock, so one busy shard can
/// use all of the pool but the few frames in other caches.
pub struct Cache {
    pool: Arc<Pool>,
    frames: Vec<u32>,
}

impl Cache {
    /// An empty cache.
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: Arc::clone(pool), frames: Vec::with_capacity(CAPACITY) }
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
        self.cached() + self.pool.in_stock()
    }

    /// Copies `frame`, of at most 65,535 bytes, into the pool, unless the pool is empty.
    pub fn store(&mut self, frame: &[u8]) -> Option<Packet> {
        assert!(frame.len() <= u16::MAX.into(), "no frame is {} bytes long", frame.len());
        while self.frames.len() < self.pool.frames_for(frame.len()) {
            self.restock()?;
        }
        // SAFETY: a cache owns the frames that it lists.
        unsafe { self.pool.store(&[frame], &mut self.frames) }
    }

    /// Takes back the packet's frames.
    #[inline]
    pub fn free(&mut self, packet: Packet) {
        self.free_chain(self.pool.first_frame(&packet));
    }

    /// Cuts the packet down to `len` bytes, and takes back any frames that this empties.
    #[inline]
    pub fn truncate(&mut self, packet: &mut Packet, len: usize) {
        if len < packet.wire_len() {
            self.free_chain(self.pool.cut(packet, len));
        }
    }

    /// Hands out one free frame.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<u32> {
        if self.frames.is_empty() {
            self.restock()?;
        }
        self.frames.pop()
    }

    /// Takes back one frame.
    ///
    /// # Safety
    /// The caller owns `frame` of this cache's pool, and gives it up.
    #[inline]
    pub(crate) unsafe fn put(&mut self, frame: u32) {
        keep(&self.pool, &mut self.frames, frame);
    }

    /// Panics unless this cache draws on `pool`. A port checks that before it trades bare frames.
    #[inline]
    pub(crate) fn assert_draws_on(&self, pool: &Arc<Pool>) {
        assert!(Arc::ptr_eq(&self.pool, pool), "the cache belongs to another pool");
    }

    #[inline]
    fn free_chain(&mut self, first: u32) {
        for frame in self.pool.slots.chain(first) {
            keep(&self.pool, &mut self.frames, frame);
        }
    }

    fn restock(&mut self) -> Option<()> {
        let before = self.frames.len();
        self.pool.stock.take(&self.pool.slots, &mut self.frames);
        (self.frames.len() > before).then_some(())
    }
}

#[inline]
fn keep(pool: &Pool, frames: &mut Vec<u32>, frame: u32) {
    if frames.len() == CAPACITY {
        // The older half goes: the newer is more likely to be in the CPU's cache.
        pool.stock.put(&pool.slots, &frames[..BATCH]);
        frames.drain(..BATCH);
    }
    frames.push(frame);
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.frames.chunks(BATCH).for_each(|batch| self.pool.stock.put(&self.pool.slots, batch));
    }
}
