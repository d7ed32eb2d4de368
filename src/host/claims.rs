//! Finds which tunnelled packets belong to the server's own tunnel devices, so that the node leaves
//! them alone. The set of packets that one device takes is called its claim.

use crate::wire::{Address, Tunnel, TunnelKind, vxlan};
use crate::{Context, Result};
use netlink_packet_route::link::{
    InfoData, InfoGre, InfoGre6, InfoIpTunnel, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo,
    LinkMessage,
};
use std::net::IpAddr;

/// The packets that one device takes. The layout is that of `struct claim` in `select.c`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Claim {
    /// The outer source address, or zero to match any source.
    remote: Address,
    /// One bit for the class of device, such as GRE or VXLAN. The kernel keeps a table of devices
    /// for each class.
    pub class: u32,
    id: u32,
    /// 1 if the device takes every key, session or VNI.
    any_id: u32,
}

impl Claim {
    fn new(kind: TunnelKind, remote: Option<Address>, id: Option<u32>) -> Self {
        let class = match kind {
            // A GRE device takes every GRE type that has no class of its own.
            TunnelKind::Gre | TunnelKind::Spectrum => 1,
            TunnelKind::GreTap => 2,
            TunnelKind::Erspan1 | TunnelKind::Erspan2 | TunnelKind::Erspan3 => 4,
            TunnelKind::Vxlan => 8,
            TunnelKind::IpIp => 16,
        };
        let any_id = id.is_none().into();
        Self { remote: remote.unwrap_or_default(), class, id: id.unwrap_or(0), any_id }
    }

    /// The three claims that would cover a packet of `tunnel`, from the most specific to the least.
    pub fn matching(tunnel: &Tunnel) -> [Self; 3] {
        let (source, id) = (Some(tunnel.source), Some(tunnel.id));
        [(source, id), (None, id), (None, None)].map(|(from, id)| Self::new(tunnel.kind, from, id))
    }
}

/// A device's settings, whichever netlink structure they came in.
#[derive(Default)]
struct Device {
    local: Option<Address>,
    remote: Option<Address>,
    id: u32,
    /// Set for `external` devices, which leave the choice to routes or filters.
    takes_all: bool,
}

/// A tunnel device of the server that is up. The node does not get the packets that it takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnTunnel {
    /// The device's name.
    pub name: String,
    /// Its kind. An ERSPAN device of any version counts as type II.
    pub kind: TunnelKind,
    /// The key, session or VNI that the device takes. `None` means every id, from any source.
    pub id: Option<u32>,
}

impl OwnTunnel {
    /// All such devices in the calling thread's network namespace.
    pub fn all() -> Result<Vec<Self>> {
        let tunnel = |link| {
            let (kind, _, claim) = read_link(link)?;
            let name = super::interface::names(link).next()?.into();
            Some(Self { name, kind, id: (claim.any_id == 0).then_some(claim.id) })
        };
        let links = super::netlink::links().context("cannot list the interfaces")?;
        Ok(links.iter().filter_map(tunnel).collect())
    }
}

/// If `link` is a tunnel device that is up: the local address that it is bound to, if any, and its
/// claim.
pub(super) fn of_link(link: &LinkMessage) -> Option<(Option<Address>, Claim)> {
    read_link(link).map(|(_, local, claim)| (local, claim))
}

fn read_link(link: &LinkMessage) -> Option<(TunnelKind, Option<Address>, Claim)> {
    if !link.header.flags.contains(LinkFlags::Up) {
        return None;
    }
    let infos = link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => Some(infos),
        _ => None,
    })?;
    let (kind, device) = infos.iter().find_map(|info| match info {
        LinkInfo::Data(data) => read(data),
        _ => None,
    })?;
    // The device with no endpoints and no key, such as gre0, gets what no other device takes.
    let is_fallback = device.local.is_none() && device.remote.is_none() && device.id == 0;
    let claim = match device.takes_all || is_fallback {
        true => Claim::new(kind, None, None),
        false => Claim::new(kind, device.remote, Some(device.id)),
    };
    Some((kind, device.local, claim))
}

fn read(data: &InfoData) -> Option<(TunnelKind, Device)> {
    macro_rules! read_gre {
        ($options:expr, $info:ident) => {
            $options.iter().fold(Device::default(), |device, option| match *option {
                $info::Local(ip) => Device { local: endpoint(ip.into()), ..device },
                $info::Remote(ip) => Device { remote: endpoint(ip.into()), ..device },
                $info::IKey(id) => Device { id, ..device },
                $info::CollectMetadata => Device { takes_all: true, ..device },
                _ => device,
            })
        };
    }
    Some(match data {
        InfoData::GreTun(options) => (TunnelKind::Gre, read_gre!(options, InfoGre)),
        InfoData::GreTun6(options) => (TunnelKind::Gre, read_gre!(options, InfoGre6)),
        InfoData::GreTap(options) => (TunnelKind::GreTap, read_gre!(options, InfoGre)),
        InfoData::GreTap6(options) => (TunnelKind::GreTap, read_gre!(options, InfoGre6)),
        InfoData::ErSpan(options) => (TunnelKind::Erspan2, read_gre!(options, InfoGre)),
        InfoData::Ip6ErSpan(options) => (TunnelKind::Erspan2, read_gre!(options, InfoGre6)),
        InfoData::IpTunnel(options) => (TunnelKind::IpIp, read_ipip(options)),
        InfoData::Vxlan(options) if options.contains(&InfoVxlan::Port(vxlan::PORT)) => {
            (TunnelKind::Vxlan, read_vxlan(options))
        }
        _ => return None,
    })
}

fn read_ipip(options: &[InfoIpTunnel]) -> Device {
    options.iter().fold(Device::default(), |device, option| match *option {
        InfoIpTunnel::Local(ip) => Device { local: endpoint(ip), ..device },
        InfoIpTunnel::Remote(ip) => Device { remote: endpoint(ip), ..device },
        InfoIpTunnel::CollectMetadata => Device { takes_all: true, ..device },
        _ => device,
    })
}

/// A VXLAN device takes its VNI from any peer and on any local address.
fn read_vxlan(options: &[InfoVxlan]) -> Device {
    options.iter().fold(Device::default(), |device, option| match *option {
        InfoVxlan::Id(id) => Device { id, ..device },
        InfoVxlan::CollectMetadata(takes_all) => Device { takes_all, ..device },
        _ => device,
    })
}

/// The address, unless it is unspecified or multicast and so names no single endpoint.
fn endpoint(ip: IpAddr) -> Option<Address> {
    (!ip.is_unspecified() && !ip.is_multicast()).then(|| ip.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;
    use crate::wire::{Ethernet, Prefix, ether_type};

    fn host_with(flags: LinkFlags, data: InfoData) -> Host {
        let mut link = LinkMessage::default();
        link.header.flags = flags;
        link.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Data(data)]));
        Host::new([own(1), own(2)].into_iter(), of_link(&link).into_iter())
            .allowing(&[Prefix::new(own(0), 24)])
    }

    fn own(last: u8) -> Address {
        [198, 18, 3, last].into()
    }

    fn node_takes(host: &Host, kind: TunnelKind, id: u32, from: u8, to: u8) -> bool {
        let tunnel = Tunnel { kind, id, source: own(from), destination: own(to) };
        let inner = Ethernet::new(Default::default(), Default::default(), ether_type::IPV4);
        host.leaves_to_node(&tunnel.wrap(inner, &inner, &[0; 40], 0))
    }

    #[test]
    fn a_gre_device_claims_only_its_kind_key_and_endpoints() {
        let device = InfoData::GreTun(vec![
            InfoGre::Local([198, 18, 3, 1].into()),
            InfoGre::Remote([198, 18, 3, 9].into()),
            InfoGre::IKey(5),
        ]);
        let host = host_with(LinkFlags::Up, device.clone());
        assert!(!node_takes(&host, TunnelKind::Gre, 5, 9, 1));
        assert!(node_takes(&host, TunnelKind::GreTap, 5, 9, 1));
        assert!(node_takes(&host, TunnelKind::Gre, 6, 9, 1));
        assert!(node_takes(&host, TunnelKind::Gre, 5, 8, 1));
        assert!(node_takes(&host, TunnelKind::Gre, 5, 9, 2));
        assert!(node_takes(&host_with(LinkFlags::empty(), device), TunnelKind::Gre, 5, 9, 1));
    }

    #[test]
    fn an_external_device_claims_its_whole_kind() {
        let host = host_with(LinkFlags::Up, InfoData::ErSpan(vec![InfoGre::CollectMetadata]));
        assert!(!node_takes(&host, TunnelKind::Erspan3, 77, 9, 2));
        assert!(node_takes(&host, TunnelKind::Vxlan, 77, 9, 2));
    }
}
