//! The AF_XDP port lends pool frames to the kernel, for receiving and for sending, and takes them
//! back.

use super::descriptors::{self, CONTINUED};
use super::share::{RingShare, RingSizes};
use super::socket::Socket;
use crate::Result;
use crate::pool::{Cache, Chain, Packet, Pool};
use crate::port::{Counters, Options, Port};
use crate::sys;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// The pool counts as low when less than 1/32 of its frames are free. A receive ring is then
/// refilled only to `RingSizes::when_pool_low`.
const LOW_POOL_DIVISOR: usize = 32;
/// In copy mode, the most descriptors that one call sends before Linux 6.17.
const FRAMES_PER_CALL: usize = 32;
/// After this many calls of `send` in a row in which nothing has left, the port asks to be called
/// only every millisecond.
const SLOW_POLL_AFTER: u32 = 500;

/// The settings of one port.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub queue: u32,
    pub receive: RingSizes,
    /// The most frames that may be waiting to be sent or completed.
    pub tx_size: u32,
    pub batch: usize,
    /// The most frames that a packet for this interface can take up.
    pub frames_per_packet: usize,
    pub zero_copy: bool,
    pub busy_poll: bool,
    /// Whether to bring packets into the CPU's cache before sending them. The kernel copies one
    /// packet after another and would wait for memory at each, whereas the port can fetch a whole
    /// batch at once.
    pub prefetches: bool,
}

impl Plan {
    /// The settings for queue 0 of `queues`, in copy mode.
    pub fn new(
        pool: &Pool,
        options: &Options,
        queues: usize,
        max_frame_len: usize,
    ) -> Result<Self> {
        Ok(Self {
            queue: 0,
            receive: RingSizes::on_pool(pool.frames(), pool.frame_len(), queues, options)?,
            tx_size: options.tx_ring.next_power_of_two() as u32,
            batch: options.batch,
            // The extra frame allows for drivers that put fewer bytes in a frame than the kernel
            // does.
            frames_per_packet: pool.frames_for(max_frame_len) + 1,
            zero_copy: false,
            busy_poll: options.busy_poll,
            prefetches: false,
        })
    }
}

pub(super) struct XdpPort {
    /// Declared before `pool`, so that the socket closes before its memory can be unmapped.
    socket: Socket,
    pool: Arc<Pool>,
    plan: Plan,
    /// A batch can end in the middle of a packet. That packet's first frames wait here for the
    /// rest.
    partial: Chain,
    counters: Counters,
    share: RingShare,
    is_link_down: bool,
    /// How many calls of `send` in a row have seen no frame finish.
    stalled_for: u32,
}

impl XdpPort {
    /// `socket` must be bound, with `pool` as its UMEM.
    pub fn new(socket: Socket, pool: &Arc<Pool>, plan: Plan, share: RingShare) -> Self {
        let mut port = Self {
            socket,
            pool: Arc::clone(pool),
            plan,
            partial: Chain::default(),
            counters: Counters { queue: plan.queue, ..Counters::default() },
            share,
            is_link_down: false,
            stalled_for: 0,
        };
        port.refill(&mut Cache::new(pool));
        port
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// As [`Port::receive`], but takes no more than `limit` packets.
    #[inline]
    pub fn receive_up_to(&mut self, limit: usize, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        cache.assert_same_pool(&self.pool);
        let (pool, before) = (&*self.pool, arrived.len());
        let end = before + limit.min(self.plan.batch);
        while let frames @ 1.. = self.socket.rx.consume_some(|received| {
            // SAFETY: the ring hands each descriptor out once.
            unsafe { descriptors::assemble(pool, received, &mut self.partial, arrived, end) }
        }) {
            self.counters.frames_receiving -= frames;
        }
        self.counters.received += (arrived.len() - before) as u64;
        self.share.on_received(arrived.len() - before, self.counters.frames_receiving);
        self.refill(cache);
        if self.plan.busy_poll && arrived.len() == before {
            self.wake_driver();
        }
    }

    fn refill(&mut self, cache: &mut Cache) {
        let is_pool_low = cache.available() < self.pool.frames() / LOW_POOL_DIVISOR;
        let target =
            if is_pool_low { self.plan.receive.when_pool_low } else { self.share.frames() };
        let mut wanted = target.saturating_sub(self.counters.frames_receiving);
        if wanted == 0 {
            return;
        }
        let frame_len = u64::from(self.pool.frame_len() as u32);
        while let frames @ 1.. = self.socket.fill.fill(|free| {
            cache.take_many(wanted.min(free.len()), |frames| {
                free.iter_mut()
                    .zip(frames)
                    .for_each(|(entry, &frame)| *entry = u64::from(frame) * frame_len);
            })
        }) {
            wanted -= frames;
            self.counters.frames_receiving += frames;
        }
        self.socket.fill.publish();
        if self.plan.zero_copy && self.socket.fill.needs_wakeup() {
            self.wake_driver();
        }
    }

    /// This `recv` never returns data, and a later call repeats the wake-up, so its result is
    /// ignored.
    fn wake_driver(&self) {
        let _ = net::recv(&self.socket.fd, &mut [0u8; 0], RecvFlags::DONTWAIT);
    }

    fn room_for_frames(&self) -> usize {
        let by_completions = self.plan.tx_size as usize - self.counters.frames_sending;
        by_completions.min(self.socket.tx.room() as usize)
    }

    fn unfinished_frames(&self) -> u32 {
        (self.counters.frames_sending as u32).saturating_sub(self.socket.completion.available())
    }

    /// How many packets end in the last `frames` that went into the transmit ring.
    fn packets_in_newest(&self, frames: u32) -> usize {
        self.socket.tx.newest(frames).filter(|it| !it.options.contains(CONTINUED)).count()
    }

    /// Tells the kernel to look at the transmit ring.
    fn kick(&mut self) -> Result<usize, Errno> {
        let outcome = net::send(&self.socket.fd, &[], SendFlags::DONTWAIT);
        self.is_link_down = matches!(outcome, Err(Errno::NETDOWN | Errno::NXIO));
        outcome
    }

    /// In zero-copy mode the driver reads the ring by itself, unless it has gone to sleep. Some
    /// drivers also report what they have sent only while they are awake.
    fn wake_for_sending(&mut self) {
        if self.plan.busy_poll || self.socket.tx.needs_wakeup() {
            // If the kick fails, the next call of `send` repeats it.
            let _ = self.kick();
        }
    }

    /// Makes the kernel send what is in the transmit ring, in copy mode. `added` of the frames
    /// there are new. Returns how many packets the kernel dropped instead of sending.
    fn send_in_copy_mode(&mut self, added: usize) -> u64 {
        let progress = |socket: &Socket| (socket.tx.backlog(), socket.completion.available());
        // The kernel returns `EAGAIN` both when a call has sent its limit and when the driver is
        // busy, and the rings may look the same in both cases. So make as many calls as the new
        // frames need, even if no progress shows.
        let (mut calls_without_progress, mut refused) = (added / FRAMES_PER_CALL, 0);
        while let before @ (1.., _) = progress(&self.socket) {
            match self.kick() {
                // The driver dropped the last packet taken. Its frames complete like any others.
                Err(Errno::BUSY) => refused += 1,
                Err(Errno::AGAIN) if progress(&self.socket) != before => {}
                Err(Errno::AGAIN) if calls_without_progress > 0 => calls_without_progress -= 1,
                _ => break,
            }
        }
        refused
    }

    /// Takes back up to `limit` frames that have been sent.
    fn reclaim_completed(&mut self, limit: usize, cache: &mut Cache) {
        let pool = &*self.pool;
        self.counters.frames_sending -=
            self.socket.completion.consume_all(limit as u32, |addresses| {
                // SAFETY: `send` gave these frames to the kernel, which has now given them back.
                unsafe { cache.put(addresses.iter().map(|&address| pool.locate(address).0)) };
            });
    }
}

impl Port for XdpPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        self.receive_up_to(usize::MAX, cache, arrived);
    }

    fn prefetch(&self, packets: Range<usize>) {
        descriptors::prefetch_headers(&self.pool, self.socket.rx.peek(), packets);
    }

    fn room(&self) -> usize {
        self.room_for_frames() / self.plan.frames_per_packet
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        cache.assert_same_pool(&self.pool);
        if leaving.is_empty() && self.counters.frames_sending == 0 {
            return 0;
        }
        if self.plan.prefetches {
            leaving.iter().for_each(|packet| self.pool.segments(packet).for_each(sys::fetch));
        }
        let (room, mut packets, mut added, mut refused) =
            (self.room_for_frames(), leaving.drain(..), 0, 0);
        loop {
            added +=
                descriptors::queue(&self.pool, &mut packets, &mut self.socket.tx, room - added);
            // Only a packet longer than the MTU that the port was opened at can fail to fit.
            let Some(packet) = packets.next() else { break };
            cache.free(packet);
            refused += 1;
        }
        self.counters.frames_sending += added;
        let sending = self.counters.frames_sending;
        self.socket.tx.publish();
        if self.plan.zero_copy {
            self.wake_for_sending();
            // Reclaim frames about as fast as they are sent. They then go from the cache straight
            // to the fill ring, and not through the free list.
            self.reclaim_completed(added.max(self.plan.batch) * 9 / 8, cache);
        } else {
            refused += self.send_in_copy_mode(added);
            self.reclaim_completed(sending, cache);
        }
        let is_stalled = self.counters.frames_sending == sending;
        self.stalled_for = if is_stalled { self.stalled_for.saturating_add(1) } else { 0 };
        refused
    }

    fn retry_in(&self) -> Option<Duration> {
        let micros = match self.socket.tx.backlog() {
            _ if self.counters.frames_sending == 0 => return None,
            _ if self.socket.completion.available() > 0 => 0,
            _ if self.is_link_down => 10_000,
            _ if self.stalled_for >= SLOW_POLL_AFTER => 1000,
            0 if self.room() >= self.plan.batch => 1000,
            _ => 20,
        };
        Some(Duration::from_micros(micros))
    }

    fn unfinished(&self) -> usize {
        self.packets_in_newest(self.unfinished_frames())
    }

    fn counters(&mut self) -> Counters {
        if let Ok(kernel) = sockopt::xdp_statistics(&self.socket.fd) {
            self.counters.rx_dropped = kernel.rx_dropped;
            self.counters.rx_ring_full = kernel.rx_ring_full.unwrap_or(0);
            self.counters.invalid_descriptors = kernel.rx_invalid_descs + kernel.tx_invalid_descs;
        }
        let untaken = self.socket.tx.backlog().min(self.unfinished_frames());
        Counters { unsent: self.packets_in_newest(untaken), ..self.counters }
    }
}

impl AsFd for XdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.fd.as_fd()
    }
}
