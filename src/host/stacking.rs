//! Devices that are layers on top of others: bonds, bridges, VLAN devices and the like.

use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};

/// The device that `link` takes a part of, if it is a VLAN device or the like, and that device is
/// in the same network namespace.
pub(super) fn parent<'a>(link: &LinkMessage, all: &'a [LinkMessage]) -> Option<&'a LinkMessage> {
    let (mut index, mut is_layer) = (None, false);
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::Link(parent) => index = Some(*parent),
            LinkAttribute::LinkNetNsId(_) => return None,
            // A veth names its peer in the same way.
            LinkAttribute::LinkInfo(infos) => {
                let kinds = [InfoKind::Vlan, InfoKind::MacVlan, InfoKind::IpVlan];
                is_layer = kinds.into_iter().any(|kind| infos.contains(&LinkInfo::Kind(kind)));
            }
            _ => {}
        }
    }
    all.iter().find(|it| is_layer && Some(it.header.index) == index)
}

/// Its parent, or its members.
pub(super) fn lower_devices<'a>(
    link: &LinkMessage,
    all: &'a [LinkMessage],
) -> Vec<&'a LinkMessage> {
    let membership = LinkAttribute::Controller(link.header.index);
    let members = all.iter().filter(|it| it.attributes.contains(&membership));
    parent(link, all).into_iter().chain(members).collect()
}

/// The indexes of its lower devices, and of theirs. The kernel allows no cycle.
pub(super) fn all_below(link: &LinkMessage, all: &[LinkMessage]) -> Vec<u32> {
    let with_those_below = |it: &LinkMessage| [vec![it.header.index], all_below(it, all)].concat();
    lower_devices(link, all).into_iter().flat_map(with_those_below).collect()
}

/// The frames that its NIC had no buffer for.
pub(super) fn missed(link: &LinkMessage) -> u64 {
    let of = |attribute: &LinkAttribute| match attribute {
        LinkAttribute::Stats64(stats) => stats.rx_missed_errors,
        _ => 0,
    };
    link.attributes.iter().map(of).sum()
}
