//! Builds RoCEv2 packets, and recomputes the checksums of packets that have been changed.

use super::gre::Gre;
use super::roce::{BTH_LEN, PORT};
use super::{Address, Encapsulation, Ip, Opcode, Psn, Roce, Udp, icrc, protocol};

/// The header fields of a RoCEv2 packet to be made.
#[derive(Debug, Clone, Copy)]
pub struct RoceBuilder {
    /// The sender.
    pub source: Address,
    /// The receiver.
    pub destination: Address,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The IPv4 identification.
    pub ip_id: u16,
    /// The UDP source port.
    pub source_port: u16,
    /// What the packet does.
    pub opcode: Opcode,
    /// The destination queue pair.
    pub qp: u32,
    /// The sequence number.
    pub psn: Psn,
    /// Whether to ask for an ACK.
    pub ack_request: bool,
}

impl RoceBuilder {
    /// A middle packet of an RDMA WRITE, with DSCP 26 and ECN capability, as RoCE is usually
    /// deployed.
    pub fn new(source: Address, destination: Address, qp: u32, psn: Psn) -> Self {
        Self {
            source,
            destination,
            traffic_class: 26 << 2 | 0b10,
            ip_id: 0,
            source_port: 0xc000 | qp as u16,
            opcode: Opcode::WRITE_MIDDLE,
            qp,
            psn,
            ack_request: false,
        }
    }

    /// Adds the packet to `out`, from its IP header to its ICRC.
    /// `body` is what follows the BTH: extended headers and payload, in any number of parts.
    pub fn append(&self, body: &[&[u8]], out: &mut Vec<u8>) {
        self.append_abridged(body, 0, out);
    }

    /// Like [`Self::append`], for a simulation that does not store payloads. On the wire, `omitted`
    /// more bytes follow `body`, and `omitted` must be a multiple of four. The length fields count
    /// those bytes, but the ICRC does not cover them.
    pub fn append_abridged(&self, body: &[&[u8]], omitted: usize, out: &mut Vec<u8>) {
        const DEFAULT_PARTITION: u8 = 0xff;
        const BECN: u8 = 0x40;
        let body_len: usize = body.iter().map(|part| part.len()).sum();
        let padding = body_len.next_multiple_of(4) - body_len;
        let len = Udp::LEN + BTH_LEN + body_len + padding + omitted + icrc::LEN;
        let mut ip = Ip::new(self.source, self.destination, protocol::UDP, len);
        ip.traffic_class = self.traffic_class;

        let start = out.len();
        ip.append(self.ip_id, out);
        Udp { destination_port: PORT, len }.append(self.source_port, out);
        let congestion = if self.opcode == Opcode::CNP { BECN } else { 0 };
        let with_flags = |flags: u8, value: u32| (u32::from(flags) << 24 | value).to_be_bytes();
        out.extend([self.opcode.0, (padding as u8) << 4, DEFAULT_PARTITION, DEFAULT_PARTITION]);
        out.extend(with_flags(congestion, self.qp & 0x00ff_ffff));
        out.extend(with_flags(u8::from(self.ack_request) << 7, self.psn.get()));
        body.iter().for_each(|part| out.extend_from_slice(part));
        out.resize(out.len() + padding, 0);
        let icrc = icrc::compute(&ip, &out[start..]);
        out.extend(icrc);
    }

    /// Like [`Self::append`], but returns the packet in a new vector.
    pub fn packet(&self, body: &[u8]) -> Vec<u8> {
        let mut packet = Vec::new();
        self.append(&[body], &mut packet);
        packet
    }
}

/// Fixes the checksums of a whole `frame` after its RoCEv2 packet was changed. The ICRC and any GRE
/// checksum are recomputed. UDP checksums become zero, which RoCEv2 and VXLAN both allow.
pub fn reseal(encap: &Encapsulation, roce: &Roce, frame: &mut [u8]) {
    reseal_packet(roce, &mut frame[encap.start..]);

    let outer = &mut frame[encap.outer.header_len()..encap.end];
    let (Some(_), Ok(ip)) = (encap.tunnel, Ip::parse(encap.outer.ether_type, outer)) else {
        return;
    };
    let payload = &mut outer[ip.header_len..];
    match (ip.protocol, Gre::parse(payload)) {
        (protocol::UDP, _) => payload[Udp::CHECKSUM].fill(0),
        (protocol::GRE, Some(gre)) => gre.update_checksum(payload),
        _ => {}
    }
}

/// Recomputes the ICRC of a whole `packet`, and clears its UDP checksum.
pub(crate) fn reseal_packet(roce: &Roce, packet: &mut [u8]) {
    packet[roce.ip.header_len..][Udp::CHECKSUM].fill(0);
    let (covered, icrc) = packet[..roce.ip.total_len].split_at_mut(roce.icrc_start());
    icrc.copy_from_slice(&icrc::compute(&roce.ip, covered));
}
