//! A staged port receives and sends on a small UMEM, and copies packets to and from the pool.
//! `umems.rs` explains why some queues are staged.

use super::port::XdpPort;
use crate::pool::{Cache, Packet, Pool};
use crate::port::{Counters, Port};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub(super) struct StagedPort {
    inner: XdpPort,
    pool: Arc<Pool>,
    /// The free frames of the small UMEM.
    staging: Cache,
    staged: Vec<Packet>,
    /// Frames of the pool that are set aside for one batch, so that a full pool still receives.
    reserve: Vec<u32>,
    frames_per_packet: usize,
    /// Packets that the reserve had no room for, because the MTU has grown.
    too_long: u64,
}

impl StagedPort {
    pub fn new(inner: XdpPort, staging: Cache, pool: &Arc<Pool>) -> Self {
        let (batch, frames_per_packet) = (inner.plan().batch, inner.plan().frames_per_packet);
        let mut reserve = Vec::with_capacity(batch * frames_per_packet);
        Cache::new(pool).top_up(&mut reserve);
        Self {
            inner,
            pool: Arc::clone(pool),
            staging,
            staged: Vec::with_capacity(batch),
            reserve,
            frames_per_packet,
            too_long: 0,
        }
    }
}

impl Port for StagedPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        cache.assert_same_pool(&self.pool);
        let limit = self.reserve.len() / self.frames_per_packet;
        self.inner.receive_up_to(limit, &mut self.staging, &mut self.staged);
        for packet in self.staged.drain(..) {
            // SAFETY: the reserve's frames came from a cache of this pool.
            let copy = unsafe {
                self.pool.store(
                    self.staging.pool().segments(&packet),
                    packet.wire_len(),
                    &mut self.reserve,
                )
            };
            self.too_long += u64::from(copy.is_none());
            arrived.extend(copy);
            self.staging.free(packet);
        }
        cache.top_up(&mut self.reserve);
    }

    fn room(&self) -> usize {
        self.inner.room().min(self.staging.available() / self.frames_per_packet)
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        let mut refused = 0;
        for packet in leaving.drain(..) {
            let copy = self.staging.copy_from(cache.pool(), &packet);
            refused += u64::from(copy.is_none());
            self.staged.extend(copy);
            cache.free(packet);
        }
        refused + self.inner.send(&mut self.staging, &mut self.staged)
    }

    fn retry_in(&self) -> Option<Duration> {
        self.inner.retry_in()
    }

    fn unfinished(&self) -> usize {
        self.inner.unfinished()
    }

    fn counters(&mut self) -> Counters {
        let inner = self.inner.counters();
        // Only the pool's frames are accounted for.
        Counters {
            frames_receiving: self.reserve.len(),
            frames_sending: 0,
            rx_dropped: inner.rx_dropped + self.too_long,
            ..inner
        }
    }
}

impl AsFd for StagedPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}
