//! Reads a frame in full, and says what it is.

use super::decapsulation;
use super::rules::Rules;
use spillway::host::is_routable;
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Opcode, Pause, Reject, Roce, Tenant, ether_type, marker,
};

pub(super) enum Content {
    Roce(Encapsulation, Roce),
    /// A packet that is not RoCEv2, which the switch's rule has routed along with the data.
    Other(Ethernet, Ip),
    Feedback(Signal),
}

pub(crate) enum Signal {
    Pause(Pause),
    /// A copy of a CNP from this host. It reports congestion on the way to that host.
    Cnp(Address, Tenant),
    /// A grant, and the headers that it came under.
    Grant(Grant, Ethernet, Ip),
    /// A ping reply that claims to answer a marker, with the offset of its ICMP message. Its cookie has
    /// not been checked yet.
    Reply(Ip, usize),
}

/// Reads a frame of `len` bytes that starts with `head`.
pub(super) fn parse(head: &[u8], len: usize, rules: &Rules) -> Result<Content, Reject> {
    if rules.config.feedback.routes()
        && let Some(content) = reply_or_other(head, len, rules)
    {
        return content;
    }
    let encap = Encapsulation::parse(head, len)?;
    let is_for_its_destination = rules.config.feedback.routes()
        && encap.tunnel.is_none()
        && rules.is_own_mac(encap.outer.destination);
    match encap.roce(head) {
        // A routed CNP is no copy. Its destination needs it, so it is sent on.
        Ok(roce) if roce.opcode == Opcode::CNP && !is_for_its_destination => {
            let tenant = decapsulation::tenant(head, &encap, rules);
            Ok(Content::Feedback(Signal::Cnp(roce.ip.source, tenant)))
        }
        Ok(roce) => Ok(Content::Roce(encap, roce)),
        Err(Reject::NotRoce) if encap.tunnel.is_none() => {
            signal(encap.outer, &head[encap.start..]).map(Content::Feedback)
        }
        Err(reject) => Err(reject),
    }
}

/// Decides about replies, and about every packet for another host that is not RoCEv2. The ports
/// check the source only of packets for the server, so no other may be read as a tunnel or a grant.
fn reply_or_other(head: &[u8], len: usize, rules: &Rules) -> Option<Result<Content, Reject>> {
    let ethernet = Ethernet::parse(head).ok()?;
    let (packet, room) = (&head[ethernet.header_len()..], len - ethernet.header_len());
    let ip = Ip::parse(ethernet.ether_type, packet).ok()?;
    if rules.is_own(ip.destination) {
        let reply = Content::Feedback(Signal::Reply(ip, ethernet.header_len() + ip.header_len));
        return marker::is_reply(&ip, &packet[ip.header_len..]).then_some(Ok(reply));
    }
    let reject = Roce::parse(ethernet.ether_type, packet, room).err()?;
    Some(match reject {
        _ if ip.total_len > room => Err(Reject::Truncated),
        Reject::NotRoce | Reject::Fragmented
            if rules.is_own_mac(ethernet.destination)
                && ip.header_len <= ip.total_len
                && is_routable(ip.destination) =>
        {
            Ok(Content::Other(ethernet, ip))
        }
        _ => Err(reject),
    })
}

fn signal(ethernet: Ethernet, payload: &[u8]) -> Result<Signal, Reject> {
    if ethernet.ether_type == ether_type::MAC_CONTROL {
        return Pause::parse(payload).map(Signal::Pause);
    }
    let ip = Ip::parse(ethernet.ether_type, payload)?;
    match Message::parse(&ip, payload)? {
        Message::Grant(grant) => Ok(Signal::Grant(grant, ethernet, ip)),
        Message::Report(_) => Err(Reject::Malformed),
    }
}
