//! Computes RoCEv2's invariant CRC (ICRC): a CRC-32 over the parts of a packet that routers must
//! not change.

use super::roce::{BTH_LEN, CONGESTION};
use super::{Ip, Roce, Udp};

/// The ICRC's length in bytes. The ICRC ends the packet, least significant byte first.
pub const LEN: usize = 4;

/// Stands in for InfiniBand's local route header, which RoCE lacks.
const PREFIX: [u8; 8] = [0xff; 8];

/// Whether the whole `packet`, read as `roce`, ends in the right ICRC.
pub fn verify(roce: &Roce, packet: &[u8]) -> bool {
    let at = roce.icrc_start();
    packet[at..at + LEN] == compute(&roce.ip, &packet[..at])
}

/// Like [`verify`], for the bytes that are `kept` of an
/// [abridged](super::RoceBuilder::append_abridged) packet.
pub fn verify_abridged(roce: &Roce, kept: &[u8]) -> bool {
    let parts = kept.split_last_chunk().filter(|(covered, _)| covered.len() >= roce.body_start());
    parts.is_some_and(|(covered, icrc)| *icrc == compute(&roce.ip, covered))
}

/// The ICRC for `covered`: a packet from its IP header up to its ICRC.
pub(super) fn compute(ip: &Ip, covered: &[u8]) -> [u8; LEN] {
    const MASKED_IP_LEN: usize = 20;
    let (ip_header, rest) = covered.split_at(ip.header_len);
    let (transport, body) = rest.split_at(Udp::LEN + BTH_LEN);

    let mut ip_start: [u8; MASKED_IP_LEN] = super::field(ip_header, 0);
    ip.mask(&mut ip_start);
    let mut transport: [u8; Udp::LEN + BTH_LEN] = super::field(transport, 0);
    transport[Udp::CHECKSUM].fill(0xff);
    transport[Udp::LEN + CONGESTION] = 0xff;

    let mut crc = crc32fast::Hasher::new();
    for part in [&PREFIX, &ip_start[..], &ip_header[MASKED_IP_LEN..], &transport, body] {
        crc.update(part);
    }
    crc.finalize().to_le_bytes()
}
