//! Classifies each arriving frame as data to hold, as feedback, or as a reply to a marker.

use super::decapsulation;
use super::echo::{Echo, is_routable};
use crate::Feedback;
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{
    Address, Encapsulation, Ethernet, Flow, Ip, Mac, Opcode, Pause, Prefix, Psn, Reject, Roce,
    Tenant, ether_type, marker,
};

pub(super) enum Content {
    Deflected(Encapsulation, Roce),
    Feedback(Signal),
}

/// The kinds of frame that a node accepts only in echo mode.
pub(super) enum EchoContent {
    /// A ping reply that claims to answer a marker. Its signature has not been checked yet.
    Reply,
    /// A packet that is not RoCEv2, which the switch's rule has steered along with the data.
    Other,
}

pub(super) enum Signal {
    Pause(Pause),
    /// A CNP from this host. It reports congestion on the way to the host that sent it.
    Cnp(Address, Tenant),
    /// A copy of a marked packet for this host, with its flow and PSN if it is RoCEv2.
    Mark(Address, Tenant, Option<(Flow, Psn)>),
    /// A grant, and the headers that it came under.
    Grant(Grant, Ethernet, Ip),
}

/// The settings that distinguish feedback from packets that are to be sent on.
pub(super) struct Rules {
    pub mark_tunnel: Option<u32>,
    pub mark_address: Option<Prefix>,
    pub feedback: Feedback,
    /// The node's own MAC, if the switch routes packets to it.
    pub steered_to: Option<Mac>,
}

impl Rules {
    #[inline(always)]
    fn is_mark(&self, encap: &Encapsulation) -> bool {
        encap.tunnel.is_some_and(|it| {
            let has_an_end =
                |ends: Prefix| ends.contains(it.destination) || ends.contains(it.source);
            Some(it.id) == self.mark_tunnel || self.mark_address.is_some_and(has_an_end)
        })
    }
}

/// Recognises the frames that are special in echo mode. Returns `None` for any other frame, which
/// [`classify`] then handles as in the other modes.
pub(super) fn classify_for_echo(
    head: &[u8],
    len: usize,
    rules: &Rules,
    echo: &Echo,
) -> Option<(EchoContent, Ethernet, Ip)> {
    let ethernet = Ethernet::parse(head).ok()?;
    let (packet, room) = (&head[ethernet.header_len()..], len - ethernet.header_len());
    let ip = Ip::parse(ethernet.ether_type, packet).ok()?;
    if echo.is_own(ip.destination) {
        let is_reply = marker::is_reply(&ip, &packet[ip.header_len..]);
        return is_reply.then_some((EchoContent::Reply, ethernet, ip));
    }
    let is_other = Some(ethernet.destination) == rules.steered_to
        && (ip.header_len..=room).contains(&ip.total_len)
        && matches!(
            Roce::parse(ethernet.ether_type, packet, room),
            Err(Reject::NotRoce | Reject::Fragmented)
        )
        && is_routable(ip.destination);
    is_other.then_some((EchoContent::Other, ethernet, ip))
}

pub(super) fn classify(head: &[u8], len: usize, rules: &Rules) -> Result<Content, Reject> {
    let encap = match Encapsulation::parse(head, len) {
        Ok(encap) => encap,
        Err(reject) => {
            Encapsulation::parse_cut(head, len).ok().filter(|it| rules.is_mark(it)).ok_or(reject)?
        }
    };
    if rules.is_mark(&encap) {
        return mark(&encap, head).map(Content::Feedback);
    }
    let is_steered = || encap.tunnel.is_none() && Some(encap.outer.destination) == rules.steered_to;
    match encap.roce(head) {
        // A steered CNP is not a mirrored copy. Its destination needs it, so it is sent on as data.
        Ok(roce) if roce.opcode == Opcode::CNP && !is_steered() => {
            let tenant = match rules.feedback.is_steered() {
                // A mirrored copy has the tags of its own VLAN inside its tunnel.
                true => decapsulation::vlans(head, &encap),
                false => decapsulation::tenant(head, &encap, rules.feedback),
            };
            Ok(Content::Feedback(Signal::Cnp(roce.ip.source, tenant)))
        }
        Ok(roce) => Ok(Content::Deflected(encap, roce)),
        Err(Reject::NotRoce) if encap.tunnel.is_none() => {
            signal(encap.outer, &head[encap.start..]).map(Content::Feedback)
        }
        Err(reject) => Err(reject),
    }
}

fn mark(encap: &Encapsulation, head: &[u8]) -> Result<Signal, Reject> {
    let (ether_type, copy) = (encap.inner.ether_type, &head[encap.start..]);
    let ip = Ip::parse(ether_type, copy)?;
    let roce = Roce::parse(ether_type, copy, ip.total_len).ok();
    // The tunnel's id says that this is a mark, so it names no overlay.
    let tenant = decapsulation::vlans(head, encap);
    Ok(Signal::Mark(ip.destination, tenant, roce.map(|roce| (roce.flow(), roce.psn))))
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
