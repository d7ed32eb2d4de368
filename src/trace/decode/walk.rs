//! Walks through a frame's headers, from the outermost to the innermost.

use super::overlays::{self, Opened};
use super::{Carrier, Decoded, Extent, Layer, Undecoded, link_headers};
use crate::wire::erspan::Erspan;
use crate::wire::gre::{self, Gre};
use crate::wire::{Ethernet, Fragment, Inner, Ip, Mac, Roce, Tunnel, TunnelKind, Udp};
use crate::wire::{be16, ether_type, header, protocol};
use etherparse::{IpNumber, Ipv6RawExtHeaderSlice};
use foldhash::fast::FixedState;
use std::hash::{BuildHasher, Hash};
use std::ops::ControlFlow::{self, Break, Continue};

struct Walk<'a> {
    /// The captured bytes, up to the end of the innermost IP packet so far.
    frame: &'a [u8],
    /// The offset at which those bytes ended on the wire.
    wire_end: usize,
    /// The offset of the next header.
    at: usize,
    /// The VLAN that an ERSPAN header names. It counts if the mirrored frame has no tag.
    mirrored_vlan: u16,
    /// Whether a header has claimed more bytes than the wire had.
    is_cut: bool,
    found: Decoded,
}

pub(super) fn decode(frame: &[u8], missing: usize) -> Decoded {
    let found = Decoded {
        roce: Err(Undecoded::Truncated),
        packet: 0..0,
        extent: Extent::Whole,
        tenant: Default::default(),
        point: 0,
        layers: Default::default(),
        outer: Ethernet::default(),
        inner: Ethernet::default(),
        is_open: false,
    };
    let wire_end = frame.len().saturating_add(missing);
    let mut walk = Walk { frame, wire_end, at: 0, mirrored_vlan: 0, is_cut: false, found };
    walk.found.roce = walk.run();
    walk.found.packet.end = walk.frame.len();
    walk.found.extent = walk.extent();
    if walk.found.tunnels().next().is_none() {
        walk.found.outer = walk.found.inner;
    }
    walk.found
}

impl<'a> Walk<'a> {
    /// Each step reads one header, and gives the EtherType of the next.
    fn run(&mut self) -> Result<Roce, Undecoded> {
        let mut next = gre::ETHERNET;
        loop {
            self.found.is_open = next != gre::ETHERNET;
            (self.found.inner.ether_type, self.found.packet.start) = (next, self.at);
            next = match next {
                gre::ETHERNET => self.ethernet()?,
                ether_type::VLAN | ether_type::SERVICE_VLAN | ether_type::OLD_SERVICE_VLAN => {
                    self.vlan_tag(next)?
                }
                ether_type::IPV4 | ether_type::IPV6 => match self.ip(next)? {
                    Continue(carried) => carried,
                    Break(roce) => return Ok(roce),
                },
                overlays::MPLS | overlays::MPLS_MULTICAST => {
                    self.enter("mpls", None)?;
                    self.open(overlays::mpls)?
                }
                _ => self.link_header(next)?,
            };
        }
    }

    fn extent(&self) -> Extent {
        let is_fragment = |carrier: Carrier| carrier.ip.fragment != Fragment::Whole;
        match self.found.roce {
            Ok(roce) if self.found.packet.len() >= roce.ip.total_len => Extent::Whole,
            _ if self.found.carriers().any(is_fragment) => Extent::FirstFragment,
            Err(Undecoded::Malformed(_)) => Extent::Whole,
            _ if self.is_cut => Extent::CutBySwitch,
            _ if self.frame.len() < self.wire_end => Extent::CutByCapture,
            Err(Undecoded::Truncated) if self.found.tunnels().next().is_some() => {
                Extent::CutBySwitch
            }
            _ => Extent::Whole,
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.frame[self.at..]
    }

    /// Steps over `len` bytes, and returns them.
    fn take(&mut self, len: usize) -> Result<&'a [u8], Undecoded> {
        let bytes = self.rest().get(..len).ok_or(Undecoded::Truncated)?;
        self.at += len;
        Ok(bytes)
    }

    fn note_point(&mut self, fields: impl Hash) {
        self.found.point = FixedState::default().hash_one((self.found.point, fields));
    }

    fn note_header(&mut self, name: &'static str) {
        if self.found.other_headers().all(|known| known != name) {
            self.found.layers.push(Layer { name, is_tunnel: false, carrier: None });
        }
    }

    fn ethernet(&mut self) -> Result<u16, Undecoded> {
        let bytes = self.take(Ethernet::MIN_LEN)?;
        let (destination, source) = (Mac(*header(bytes, 0)?), Mac(*header(bytes, 6)?));
        self.found.inner = Ethernet::new(destination, source, 0);
        self.note_point(&bytes[..12]);
        Ok(be16(bytes, 12))
    }

    fn vlan_tag(&mut self, tag_type: u16) -> Result<u16, Undecoded> {
        let tag = self.take(4)?;
        self.found.inner.push_tag(tag_type, be16(tag, 0));
        self.found.tenant = self.found.tenant.with_vlan(be16(tag, 0));
        self.mirrored_vlan = 0;
        Ok(be16(tag, 2))
    }

    fn link_header(&mut self, ether_type: u16) -> Result<u16, Undecoded> {
        let (name, len) = link_headers::read(ether_type, self.rest())?;
        self.note_header(name);
        Ok(be16(self.take(len)?, len - 2))
    }

    fn ip(&mut self, ether_type: u16) -> Result<ControlFlow<Roce, u16>, Undecoded> {
        self.found.tenant = self.found.tenant.with_vlan(std::mem::take(&mut self.mirrored_vlan));
        let carrier = Carrier { ip: self.ip_header(ether_type)?, start: self.at, erspan: None };
        let (ip, packet) = (carrier.ip, self.rest());
        let payload = self.take(ip.header_len).map(|_| self.rest())?;
        if ip.fragment == Fragment::Later {
            return Err(Undecoded::LaterFragment(ip.protocol));
        }
        if let Some(tunnel) = Tunnel::identify(&ip, payload) {
            return self.node_tunnel(tunnel, carrier).map(Continue);
        }
        match ip.protocol {
            protocol::UDP if Roce::is_carried_by(&ip, payload)? => self.roce(ip, packet).map(Break),
            protocol::UDP => {
                let port = Udp::parse(payload)?.destination_port;
                let (name, parser) = overlays::on_port(port).ok_or(Undecoded::UdpPort(port))?;
                self.enter(name, Some(carrier))?;
                self.take(Udp::LEN)?;
                self.open(parser).map(Continue)
            }
            overlays::MPLS_IN_IP => {
                self.enter("mpls", Some(carrier))?;
                self.open(overlays::mpls).map(Continue)
            }
            overlays::ETHERNET_IN_IP => {
                self.enter("ethernet_in_ip", Some(carrier)).map(|()| Continue(gre::ETHERNET))
            }
            other => Err(Undecoded::IpProtocol(other)),
        }
    }

    /// Reads an IP header without stepping over it, and leaves out whatever follows its packet.
    fn ip_header(&mut self, ether_type: u16) -> Result<Ip, Undecoded> {
        let mut ip = Ip::parse(ether_type, self.rest()).map_err(Undecoded::of("IP"))?;
        if ip.protocol == IpNumber::IPV6_ROUTE_HEADER.0
            && ether_type == ether_type::IPV6
            && ip.fragment != Fragment::Later
        {
            let routing = Ipv6RawExtHeaderSlice::from_slice(&self.rest()[ip.header_len..])
                .map_err(|_| Undecoded::Truncated)?;
            ip.header_len += routing.slice().len();
            ip.protocol = routing.next_header().0;
            self.note_header("ipv6_routing");
        }
        self.note_point(ip.ttl);
        // With segmentation offload, a packet that is captured at its sender may have no length.
        if ip.total_len >= ip.header_len {
            let end = self.at + ip.total_len;
            self.is_cut |= end > self.wire_end;
            self.wire_end = self.wire_end.min(end);
            self.frame = &self.frame[..self.frame.len().min(end)];
        }
        Ok(ip)
    }

    fn roce(&mut self, mut ip: Ip, packet: &[u8]) -> Result<Roce, Undecoded> {
        if ip.fragment != Fragment::Whole {
            return Err(Undecoded::FragmentedRoce);
        }
        ip.check_whole(usize::MAX).map_err(Undecoded::of("IP"))?;
        // Only the UDP header of a trimmed packet still has its length.
        let sent_len = ip.header_len + Udp::parse(&packet[ip.header_len..])?.len;
        self.is_cut |= sent_len > ip.total_len;
        ip.total_len = ip.total_len.max(sent_len);
        Roce::parse_under(ip, packet).map_err(Undecoded::of("RoCEv2"))
    }

    /// Notes that a tunnel starts here.
    fn enter(&mut self, name: &'static str, carrier: Option<Carrier>) -> Result<(), Undecoded> {
        let (depth, found) = (self.found.tunnels().count(), &mut self.found);
        found.is_open = false;
        match depth {
            0 => found.outer = found.inner,
            Decoded::MAX_TUNNELS => return Err(Undecoded::TooDeep),
            _ => {}
        }
        found.inner = found.inner.untagged();
        let is_sound = |it: &Carrier| it.ip.total_len >= it.ip.header_len;
        found.layers.push(Layer { name, is_tunnel: true, carrier: carrier.filter(is_sound) });
        match carrier {
            Some(it) if !is_sound(&it) => return Err(Undecoded::Malformed("IP")),
            Some(Carrier { ip, .. }) => self.note_point((ip.source, ip.destination)),
            None => {}
        }
        Ok(())
    }

    fn open(&mut self, parser: overlays::Parser) -> Result<u16, Undecoded> {
        let Opened { len, carries, tenant } = parser(self.rest(), self.found.tenant)?;
        self.found.tenant = tenant;
        self.take(len).map(|_| carries)
    }

    /// Opens a tunnel of a kind that a node opens too.
    fn node_tunnel(&mut self, tunnel: Tunnel, mut carrier: Carrier) -> Result<u16, Undecoded> {
        let (name, payload) = (tunnel.kind.name(), self.rest());
        let opened = tunnel.open(&carrier.ip, payload, true).map_err(Undecoded::of(name));
        if opened.is_ok() && matches!(tunnel.kind, TunnelKind::Erspan2 | TunnelKind::Erspan3) {
            carrier.erspan = Gre::parse(payload).map(|gre| self.at + gre.len());
        }
        self.enter(name, Some(carrier))?;
        let (len, inner) = opened?;
        self.note_point(tunnel.id);
        if let Some(erspan) = carrier.erspan.map(|at| &self.frame[at..]) {
            self.mirrored_vlan = Erspan::vlan(erspan);
            self.note_point(Erspan::mirror_point(erspan));
        }
        if tunnel.kind == TunnelKind::Vxlan {
            self.found.tenant = self.found.tenant.with_vni(tunnel.id);
        }
        self.take(len)?;
        Ok(match inner {
            Inner::Ethernet => gre::ETHERNET,
            Inner::EtherType(carried) => carried,
        })
    }
}
