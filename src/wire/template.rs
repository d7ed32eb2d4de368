//! Reads a frame by comparing it with an earlier one, in place of parsing it.
//!
//! Nearly all frames on a port have the same headers but for a few fields: the hosts' addresses,
//! the queue pair, the PSN, lengths and checksums. A template is the first 128 bytes of one frame,
//! with a mask of the bits that the parsers branch on or that identify the path. A frame that agrees
//! with it under the mask has the same layout, so its other fields can be read at known offsets.
//! One template thus serves any number of flows.

use super::gre::Gre;
use super::ip::{v4, v6};
use super::roce::BTH_LEN;
use super::{Address, Encapsulation, Ethernet, Fragment, Ip, Opcode, Psn, Roce, TunnelKind, Udp};
use super::{be16, be32, ether_type, field, header, icrc, protocol, udp};

const LEN: usize = 128;
const ALL: u8 = 0xff;
const TRANSPORT_LEN: usize = Udp::LEN + BTH_LEN;

/// The headers that one kind of RoCEv2 frame has in common. Those are its outer Ethernet header, its
/// tunnel's kind, ends and ECN field, and the packet's own VLAN tags, IP version and traffic class.
#[derive(PartialEq)]
#[repr(C, align(64))]
pub struct HeaderTemplate {
    /// The frame's bytes under `mask`.
    bytes: [u8; LEN],
    mask: [u8; LEN],
    /// The offset of the packet's IP header. Its headers up to the end of the BTH fit in `LEN`.
    start: usize,
    /// The length of the headers up to the end of the BTH, and of an ICRC.
    least_len: usize,
    is_ipv4: bool,
    traffic_class: u8,
    outer_length: LengthField,
    id: IdField,
}

/// The length in an IP header.
#[derive(Clone, Copy, PartialEq)]
struct LengthField {
    /// This is even and below 64, since only an Ethernet header comes before the outermost IP header.
    offset: usize,
    /// The bytes of the frame that come before those that the field counts.
    uncounted: usize,
}

/// Where the tunnel's id is, within the 32-bit word at `offset`.
#[derive(Clone, Copy, Default, PartialEq)]
struct IdField {
    offset: usize,
    shift: u32,
    mask: u32,
}

struct Mask([u8; LEN]);

impl Mask {
    fn set(&mut self, offset: usize, bits: &[u8]) {
        self.0[offset..].iter_mut().zip(bits).for_each(|(mask, bits)| *mask |= bits);
    }

    /// Adds the fields that give an IP header its layout, and these bits of its traffic class.
    /// Returns `None` for a header with options or extension headers.
    fn set_ip(&mut self, offset: usize, ip: &Ip, class: u8) -> Option<LengthField> {
        match (ip.ether_type, ip.header_len) {
            (ether_type::IPV4, v4::LEN) => {
                self.set(offset, &[ALL, class]);
                self.set(
                    offset + v4::FRAGMENT,
                    &(v4::MORE_FRAGMENTS | v4::FRAGMENT_OFFSET).to_be_bytes(),
                );
                self.set(offset + v4::PROTOCOL, &[ALL]);
                Some(LengthField { offset: offset + v4::TOTAL_LEN, uncounted: offset })
            }
            (ether_type::IPV6, v6::LEN) => {
                self.set(offset, &(0xf000 | u16::from(class) << 4).to_be_bytes());
                self.set(offset + v6::NEXT_HEADER, &[ALL]);
                Some(LengthField { offset: offset + v6::PAYLOAD_LEN, uncounted: offset + v6::LEN })
            }
            _ => None,
        }
    }

    /// Adds the fields that give a tunnel's own headers their layout. Those start at `offset`.
    fn set_tunnel(&mut self, offset: usize, kind: TunnelKind, head: &[u8]) -> Option<IdField> {
        let id = |offset, shift| IdField { offset, shift, mask: kind.max_id() };
        match kind {
            TunnelKind::IpIp => return Some(IdField::default()),
            TunnelKind::Vxlan => {
                self.set(offset + udp::DESTINATION_PORT, &[ALL; 2]);
                self.set(offset + Udp::LEN, &[ALL]);
                return Some(id(offset + Udp::LEN + 4, 8));
            }
            _ => self.set(offset, &[ALL; 4]),
        }
        let gre = Gre::parse(&head[offset..])?;
        if !matches!(kind, TunnelKind::Erspan2 | TunnelKind::Erspan3) {
            return Some(gre.key_offset().map_or_else(IdField::default, |key| id(offset + key, 0)));
        }
        // These are ERSPAN's version, VLAN and truncation bit, and type III's frame type and
        // subheader bit.
        let erspan = offset + gre.len();
        self.set(erspan, &[ALL, ALL, 0x04]);
        if kind == TunnelKind::Erspan3 {
            self.set(erspan + 10, &[0x7c, 0x01]);
        }
        Some(id(erspan, 0))
    }
}

impl HeaderTemplate {
    /// The bytes at the start of a frame that a template covers.
    pub const LEN: usize = LEN;
    /// The bytes that are enough for a [short](Self::is_short) template. They are one cache line.
    pub const SHORT_LEN: usize = 64;

    /// The template of the frame that starts with `head`, and that the parsers have read as `encap`
    /// and `roce`. Returns `None` if its headers are too long, or have IP options.
    pub fn new(head: &[u8], encap: &Encapsulation, roce: &Roce) -> Option<Self> {
        let (start, outer_end) = (encap.start, encap.outer.header_len());
        let end = Some(start + roce.body_start()).filter(|end| *end <= LEN)?;
        let (mut mask, mut id) = (Mask([0; LEN]), IdField::default());
        mask.set(0, &[ALL; Ethernet::MAX_LEN][..outer_end]);
        let mut outer_length = mask.set_ip(start, &roce.ip, ALL)?;
        mask.set(end - TRANSPORT_LEN + udp::DESTINATION_PORT, &[ALL; 2]);
        mask.set(end - BTH_LEN, &[0, 0x0f]);
        if let Some(tunnel) = encap.tunnel {
            let ip = Ip::parse(encap.outer.ether_type, &head[outer_end..]).ok()?;
            outer_length = mask.set_ip(outer_end, &ip, 0b11)?;
            let addresses = if ip.header_len == v4::LEN { v4::SOURCE } else { v6::SOURCE };
            mask.set(outer_end + addresses, &[ALL; v6::LEN][addresses..ip.header_len]);
            id = mask.set_tunnel(outer_end + ip.header_len, tunnel.kind, head)?;
            // The inner MACs differ from host to host, so only what follows them is compared.
            let types_len = encap.inner.header_len() - 2 * size_of::<super::Mac>();
            if tunnel.kind.carries_ethernet() {
                mask.set(start - types_len, &[ALL; Ethernet::MAX_LEN][..types_len]);
            }
        }
        let bytes = std::array::from_fn(|at| head.get(at).map_or(0, |byte| byte & mask.0[at]));
        let (is_ipv4, traffic_class) = (roce.ip.header_len == v4::LEN, roce.ip.traffic_class);
        Some(Self {
            bytes,
            mask: mask.0,
            start,
            least_len: end + icrc::LEN,
            is_ipv4,
            traffic_class,
            outer_length,
            id,
        })
    }

    /// Narrows the template to frames with the same tunnel id as the one that it was made of, which
    /// starts with `head`.
    pub fn compare_tunnel_id(&mut self, head: &[u8]) {
        let IdField { offset, shift, mask } = self.id;
        for (at, bits) in (offset..).zip((mask << shift).to_be_bytes()) {
            self.mask[at] |= bits;
            self.bytes[at] |= head[at] & bits;
        }
    }

    /// Whether a frame that starts with `head` is of this kind. The compiler turns this into the
    /// widest vector instructions that it may use. `N` is [`Self::LEN`], or for a short template it may
    /// be [`Self::SHORT_LEN`].
    #[inline(always)]
    pub fn matches<const N: usize>(&self, head: &[u8; N]) -> bool {
        let word = |bytes: &[u8], at| u64::from_ne_bytes(field(bytes, 8 * at));
        let differences =
            (0..N / 8).map(|at| word(head, at) & word(&self.mask, at) ^ word(&self.bytes, at));
        differences.fold(0, |all, bits| all | bits) == 0
    }

    /// Whether all its headers lie in the first [`Self::SHORT_LEN`] bytes. Then it has no tunnel.
    #[inline(always)]
    pub fn is_short(&self) -> bool {
        self.least_len - icrc::LEN <= Self::SHORT_LEN
    }

    /// Whether its packets are IPv4.
    #[inline(always)]
    pub fn is_ipv4(&self) -> bool {
        self.is_ipv4
    }

    /// Reads a frame of `len` bytes that [matches](Self::matches), and of which `present` bytes were
    /// at hand for `head`. Returns `None` unless the packet is valid and ends where the frame does.
    /// Otherwise the result is the parsers', except that it lacks a datagram's source queue pair.
    /// `IS_IPV4` must be [`Self::is_ipv4`].
    #[inline(always)]
    pub fn read<const IS_IPV4: bool, const N: usize>(
        &self,
        head: &[u8; N],
        present: usize,
        len: u16,
    ) -> Option<Roce> {
        let header_len = if IS_IPV4 { v4::LEN } else { v6::LEN };
        if self.start > N - TRANSPORT_LEN - header_len {
            return None;
        }
        let headers = &head[self.start..][..header_len + TRANSPORT_LEN];
        let (datagram, bth) = (&headers[header_len..], &headers[header_len + Udp::LEN..]);
        // Once the frame is known to be as long as its headers, none of these subtractions wraps.
        let total_len = len.wrapping_sub(self.start as u16);
        let udp_len = total_len.wrapping_sub(header_len as u16);
        let LengthField { offset, uncounted } = self.outer_length;
        if present < self.least_len
            || be16(datagram, udp::LENGTH) != udp_len
            || IS_IPV4 && be16(headers, v4::TOTAL_LEN) != total_len
            || !IS_IPV4 && be16(headers, v6::PAYLOAD_LEN) != udp_len
            || N > Self::SHORT_LEN && be16(head, offset & 62) != len.wrapping_sub(uncounted as u16)
        {
            return None;
        }
        let address = |of_v4, of_v6| match IS_IPV4 {
            true => Address::from(field::<4>(headers, of_v4)),
            false => Address(field(headers, of_v6)),
        };
        let ip = Ip {
            ether_type: if IS_IPV4 { ether_type::IPV4 } else { ether_type::IPV6 },
            source: address(v4::SOURCE, v6::SOURCE),
            destination: address(v4::DESTINATION, v6::DESTINATION),
            protocol: protocol::UDP,
            traffic_class: self.traffic_class,
            ttl: headers[if IS_IPV4 { v4::TTL } else { v6::HOP_LIMIT }],
            fragment: Fragment::Whole,
            header_len,
            total_len: total_len.into(),
        };
        let (qp, psn) = (be32(bth, 4) & 0xff_ffff, Psn::new(be32(bth, 8)));
        Some(Roce {
            ip,
            opcode: Opcode(bth[0]),
            qp,
            psn,
            ack_request: bth[8] & 0x80 != 0,
            source_qp: 0,
        })
    }

    /// The tunnel's id in a frame that [matches](Self::matches), or 0 if it has none.
    #[inline(always)]
    pub fn tunnel_id(&self, head: &[u8]) -> u32 {
        let IdField { offset, shift, mask } = self.id;
        header::<4>(head, offset).map_or(0, |word| be32(word, 0) >> shift & mask)
    }
}
