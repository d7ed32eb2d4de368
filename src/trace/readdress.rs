//! Rewrites captured frames so that they reach a node as if its switch had sent them.

use super::decode::{Carrier, Decoded, Undecoded};
use crate::wire::{Address, Ethernet, Fragment, Ip, Mac, Reject, Tunnel, TunnelKind, Udp};
use crate::wire::{ether_type, protocol};

/// Whether a frame travels in a tunnel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Wrapping {
    /// Keep the tunnels that the frame had in the capture, if it had any.
    #[default]
    AsCaptured,
    /// Use no tunnel, and no link header but VLAN tags.
    Plain,
    /// Use a tunnel of this kind and id, instead of any that the frame was in.
    In(TunnelKind, u32),
}

/// What to change in each frame. The default changes nothing.
#[derive(Debug, Clone, Default)]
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
    /// Returns `frame` as it is to be sent, or `None` if [`Self::rewrite`] fails.
    pub fn apply(&self, frame: &[u8], sequence: u32) -> Option<Vec<u8>> {
        self.rewrite(frame, sequence).ok()
    }

    /// Returns `frame` as it is to be sent. `sequence` is its number, for new ERSPAN headers.
    ///
    /// The error is [`Reject::NotRoce`] if the frame is not IP and the new tunnel carries only IP.
    /// Any other error means that the frame has no Ethernet header, or has a tunnel that must
    /// change and is fragmented or cannot be opened.
    pub fn rewrite(&self, frame: &[u8], sequence: u32) -> Result<Vec<u8>, Reject> {
        let captured = Ethernet::parse(frame)?;
        let unchanged_within = || Ok(self.header(captured).frame(&frame[captured.header_len()..]));
        if self.endpoints.is_none() && self.wrapping != Wrapping::Plain {
            return unchanged_within();
        }
        let decoded = Decoded::new(frame, 0);
        match (self.wrapping, self.endpoints, decoded.carriers().next()) {
            (Wrapping::In(kind, id), Some((source, destination)), _) => {
                self.wrap(frame, &decoded, Tunnel { kind, id, source, destination }, sequence)
            }
            (Wrapping::AsCaptured, Some(ends), Some(old)) if old.ip.destination != ends.1 => {
                self.redirect(frame, decoded.outer, old, ends)
            }
            (Wrapping::AsCaptured, _, Some(_)) => unchanged_within(),
            // Labels directly on Ethernet have no address to change.
            (Wrapping::AsCaptured, ..) if decoded.tunnels().eq(["mpls"]) => unchanged_within(),
            (Wrapping::Plain, ..)
                if decoded.tunnels().chain(decoded.other_headers()).count() > 0 =>
            {
                self.unwrap(frame, &decoded)
            }
            _ => innermost(frame, &decoded).and_then(|_| unchanged_within()),
        }
    }

    fn header(&self, captured: Ethernet) -> Ethernet {
        let mut header = self.vlan.map_or(captured, |id| captured.on_vlan(id));
        (header.source, header.destination) =
            self.macs.unwrap_or((header.source, header.destination));
        header
    }

    /// Gives the outermost tunnel a new IP header, and leaves what is in it as it is.
    fn redirect(
        &self,
        frame: &[u8],
        mut outer: Ethernet,
        old: Carrier,
        (source, destination): (Address, Address),
    ) -> Result<Vec<u8>, Reject> {
        old.ip.check_whole(usize::MAX)?;
        outer.ether_type = destination.ether_type();
        let (mut new, payload) = (self.header(outer).frame(&[]), &frame[old.payload(frame.len())]);
        Ip::new(source, destination, old.ip.protocol, payload.len()).append(0, &mut new);
        let start = new.len();
        new.extend_from_slice(payload);
        if old.ip.protocol == protocol::UDP {
            // The checksum covers the addresses.
            new[start..][Udp::CHECKSUM].fill(0);
            Udp::set_len(&mut new[start..], payload.len());
        }
        Ok(new)
    }

    /// The innermost packet, on its own VLANs. If it has none, it takes those of its tunnel.
    fn unwrap(&self, frame: &[u8], decoded: &Decoded) -> Result<Vec<u8>, Reject> {
        let (mut header, inner) = (decoded.outer, &decoded.inner);
        if inner.header_len() > Ethernet::MIN_LEN {
            header = header.with_tags_of(inner);
        }
        header.ether_type = inner.ether_type;
        Ok(self.header(header).frame(innermost(frame, decoded)?))
    }

    fn wrap(
        &self,
        frame: &[u8],
        decoded: &Decoded,
        tunnel: Tunnel,
        sequence: u32,
    ) -> Result<Vec<u8>, Reject> {
        let packet = innermost(frame, decoded)?;
        let is_ip = matches!(decoded.inner.ether_type, ether_type::IPV4 | ether_type::IPV6);
        if !is_ip && !tunnel.kind.carries_ethernet() {
            return Err(Reject::NotRoce);
        }
        // VLAN tags that an untunnelled packet had in the capture do not go on the outer header.
        let outer = match decoded.tunnels().next().is_none() && self.vlan.is_none() {
            true => decoded.outer.untagged(),
            false => decoded.outer,
        };
        Ok(tunnel.wrap(self.header(outer), &decoded.inner, packet, sequence))
    }
}

/// The packet within all of the frame's tunnels.
fn innermost<'a>(frame: &'a [u8], decoded: &Decoded) -> Result<&'a [u8], Reject> {
    let may_be_tunnel =
        |number| matches!(number, protocol::GRE | protocol::UDP | protocol::IPV4 | protocol::IPV6);
    match decoded.roce {
        _ if !decoded.is_open => Err(Reject::Malformed),
        _ if decoded.carriers().any(|it| it.ip.fragment != Fragment::Whole) => {
            Err(Reject::Fragmented)
        }
        Err(Undecoded::LaterFragment(number))
            if may_be_tunnel(number) && decoded.tunnels().next().is_none() =>
        {
            Err(Reject::Fragmented)
        }
        _ => Ok(&frame[decoded.packet.clone()]),
    }
}
