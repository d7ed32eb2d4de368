//! Builds the frames that the tests give to a node, and reads the ones that it sends.

use spillway::wire::credit::{Grant, Message};
use spillway::wire::marker::{Reply, Signer};
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Opcode, Psn, RoceBuilder, Tunnel, TunnelKind, echo,
    icrc, protocol,
};
use std::net::{IpAddr, Ipv6Addr};

pub const OWN: Mac = mac_of_port(0);
pub const SWITCH: Mac = Mac([2, 0, 0, 0, 0, 2]);
pub const OTHER: Mac = Mac([2, 0, 0, 0, 0, 3]);
pub const GATEWAY: Mac = Mac([2, 0, 0, 0, 0, 9]);
/// The numbers of the hosts that have a fixed role.
pub const SENDER: u16 = 0xfe00;
pub const NODE: u16 = 0xfe01;
pub const SWITCH_HOST: u16 = 0xfe02;
pub const SEED: u64 = 77;
pub const TTL: u8 = 64;
pub const READ_RESPONSE_ONLY: Opcode = Opcode(0x10);

pub const fn mac_of_port(port: usize) -> Mac {
    Mac([2, 0, 0, 0, port as u8, 1])
}

pub fn address(is_ipv6: bool, number: u16) -> Address {
    match is_ipv6 {
        true => IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number)).into(),
        false => [198, 18, (number >> 8) as u8, number as u8].into(),
    }
}

pub fn host(number: u16) -> Address {
    address(false, number)
}

/// Describes an IPv4 packet, for the tests that do not look at its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stub {
    pub to: u16,
    pub qp: u32,
    pub psn: u32,
    pub opcode: Opcode,
    /// The start of the payload. Stubs that differ in it have different ICRCs.
    pub mark: u32,
    /// The length of its frame, with no tag and no tunnel.
    pub len: usize,
    pub dscp: u8,
}

pub fn stub(to: u16, psn: u32) -> Stub {
    let opcode = Opcode::WRITE_MIDDLE;
    Stub { to, qp: 1, psn: psn & 0xff_ffff, opcode, mark: 0, len: 1000, dscp: 26 }
}

/// A stub of 1,000 bytes from the IP header on, which is how credit and episodes count.
pub fn ip_stub(to: u16, psn: u32) -> Stub {
    Stub { len: 1000 + Ethernet::MIN_LEN, ..stub(to, psn) }
}

impl Stub {
    /// The length of the headers, the mark and the ICRC.
    pub const MIN_LEN: usize = 62;

    pub fn packet(self) -> Vec<u8> {
        let mut builder =
            RoceBuilder::new(host(SENDER), host(self.to), self.qp, Psn::new(self.psn));
        (builder.traffic_class, builder.opcode) = (self.dscp << 2, self.opcode);
        let (mut packet, filler) = (Vec::new(), self.len - Self::MIN_LEN);
        builder.append_abridged(&[&self.mark.to_be_bytes()], filler, &mut packet);
        let (start, icrc) = packet.split_at(packet.len() - icrc::LEN);
        [start, &vec![0; filler], icrc].concat()
    }

    pub fn of(frame: &[u8]) -> Option<Self> {
        let (encap, roce) = Encapsulation::with_roce(frame).ok()?;
        let mark = roce.body(&frame[encap.start..]).first_chunk().copied().unwrap_or_default();
        Some(Self {
            to: u16::from_be_bytes(*roce.ip.destination.0.last_chunk()?),
            qp: roce.qp,
            psn: roce.psn.get(),
            opcode: roce.opcode,
            mark: u32::from_be_bytes(mark),
            len: roce.ip.total_len + Ethernet::MIN_LEN,
            dscp: roce.ip.dscp(),
        })
    }
}

/// A middle packet of a WRITE, with a payload of `len` bytes.
pub fn packet(is_ipv6: bool, to: u16, psn: u32, len: usize) -> Vec<u8> {
    let body = Vec::from_iter((0..len).map(|i| (i % 253) as u8));
    RoceBuilder::new(address(is_ipv6, SENDER), address(is_ipv6, to), 7, Psn::new(psn)).packet(&body)
}

pub fn cnp(from: Address) -> Vec<u8> {
    let mut builder = RoceBuilder::new(from, address(!from.is_ipv4(), SENDER), 7, Psn::new(0));
    builder.opcode = Opcode::CNP;
    builder.packet(&[0; 16])
}

/// A UDP packet that is not RoCEv2.
pub fn udp(to: Address, payload: &[u8]) -> Vec<u8> {
    let (mut packet, len) = (Vec::new(), 8 + payload.len());
    Ip::new(address(!to.is_ipv4(), SENDER), to, protocol::UDP, len).append(0, &mut packet);
    packet.extend([9, 9, len as u16, 0].map(u16::to_be_bytes).as_flattened());
    [&packet, payload].concat()
}

pub fn grant_packet(is_ipv6: bool, grant: Grant) -> Vec<u8> {
    let mut packet = Vec::new();
    Message::Grant(grant).append(
        address(is_ipv6, SWITCH_HOST),
        address(is_ipv6, NODE),
        &mut packet,
    );
    packet
}

pub fn ip_of(packet: &[u8]) -> Ip {
    Ip::parse(Ip::ether_type_of(packet), packet).unwrap()
}

pub fn edited(packet: &[u8], edit: impl FnOnce(&mut Ip)) -> Vec<u8> {
    let (mut packet, mut ip) = (packet.to_vec(), ip_of(packet));
    edit(&mut ip);
    ip.update(&mut packet);
    packet
}

/// The packet after it has passed one router.
pub fn after_a_hop(packet: &[u8]) -> Vec<u8> {
    edited(packet, |ip| ip.ttl -= 1)
}

pub fn header(to: Mac, from: Mac, packet: &[u8]) -> Ethernet {
    Ethernet::new(to, from, Ip::ether_type_of(packet))
}

/// The frame in which the switch sends a packet to the node, with no tunnel.
pub fn plain(packet: &[u8]) -> Vec<u8> {
    header(OWN, SWITCH, packet).frame(packet)
}

/// The frame in which the switch mirrors a packet that is on its way to another MAC.
pub fn mirrored(packet: &[u8]) -> Vec<u8> {
    header(OTHER, SWITCH, packet).frame(packet)
}

/// A tunnel from the switch to the node.
pub fn tunnel(kind: TunnelKind, is_ipv6: bool, id: u32) -> Tunnel {
    Tunnel { kind, id, source: address(is_ipv6, SWITCH_HOST), destination: address(is_ipv6, NODE) }
}

pub fn tunnelled(tunnel: Tunnel, packet: &[u8]) -> Vec<u8> {
    tunnel.wrap(header(OWN, SWITCH, packet), &header(OTHER, OTHER, packet), packet, 0)
}

/// The frame with the ECN field `ecn` in its outermost IP header.
pub fn with_outer_ecn(frame: &[u8], ecn: u8) -> Vec<u8> {
    let (ethernet, packet) = split(frame);
    ethernet.frame(&edited(packet, |ip| ip.traffic_class = ip.traffic_class & !0b11 | ecn))
}

/// A frame's Ethernet header, and what follows it.
pub fn split(frame: &[u8]) -> (Ethernet, &[u8]) {
    let ethernet = Ethernet::parse(frame).unwrap();
    (ethernet, &frame[ethernet.header_len()..])
}

/// If `frame` is a marker or a probe, the frame that answers it, and what that says.
pub fn reply_to(frame: &[u8]) -> Option<(Vec<u8>, Reply)> {
    let (ethernet, request) = split(frame);
    let packet = echo::reply(&Ip::parse(ethernet.ether_type, request).ok()?, request)?;
    let (ip, signer) = (ip_of(&packet), Signer { key: SEED, port: 0, shard: 0 });
    Some((plain(&packet), signer.verify(&ip, &packet[ip.header_len..])?))
}
