//! Builds ping requests and replies, over ICMP and ICMPv6.

use super::{Address, Fragment, Ip, protocol};
use etherparse::checksum::Sum16BitWords;
use std::collections::HashMap;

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

/// Joins packets that come as two fragments, for a simulated host.
#[derive(Default)]
pub struct Reassembly(HashMap<(Address, u32), (Ip, Vec<u8>)>);

impl Reassembly {
    /// Takes a `fragment` with the header `ip`. Returns the whole packet once both have come. As in
    /// Linux, that has the class of the first fragment, and is marked if either one was.
    pub fn add(&mut self, ip: &Ip, fragment: &[u8]) -> Option<(Ip, Vec<u8>)> {
        let key = (ip.source, ip.fragment_id(fragment));
        let own = (*ip, fragment.get(ip.header_len..ip.total_len)?.to_vec());
        let Some(other) = self.0.remove(&key).filter(|other| other.0.fragment != ip.fragment)
        else {
            self.0.insert(key, own);
            return None;
        };
        let [first, last] =
            if ip.fragment == Fragment::First { [own, other] } else { [other, own] };
        let mut whole =
            Ip::new(ip.source, ip.destination, ip.protocol, first.1.len() + last.1.len());
        whole.traffic_class = first.0.traffic_class | last.0.traffic_class & 0b11;
        let mut packet = Vec::new();
        whole.append(0, &mut packet);
        Some((whole, [packet, first.1, last.1].concat()))
    }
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
