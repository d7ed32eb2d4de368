//! A quicker parser for the commonest frames: IPv4 without options or VLAN tags, either plain or in
//! the usual form of a tunnel. The general parsers give the same result in four times the
//! instructions. This one rejects nothing, and leaves any frame that it does not recognise to them.
//! It serves the capture filter, which keeps no state. The engine uses `template.rs` instead.

use super::roce::{BTH_LEN, PORT};
use super::{
    Encapsulation, Ethernet, Fragment, Ip, Mac, Opcode, Psn, Roce, Tunnel, TunnelKind, Udp,
};
use super::{be16, be24, be32, ether_type, field, gre, icrc, protocol, vxlan};

const ETHERNET: usize = Ethernet::MIN_LEN;
const IP: usize = 20;
/// The bytes from the start of an IP header to the end of the BTH. They also cover the headers of
/// every tunnel that is recognised here.
const HEADERS: usize = IP + Udp::LEN + BTH_LEN;

impl Encapsulation {
    /// The results of [`Encapsulation::parse`] and [`Encapsulation::roce`], if the frame is of a
    /// common kind. `None` means that the caller must use those two instead.
    #[inline(always)]
    pub fn usual(head: &[u8], len: usize) -> Option<(Self, Roce)> {
        let outer = ethernet(head.first_chunk()?)?;
        let first = head.get(ETHERNET..)?.first_chunk()?;
        let ip = ipv4(first, len.checked_sub(ETHERNET)?)?;
        let plain = Self { outer, tunnel: None, inner: outer, start: ETHERNET, end: len };
        if is_roce(first) {
            return Some((plain, roce(ip, first)?));
        }
        let (kind, id, own_len) = tunnel(&ip, first)?;
        let (mut start, mut inner, end) = (ETHERNET + IP + own_len, outer, ETHERNET + ip.total_len);
        if kind != TunnelKind::Gre {
            (inner, start) = (ethernet(head.get(start..)?.first_chunk()?)?, start + ETHERNET);
        }
        let headers = head.get(start..)?.first_chunk().filter(|it| is_roce(it))?;
        let roce = roce(ipv4(headers, end.checked_sub(start)?)?, headers)?;
        let tunnel = Some(Tunnel { kind, id, source: ip.source, destination: ip.destination });
        Some((Self { outer, tunnel, inner, start, end }, roce))
    }
}

#[inline(always)]
fn ethernet(header: &[u8; ETHERNET]) -> Option<Ethernet> {
    (be16(header, 12) == ether_type::IPV4)
        .then(|| Ethernet::new(Mac(field(header, 0)), Mac(field(header, 6)), ether_type::IPV4))
}

/// Reads the header of an IPv4 packet that has no options, is not a fragment, and fits `room`
/// bytes.
#[inline(always)]
fn ipv4(header: &[u8; HEADERS], room: usize) -> Option<Ip> {
    let total_len = be16(header, 2).into();
    (header[0] == 0x45 && be16(header, 6) & 0x3fff == 0 && total_len <= room).then(|| Ip {
        ether_type: ether_type::IPV4,
        source: field::<4>(header, 12).into(),
        destination: field::<4>(header, 16).into(),
        protocol: header[9],
        traffic_class: header[1],
        ttl: header[8],
        fragment: Fragment::Whole,
        header_len: IP,
        total_len,
    })
}

#[inline(always)]
fn is_roce(headers: &[u8; HEADERS]) -> bool {
    headers[9] == protocol::UDP && be16(headers, IP + 2) == PORT
}

/// The tunnel's kind, its id, and the length of its own headers.
#[inline(always)]
fn tunnel(ip: &Ip, headers: &[u8; HEADERS]) -> Option<(TunnelKind, u32, usize)> {
    const KEY: u16 = 0x2000;
    const SEQUENCE: u16 = 0x1000;
    /// A mask for ERSPAN's version and truncation bit, and their value in an untruncated type II.
    const ERSPAN: (u32, u32) = (0xf000_0400, 0x1000_0000);
    Some(match (ip.protocol, be16(headers, IP), be16(headers, IP + 2)) {
        (protocol::GRE, KEY, ether_type::IPV4) => (TunnelKind::Gre, be32(headers, IP + 4), 8),
        (protocol::GRE, 0, ether_type::IPV4) => (TunnelKind::Gre, 0, 4),
        (protocol::GRE, KEY, gre::ETHERNET) => (TunnelKind::GreTap, be32(headers, IP + 4), 8),
        (protocol::GRE, 0, gre::ETHERNET) => (TunnelKind::GreTap, 0, 4),
        (protocol::GRE, SEQUENCE, gre::ERSPAN_1_OR_2)
            if be32(headers, IP + 8) & ERSPAN.0 == ERSPAN.1 =>
        {
            (TunnelKind::Erspan2, be32(headers, IP + 8) & 0x3ff, 16)
        }
        (protocol::UDP, _, vxlan::PORT) if vxlan::check(&headers[IP + Udp::LEN..]).is_ok() => {
            (TunnelKind::Vxlan, be24(headers, IP + 12), Udp::LEN + vxlan::LEN)
        }
        _ => return None,
    })
}

#[inline(always)]
fn roce(ip: Ip, headers: &[u8; HEADERS]) -> Option<Roce> {
    const BTH: usize = IP + Udp::LEN;
    let (opcode, udp_len) = (Opcode(headers[BTH]), usize::from(be16(headers, IP + 4)));
    let is_valid = udp_len + IP == ip.total_len
        && ip.total_len >= HEADERS + icrc::LEN
        && headers[BTH + 1] & 0x0f == 0;
    (is_valid && !opcode.is_datagram()).then(|| Roce {
        ip,
        opcode,
        qp: be32(headers, BTH + 4) & 0xff_ffff,
        psn: Psn::new(be32(headers, BTH + 8)),
        ack_request: headers[BTH + 8] & 0x80 != 0,
        source_qp: 0,
    })
}
