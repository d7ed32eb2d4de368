//! Routes that the server keeps only while this process is alive and renews them.

use super::netlink;
use super::tun::Tun;
use crate::sys::DeviceLease;
use crate::wire::Prefix;
use crate::{Context, Error, Result};
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use std::time::Duration;

/// Routes for a routing daemon to announce. They point to a tun device that this process owns, so
/// they all disappear when the process dies or lets its lease lapse.
pub struct LeasedRoutes {
    lease: DeviceLease,
    device: Tun,
    table: u32,
}

impl LeasedRoutes {
    /// The metric of every route, by which a routing daemon can distinguish them from the server's
    /// other routes.
    pub const METRIC: u32 = 4791;

    /// Makes a device called `spill-route0`, or the next such name, for routes in this `table`.
    /// It forks a process that times the `lease`, so call it before taking much memory. The routes
    /// also go when the calling thread ends.
    pub fn new(table: u32, lease: Duration) -> Result<Self> {
        let device = Tun::new("spill-route%d", "the routes of --serve")?;
        let lease = DeviceLease::new(&device.name, lease)
            .context("cannot start the process that withdraws the routes of a hung node")?;
        Ok(Self { lease, device, table })
    }

    /// Keeps the routes for one more lease.
    pub fn renew(&self) {
        self.lease.renew();
    }

    /// Whether the lease has lapsed since the last call, so that every route has gone.
    pub fn have_lapsed(&self) -> Result<bool> {
        self.lease.has_lapsed().map_err(|_| {
            Error::new("the process that withdraws the routes of a hung node has ended")
                .fix("restart the node")
        })
    }

    /// Adds a route to `prefix`.
    pub fn add(&self, prefix: Prefix) -> Result<()> {
        let added = (self.device.bring_up())
            .and_then(|()| netlink::change(Request::NewRoute(self.message(prefix))));
        added.context(format!("cannot add a route to {prefix} in table {}", self.table)).map_err(|error| {
            error.fix(format!(
                "see that no other node of this host serves it, that {} is still there, and that the host has not disabled its family",
                self.device.name
            ))
        })
    }

    /// Removes the route to `prefix`, if there is one.
    pub fn remove(&self, prefix: Prefix) {
        let _ = netlink::change(Request::DelRoute(self.message(prefix)));
    }

    fn message(&self, prefix: Prefix) -> RouteMessage {
        let mut route = RouteMessage::default();
        (route.header.address_family, route.header.scope) = match prefix.address.is_ipv4() {
            true => (AddressFamily::Inet, RouteScope::Link),
            false => (AddressFamily::Inet6, RouteScope::Universe),
        };
        route.header.destination_prefix_length = prefix.network_bits();
        // FRR treats routes of this protocol, which `ip route add` also uses, as kernel routes.
        (route.header.kind, route.header.protocol) = (RouteType::Unicast, RouteProtocol::Boot);
        route.attributes = vec![
            RouteAttribute::Destination(prefix.address.ip().into()),
            RouteAttribute::Oif(self.device.index),
            RouteAttribute::Priority(Self::METRIC),
            RouteAttribute::Table(self.table),
        ];
        route
    }
}
