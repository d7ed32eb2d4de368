//! Finds how devices are stacked on others, as bonds, bridges and VLAN devices are.

use crate::wire::Tenant;
use foldhash::HashMap;
use netlink_packet_route::link::{
    BondPortState, InfoBondPort, InfoData, InfoKind, InfoPortData, InfoVlan, LinkAttribute,
    LinkFlags, LinkInfo, LinkLayerType, LinkMessage,
};

/// The kinds of device that are subinterfaces of one parent device.
const SUBINTERFACE_KINDS: [InfoKind; 3] = [InfoKind::Vlan, InfoKind::MacVlan, InfoKind::IpVlan];

fn infos(link: &LinkMessage) -> impl Iterator<Item = &LinkInfo> {
    link.attributes.iter().flat_map(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => &infos[..],
        _ => &[],
    })
}

fn is_any_of(link: &LinkMessage, kinds: &[InfoKind]) -> bool {
    infos(link).any(|info| matches!(info, LinkInfo::Kind(kind) if kinds.contains(kind)))
}

/// Whether `link` is of a kind that is stacked on other devices, even if it has no members yet.
pub(super) fn is_stacked_kind(link: &LinkMessage) -> bool {
    let aggregates = [InfoKind::Bond, InfoKind::Bridge, InfoKind::Other("team".into())];
    is_any_of(link, &aggregates) || is_any_of(link, &SUBINTERFACE_KINDS)
}

pub(super) fn is_bond(link: &LinkMessage) -> bool {
    is_any_of(link, &[InfoKind::Bond])
}

/// Whether `link` is a backup member of a bond, from which the bond takes no traffic.
pub(super) fn is_backup(link: &LinkMessage) -> bool {
    let backup = InfoBondPort::BondPortState(BondPortState::Backup);
    infos(link).any(|it| matches!(it, LinkInfo::PortData(InfoPortData::BondPort(data)) if data.contains(&backup)))
}

/// Whether `link` is of a kind that holds a server's own addresses, and leads nowhere.
pub(super) fn is_loopback(link: &LinkMessage) -> bool {
    link.header.flags.contains(LinkFlags::Loopback) || is_any_of(link, &[InfoKind::Dummy])
}

/// Whether `link` is of a kind that has a container or a virtual machine at its other end.
pub(super) fn is_containers_end(link: &LinkMessage) -> bool {
    is_any_of(link, &[InfoKind::Veth, InfoKind::Netkit, InfoKind::Tun])
        && link.header.link_layer_type == LinkLayerType::Ether
}

/// Whether only containers and virtual machines lie behind `link`.
pub(super) fn leads_to_containers(link: &LinkMessage, all: &[LinkMessage]) -> bool {
    match is_any_of(link, &[InfoKind::Bridge]) {
        true => lower_devices(link, all).into_iter().all(is_containers_end),
        false => is_containers_end(link),
    }
}

/// The index of the parent of `link`, if `link` is a subinterface and the parent is in the same
/// network namespace. The kind is checked because a veth names its peer with the same attribute.
fn parent(link: &LinkMessage) -> Option<u32> {
    let is_elsewhere = link.attributes.iter().any(|it| matches!(it, LinkAttribute::LinkNetNsId(_)));
    parent_anywhere(link).filter(|_| !is_elsewhere)
}

fn parent_anywhere(link: &LinkMessage) -> Option<u32> {
    let named = link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Link(index) => Some(*index),
        _ => None,
    });
    named.filter(|_| is_any_of(link, &SUBINTERFACE_KINDS))
}

/// Whether `link`, which is in another namespace, names the index of one of `layers` as its parent's.
pub(super) fn is_subinterface_of(link: &LinkMessage, layers: &[Layer<'_>]) -> bool {
    layers.iter().any(|it| Some(it.index()) == parent_anywhere(link))
}

/// For the VLANs of each of `layers`, the index of the VRF device above them, or 0.
pub(super) fn vrfs(layers: &[Layer<'_>]) -> HashMap<Tenant, u32> {
    let vrfs = layers.iter().filter(|it| is_any_of(it.link, &[InfoKind::Vrf]));
    layers.iter().map(|it| (it.vlans, 0)).chain(vrfs.map(|it| (it.vlans, it.index()))).collect()
}

/// A port, or a device at any level above it.
#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    pub link: &'a LinkMessage,
    /// The VLANs that the device's frames are tagged with on the port.
    pub vlans: Tenant,
    /// Whether it is a macvlan device, or above one.
    pub has_virtual_mac: bool,
}

impl Layer<'_> {
    pub fn index(&self) -> u32 {
        self.link.header.index
    }
}

/// The device with the index `port`, and then all that are stacked on it.
pub(super) fn layers(port: u32, all: &[LinkMessage]) -> Vec<Layer<'_>> {
    let by_index = HashMap::from_iter(all.iter().map(|it| (it.header.index, it)));
    let mut above = HashMap::<u32, Vec<&LinkMessage>>::default();
    for link in all {
        parent(link).into_iter().for_each(|parent| above.entry(parent).or_default().push(link));
        for attribute in &link.attributes {
            if let LinkAttribute::Controller(upper) = attribute {
                above.entry(link.header.index).or_default().extend(by_index.get(upper));
            }
        }
    }
    let first = |&link| Layer { link, vlans: Tenant::default(), has_virtual_mac: false };
    let (mut layers, mut next) = (Vec::from_iter(by_index.get(&port).map(first)), 0);
    while let Some(&lower) = layers.get(next) {
        layers.extend(above.remove(&lower.index()).into_iter().flatten().map(|link| Layer {
            link,
            vlans: lower.vlans.with_vlan(vlan_id(link).unwrap_or(0)),
            has_virtual_mac: lower.has_virtual_mac || is_any_of(link, &[InfoKind::MacVlan]),
        }));
        next += 1;
    }
    layers
}

fn vlan_id(link: &LinkMessage) -> Option<u16> {
    let options = infos(link).find_map(|info| match info {
        LinkInfo::Data(InfoData::Vlan(options)) => Some(options),
        _ => None,
    })?;
    options.iter().find_map(|option| match option {
        InfoVlan::Id(id) => Some(*id),
        _ => None,
    })
}

/// The devices directly below `link`: its parent, or its members.
pub(super) fn lower_devices<'a>(
    link: &LinkMessage,
    all: &'a [LinkMessage],
) -> Vec<&'a LinkMessage> {
    let membership = LinkAttribute::Controller(link.header.index);
    let members = all.iter().filter(|it| it.attributes.contains(&membership));
    let parent = parent(link).and_then(|index| all.iter().find(|it| it.header.index == index));
    parent.into_iter().chain(members).collect()
}

/// The devices at every level below `link`. The kernel allows no cycle, so the recursion ends.
pub(super) fn all_below<'a>(link: &LinkMessage, all: &'a [LinkMessage]) -> Vec<&'a LinkMessage> {
    let with_those_below = |it: &'a LinkMessage| [vec![it], all_below(it, all)].concat();
    lower_devices(link, all).into_iter().flat_map(with_those_below).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vlan_of_a_port_has_the_vrf_of_its_device() {
        let link = |index, attributes: &[LinkAttribute]| {
            let mut link = LinkMessage::default();
            (link.header.index, link.attributes) = (index, attributes.to_vec());
            link
        };
        let vlan = |id, vrf| {
            let data = LinkInfo::Data(InfoData::Vlan(vec![InfoVlan::Id(id)]));
            let info = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Vlan), data]);
            link(id.into(), &[LinkAttribute::Link(1), LinkAttribute::Controller(vrf), info])
        };
        let vrf =
            |index| link(index, &[LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Vrf)])]);
        let all = [link(1, &[]), vrf(2), vrf(3), vlan(10, 2), vlan(20, 2), vlan(30, 3)];
        let vrfs = vrfs(&layers(1, &all));
        assert_eq!([0, 10, 20, 30].map(|id| vrfs[&Tenant::default().with_vlan(id)]), [0, 2, 2, 3]);
    }
}
