//! Stores the held packets of all queues. An entry has everything that is needed to send its packet,
//! so a departure touches no packet memory.

use super::fifo::{Fifo, Fifos};
use super::state::Queue;
use crate::control::Backlog;
use spillway::pool::Packet;
use spillway::units::Time;
use spillway::wire::{Ethernet, Psn};

/// A held packet. `N` is what else is noted of it: nothing if it is routed, and a [`Stamp`] if it is
/// deflected. That makes an entry 32 bytes long, or 48.
#[derive(Default)]
pub(crate) struct Held<N> {
    pub packet: Packet,
    /// Bits 63..2: when it first arrived, in nanoseconds. Bits 1..0: how many VLAN tags it has.
    arrived_and_tags: u64,
    pub note: N,
}

impl<N> Held<N> {
    #[inline(always)]
    pub fn new(packet: Packet, arrived: Time, tags: u8, note: N) -> Self {
        Self { packet, arrived_and_tags: arrived.as_nanos() << 2 | u64::from(tags), note }
    }

    #[inline(always)]
    pub fn arrived(&self) -> Time {
        Time::from_nanos(self.arrived_and_tags >> 2)
    }

    /// Its length from the IP header on, which is what credit and episodes count.
    #[inline(always)]
    pub fn ip_len(&self) -> u64 {
        self.packet.wire_len() as u64 - header_len(self.arrived_and_tags as u8 & 3)
    }
}

/// The length of an Ethernet header with this many tags.
#[inline(always)]
pub(super) fn header_len(tags: u8) -> u64 {
    Ethernet::MIN_LEN as u64 + 4 * u64::from(tags)
}

/// The fields that identify one deflected packet among all others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    /// A keyed hash of the flow.
    pub flow: u32,
    pub psn: Psn,
    /// The invariant CRC, which can tell the packet from a resent one with the same PSN.
    pub icrc: [u8; 4],
}

/// What is noted of a deflected packet, in order to recognise it if it bounces.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    flow: u32,
    /// Bits 31..8: the PSN. Bits 7..0: the TTL that the packet first came with.
    psn_and_ttl: u32,
    icrc: [u8; 4],
    /// For a packet that has left before, this is its send order: its position among all packets
    /// sent. Otherwise it is its step: how far its PSN is past that of its flow's previous packet.
    pub rank: u32,
}

impl Stamp {
    #[inline(always)]
    pub fn new(Identity { flow, psn, icrc }: Identity, ttl: u8, rank: u32) -> Self {
        Self { flow, psn_and_ttl: psn.get() << 8 | u32::from(ttl), icrc, rank }
    }

    #[inline(always)]
    pub fn identity(&self) -> Identity {
        Identity { flow: self.flow, psn: Psn::new(self.psn_and_ttl >> 8), icrc: self.icrc }
    }

    pub fn ttl(&self) -> u8 {
        self.psn_and_ttl as u8
    }
}

pub(crate) struct Packets {
    pub routed: Fifos<Held<()>>,
    pub deflected: Fifos<Held<Stamp>>,
}

/// Chooses the table that holds the packets with this kind of note.
pub(crate) trait Note: Copy + Default {
    fn fifos(packets: &mut Packets) -> &mut Fifos<Held<Self>>;
}

impl Note for () {
    #[inline(always)]
    fn fifos(packets: &mut Packets) -> &mut Fifos<Held<Self>> {
        &mut packets.routed
    }
}

impl Note for Stamp {
    #[inline(always)]
    fn fifos(packets: &mut Packets) -> &mut Fifos<Held<Self>> {
        &mut packets.deflected
    }
}

/// Runs `$body` with the table that `$queue` keeps its packets in.
macro_rules! with_fifos {
    ($packets:expr, $queue:expr, [$($borrow:tt)+] $fifos:ident => $body:expr) => {
        match $queue.key.is_routed() {
            true => (|$fifos: $($borrow)+ Fifos<Held<()>>| $body)($($borrow)+ $packets.routed),
            false => (|$fifos: $($borrow)+ Fifos<Held<Stamp>>| $body)($($borrow)+ $packets.deflected),
        }
    };
}

impl Packets {
    pub fn new(pool_frames: usize, max_queues: usize) -> Self {
        Self {
            routed: Fifos::with_capacity(pool_frames, 2 * max_queues),
            deflected: Fifos::with_capacity(pool_frames, 2 * max_queues),
        }
    }

    /// The queue as its controller sees it, unless it is empty.
    #[inline(always)]
    pub fn backlog(&self, queue: &Queue) -> Option<Backlog> {
        let list = if queue.earlier.is_empty() { &queue.fresh } else { &queue.earlier };
        with_fifos!(self, queue, [&] fifos => fifos.front(list).map(|(_, next)| Backlog {
            len: next.packet.wire_len() as u64,
            ip_len: next.ip_len(),
            bytes: queue.bytes,
            arrived: next.arrived(),
            deflected_at: queue.deflected_at,
        }))
    }

    /// The packet that leaves the queue next.
    pub fn next(&self, queue: &Queue) -> Option<&Packet> {
        let list = if queue.earlier.is_empty() { &queue.fresh } else { &queue.earlier };
        match queue.key.is_routed() {
            true => self.routed.front(list).map(|(_, held)| &held.packet),
            false => self.deflected.front(list).map(|(_, held)| &held.packet),
        }
    }

    /// The routed packet that came to the queue last.
    pub fn newest(&self, queue: &Queue) -> Option<&Packet> {
        let lists = [&queue.fresh, &queue.earlier].into_iter();
        lists.flat_map(|list| self.routed.backwards(list)).next().map(|(_, held)| &held.packet)
    }

    /// Takes a packet that arrived before `cutoff`, with its length from the IP header on and its time
    /// of arrival. Only the first packet of each list is checked. It is the oldest, unless it was
    /// overtaken on its way to the node.
    pub fn pop_older(&mut self, queue: &mut Queue, cutoff: Time) -> Option<(Packet, u64, Time)> {
        with_fifos!(self, queue, [&mut] fifos => {
            let is_old = |list: &Fifo| fifos.front(list).is_some_and(|it| it.1.arrived() < cutoff);
            let list = [&mut queue.earlier, &mut queue.fresh].into_iter().find(|it| is_old(it))?;
            let held = fifos.pop_front(list)?;
            let (ip_len, arrived) = (held.ip_len(), held.arrived());
            Some((held.packet, ip_len, arrived))
        })
    }

    /// Takes back the entries that an empty queue keeps.
    pub fn release(&mut self, queue: Queue) {
        with_fifos!(self, queue, [&mut] fifos => {
            fifos.release(queue.fresh);
            fifos.release(queue.earlier);
        });
    }

    /// Asks the CPU for the queue's first packets.
    #[inline]
    pub fn prefetch_front(&self, queue: &Queue) {
        with_fifos!(self, queue, [&] fifos => fifos.prefetch_front(&queue.fresh));
    }
}
