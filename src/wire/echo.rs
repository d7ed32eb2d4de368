//! Builds ping requests and replies, over ICMP and ICMPv6.

use super::{Ip, protocol};
use etherparse::checksum::Sum16BitWords;

pub(super) const REQUEST: u8 = 8;
pub(super) const REPLY: u8 = 0;
pub(super) const REQUEST_V6: u8 = 128;
pub(super) const REPLY_V6: u8 = 129;

/// An echo request with the header `ip`. Its data is zeros, up to the length that `ip` gives.
///
/// # Panics
/// If `ip` leaves less than 8 bytes of payload, which the ICMP header needs.
pub fn request(ip: &Ip, identifier: u16, sequence: u16) -> Vec<u8> {
    let mut packet = Vec::new();
    ip.append(sequence, &mut packet);
    packet.resize(ip.total_len, 0);
    let message = &mut packet[ip.header_len..];
    message[0] = if ip.protocol == protocol::ICMP { REQUEST } else { REQUEST_V6 };
    message[4..6].copy_from_slice(&identifier.to_be_bytes());
    message[6..8].copy_from_slice(&sequence.to_be_bytes());
    set_checksum(ip, message);
    packet
}

/// The answer to `packet`, whose header is `ip`, if it is a whole echo request.
pub fn reply(ip: &Ip, packet: &[u8]) -> Option<Vec<u8>> {
    ip.check_whole(packet.len()).ok()?;
    let mut message = packet[ip.header_len..ip.total_len].to_vec();
    message[0] = match (ip.protocol, message.first_chunk::<8>()?[0]) {
        (protocol::ICMP, REQUEST) => REPLY,
        (protocol::ICMPV6, REQUEST_V6) => REPLY_V6,
        _ => return None,
    };
    let (ip, mut reply) =
        (Ip::new(ip.destination, ip.source, ip.protocol, message.len()), Vec::new());
    set_checksum(&ip, &mut message);
    ip.append(0, &mut reply);
    reply.extend(message);
    Some(reply)
}

/// Fills in the checksum of an ICMP or ICMPv6 `message` that will travel under `ip`.
pub(super) fn set_checksum(ip: &Ip, message: &mut [u8]) {
    let mut sum = Sum16BitWords::new();
    if ip.protocol == protocol::ICMPV6 {
        let [high, low] = (message.len() as u16).to_be_bytes();
        sum = sum.add_16bytes(ip.source.0).add_16bytes(ip.destination.0).add_4bytes([
            high,
            low,
            0,
            ip.protocol,
        ]);
    }
    message[2..4].fill(0);
    let sum = sum.add_slice(message).ones_complement();
    message[2..4].copy_from_slice(&sum.to_ne_bytes());
}
