//! IP addresses that the server keeps only while this process is alive and renews them.

use super::netlink;
use super::tun::Tun;
use crate::wire::Address;
use crate::{Context, Result};
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use std::time::Duration;

/// Addresses on a tun device that this process owns, for a routing daemon to announce. The kernel
/// removes the device when the process dies. It also removes an address that is not renewed, as
/// when the process hangs.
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

    /// Adds `address`, or renews it, for one [lease](Self::LEASE) from now.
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

    /// Removes `address` now.
    pub fn release(&self, address: Address) {
        // If this fails, the address has already expired or soon will.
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
