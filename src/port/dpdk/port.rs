//! The port for one RX queue and one TX queue of a device under DPDK.

use super::Nic;
use super::mempool::Supply;
use super::shim::{self, Mbuf};
use crate::host::{Host, Shortcut, Tap, Verdict};
use crate::pool::{Cache, Packet};
use crate::port::{Counters, Intake, MAX_BATCH, Options, Port};
use crate::wire::{Ethernet, ether_type};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Nothing wakes a thread when a packet arrives, so an idle one looks this often. A ring of 4,096
/// full-size packets lasts 340 µs at 400 Gbit/s.
const IDLE_POLL: Duration = Duration::from_micros(50);
/// Reading the tap takes a system call, so only one poll in this many does it.
const POLLS_PER_TAP_READ: u32 = 32;

/// How the server gets its own traffic.
pub(super) enum HostPath {
    /// The port passes it between the device and this tap.
    Tap(Arc<Tap>),
    /// The NIC gives it to the kernel, along with the little of the node's traffic that no flow rule
    /// matches. This packet socket finds that.
    Kernel(Box<dyn Port>),
}

pub(super) struct DpdkPort {
    nic: Arc<Nic>,
    queue: u16,
    supply: Supply,
    path: HostPath,
    host: Arc<Host>,
    shortcut: Shortcut,
    intake: Intake,
    batch: usize,
    received: Vec<Mbuf>,
    /// The packets for which the TX queue has had no room yet.
    backlog: Vec<Mbuf>,
    /// Likewise a frame from the tap. It waits apart, since it is none of the caller's.
    from_tap: Option<Mbuf>,
    tap_buffer: Vec<u8>,
    polls: u32,
    /// The frames that the driver has: for receiving, beyond those that it started with, and for
    /// sending.
    in_rx_queue: isize,
    in_tx_queue: isize,
    counters: Counters,
}

impl DpdkPort {
    pub fn new(
        nic: &Arc<Nic>,
        queue: u16,
        supply: Supply,
        path: HostPath,
        host: &Arc<Host>,
        options: &Options,
    ) -> Self {
        Self {
            nic: Arc::clone(nic),
            queue,
            tap_buffer: vec![0; supply.pool().max_len_in_one_frame()],
            supply,
            path,
            host: Arc::clone(host),
            shortcut: Shortcut::new(host, nic.mac),
            intake: options.intake,
            batch: options.batch,
            received: Vec::with_capacity(MAX_BATCH),
            backlog: Vec::with_capacity(MAX_BATCH),
            from_tap: None,
            polls: 0,
            in_rx_queue: 0,
            in_tx_queue: 0,
            counters: Counters { queue: queue.into(), ..Counters::default() },
        }
    }

    /// Receives up to `limit` frames, and gives those that are the node's to `keep`.
    #[inline]
    fn poll(&mut self, cache: &mut Cache, limit: usize, mut keep: impl FnMut(&mut Cache, Packet)) {
        let (port, queue, to) = (self.nic.port, self.queue, self.received.as_mut_ptr());
        let too_long = &raw mut self.counters.rx_dropped;
        // SAFETY: this port alone uses the queue, and `received` has room for the most that it gives.
        let receive = || unsafe { shim::spill_receive(port, queue, to, limit as u16, too_long) };
        let (count, taken) = self.supply.lend(cache, receive);
        self.in_rx_queue += taken - count as isize;
        for i in 0..usize::from(count) {
            // SAFETY: the shim has written and checked the mbuf, which is now ours.
            let packet = unsafe { self.supply.packet(to.add(i).read()) };
            let frame = self.supply.pool().head(&packet);
            match self.verdict(frame) {
                Verdict::Node => {
                    self.counters.received += 1;
                    keep(cache, packet);
                    continue;
                }
                Verdict::Refused => self.counters.refused += 1,
                Verdict::Host => self.pass_to_host(frame),
            }
            cache.free(packet);
        }
        self.supply.top_up(cache);
        self.polls = self.polls.wrapping_add(1);
        // One port reads the tap, so that the server's frames stay in order.
        if self.polls.is_multiple_of(POLLS_PER_TAP_READ) && self.queue == 0 {
            self.send_from_tap(cache);
        }
    }

    #[inline]
    fn verdict(&self, frame: &[u8]) -> Verdict {
        let is_taken = self.shortcut.is_routed(frame) || self.intake == Intake::Everything;
        if is_taken { Verdict::Node } else { self.host.verdict(frame) }
    }

    #[cold]
    fn pass_to_host(&mut self, frame: &[u8]) {
        let HostPath::Tap(tap) = &self.path else {
            // A flow rule took it, and it cannot go back: it is RoCE for the server itself.
            self.counters.rx_dropped += 1;
            return;
        };
        let known = [ether_type::IPV4, ether_type::IPV6, ether_type::ARP];
        if !Ethernet::parse(frame).is_ok_and(|it| known.contains(&it.ether_type)) {
            self.nic.of_other_protocols.fetch_add(1, Relaxed);
        }
        tap.write(frame);
    }

    #[cold]
    fn send_from_tap(&mut self, cache: &mut Cache) {
        for _ in 0..self.batch {
            let Some(mbuf) = self.from_tap.take().or_else(|| self.read_tap()) else { return };
            if self.transmit(cache, &[mbuf]) == 0 {
                self.from_tap = Some(mbuf);
                return;
            }
        }
    }

    fn read_tap(&mut self) -> Option<Mbuf> {
        let HostPath::Tap(tap) = &self.path else { return None };
        let packet = self.supply.store(|| tap.read(&mut self.tap_buffer))?;
        Some(self.supply.mbuf(packet))
    }

    /// Returns how many of `mbufs` the TX queue took.
    #[inline]
    fn transmit(&mut self, cache: &mut Cache, mbufs: &[Mbuf]) -> usize {
        let (port, queue) = (self.nic.port, self.queue);
        // SAFETY: this port alone uses the queue. It owns the mbufs, and forgets those that are taken.
        let send = || unsafe { shim::spill_send(port, queue, mbufs.as_ptr(), mbufs.len() as u16) };
        let (count, taken) = self.supply.lend(cache, send);
        self.in_tx_queue += taken + count as isize;
        count.into()
    }
}

impl Port for DpdkPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        let before = arrived.len();
        if let HostPath::Kernel(socket) = &mut self.path {
            socket.receive(cache, arrived);
        }
        self.poll(cache, self.batch - (arrived.len() - before), |_, packet| arrived.push(packet));
    }

    fn room(&self) -> usize {
        MAX_BATCH - self.backlog.len()
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        if self.intake == Intake::Nothing {
            // Nobody calls `receive`, and the server still needs its ARP.
            self.poll(cache, MAX_BATCH, Cache::free);
        }
        let mut refused = 0;
        for packet in leaving.drain(..) {
            if packet.frames() == 1 {
                self.backlog.push(self.supply.mbuf(packet));
            } else {
                // It is longer than the MTU.
                cache.free(packet);
                refused += 1;
            }
        }
        if !self.backlog.is_empty() {
            let backlog = std::mem::take(&mut self.backlog);
            let count = self.transmit(cache, &backlog);
            self.backlog = backlog;
            self.backlog.drain(..count);
        }
        refused
    }

    fn retry_in(&self) -> Option<Duration> {
        (!self.backlog.is_empty()).then_some(Duration::ZERO)
    }

    fn longest_sleep(&self) -> Option<Duration> {
        Some(IDLE_POLL)
    }

    fn unfinished(&self) -> usize {
        self.backlog.len()
    }

    fn counters(&mut self) -> Counters {
        let socket = match &mut self.path {
            HostPath::Kernel(socket) => socket.counters(),
            HostPath::Tap(_) => Counters::default(),
        };
        let waiting = self.backlog.len() + usize::from(self.from_tap.is_some());
        Counters {
            received: self.counters.received + socket.received,
            rx_ring_full: socket.rx_ring_full,
            double_tagged: socket.double_tagged,
            refused: self.counters.refused + socket.refused,
            unsent: self.backlog.len(),
            frames_receiving: self.supply.frames_receiving(self.in_rx_queue)
                + socket.frames_receiving,
            frames_sending: waiting + self.in_tx_queue.max(0) as usize,
            ..self.counters
        }
    }

    fn set_host(&mut self, host: &Arc<Host>) {
        if !Arc::ptr_eq(&self.host, host) {
            (self.host, self.shortcut) = (Arc::clone(host), Shortcut::new(host, self.nic.mac));
        }
        if let HostPath::Kernel(socket) = &mut self.path {
            socket.set_host(host);
        }
    }
}

impl AsFd for DpdkPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.path {
            HostPath::Tap(tap) => tap.as_fd(),
            HostPath::Kernel(socket) => socket.as_fd(),
        }
    }
}
