//! What a frame is to the node.

use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Address, Envelope, Ethernet, Ip, Opcode, Pause, Reject, Roce, ether_type};

pub(super) enum Content {
    Deflected(Envelope, Roce),
    Feedback(Signal),
}

pub(super) enum Signal {
    Pause(Pause),
    /// A CNP from this host. It travels against the traffic that it is about.
    Cnp(Address),
    /// A grant, and the headers that it came under.
    Grant(Grant, Ethernet, Ip),
}

#[inline]
pub(super) fn classify(head: &[u8], len: usize) -> Result<Content, Reject> {
    let envelope = Envelope::parse(head, len)?;
    match envelope.roce(head) {
        Ok(roce) if roce.opcode == Opcode::CNP => {
            Ok(Content::Feedback(Signal::Cnp(roce.ip.source)))
        }
        Ok(roce) => Ok(Content::Deflected(envelope, roce)),
        Err(Reject::NotRoce) if envelope.tunnel.is_none() => {
            signal(envelope.outer, &head[envelope.start..]).map(Content::Feedback)
        }
        Err(reject) => Err(reject),
    }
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
