//! Creates Linux bridges, moves interfaces between namespaces, and makes them ports of a bridge.

use crate::live::End;
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use spillway::host::{Interface, netlink};
use spillway::wire::Mac;
use spillway::{Context, Result};
use std::os::fd::{AsFd, AsRawFd};

impl End {
    /// Makes a bridge of this name, and brings it up.
    pub(crate) fn make_bridge(&self) -> Result<()> {
        let link = self.message([LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)])]);
        self.namespace.enter(|| {
            let made = netlink::change(Request::NewLink(link)).context("cannot make a bridge");
            made.map_err(|error| error.fix("load the kernel's module with `sudo modprobe bridge`"))
        })?;
        self.set_up(true)
    }

    /// Moves the interface of this name from the calling thread's namespace into this end's
    /// namespace, and sets its MTU.
    pub(crate) fn move_into_namespace(&self, mtu: usize) -> Result<()> {
        let namespace = LinkAttribute::NetNsFd(self.namespace.as_fd().as_raw_fd());
        netlink::change(Request::SetLink(self.message([namespace, LinkAttribute::Mtu(mtu as u32)])))
            .context(format!("cannot move {}", self.name))
    }

    /// Makes the interface a port of `bridge`, and changes its address to `mac`. A bridge does not
    /// forward frames that are addressed to one of its own ports, so a port must not have the
    /// address of the host behind it.
    pub(crate) fn join_bridge(&self, bridge: &str, mac: Mac) -> Result<()> {
        self.namespace.enter(|| {
            let bridge = LinkAttribute::Controller(Interface::find(bridge)?.index);
            netlink::change(Request::SetLink(
                self.message([LinkAttribute::Address(mac.0.to_vec()), bridge]),
            ))
            .context(format!("cannot put {} on a bridge", self.name))
        })?;
        self.set_up(true)
    }

    /// Deletes the interface. Deleting one end of a veth pair deletes the other end too.
    pub(crate) fn remove(&self) -> Result<()> {
        let request = Request::DelLink(self.message([]));
        self.namespace
            .enter(|| netlink::change(request).context(format!("cannot remove {}", self.name)))
    }

    fn message(&self, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
        let mut link = LinkMessage::default();
        link.attributes =
            std::iter::once(LinkAttribute::IfName(self.name.clone())).chain(attributes).collect();
        link
    }
}
