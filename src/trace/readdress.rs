//! Rewrites captured frames so that they reach a node as if its switch had sent them.

use crate::wire::{Address, Encapsulation, Ethernet, Mac, Tunnel, TunnelKind, ether_type};

/// Whether a frame travels in a tunnel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Wrapping {
    /// Keep the tunnel that the frame had in the capture, if it had one.
    #[default]
    AsCaptured,
    /// Use no tunnel.
    Plain,
    /// Use a tunnel of this kind and id, instead of any that the frame was in.
    In(TunnelKind, u32),
}

/// What to change in each frame. The default changes nothing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Addressing {
    /// The source and the destination of the frame.
    pub macs: Option<(Mac, Mac)>,
    /// The VLAN to send on.
    pub vlan: Option<u16>,
    /// The source and the destination of tunnels. If this is `None`, no frame is put in a new
    /// tunnel.
    pub endpoints: Option<(Address, Address)>,
    /// Which tunnel to use.
    pub wrapping: Wrapping,
}

impl Addressing {
    /// Returns `frame` as it is to be sent. `sequence` is its number, for ERSPAN headers. If the
    /// frame's headers cannot be parsed, only its Ethernet header changes. Returns `None` if the
    /// frame has no Ethernet header, or the tunnel cannot carry it.
    pub fn apply(&self, frame: &[u8], sequence: u32) -> Option<Vec<u8>> {
        let captured = Ethernet::parse(frame).ok()?;
        let mut outer = self.vlan.map_or(captured, |id| captured.on_vlan(id));
        (outer.source, outer.destination) = self.macs.unwrap_or((outer.source, outer.destination));
        let unchanged_within = || Some(outer.frame(&frame[captured.header_len()..]));
        let Ok(encap) = Encapsulation::parse(frame, frame.len()) else { return unchanged_within() };

        let (inner, packet) = (encap.inner, &frame[encap.start..encap.end]);
        let (kind, id, (source, destination)) = match (self.wrapping, encap.tunnel, self.endpoints)
        {
            (Wrapping::In(kind, id), _, Some(ends)) => (kind, id, ends),
            (Wrapping::AsCaptured, Some(old), Some(ends)) if old.destination != ends.1 => {
                (old.kind, old.id, ends)
            }
            (Wrapping::Plain, Some(_), _) => {
                outer.ether_type = inner.ether_type;
                return Some(outer.frame(packet));
            }
            _ => return unchanged_within(),
        };
        let is_ip = matches!(inner.ether_type, ether_type::IPV4 | ether_type::IPV6);
        // VLAN tags that an untunnelled packet had in the capture do not go on the outer header.
        let outer =
            if encap.tunnel.is_none() && self.vlan.is_none() { outer.untagged() } else { outer };
        let tunnel = Tunnel { kind, id, source, destination };
        (is_ip || kind.carries_ethernet()).then(|| tunnel.wrap(outer, &inner, packet, sequence))
    }
}
