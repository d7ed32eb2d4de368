//! Parses everything in a frame that comes before the packet it carries: Ethernet and any tunnel.

use super::erspan::Erspan;
use super::gre::Gre;
use super::tunnel::Inner;
use super::{Ethernet, Ip, Reject, Roce, Tunnel, TunnelKind, rest};

/// A frame's Ethernet header and tunnel, and where the packet inside them lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encapsulation {
    /// The frame's own Ethernet header.
    pub outer: Ethernet,
    /// The tunnel, if there is one. Only one level is opened.
    pub tunnel: Option<Tunnel>,
    /// The packet's own Ethernet header. If the tunnel carries no Ethernet header, this is the
    /// outer header without its tags, and with the packet's EtherType.
    pub inner: Ethernet,
    /// The packet's offset in the frame.
    pub start: usize,
    /// The offset at which the space for the packet ends. That space may include padding or a frame
    /// check sequence.
    pub end: usize,
}

impl Encapsulation {
    /// Reads a frame of `len` bytes that starts with `head`.
    #[inline]
    pub fn parse(head: &[u8], len: usize) -> Result<Self, Reject> {
        Self::read(head, len, false)
    }

    /// Like [`Encapsulation::parse`], for a mirrored copy that the switch may have truncated.
    pub fn parse_cut(head: &[u8], len: usize) -> Result<Self, Reject> {
        Self::read(head, len, true)
    }

    #[inline]
    fn read(head: &[u8], len: usize, may_be_truncated: bool) -> Result<Self, Reject> {
        let outer = Ethernet::parse(head)?;
        let start = outer.header_len();
        let plain = Self { outer, tunnel: None, inner: outer, start, end: len.max(start) };
        let Ok(ip) = Ip::parse(outer.ether_type, &head[start..]) else { return Ok(plain) };
        let payload = &head[start + ip.header_len..];
        let Some(tunnel) = Tunnel::identify(&ip, payload) else { return Ok(plain) };

        ip.check_whole(if may_be_truncated { usize::MAX } else { plain.end - start })?;
        let (tunnel_len, carried) = tunnel.open(&ip, payload, may_be_truncated)?;
        let (inner, inner_len) = match carried {
            Inner::EtherType(ether_type) => {
                (Ethernet::new(outer.destination, outer.source, ether_type), 0)
            }
            Inner::Ethernet => {
                let inner = Ethernet::parse(rest(payload, tunnel_len))?;
                (inner, inner.header_len())
            }
        };
        let (start, end) = (start + ip.header_len + tunnel_len + inner_len, start + ip.total_len);
        if start > end.min(head.len()) {
            return Err(Reject::Truncated);
        }
        Ok(Self { outer, tunnel: Some(tunnel), inner, start, end: end.min(plain.end) })
    }

    /// Reads the packet inside as RoCEv2. `head` is what [`Encapsulation::parse`] was given.
    #[inline]
    pub fn roce(&self, head: &[u8]) -> Result<Roce, Reject> {
        Roce::parse(self.inner.ether_type, &head[self.start..], self.end - self.start)
    }

    /// The VLAN field of the frame's ERSPAN header, if it has one. `head` is as for [`Self::roce`].
    pub fn erspan_vlan(&self, head: &[u8]) -> Option<u16> {
        self.tunnel.filter(|it| matches!(it.kind, TunnelKind::Erspan2 | TunnelKind::Erspan3))?;
        let packet = &head[self.outer.header_len()..];
        let payload = &packet[Ip::parse(self.outer.ether_type, packet).ok()?.header_len..];
        Some(Erspan::vlan(&payload[Gre::parse(payload)?.len()..]))
    }

    /// Calls [`Encapsulation::parse`] and then [`Encapsulation::roce`], for a frame that is in one
    /// slice.
    pub fn with_roce(frame: &[u8]) -> Result<(Self, Roce), Reject> {
        let encap = Self::parse(frame, frame.len())?;
        Ok((encap, encap.roce(frame)?))
    }
}
