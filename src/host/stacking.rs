//! Finds how devices are stacked on others, as bonds, bridges and VLAN devices are.

use netlink_packet_route::link::{
    BondPortState, InfoBondPort, InfoKind, InfoPortData, LinkAttribute, LinkInfo, LinkMessage,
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

/// The parent of `link`, if `link` is a subinterface and the parent is in the same network
/// namespace. The kind is checked because a veth names its peer with the same attribute.
fn parent<'a>(link: &LinkMessage, all: &'a [LinkMessage]) -> Option<&'a LinkMessage> {
    let is_elsewhere = link.attributes.iter().any(|it| matches!(it, LinkAttribute::LinkNetNsId(_)));
    let is_named =
        |it: &&LinkMessage| link.attributes.contains(&LinkAttribute::Link(it.header.index));
    all.iter().find(is_named).filter(|_| is_any_of(link, &SUBINTERFACE_KINDS) && !is_elsewhere)
}

/// The indexes of the VLAN devices that are on top of `link`.
pub(super) fn vlans_on(link: &LinkMessage, all: &[LinkMessage]) -> Vec<u32> {
    let is_on_it = |it: &&LinkMessage| {
        is_any_of(it, &[InfoKind::Vlan])
            && parent(it, all).is_some_and(|parent| parent.header.index == link.header.index)
    };
    all.iter().filter(is_on_it).map(|it| it.header.index).collect()
}

/// The devices directly below `link`: its parent, or its members.
pub(super) fn lower_devices<'a>(
    link: &LinkMessage,
    all: &'a [LinkMessage],
) -> Vec<&'a LinkMessage> {
    let membership = LinkAttribute::Controller(link.header.index);
    let members = all.iter().filter(|it| it.attributes.contains(&membership));
    parent(link, all).into_iter().chain(members).collect()
}

/// The devices at every level below `link`. The kernel allows no cycle, so the recursion ends.
pub(super) fn all_below<'a>(link: &LinkMessage, all: &'a [LinkMessage]) -> Vec<&'a LinkMessage> {
    let with_those_below = |it: &'a LinkMessage| [vec![it], all_below(it, all)].concat();
    lower_devices(link, all).into_iter().flat_map(with_those_below).collect()
}
