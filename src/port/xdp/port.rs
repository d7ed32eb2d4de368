//! The AF_XDP port: lends pool frames to the kernel, and takes them back.

use super::share::{RingSizes, Share};
use super::socket::Socket;
use crate::Result;
use crate::pool::{Cache, Chain, Packet, Pool};
use crate::port::{Counters, Options, Port};
use crate::sys;
use rustix::io::Errno;
use rustix::net::xdp::{
    XSK_UNALIGNED_BUF_ADDR_MASK, XSK_UNALIGNED_BUF_OFFSET_SHIFT, XdpDesc, XdpDescOptions,
};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

const CONTINUED: XdpDescOptions = XdpDescOptions::XDP_PKT_CONTD;
/// With less than one frame in this many free, a ring is let run down to its lean size.
const SCARCE: usize = 32;
/// In copy mode, the most descriptors that one call sends before Linux 6.17.
const FRAMES_PER_CALL: usize = 32;
/// After this many calls of `send` in which nothing has left, the port looks only every millisecond.
const PATIENT_AFTER: u32 = 500;

/// What one port is to do.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub queue: u32,
    pub receive: RingSizes,
    /// The most frames that may be on their way out.
    pub tx_size: u32,
    pub batch: usize,
    /// The most frames that a packet for this interface can take up.
    pub frames_per_packet: usize,
    pub zero_copy: bool,
    pub busy_poll: bool,
    /// Whether to fetch what is sent. The kernel copies one packet after another, and would wait
    /// for memory at each, where a whole batch can be fetched at once.
    pub prefetches: bool,
}

impl Plan {
    /// For the first of `queues`, in copy mode.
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
            // One more frame a packet allows for drivers that fill frames less than the kernel does.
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
    /// A batch can end in the middle of a packet; its start waits here for the next.
    partial: Chain,
    counters: Counters,
    share: Share,
    is_link_down: bool,
    /// How many calls of `send` in a row have seen no frame finish.
    stalled_for: u32,
}

impl XdpPort {
    /// `socket` must be bound, with `pool` as its UMEM.
    pub fn new(socket: Socket, pool: &Arc<Pool>, plan: Plan, share: Share) -> Self {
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
        cache.assert_draws_on(&self.pool);
        let (pool, before) = (&*self.pool, arrived.len());
        let (mut partial, end) =
            (std::mem::take(&mut self.partial), before + limit.min(self.plan.batch));
        let most = if limit == 0 { 0 } else { u32::MAX };
        self.counters.frames_receiving -= self.socket.rx.consume_while(most, |descriptor| {
            let (frame, offset) = pool.locate(unpack(descriptor.addr));
            // SAFETY: `refill` gave this frame to the kernel, which has now given it back.
            unsafe { partial.push(pool, frame, offset, descriptor.len as usize) };
            if !descriptor.options.contains(CONTINUED) {
                arrived.extend(partial.finish());
            }
            arrived.len() < end
        });
        self.partial = partial;
        self.counters.received += (arrived.len() - before) as u64;
        self.share.on_received(arrived.len() - before, self.counters.frames_receiving);
        self.refill(cache);
        if self.plan.busy_poll && arrived.len() == before {
            self.wake_driver();
        }
    }

    fn refill(&mut self, cache: &mut Cache) {
        let is_scarce = cache.available() < self.pool.frames() / SCARCE;
        let target = if is_scarce { self.plan.receive.lean } else { self.share.frames() };
        let mut wanted = target.saturating_sub(self.counters.frames_receiving);
        if wanted == 0 {
            return;
        }
        wanted = wanted.min(self.socket.fill.room() as usize);
        let frame_len = self.pool.frame_len() as u64;
        while let frames @ 1.. = cache.take_many(wanted, |frames| {
            let mut fill = self.socket.fill.writer();
            frames.iter().for_each(|&frame| fill.push(u64::from(frame) * frame_len));
        }) {
            wanted -= frames;
            self.counters.frames_receiving += frames;
        }
        self.socket.fill.publish();
        if self.plan.zero_copy && self.socket.fill.needs_wakeup() {
            self.wake_driver();
        }
    }

    /// The call never has data, and a later one repeats it, so its outcome does not matter.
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
            // The next call of `send` repeats it.
            let _ = self.kick();
        }
    }

    /// In copy mode, has the kernel send what is in the ring, of which `added` frames are new.
    /// Returns how many packets it dropped instead.
    fn copy_out(&mut self, added: usize) -> u64 {
        let progress = |socket: &Socket| (socket.tx.backlog(), socket.completion.available());
        // A call that has sent its limit fails just as one that has found the driver busy, and
        // neither ring need show a difference. So the new frames get their calls in any case.
        let (mut calls_on_trust, mut refused) = (added / FRAMES_PER_CALL, 0);
        while let before @ (1.., _) = progress(&self.socket) {
            match self.kick() {
                // The driver dropped the last packet taken. Its frames complete like any others.
                Err(Errno::BUSY) => refused += 1,
                Err(Errno::AGAIN) if progress(&self.socket) != before => {}
                Err(Errno::AGAIN) if calls_on_trust > 0 => calls_on_trust -= 1,
                _ => break,
            }
        }
        refused
    }

    /// Takes back up to `limit` frames that have been sent.
    fn reap(&mut self, limit: usize, cache: &mut Cache) {
        let pool = &*self.pool;
        self.counters.frames_sending -=
            self.socket.completion.consume_all(limit as u32, |addresses| {
                // SAFETY: `send` gave these frames to the kernel, which has now given them back.
                unsafe {
                    cache.put(addresses.iter().map(|&address| pool.locate(unpack(address)).0))
                };
            });
    }
}

/// The offset in the pool that a descriptor's address stands for.
#[inline]
fn unpack(address: u64) -> u64 {
    (address & XSK_UNALIGNED_BUF_ADDR_MASK) + (address >> XSK_UNALIGNED_BUF_OFFSET_SHIFT)
}

impl Port for XdpPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        self.receive_up_to(usize::MAX, cache, arrived);
    }

    fn room(&self) -> usize {
        self.room_for_frames() / self.plan.frames_per_packet
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        cache.assert_draws_on(&self.pool);
        if leaving.is_empty() && self.counters.frames_sending == 0 {
            return 0;
        }
        let most = self.counters.frames_sending + self.room_for_frames();
        let (pool, mut tx) = (&*self.pool, self.socket.tx.writer());
        let (mut refused, mut sending) = (0, self.counters.frames_sending);
        for packet in leaving.drain(..) {
            // Only a packet longer than the MTU that the port was opened at can fail to fit.
            if sending + packet.frames() > most {
                cache.free(packet);
                refused += 1;
                continue;
            }
            sending += packet.frames();
            if self.plan.prefetches {
                pool.segments(&packet).for_each(sys::fetch);
            }
            pool.dismantle(
                packet,
                #[inline(always)]
                |address, len, is_last| {
                    let options = if is_last { XdpDescOptions::empty() } else { CONTINUED };
                    tx.push(XdpDesc { addr: address as u64, len: len as u32, options });
                },
            );
        }
        let added = sending - std::mem::replace(&mut self.counters.frames_sending, sending);
        drop(tx);
        self.socket.tx.publish();
        if self.plan.zero_copy {
            self.wake_for_sending();
            // Taken back about as fast as they are sent, frames go from the cache straight to the fill ring.
            self.reap(added.max(self.plan.batch) * 9 / 8, cache);
        } else {
            refused += self.copy_out(added);
            self.reap(sending, cache);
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
            _ if self.stalled_for >= PATIENT_AFTER => 1000,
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
