//! RoCEv2: InfiniBand's base transport header (BTH) in UDP.

use super::{Address, Fragment, Ip, Psn, Reject, Udp, be24, be32, header, icrc, protocol};

pub(super) const PORT: u16 = 4791;
pub(super) const BTH_LEN: usize = 12;
const OPCODE: usize = 0;
const VERSION: usize = 1;
/// The byte with FECN and BECN, which the ICRC leaves out.
pub(super) const CONGESTION: usize = 4;
const DESTINATION_QP: usize = 5;
const ACK_REQUEST: usize = 8;
pub(super) const PSN: usize = 9;

/// The reliable transports, as the top three bits of an opcode.
const RC: u8 = 0;
const RD: u8 = 2;
const XRC: u8 = 5;

const RDETH_LEN: usize = 4;
const XRCETH_LEN: usize = 4;
const DETH_LEN: usize = 8;
const DETH_SOURCE_QP: usize = 5;
const RETH_DMA_LEN: usize = 12;

/// A BTH opcode: three bits of transport, then five of operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    /// The first packet of an RC WRITE.
    pub const WRITE_FIRST: Self = Self(0x06);
    /// A middle packet of an RC WRITE.
    pub const WRITE_MIDDLE: Self = Self(0x07);
    /// The last packet of an RC WRITE.
    pub const WRITE_LAST: Self = Self(0x08);
    /// An RC WRITE in one packet.
    pub const WRITE_ONLY: Self = Self(0x0a);
    /// An RC READ request.
    pub const READ_REQUEST: Self = Self(0x0c);
    /// An RC ACK or NAK.
    pub const ACKNOWLEDGE: Self = Self(0x11);
    /// A congestion notification packet.
    pub const CNP: Self = Self(0x81);

    /// The operation, if the transport is a reliable one: RC, RD or XRC.
    #[inline]
    const fn reliable_operation(self) -> Option<u8> {
        if matches!(self.0 >> 5, RC | RD | XRC) { Some(self.0 & 0x1f) } else { None }
    }

    /// Whether the packet answers a request, and so carries a PSN from the requester's sequence.
    #[inline]
    pub const fn is_response(self) -> bool {
        matches!(self.reliable_operation(), Some(0x0d..=0x12))
    }

    /// Whether it is an ACK or a NAK, which repeats the PSN of a request.
    #[inline]
    pub const fn is_acknowledge(self) -> bool {
        matches!(self.reliable_operation(), Some(operation) if operation == Self::ACKNOWLEDGE.0)
    }

    /// Whether it is a READ request, which takes a PSN for each packet of its response.
    pub const fn is_read_request(self) -> bool {
        matches!(self.reliable_operation(), Some(operation) if operation == Self::READ_REQUEST.0)
    }

    /// Whether it is a READ response after the first, whose PSN follows on from another.
    pub fn continues_read_response(self) -> bool {
        matches!(self.reliable_operation(), Some(0x0e | 0x0f))
    }

    /// Whether it is an unreliable datagram.
    #[inline]
    pub const fn is_datagram(self) -> bool {
        self.0 >> 5 == 3
    }
}

/// A flow: the packets that share one sequence of PSNs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Flow {
    /// The sending host.
    pub source: Address,
    /// The receiving host.
    pub destination: Address,
    /// The destination queue pair.
    pub qp: u32,
    /// The source queue pair of a datagram, since several may share a destination. Otherwise 0.
    pub source_qp: u32,
    /// Responses reach the same queue pair as requests, but carry the other side's PSNs.
    pub is_response: bool,
}

/// The headers of a RoCEv2 packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Roce {
    /// The IP header. Its `total_len` is the packet's length, ICRC included.
    pub ip: Ip,
    /// What the packet does.
    pub opcode: Opcode,
    /// The destination queue pair.
    pub qp: u32,
    /// The sequence number.
    pub psn: Psn,
    /// Whether the sender asks for an ACK.
    pub ack_request: bool,
    pub(super) source_qp: u32,
}

impl Roce {
    /// The UDP port of RoCEv2.
    pub const PORT: u16 = PORT;
    /// The AETH syndrome of a NAK for a gap in the sequence.
    pub const SEQUENCE_NAK: u8 = 0x60;
    /// The RDMA MTUs, in rising order. Each is the most payload that a packet may have, in bytes.
    pub const MTUS: [usize; 5] = [256, 512, 1024, 2048, 4096];

    /// Reads an IP packet that starts with `head`, and that can be at most `room` bytes long.
    #[inline]
    pub fn parse(ether_type: u16, head: &[u8], room: usize) -> Result<Self, Reject> {
        let ip = Ip::parse(ether_type, head)?;
        if !Self::is_carried_by(&ip, &head[ip.header_len..])? {
            return Err(Reject::NotRoce);
        }
        ip.check_whole(room)?;
        Self::parse_under(ip, head)
    }

    /// Reads the rest of a packet that starts with `head`. Its header `ip` must have been checked.
    #[inline(always)]
    pub(crate) fn parse_under(ip: Ip, head: &[u8]) -> Result<Self, Reject> {
        let udp = Udp::parse(&head[ip.header_len..])?;
        // A switch that trims a packet corrects its IP length, and leaves its UDP length alone.
        if udp.len > ip.total_len - ip.header_len {
            return Err(Reject::Truncated);
        }
        if udp.len < ip.total_len - ip.header_len || udp.len < Udp::LEN + BTH_LEN + icrc::LEN {
            return Err(Reject::Malformed);
        }
        let bth_at = ip.header_len + Udp::LEN;
        let bth = header::<BTH_LEN>(head, bth_at)?;
        if bth[VERSION] & 0x0f != 0 {
            return Err(Reject::Malformed);
        }
        let opcode = Opcode(bth[OPCODE]);
        let source_qp = match opcode.is_datagram() {
            true if udp.len < Udp::LEN + BTH_LEN + DETH_LEN + icrc::LEN => {
                return Err(Reject::Malformed);
            }
            true => be24(header::<DETH_LEN>(head, bth_at + BTH_LEN)?, DETH_SOURCE_QP),
            false => 0,
        };
        let (qp, psn) = (be24(bth, DESTINATION_QP), Psn::new(be24(bth, PSN)));
        Ok(Self { ip, opcode, qp, psn, ack_request: bth[ACK_REQUEST] & 0x80 != 0, source_qp })
    }

    /// Whether the packet with header `ip` and this `payload` is for RoCEv2's UDP port.
    #[inline]
    pub(crate) fn is_carried_by(ip: &Ip, payload: &[u8]) -> Result<bool, Reject> {
        match (ip.protocol, ip.fragment) {
            (protocol::UDP, Fragment::Later) => Err(Reject::Fragmented),
            (protocol::UDP, _) => Ok(Udp::parse(payload)?.destination_port == PORT),
            _ => Ok(false),
        }
    }

    /// The flow that the packet belongs to.
    #[inline]
    pub fn flow(&self) -> Flow {
        Flow {
            source: self.ip.source,
            destination: self.ip.destination,
            qp: self.qp,
            source_qp: self.source_qp,
            is_response: self.opcode.is_response(),
        }
    }

    /// Where the BTH ends, counted from the IP header.
    #[inline]
    pub fn body_start(&self) -> usize {
        self.ip.header_len + Udp::LEN + BTH_LEN
    }

    /// Where the ICRC starts, counted from the IP header.
    #[inline]
    pub fn icrc_start(&self) -> usize {
        self.ip.total_len - icrc::LEN
    }

    /// The bytes between the BTH and the ICRC, or as many of them as `packet` has.
    pub fn body<'a>(&self, packet: &'a [u8]) -> &'a [u8] {
        &packet[self.body_start()..self.icrc_start().min(packet.len())]
    }

    /// The AETH syndrome of an ACK or a NAK.
    pub fn syndrome(&self, packet: &[u8]) -> Option<u8> {
        self.body(packet).first().copied().filter(|_| self.opcode.is_acknowledge())
    }

    /// How many bytes a READ request asks for.
    pub fn read_len(&self, packet: &[u8]) -> Option<u32> {
        let reth_at = match self.opcode.0 >> 5 {
            RD => RDETH_LEN + DETH_LEN,
            XRC => XRCETH_LEN,
            _ => 0,
        };
        let reth = header::<16>(self.body(packet), reth_at).ok()?;
        self.opcode.is_read_request().then(|| be32(reth, RETH_DMA_LEN))
    }

    /// Stores `psn` in `packet`. The ICRC is then wrong until [`reseal`](super::reseal) is called.
    pub fn set_psn(&mut self, psn: Psn, packet: &mut [u8]) {
        self.psn = psn;
        let bth = &mut packet[self.ip.header_len + Udp::LEN..][..BTH_LEN];
        bth[PSN..].copy_from_slice(&psn.get().to_be_bytes()[1..]);
    }
}
