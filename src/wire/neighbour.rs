//! Reads and writes ARP and IPv6 neighbour discovery (NDP). Both are treated as a question (who has
//! this address?) and an answer.

use super::{Address, Ethernet, Ip, Mac, be16, ether_type, field, header, protocol};

mod arp {
    pub const LEN: usize = 28;
    /// Ethernet, IPv4, and the lengths of their addresses.
    pub const START: [u8; 6] = [0, 1, 8, 0, 6, 4];
    pub const OPERATION: usize = 6;
    pub const SENDER_MAC: usize = 8;
    pub const SENDER: usize = 14;
    pub const TARGET: usize = 24;
    pub const REQUEST: u16 = 1;
    pub const REPLY: u16 = 2;
}

mod ndp {
    pub const LEN: usize = 24;
    pub const TARGET: usize = 8;
    pub const SOLICITATION: u8 = 135;
    pub const ADVERTISEMENT: u8 = 136;
    pub const SOLICITED_AND_OVERRIDE: u8 = 0x60;
    pub const SOURCE_MAC_OPTION: u8 = 1;
    pub const TARGET_MAC_OPTION: u8 = 2;
}

/// One end of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Station {
    /// Its IP address.
    pub address: Address,
    /// Its Ethernet address.
    pub mac: Mac,
}

/// An ARP or NDP message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// The station asks who has the address.
    Question(Station, Address),
    /// The station announces the MAC for its address.
    Answer(Station),
}

impl Message {
    /// Reads `frame`, if it is such a message.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let ethernet = Ethernet::parse(frame).ok()?;
        let payload = &frame[ethernet.header_len()..];
        match ethernet.ether_type {
            ether_type::ARP => Self::parse_arp(header(payload, 0).ok()?),
            ether_type::IPV6 => Self::parse_ndp(ethernet.source, payload),
            _ => None,
        }
    }

    fn parse_arp(packet: &[u8; arp::LEN]) -> Option<Self> {
        let address = |at| Address::from(field::<4>(packet, at));
        let mac = Mac(field(packet, arp::SENDER_MAC));
        let sender = Station { address: address(arp::SENDER), mac };
        match (field(packet, 0), be16(packet, arp::OPERATION)) {
            (arp::START, arp::REQUEST) => Some(Self::Question(sender, address(arp::TARGET))),
            (arp::START, arp::REPLY) => Some(Self::Answer(sender)),
            _ => None,
        }
    }

    fn parse_ndp(mac: Mac, packet: &[u8]) -> Option<Self> {
        let ip = Ip::parse(ether_type::IPV6, packet).ok()?;
        let message = header::<{ ndp::LEN }>(packet, ip.header_len).ok()?;
        let target = Address(field(message, ndp::TARGET));
        match (ip.protocol, message[0]) {
            (protocol::ICMPV6, ndp::SOLICITATION) => {
                Some(Self::Question(Station { address: ip.source, mac }, target))
            }
            (protocol::ICMPV6, ndp::ADVERTISEMENT) => {
                Some(Self::Answer(Station { address: target, mac }))
            }
            _ => None,
        }
    }
}

/// The frame in which `asker` asks who has `target`.
pub fn question(asker: Station, target: Address) -> Vec<u8> {
    if target.is_ipv4() {
        return arp_frame(arp::REQUEST, asker, Station { address: target, mac: Mac::BROADCAST });
    }
    let [.., x, y, z] = target.0;
    let solicited_nodes = Station {
        address: Address([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, x, y, z]),
        mac: Mac([0x33, 0x33, 0xff, x, y, z]),
    };
    ndp_frame([ndp::SOLICITATION, 0, ndp::SOURCE_MAC_OPTION], target, asker, solicited_nodes)
}

/// The frame in which `owner` gives its MAC to `asker`.
pub fn answer(owner: Station, asker: Station) -> Vec<u8> {
    if owner.address.is_ipv4() {
        return arp_frame(arp::REPLY, owner, asker);
    }
    let kind = [ndp::ADVERTISEMENT, ndp::SOLICITED_AND_OVERRIDE, ndp::TARGET_MAC_OPTION];
    ndp_frame(kind, owner.address, owner, asker)
}

fn arp_frame(operation: u16, from: Station, to: Station) -> Vec<u8> {
    let mut frame = Ethernet::new(to.mac, from.mac, ether_type::ARP).frame(&arp::START);
    frame.extend(operation.to_be_bytes());
    for station in [from, to] {
        frame.extend(station.mac.0);
        frame.extend(station.address.ipv4_octets());
    }
    frame
}

fn ndp_frame(
    [kind, flags, option]: [u8; 3],
    target: Address,
    from: Station,
    to: Station,
) -> Vec<u8> {
    let mut message =
        [&[kind, 0, 0, 0, flags, 0, 0, 0], &target.0[..], &[option, 1], &from.mac.0].concat();
    let mut ip = Ip::new(from.address, to.address, protocol::ICMPV6, message.len());
    super::echo::set_checksum(&ip, &mut message);
    // Receivers take any other hop limit as proof that the message came from off the link.
    ip.ttl = 255;
    let mut frame = Ethernet::new(to.mac, from.mac, ether_type::IPV6).frame(&[]);
    ip.append(0, &mut frame);
    frame.extend(message);
    frame
}
