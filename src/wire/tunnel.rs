//! Identifies, parses and builds the tunnels that a switch may deflect packets into.

use super::erspan::{self, Erspan};
use super::gre::{self, Gre};
use super::{Address, Ethernet, Fragment, Ip, Reject, Udp, ether_type, protocol, rest, vxlan};
use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// A kind of tunnel. Each runs over IPv4 or IPv6.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TunnelKind {
    /// IP in GRE.
    Gre,
    /// Ethernet in GRE.
    GreTap,
    /// ERSPAN type I.
    Erspan1,
    /// ERSPAN type II.
    Erspan2,
    /// ERSPAN type III.
    Erspan3,
    /// VXLAN on UDP port 4789.
    Vxlan,
    /// IP in IP.
    IpIp,
    /// Ethernet in GRE type 0x8949, as SONiC mirrors on NVIDIA Spectrum switches.
    Spectrum,
}

impl TunnelKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Gre,
        Self::GreTap,
        Self::Erspan1,
        Self::Erspan2,
        Self::Erspan3,
        Self::Vxlan,
        Self::IpIp,
        Self::Spectrum,
    ];

    /// Its name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gre => "gre",
            Self::GreTap => "gretap",
            Self::Erspan1 => "erspan1",
            Self::Erspan2 => "erspan2",
            Self::Erspan3 => "erspan3",
            Self::Vxlan => "vxlan",
            Self::IpIp => "ipip",
            Self::Spectrum => "spectrum",
        }
    }

    /// Whether the inner Ethernet header travels too.
    pub fn carries_ethernet(self) -> bool {
        !matches!(self, Self::Gre | Self::IpIp)
    }

    /// The largest key, session or VNI that it can carry.
    pub fn max_id(self) -> u32 {
        match self {
            Self::Gre | Self::GreTap | Self::Spectrum => u32::MAX,
            Self::Vxlan => (1 << 24) - 1,
            Self::Erspan2 | Self::Erspan3 => (1 << 10) - 1,
            Self::Erspan1 | Self::IpIp => 0,
        }
    }

    /// The names of the kinds that carry a key, session or VNI, as a list for an error's fix.
    #[doc(hidden)]
    pub fn names_with_id() -> String {
        let kinds = Self::ALL.iter().filter(|kind| kind.max_id() > 0);
        Vec::from_iter(kinds.map(|kind| kind.name())).join(", ")
    }
}

impl FromStr for TunnelKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let name = if name == "erspan" { "erspan2" } else { &name };
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
            Error::new(format!("{text:?} is not a kind of tunnel"))
                .fix(format!("use one of {}", names.join(", ")))
        })
    }
}

impl fmt::Display for TunnelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tunnel {
    /// Its kind.
    pub kind: TunnelKind,
    /// The GRE key, ERSPAN session or VNI; 0 where there is none.
    pub id: u32,
    /// The outer source address.
    pub source: Address,
    /// The outer destination address.
    pub destination: Address,
}

/// What a tunnel carries.
pub(crate) enum Inner {
    Ethernet,
    EtherType(u16),
}

impl Tunnel {
    /// Which tunnel the packet with header `ip` and this `payload` belongs to, if any.
    /// It checks no more of the headers than the XDP program does, so that the two always agree.
    #[inline]
    pub fn identify(ip: &Ip, payload: &[u8]) -> Option<Self> {
        let (kind, id) = match ip.protocol {
            _ if ip.fragment == Fragment::Later => return None,
            protocol::UDP if Udp::parse(payload).ok()?.destination_port == vxlan::PORT => {
                (TunnelKind::Vxlan, vxlan::vni(rest(payload, Udp::LEN)))
            }
            protocol::GRE => Self::identify_gre(payload)?,
            protocol::IPV4 | protocol::IPV6 => (TunnelKind::IpIp, None),
            _ => return None,
        };
        Some(Self { kind, id: id.unwrap_or(0), source: ip.source, destination: ip.destination })
    }

    #[inline]
    fn identify_gre(payload: &[u8]) -> Option<(TunnelKind, Option<u32>)> {
        let gre = Gre::parse(payload)?;
        let session = || Erspan::session(rest(payload, gre.len()));
        Some(match gre.protocol {
            gre::ETHERNET => (TunnelKind::GreTap, gre.key(payload)),
            gre::ERSPAN_1_OR_2 if gre.has_sequence() => (TunnelKind::Erspan2, session()),
            gre::ERSPAN_1_OR_2 => (TunnelKind::Erspan1, None),
            gre::SPECTRUM => (TunnelKind::Spectrum, gre.key(payload)),
            gre::ERSPAN_3 => (TunnelKind::Erspan3, session()),
            _ => (TunnelKind::Gre, gre.key(payload)),
        })
    }

    /// Checks the tunnel's own headers. Returns their length, and what follows them.
    #[inline]
    pub(crate) fn open(
        &self,
        ip: &Ip,
        payload: &[u8],
        may_be_truncated: bool,
    ) -> Result<(usize, Inner), Reject> {
        match (self.kind, ip.protocol) {
            (TunnelKind::IpIp, protocol::IPV4) => Ok((0, Inner::EtherType(ether_type::IPV4))),
            (TunnelKind::IpIp, _) => Ok((0, Inner::EtherType(ether_type::IPV6))),
            (TunnelKind::Vxlan, _) => {
                vxlan::check(rest(payload, Udp::LEN))?;
                Ok((Udp::LEN + vxlan::LEN, Inner::Ethernet))
            }
            _ => self.open_gre(payload, may_be_truncated),
        }
    }

    #[inline]
    fn open_gre(&self, payload: &[u8], may_be_truncated: bool) -> Result<(usize, Inner), Reject> {
        let gre = Gre::parse(payload).ok_or(Reject::Malformed)?;
        gre.check()?;
        let erspan = match self.kind {
            TunnelKind::Gre => return Ok((gre.len(), Inner::EtherType(gre.protocol))),
            TunnelKind::Erspan2 => Erspan::parse_2(rest(payload, gre.len()))?,
            TunnelKind::Erspan3 => Erspan::parse_3(rest(payload, gre.len()))?,
            TunnelKind::Spectrum => {
                return Ok((gre.len() + gre::SPECTRUM_HEADER_LEN, Inner::Ethernet));
            }
            _ => return Ok((gre.len(), Inner::Ethernet)),
        };
        let len = gre.len() + erspan.len;
        match erspan.carries_ethernet {
            _ if erspan.is_truncated && !may_be_truncated => Err(Reject::Truncated),
            true => Ok((len, Inner::Ethernet)),
            false => Ok((len, Inner::EtherType(Ip::ether_type_of(rest(payload, len))))),
        }
    }

    /// Adds to `out` the headers that go between the outer Ethernet header and an inner packet of
    /// `len` bytes. `inner` is that packet's own Ethernet header.
    ///
    /// `sequence` numbers ERSPAN packets. `entropy` should be the same for all packets of a
    /// flow: it picks VXLAN's source port, and so the RX queue.
    pub fn append(
        &self,
        inner: &Ethernet,
        len: usize,
        sequence: u32,
        entropy: u16,
        out: &mut Vec<u8>,
    ) {
        let len = len + if self.kind.carries_ethernet() { inner.header_len() } else { 0 };
        let start = out.len();
        let protocol = self.append_own_headers(inner.ether_type, len, sequence, entropy, out);
        let own_len = out.len() - start;
        Ip::new(self.source, self.destination, protocol, own_len + len).append(0, out);
        // The IP header needs the length of what follows it, so it was written last.
        out[start..].rotate_left(own_len);
        if self.kind.carries_ethernet() {
            inner.append(out);
        }
    }

    /// Adds the headers that follow the outer IP header, and returns their IP protocol.
    fn append_own_headers(
        &self,
        inner_type: u16,
        inner_len: usize,
        sequence: u32,
        entropy: u16,
        out: &mut Vec<u8>,
    ) -> u8 {
        let key = (self.id != 0).then_some(self.id);
        match self.kind {
            TunnelKind::IpIp if inner_type == ether_type::IPV6 => return protocol::IPV6,
            TunnelKind::IpIp => return protocol::IPV4,
            TunnelKind::Vxlan => {
                let len = Udp::LEN + vxlan::LEN + inner_len;
                Udp { destination_port: vxlan::PORT, len }.append(0xc000 | entropy, out);
                vxlan::append(self.id, out);
                return protocol::UDP;
            }
            TunnelKind::Gre => Gre::append(inner_type, key, None, out),
            TunnelKind::GreTap => Gre::append(gre::ETHERNET, key, None, out),
            TunnelKind::Spectrum => {
                Gre::append(gre::SPECTRUM, key, None, out);
                out.extend([0; gre::SPECTRUM_HEADER_LEN]);
            }
            TunnelKind::Erspan1 => Gre::append(gre::ERSPAN_1_OR_2, None, None, out),
            TunnelKind::Erspan2 => {
                Gre::append(gre::ERSPAN_1_OR_2, None, Some(sequence), out);
                Erspan::append(erspan::LEN_2, self.id, out);
            }
            TunnelKind::Erspan3 => {
                Gre::append(gre::ERSPAN_3, None, Some(sequence), out);
                Erspan::append(erspan::LEN_3, self.id, out);
            }
        }
        protocol::GRE
    }

    /// Builds the frame that carries `packet` through this tunnel. `inner` is the packet's own
    /// Ethernet header, and `outer` gives the frame's MAC addresses and VLAN tags.
    pub fn wrap(&self, outer: Ethernet, inner: &Ethernet, packet: &[u8], sequence: u32) -> Vec<u8> {
        let mut outer = outer;
        outer.ether_type = self.destination.ether_type();
        let entropy = Ip::parse(inner.ether_type, packet).map_or(0, |ip| ip.flow_hash(packet, 0));
        let mut frame = outer.frame(&[]);
        self.append(inner, packet.len(), sequence, entropy as u16, &mut frame);
        frame.extend_from_slice(packet);
        frame
    }
}
