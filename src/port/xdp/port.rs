//! The AF_XDP port: lends pool frames to the kernel, and takes them back.

use super::socket::{Socket, TX_SIZE};
use crate::pool::{Cache, Chain, Packet, Pool};
use crate::port::{BATCH, Counters, Port};
use rustix::io::Errno;
use rustix::net::xdp::{
    XSK_UNALIGNED_BUF_ADDR_MASK, XSK_UNALIGNED_BUF_OFFSET_SHIFT, XdpDesc, XdpDescOptions,
};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

const CONTINUED: XdpDescOptions = XdpDescOptions::XDP_PKT_CONTD;

/// What one port is to do.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub queue: u32,
    pub receive_frames: usize,
    /// The most frames that a packet for this interface can take up.
    pub frames_per_packet: usize,
    pub zero_copy: bool,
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

    fn refill(&mut self, cache: &mut Cache) {
        let before = self.counters.frames_receiving;
        while self.counters.frames_receiving < self.plan.receive_frames
            && self.socket.fill.has_room()
            && let Some(frame) = cache.take()
        {
            self.socket.fill.push(u64::from(frame) * self.pool.frame_len() as u64);
            self.counters.frames_receiving += 1;
        }
        if self.counters.frames_receiving > before {
            self.socket.fill.publish();
            if self.plan.zero_copy && self.socket.fill.needs_wakeup() {
                // The call is the wake-up; it never has data, and a later poll repeats it.
                let _ = net::recv(&self.socket.fd, &mut [0u8; 0], RecvFlags::DONTWAIT);
            }
        }
    }

    /// Tells the kernel to send. Returns how many packets it dropped instead.
    fn kick(&mut self) -> u64 {
        let mut refused = 0;
        // In copy mode one call sends a few dozen packets at most, so repeat while it gets on.
        while let backlog @ 1.. = self.socket.tx.backlog()
            && (!self.plan.zero_copy || self.socket.tx.needs_wakeup())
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

    fn reap(&mut self, cache: &mut Cache) {
        let frame_len = self.pool.frame_len();
        self.counters.frames_sending -= self.socket.completion.consume(TX_SIZE, |address| {
            // SAFETY: `send` gave this frame to the kernel, which has now given it back.
            unsafe { cache.put(locate(address, frame_len).0) };
        });
    }
}

/// The frame and the offset in it that a descriptor's address stands for.
#[inline]
fn locate(address: u64, frame_len: usize) -> (u32, usize) {
    let at = (address & XSK_UNALIGNED_BUF_ADDR_MASK) + (address >> XSK_UNALIGNED_BUF_OFFSET_SHIFT);
    ((at as usize / frame_len) as u32, at as usize % frame_len)
}

impl Port for XdpPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        cache.assert_draws_on(&self.pool);
        let before = arrived.len();
        self.counters.frames_receiving -= self.socket.rx.consume(BATCH as u32, |descriptor| {
            let (frame, offset) = locate(descriptor.addr, self.pool.frame_len());
            // SAFETY: `refill` gave this frame to the kernel, which has now given it back.
            unsafe { self.partial.push(&self.pool, frame, offset, descriptor.len as usize) };
            if !descriptor.options.contains(CONTINUED) {
                arrived.extend(self.partial.finish());
            }
        });
        self.counters.received += (arrived.len() - before) as u64;
        self.refill(cache);
    }

    fn room(&self) -> usize {
        (TX_SIZE as usize - self.counters.frames_sending) / self.plan.frames_per_packet
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        cache.assert_draws_on(&self.pool);
        if leaving.is_empty() && self.counters.frames_sending == 0 {
            return 0;
        }
        let mut refused = 0;
        for packet in leaving.drain(..) {
            let frames = packet.frames();
            // Only a packet longer than the MTU that the port was opened at can fail to fit.
            if self.counters.frames_sending + frames > TX_SIZE as usize {
                cache.free(packet);
                refused += 1;
                continue;
            }
            self.counters.frames_sending += frames;
            for (i, (address, len)) in self.pool.dismantle(packet).enumerate() {
                let options = if i + 1 < frames { CONTINUED } else { XdpDescOptions::empty() };
                self.socket.tx.push(XdpDesc { addr: address as u64, len: len as u32, options });
            }
        }
        self.socket.tx.publish();
        refused += self.kick();
        self.reap(cache);
        refused
    }

    fn retry_in(&self) -> Option<Duration> {
        let micros = match self.socket.tx.backlog() {
            _ if self.counters.frames_sending == 0 => return None,
            _ if self.is_link_down => 10_000,
            0 if self.room() >= BATCH => 1000,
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
