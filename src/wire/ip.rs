//! Reads and writes IPv4 and IPv6 headers, through one type for both.

use super::{Address, Reject, be16, checksum, ether_type, field, header};
use foldhash::quality::FixedState;
use std::hash::BuildHasher;
use std::ops::Range;

const ECN: u8 = 0b11;

pub(super) mod v4 {
    pub const LEN: usize = 20;
    pub const TOS: usize = 1;
    pub const TOTAL_LEN: usize = 2;
    pub const ID: usize = 4;
    pub const FRAGMENT: usize = 6;
    pub const TTL: usize = 8;
    pub const PROTOCOL: usize = 9;
    pub const CHECKSUM: usize = 10;
    pub const SOURCE: usize = 12;
    pub const DESTINATION: usize = 16;
    pub const DONT_FRAGMENT: u16 = 0x4000;
    pub const MORE_FRAGMENTS: u16 = 0x2000;
    pub const FRAGMENT_OFFSET: u16 = 0x1fff;
}

pub(super) mod v6 {
    pub const LEN: usize = 40;
    pub const PAYLOAD_LEN: usize = 4;
    pub const NEXT_HEADER: usize = 6;
    pub const HOP_LIMIT: usize = 7;
    pub const SOURCE: usize = 8;
    pub const DESTINATION: usize = 24;
    pub const HOP_BY_HOP: u8 = 0;
    pub const FRAGMENT: u8 = 44;
    pub const DESTINATION_OPTIONS: u8 = 60;
    /// The most extension headers that are skipped. The XDP program has the same limit.
    pub const MAX_EXTENSIONS: usize = 3;
}

/// The IP protocol numbers that Spillway looks at.
pub mod protocol {
    /// ICMP.
    pub const ICMP: u8 = 1;
    /// IPv4 in IP.
    pub const IPV4: u8 = 4;
    /// TCP.
    pub const TCP: u8 = 6;
    /// UDP.
    pub const UDP: u8 = 17;
    /// IPv6 in IP.
    pub const IPV6: u8 = 41;
    /// GRE.
    pub const GRE: u8 = 47;
    /// ICMPv6.
    pub const ICMPV6: u8 = 58;
}

/// Which part of a datagram a packet is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fragment {
    /// The packet is not fragmented.
    Whole,
    /// The first fragment, which has the next protocol's header.
    First,
    /// A later fragment, which lacks that header.
    Later,
}

impl Fragment {
    #[inline]
    fn new(offset: u16, more: bool) -> Self {
        match (offset, more) {
            (0, false) => Self::Whole,
            (0, true) => Self::First,
            _ => Self::Later,
        }
    }
}

/// An IP header of either version, with its options or extension headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ip {
    /// The version, as an EtherType.
    pub ether_type: u16,
    /// The sender.
    pub source: Address,
    /// The receiver.
    pub destination: Address,
    /// What follows the header.
    pub protocol: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The TTL or hop limit.
    pub ttl: u8,
    /// Whether the packet is a fragment.
    pub fragment: Fragment,
    /// Where the payload starts.
    pub header_len: usize,
    /// The length that the header claims for the whole packet.
    pub total_len: usize,
}

impl Ip {
    /// The header of a new packet, in the family of `destination`.
    pub fn new(source: Address, destination: Address, protocol: u8, payload_len: usize) -> Self {
        let header_len = if destination.is_ipv4() { v4::LEN } else { v6::LEN };
        Self {
            ether_type: destination.ether_type(),
            source,
            destination,
            protocol,
            traffic_class: 0,
            ttl: 64,
            fragment: Fragment::Whole,
            header_len,
            total_len: header_len + payload_len,
        }
    }

    /// Reads the header at the start of `packet`. `ether_type` comes from the layer below.
    #[inline]
    pub fn parse(ether_type: u16, packet: &[u8]) -> Result<Self, Reject> {
        let ip = match ether_type {
            ether_type::IPV4 => Self::parse_v4(packet)?,
            ether_type::IPV6 => Self::parse_v6(packet)?,
            _ => return Err(Reject::NotRoce),
        };
        if ip.header_len > packet.len() { Err(Reject::Truncated) } else { Ok(ip) }
    }

    /// The EtherType that matches the IP version of `packet`, for links and tunnels that carry
    /// none.
    pub fn ether_type_of(packet: &[u8]) -> u16 {
        match packet.first().map(|byte| byte >> 4) {
            Some(6) => ether_type::IPV6,
            _ => ether_type::IPV4,
        }
    }

    #[inline]
    fn parse_v4(packet: &[u8]) -> Result<Self, Reject> {
        let fixed = header::<{ v4::LEN }>(packet, 0)?;
        let header_len = usize::from(fixed[0] & 0x0f) * 4;
        if fixed[0] >> 4 != 4 || header_len < v4::LEN {
            return Err(Reject::Malformed);
        }
        let fragment = be16(fixed, v4::FRAGMENT);
        let more = fragment & v4::MORE_FRAGMENTS != 0;
        Ok(Self {
            ether_type: ether_type::IPV4,
            source: field::<4>(fixed, v4::SOURCE).into(),
            destination: field::<4>(fixed, v4::DESTINATION).into(),
            protocol: fixed[v4::PROTOCOL],
            traffic_class: fixed[v4::TOS],
            ttl: fixed[v4::TTL],
            fragment: Fragment::new(fragment & v4::FRAGMENT_OFFSET, more),
            header_len,
            total_len: be16(fixed, v4::TOTAL_LEN).into(),
        })
    }

    #[inline]
    fn parse_v6(packet: &[u8]) -> Result<Self, Reject> {
        let fixed = header::<{ v6::LEN }>(packet, 0)?;
        if fixed[0] >> 4 != 6 {
            return Err(Reject::Malformed);
        }
        let mut ip = Self {
            ether_type: ether_type::IPV6,
            source: Address(field(fixed, v6::SOURCE)),
            destination: Address(field(fixed, v6::DESTINATION)),
            protocol: fixed[v6::NEXT_HEADER],
            traffic_class: (be16(fixed, 0) >> 4) as u8,
            ttl: fixed[v6::HOP_LIMIT],
            fragment: Fragment::Whole,
            header_len: v6::LEN,
            total_len: v6::LEN + usize::from(be16(fixed, v6::PAYLOAD_LEN)),
        };
        for _ in 0..v6::MAX_EXTENSIONS {
            if !matches!(ip.protocol, v6::HOP_BY_HOP | v6::DESTINATION_OPTIONS | v6::FRAGMENT)
                || ip.fragment == Fragment::Later
            {
                break;
            }
            let extension = header::<8>(packet, ip.header_len)?;
            if ip.protocol == v6::FRAGMENT {
                ip.fragment = Fragment::new(be16(extension, 2) >> 3, extension[3] & 1 != 0);
            } else {
                ip.header_len += 8 * usize::from(extension[1]);
            }
            ip.header_len += 8;
            ip.protocol = extension[0];
        }
        Ok(ip)
    }

    /// Checks that the packet is not a fragment, and that it fits the `len` bytes that carry it.
    #[inline]
    pub fn check_whole(&self, len: usize) -> Result<(), Reject> {
        match self {
            Self { fragment: Fragment::First | Fragment::Later, .. } => Err(Reject::Fragmented),
            _ if self.total_len < self.header_len => Err(Reject::Malformed),
            _ if self.total_len > len => Err(Reject::Truncated),
            _ => Ok(()),
        }
    }

    /// The differentiated services code point.
    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }

    /// Whether a router has marked the packet as having met congestion.
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.traffic_class & ECN == ECN
    }

    /// Sets the congestion mark (CE), if the packet is ECN-capable. Returns whether that changed
    /// anything.
    #[inline]
    pub fn mark(&mut self) -> bool {
        let can_mark = self.traffic_class & ECN != 0 && !self.is_marked();
        self.traffic_class |= if can_mark { ECN } else { 0 };
        can_mark
    }

    /// A hash of the five-tuple of `packet`, the same in every process.
    pub fn flow_hash(&self, packet: &[u8], seed: u64) -> u64 {
        let has_ports = matches!(self.protocol, protocol::TCP | protocol::UDP)
            && self.fragment == Fragment::Whole;
        let ports = header::<4>(packet, self.header_len).ok().filter(|_| has_ports);
        FixedState::with_seed(seed).hash_one((self.source, self.destination, self.protocol, ports))
    }

    /// Stores `ttl` and `traffic_class` in the packet that this header was read from.
    /// These are the fields that routers change, and that the ICRC therefore leaves out.
    pub fn update(&self, packet: &mut [u8]) {
        if self.ether_type == ether_type::IPV4 {
            packet[v4::TOS] = self.traffic_class;
            packet[v4::TTL] = self.ttl;
            packet[v4::CHECKSUM..v4::SOURCE].fill(0);
            let sum = checksum(&packet[..self.header_len]);
            packet[v4::CHECKSUM..v4::SOURCE].copy_from_slice(&sum);
        } else {
            packet[0] = 0x60 | self.traffic_class >> 4;
            packet[1] = self.traffic_class << 4 | packet[1] & 0x0f;
            packet[v6::HOP_LIMIT] = self.ttl;
        }
    }

    /// Stores `total_len` in the packet that this header was read from.
    pub(crate) fn set_total_len(&mut self, total_len: usize, packet: &mut [u8]) {
        let (at, uncounted) = match self.ether_type {
            ether_type::IPV4 => (v4::TOTAL_LEN, 0),
            _ => (v6::PAYLOAD_LEN, v6::LEN),
        };
        self.total_len = total_len;
        packet[at..at + 2].copy_from_slice(&((total_len - uncounted) as u16).to_be_bytes());
        self.update(packet);
    }

    /// Sets the fields that the ICRC leaves out to ones, in a copy of the header.
    pub(super) fn mask(&self, copy: &mut [u8]) {
        if self.ether_type == ether_type::IPV4 {
            for at in [v4::TOS, v4::TTL, v4::CHECKSUM, v4::CHECKSUM + 1] {
                copy[at] = 0xff;
            }
        } else {
            copy[0] |= 0x0f;
            copy[1..v6::PAYLOAD_LEN].fill(0xff);
            copy[v6::HOP_LIMIT] = 0xff;
        }
    }

    /// Adds a header made by [`Ip::new`] to the end of `out`. IPv6 has no use for `id`.
    pub fn append(&self, id: u16, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.header_len, 0);
        let header = &mut out[start..];
        let mut put = |at: usize, bytes: &[u8]| header[at..][..bytes.len()].copy_from_slice(bytes);
        if self.ether_type == ether_type::IPV4 {
            put(0, &[0x45]);
            put(v4::TOTAL_LEN, &(self.total_len as u16).to_be_bytes());
            put(v4::ID, &id.to_be_bytes());
            put(v4::FRAGMENT, &v4::DONT_FRAGMENT.to_be_bytes());
            put(v4::PROTOCOL, &[self.protocol]);
            put(v4::SOURCE, &self.source.ipv4_octets());
            put(v4::DESTINATION, &self.destination.ipv4_octets());
        } else {
            put(v6::PAYLOAD_LEN, &((self.total_len - v6::LEN) as u16).to_be_bytes());
            put(v6::NEXT_HEADER, &[self.protocol]);
            put(v6::SOURCE, &self.source.0);
            put(v6::DESTINATION, &self.destination.0);
        }
        self.update(header);
    }

    /// Adds one fragment of a packet to the end of `out`. The packet has this header, made by
    /// [`Ip::new`], and this `payload`. The fragment carries `part` of it, from a multiple of 8 bytes on.
    pub(super) fn append_fragment(
        &self,
        id: u32,
        payload: &[u8],
        part: Range<usize>,
        out: &mut Vec<u8>,
    ) {
        let (start, offset, more) =
            (out.len(), part.start as u16, u16::from(part.end < payload.len()));
        let mut ip = Self { total_len: self.header_len + part.len(), ..*self };
        if self.ether_type == ether_type::IPV4 {
            ip.append(id as u16, out);
            let flags = (more * v4::MORE_FRAGMENTS) | (offset / 8);
            out[start + v4::FRAGMENT..][..2].copy_from_slice(&flags.to_be_bytes());
            ip.update(&mut out[start..]);
        } else {
            (ip.protocol, ip.total_len) = (v6::FRAGMENT, ip.total_len + 8);
            ip.append(0, out);
            out.extend(
                [self.protocol, 0]
                    .into_iter()
                    .chain((offset | more).to_be_bytes())
                    .chain(id.to_be_bytes()),
            );
        }
        out.extend(&payload[part]);
    }

    /// The identification of `packet`, which is a fragment that has this header.
    pub(super) fn fragment_id(&self, packet: &[u8]) -> u32 {
        match self.ether_type {
            ether_type::IPV4 => be16(packet, v4::ID).into(),
            _ => super::be32(packet, self.header_len - 4),
        }
    }
}
