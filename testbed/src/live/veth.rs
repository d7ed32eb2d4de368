//! Creates veth pairs between namespaces, and configures their ends, over netlink.

use crate::live::Namespace;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use spillway::host::{Interface, netlink};
use spillway::wire::{Address, Mac, Prefix};
use spillway::{Context, Result};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

/// One end of a veth pair.
#[derive(Clone)]
pub struct End {
    /// The namespace that the interface is in.
    pub namespace: Arc<Namespace>,
    /// The interface's name in that namespace.
    pub name: String,
    /// The interface's Ethernet address.
    pub mac: Mac,
}

/// Makes both ends, and brings them up.
pub(crate) fn connect(a: &End, b: &End, mtu: usize, queues: u32) -> Result<()> {
    let mut link = a.describe(mtu, queues);
    let peer = InfoData::Veth(InfoVeth::Peer(b.describe(mtu, queues)));
    let info = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)];
    link.attributes.push(LinkAttribute::LinkInfo(info));
    a.namespace.enter(|| {
        netlink::change(Request::NewLink(link))
            .context("cannot make a veth pair")
            .map_err(|error| error.fix("load the kernel's module with `sudo modprobe veth`"))
    })?;
    for end in [a, b] {
        end.set_up(true)?;
        end.with_interface(|interface| interface.keep_vlan_tags())?;
    }
    Ok(())
}

impl End {
    fn describe(&self, mtu: usize, queues: u32) -> LinkMessage {
        let mut link = LinkMessage::default();
        link.attributes = vec![
            LinkAttribute::IfName(self.name.clone()),
            LinkAttribute::Address(self.mac.0.to_vec()),
            LinkAttribute::Mtu(mtu as u32),
            LinkAttribute::NumRxQueues(queues),
            LinkAttribute::NumTxQueues(queues),
            LinkAttribute::NetNsFd(self.namespace.as_fd().as_raw_fd()),
        ];
        link
    }

    /// Runs `work` in this end's namespace, and passes it the interface's current state.
    pub fn with_interface<T: Send>(
        &self,
        work: impl FnOnce(Interface) -> Result<T> + Send,
    ) -> Result<T> {
        self.namespace.enter(|| work(Interface::find(&self.name)?))
    }

    /// Brings the interface up, or takes it down.
    pub fn set_up(&self, up: bool) -> Result<()> {
        self.with_interface(|interface| {
            let mut link = LinkMessage::default();
            link.header.index = interface.index;
            link.header.change_mask = LinkFlags::Up;
            link.header.flags.set(LinkFlags::Up, up);
            netlink::change(Request::SetLink(link)).context(format!("cannot change {}", self.name))
        })
    }

    pub(crate) fn set_mtu(&self, mtu: usize) -> Result<()> {
        self.with_interface(|interface| {
            let mut link = LinkMessage::default();
            link.header.index = interface.index;
            link.attributes.push(LinkAttribute::Mtu(mtu as u32));
            netlink::change(Request::SetLink(link)).context(format!("cannot change {}", self.name))
        })
    }

    /// Routes `prefix` through `gateway`, which must be on this interface's link.
    pub fn add_route(&self, prefix: Prefix, gateway: Address) -> Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = family(gateway);
        route.header.destination_prefix_length = prefix.network_bits();
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.kind = RouteType::Unicast;
        route.attributes = vec![
            RouteAttribute::Destination(prefix.address.ip().into()),
            RouteAttribute::Gateway(gateway.ip().into()),
        ];
        self.namespace.enter(|| {
            netlink::change(Request::NewRoute(route))
                .context(format!("cannot add a route to {prefix}"))
        })
    }

    /// Gives the interface an address. Duplicate address detection is off, so the address is usable
    /// at once.
    pub fn add_address(&self, address: Address, prefix_len: u8) -> Result<()> {
        self.with_interface(|interface| {
            let mut message = AddressMessage::default();
            message.header.family = family(address);
            message.header.prefix_len = prefix_len;
            message.header.flags = AddressHeaderFlags::Nodad;
            message.header.index = interface.index;
            message.attributes.push(AddressAttribute::Local(address.ip()));
            netlink::change(Request::NewAddress(message))
                .context(format!("cannot add {address} to {}", self.name))
        })
    }
}

fn family(address: Address) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
