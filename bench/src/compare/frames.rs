//! Builds the frames that the benchmarks send.

use spill_lab::Pair;
use spillway::wire::{
    Encapsulation, Ethernet, Mac, Opcode, Psn, Roce, RoceBuilder, Tunnel, TunnelKind, icrc, reseal,
};

/// The MACs of the two ends of a [`Pair`].
pub(super) const SWITCH: Mac = Mac([2, 0, 0, 0, 3, 254]);
pub(super) const NODE: Mac = Mac([2, 0, 0, 0, 3, 1]);
/// A MAC that no interface has. `testpmd` sends to it, and a node does not rewrite a frame that is
/// addressed to it.
pub(super) const ELSEWHERE: Mac = Mac([2, 0, 0, 0, 0, 0]);
/// Destination addresses count up from the first address of this network.
pub(super) const DESTINATIONS: &str = "198.19.0.0/16";

const FIRST_QP: u32 = 0x11;
/// The bytes of the UDP header and the BTH.
const TRANSPORT_LEN: usize = 20;
/// The offsets of the queue pair and of the PSN, in bytes from the start of the UDP header.
const QP: usize = 13;
const PSN: usize = 17;

/// What a frame looks like.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The frame's length without its tunnel and its tag.
    pub len: usize,
    pub to: Mac,
    pub opcode: Opcode,
    /// Whether the packet is in a GRE tunnel of its own IP version.
    pub is_tunnelled: bool,
    pub is_tagged: bool,
    pub is_ipv6: bool,
}

/// A RoCEv2 frame whose flow and PSN can be changed quickly.
#[derive(Clone)]
pub(super) struct Template {
    frame: Vec<u8>,
    /// The offsets of the packet's IP header and of its UDP header.
    start: usize,
    udp: usize,
    is_ipv6: bool,
}

impl Template {
    pub fn plain(len: usize, to: Mac) -> Self {
        let opcode = Opcode::WRITE_MIDDLE;
        Self::new(Shape { len, to, opcode, is_tunnelled: false, is_tagged: false, is_ipv6: false })
    }

    pub fn new(Shape { len, to, opcode, is_tunnelled, is_tagged, is_ipv6 }: Shape) -> Self {
        let (ends, ip_len) = match is_ipv6 {
            true => (["2001:db8:1::2", "2001:db8:2::"], 40),
            false => (["198.18.1.2", "198.19.0.0"], 20),
        };
        let [source, destination] = ends.map(|it| it.parse().expect("it is an address"));
        let mut builder = RoceBuilder::new(source, destination, FIRST_QP, Psn::new(0));
        builder.opcode = opcode;
        let body = len - Ethernet::MIN_LEN - ip_len - TRANSPORT_LEN - icrc::LEN;
        let packet = builder.packet(&vec![0xa5; body]);
        let inner = Ethernet::new(to, SWITCH, destination.ether_type());
        let outer = if is_tagged { inner.on_vlan(7) } else { inner };
        let (source, destination) = Pair::endpoints(is_ipv6);
        let tunnel = Tunnel { kind: TunnelKind::Gre, id: 1, source, destination };
        let frame = if is_tunnelled {
            tunnel.wrap(outer, &inner, &packet, 0)
        } else {
            outer.frame(&packet)
        };
        let start = frame.len() - packet.len();
        Self { frame, start, udp: start + ip_len, is_ipv6 }
    }

    pub fn len(&self) -> usize {
        self.frame.len()
    }

    /// Sets the frame's flow and PSN. This leaves the ICRC stale, but no measured device checks it.
    #[inline]
    pub fn set(&mut self, destination: u32, qp: u32, psn: u32) -> &[u8] {
        let (ip, udp) = self.frame[self.start..].split_at_mut(self.udp - self.start);
        // The destination address is the last field of the IP header.
        let low = ip.last_chunk_mut().expect("the header is longer");
        let new = destination as u16;
        let old = u16::from_be_bytes(std::mem::replace(low, new.to_be_bytes()));
        if !self.is_ipv6 {
            // Update the header's checksum as in RFC 1624, because a forwarding kernel checks it.
            let sum =
                u32::from(!u16::from_be_bytes([ip[10], ip[11]])) + u32::from(!old) + u32::from(new);
            let sum = (sum & 0xffff) + (sum >> 16);
            ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16)) as u16).to_be_bytes());
        }
        udp[QP..][..3].copy_from_slice(&(FIRST_QP + qp).to_be_bytes()[1..]);
        udp[PSN..][..3].copy_from_slice(&psn.to_be_bytes()[1..]);
        &self.frame
    }

    /// The `qp` that was given to [`Template::set`] for this packet.
    pub fn qp_of(roce: &Roce) -> u32 {
        roce.qp - FIRST_QP
    }

    /// Sets the key of a tunnelled frame.
    pub fn set_tunnel_key(&mut self, key: u32) {
        self.frame[self.start - 4..self.start].copy_from_slice(&key.to_be_bytes());
    }

    /// Sets the packet's TTL. This leaves the IP checksum stale, which a node does not check.
    pub fn set_ttl(&mut self, ttl: u8) {
        self.frame[self.start + if self.is_ipv6 { 7 } else { 8 }] = ttl;
    }

    /// Packet `number` of a series that goes to sixteen destinations in turn.
    #[inline]
    pub fn nth(&mut self, number: u64) -> &[u8] {
        self.set(number as u32 % 16, 0, (number / 16) as u32)
    }

    /// Like `nth`, but with a correct ICRC.
    pub fn sealed(&mut self, number: u64) -> &[u8] {
        let (encap, roce) = Encapsulation::with_roce(self.nth(number)).expect("it is RoCEv2");
        reseal(&encap, &roce, &mut self.frame);
        &self.frame
    }
}
