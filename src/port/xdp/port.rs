//! The AF_XDP port: lends pool frames to the kernel, and takes them back.

use super::socket::Socket;
use crate::Result;
use crate::pool::{Cache, Chain, Packet, Pool};
use crate::port::{Counters, Options, Port, layout};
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

/// What one port is to do.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub queue: u32,
    pub receive_frames: usize,
    /// See [`layout::lean_frames`].
    pub lean_frames: usize,
    /// Whether its queue may never get traffic, and so starts lean.
    pub may_idle: bool,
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
        let receive_frames = match queues {
            0 => 0,
            _ => layout::receive_frames(pool.frames(), pool.frame_len(), queues, options)?,
        };
        let lean = || layout::lean_frames(pool, queues.max(1), receive_frames);
        Ok(Self {
            queue: 0,
            receive_frames,
            lean_frames: options.rx_ring.map_or_else(lean, |_| receive_frames),
            may_idle: queues > 1,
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
    is_link_down: bool,
}

impl XdpPort {
    /// `socket` must be bound, with `pool` as its UMEM.
    pub fn new(socket: Socket, pool: &Arc<Pool>, plan: Plan) -> Self {
        let mut port = Self {
            socket,
            pool: Arc::clone(pool),
            plan,
            partial: Chain::default(),
            counters: Counters { queue: plan.queue, ..Counters::default() },
            is_link_down: false,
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
        self.refill(cache);
        if self.plan.busy_poll && arrived.len() == before {
            self.wake_driver();
        }
    }

    fn refill(&mut self, cache: &mut Cache) {
        let is_lean = self.plan.may_idle && self.counters.received == 0
            || cache.available() < self.pool.frames() / SCARCE;
        let target = if is_lean { self.plan.lean_frames } else { self.plan.receive_frames };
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

    /// Tells the kernel to send. Returns how many packets it dropped instead.
    fn kick(&mut self) -> u64 {
        let mut refused = 0;
        // In copy mode one call sends a limited number of packets, so repeat while it gets on.
        while let backlog @ 1.. = self.socket.tx.backlog()
            && (!self.plan.zero_copy || self.plan.busy_poll || self.socket.tx.needs_wakeup())
        {
            let outcome = net::send(&self.socket.fd, &[], SendFlags::DONTWAIT);
            self.is_link_down = matches!(outcome, Err(Errno::NETDOWN | Errno::NXIO));
            if self.plan.zero_copy || self.socket.tx.backlog() == backlog {
                break;
            }
            // The driver dropped the last packet taken. Its frames complete like any others.
            refused += u64::from(outcome == Err(Errno::BUSY));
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
        (self.plan.tx_size as usize - self.counters.frames_sending) / self.plan.frames_per_packet
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        cache.assert_draws_on(&self.pool);
        if leaving.is_empty() && self.counters.frames_sending == 0 {
            return 0;
        }
        let (pool, mut tx) = (&*self.pool, self.socket.tx.writer());
        let (mut refused, mut sending) = (0, self.counters.frames_sending);
        for packet in leaving.drain(..) {
            // Only a packet longer than the MTU that the port was opened at can fail to fit.
            if sending + packet.frames() > self.plan.tx_size as usize {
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
        // Taken back about as fast as they are sent, frames go from the cache straight to the fill ring.
        let limit = (sending - self.counters.frames_sending).max(self.plan.batch) * 9 / 8;
        self.counters.frames_sending = sending;
        drop(tx);
        self.socket.tx.publish();
        refused += self.kick();
        self.reap(if self.plan.zero_copy { limit } else { sending }, cache);
        refused
    }

    fn retry_in(&self) -> Option<Duration> {
        let micros = match self.socket.tx.backlog() {
            _ if self.counters.frames_sending == 0 => return None,
            _ if self.socket.completion.available() > 0 => 0,
            _ if self.is_link_down => 10_000,
            0 if self.room() >= self.plan.batch => 1000,
            _ => 20,
        };
        Some(Duration::from_micros(micros))
    }

    fn counters(&mut self) -> Counters {
        if let Ok(kernel) = sockopt::xdp_statistics(&self.socket.fd) {
            self.counters.rx_dropped = kernel.rx_dropped;
            self.counters.rx_ring_full = kernel.rx_ring_full.unwrap_or(0);
            self.counters.invalid_descriptors = kernel.rx_invalid_descs + kernel.tx_invalid_descs;
        }
        let last_frames = self.socket.tx.untaken().filter(|it| !it.options.contains(CONTINUED));
        Counters { unsent: last_frames.count(), ..self.counters }
    }
}

impl AsFd for XdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.fd.as_fd()
    }
}
