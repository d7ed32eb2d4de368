//! Addresses that the host has only while a process is alive and keeps saying so.

use super::netlink;
use super::tun::Tun;
use crate::wire::Address;
use crate::{Context, Result};
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use std::time::Duration;

/// A device of this process's own, for a routing daemon to find addresses on. The kernel removes
/// it when the process dies, and removes an address that is not renewed, as when the process hangs.
pub struct LeasedAddresses {
    device: Tun,
}

impl LeasedAddresses {
    /// How long an address lasts. The kernel may take a second more to notice.
    pub const LEASE: Duration = Duration::from_secs(3);

    /// Makes a device called `spill-any0`, or the next such name, with no address.
    pub fn new() -> Result<Self> {
        Tun::new("spill-any%d", "the anycast address").map(|device| Self { device })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.device.name
    }

    /// Holds `address` for one more [lease](Self::LEASE).
    pub fn hold(&self, address: Address) -> Result<()> {
        let (mut message, mut lifetimes) = (self.message(address), CacheInfo::default());
        (lifetimes.ifa_valid, lifetimes.ifa_preferred) =
            (Self::LEASE.as_secs() as u32, Self::LEASE.as_secs() as u32);
        message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        self.device.bring_up()
            .and_then(|()| netlink::renew(Request::NewAddress(message)))
            .context(format!("cannot hold {address}"))
            .map_err(|error| error.fix("see that the host has not disabled its family, as with net.ipv6.conf.default.disable_ipv6"))
    }

    /// Gives `address` up now.
    pub fn release(&self, address: Address) {
        // It may have run out already, and otherwise soon will.
        let _ = netlink::change(Request::DelAddress(self.message(address)));
    }

    fn message(&self, address: Address) -> AddressMessage {
        let mut message = AddressMessage::default();
        (message.header.family, message.header.prefix_len) = match address.is_ipv4() {
            true => (AddressFamily::Inet, 32),
            false => (AddressFamily::Inet6, 128),
        };
        (message.header.index, message.header.flags) =
            (self.device.index, AddressHeaderFlags::Nodad);
        message.attributes.push(AddressAttribute::Local(address.ip()));
        message
    }
}
