//! Routes that the server keeps only while this process is alive and renews them.

use super::netlink;
use super::tun::Tun;
use crate::sys::{self, DeviceLease};
use crate::wire::{Address, Prefix};
use crate::{Context, Error, Result};
use netlink_packet_core::{Emitable, NLM_F_DUMP, NLM_F_REQUEST, Parseable};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use rustix::net::SocketFlags;
use std::io;
use std::os::fd::AsFd;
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
        let Self { table, device: Tun { name, .. }, .. } = self;
        added.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::new(format!(
                "another node or program on this server has a route to {prefix} in table {table}"
            ))
            .fix("run one node with all of the server's ports, as in spill-node@eth2:eth3, or remove that route"),
            _ => Error::new(format!("cannot add a route to {prefix} in table {table}: {error}"))
                .fix(format!("restart the node if {name} has gone, and see that the server has not disabled that IP version")),
        })
    }

    /// The prefixes to which the kernel has these routes now. Another program may have removed some.
    pub fn in_kernel(&self) -> Result<Vec<Prefix>> {
        let mut prefixes = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let routes = self.dump(family).context("cannot read the kernel's routes")?;
            let routes = routes.iter().filter_map(|it| RouteMessage::parse(&it[..]).ok());
            prefixes.extend(routes.filter_map(|route| self.prefix_of(&route)));
        }
        Ok(prefixes)
    }

    /// Has the kernel list only the device's routes, since the server may have a million others.
    fn dump(&self, family: AddressFamily) -> io::Result<Vec<Vec<u8>>> {
        let mut filter = RouteMessage::default();
        filter.header.address_family = family;
        filter.attributes =
            vec![RouteAttribute::Table(self.table), RouteAttribute::Oif(self.device.index)];
        let mut body = vec![0; filter.buffer_len()];
        filter.emit(&mut body);
        let socket = netlink::socket(SocketFlags::empty())?;
        // A kernel without this option lists every route, and `prefix_of` then does the filtering.
        let _ = sys::set_option(socket.as_fd(), libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK, 1);
        let request = netlink::request(libc::RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, &body);
        match netlink::exchange(&socket, request) {
            // A table exists only once it has had a route.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            routes => routes,
        }
    }

    /// Where `route` leads, if it is one of these routes.
    fn prefix_of(&self, route: &RouteMessage) -> Option<Prefix> {
        let own = [
            RouteAttribute::Oif(self.device.index),
            RouteAttribute::Priority(Self::METRIC),
            RouteAttribute::Table(self.table),
        ];
        let destination = route.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(ip)) => Some(ip.octets().into()),
            RouteAttribute::Destination(RouteAddress::Inet6(ip)) => Some(Address(ip.octets())),
            _ => None,
        });
        // A default route has no destination.
        let is_ipv4 = route.header.address_family == AddressFamily::Inet;
        let any = if is_ipv4 { [0; 4].into() } else { Address([0; 16]) };
        (own.iter().all(|it| route.attributes.contains(it))).then(|| {
            Prefix::new(destination.unwrap_or(any), route.header.destination_prefix_length)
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
