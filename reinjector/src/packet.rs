//! Describes a packet to the reinjector: on its way in, while it is held, and on its way out.

use spillway::pool::Packet;
use spillway::units::Time;
use spillway::wire::marker::Marker;
use spillway::wire::{Address, Flow, Ip, Opcode, Psn, Roce, Tenant};
use std::time::Duration;

/// Something that can be held. The reinjector never looks at its bytes.
pub trait Holdable {
    /// Its length on the link, in bytes.
    fn wire_len(&self) -> usize;
    /// How many of the pool's frames it occupies.
    fn frames(&self) -> usize;
}

impl Holdable for Packet {
    #[inline]
    fn wire_len(&self) -> usize {
        self.wire_len()
    }

    #[inline]
    fn frames(&self) -> usize {
        self.frames()
    }
}

/// The header fields of an arriving packet.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    /// Its flow, which includes its destination.
    pub flow: Flow,
    /// Its sequence number.
    pub psn: Psn,
    /// Whether that number says nothing of its place in the flow, as with an ACK.
    pub is_unnumbered: bool,
    /// Its invariant CRC (ICRC), which can distinguish it from a resent packet with the same PSN.
    pub icrc: [u8; 4],
    /// Its TTL or hop limit.
    pub ttl: u8,
    /// Its DSCP. Each one has a queue of its own.
    pub dscp: u8,
    /// The PFC priority that it will leave on.
    pub priority: u8,
    /// Its length from the IP header on, which is what credit counts.
    pub ip_len: u16,
    /// The switch's egress queue that it waits for, if the switch grants credit for that queue.
    pub egress: Option<Egress>,
    /// Its virtual network. Tenants share no flow, and no queue but one that a switch names.
    pub tenant: Tenant,
    /// `None` if it is not RoCEv2.
    pub(crate) opcode: Option<Opcode>,
}

/// An egress queue, as its switch names it in the tunnel and in grants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Egress {
    /// The source address of the switch's tunnel and of its grants.
    pub switch: Address,
    /// The tunnel's key, session or VNI.
    pub queue: u32,
}

impl Arrival {
    /// Describes a RoCEv2 packet. `vlan_priority` is the priority of the VLAN tag that it will
    /// leave with, or 0. With 0, the priority is the top three bits of the DSCP, which is the
    /// default mapping of NICs and switches.
    #[inline(always)]
    pub fn new(roce: &Roce, icrc: [u8; 4], vlan_priority: u8) -> Self {
        let dscp = roce.ip.dscp();
        Self {
            flow: roce.flow(),
            psn: roce.psn,
            is_unnumbered: roce.opcode.is_acknowledge(),
            icrc,
            ttl: roce.ip.ttl,
            dscp,
            priority: priority(dscp, vlan_priority),
            ip_len: roce.ip.total_len as u16,
            egress: None,
            tenant: Tenant::default(),
            opcode: Some(roce.opcode),
        }
    }

    /// Describes a packet that is not RoCEv2, but was steered with the RoCEv2 traffic. Its flow has
    /// queue pair 0.
    pub fn other(ip: &Ip, vlan_priority: u8) -> Self {
        let Ip { source, destination, ttl, .. } = *ip;
        Self {
            flow: Flow { source, destination, qp: 0, source_qp: 0, is_response: false },
            psn: Psn::default(),
            is_unnumbered: true,
            icrc: [0; 4],
            ttl,
            dscp: ip.dscp(),
            priority: priority(ip.dscp(), vlan_priority),
            ip_len: ip.total_len as u16,
            egress: None,
            tenant: Tenant::default(),
            opcode: None,
        }
    }
}

#[inline(always)]
pub(crate) fn priority(dscp: u8, vlan_priority: u8) -> u8 {
    if vlan_priority == 0 { dscp >> 3 } else { vlan_priority }
}

/// Why a packet was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The pool has no room, or next to none.
    PoolFull,
    /// The pool has room, but the packet's queue has had its share.
    OverShare,
    /// It needs a new queue, and the table of queues is full.
    TooManyQueues,
}

/// A packet that is no longer held.
#[derive(Debug)]
pub enum Departure<P> {
    /// Send it. It first arrived this long ago.
    Reinject(P, Duration),
    /// Drop it: it has been held for longer than [`Config::max_hold`](crate::Config::max_hold).
    Expired(P),
    /// Drop it: its destination's senders have gone back, and are resending it anyway.
    Superseded(P),
}

/// What [`Reinjector::poll_with_markers`](crate::Reinjector::poll_with_markers) gives out.
#[derive(Debug)]
pub enum Output<'a, P> {
    /// A packet that is no longer held.
    Departure(Departure<P>),
    /// Send this marker, by the same path that this held packet will take.
    Marker(Marker, &'a P),
}

/// The fields that identify one packet among all others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    /// A keyed hash of the flow.
    pub flow: u32,
    pub psn: Psn,
    pub icrc: [u8; 4],
}

/// What is noted of a packet as it arrives. When the packet leaves, this is copied whole into the
/// [log of packets sent](crate::sent).
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub arrived: Time,
    pub identity: Identity,
    pub ip_len: u16,
    pub ttl: u8,
    /// In a held packet, whether it has bounced. In the log, whether it has come back since it left.
    pub has_bounced: bool,
}

/// A held packet. Everything needed to send it is here, so that its departure touches no packet
/// memory.
pub(crate) struct Held<P> {
    pub packet: P,
    pub stamp: Stamp,
    /// If the packet has bounced, this is its send order: its position among all packets sent.
    /// Otherwise it is its step: how far its PSN is past that of its flow's previous packet. See
    /// [`crate::order`].
    pub rank: u32,
}
