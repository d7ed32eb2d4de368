//! Queries and configures the buffer server's own kernel: interfaces, addresses, routes, tunnel
//! devices, cores and memory.
//!
//! In this module's names, "host" means the server that the node runs on, and not an RDMA sender or
//! receiver.

mod addresses;
mod cgroup;
mod claims;
mod cores;
mod dcb;
mod driver;
mod drops;
mod generic;
mod interface;
mod marker_sources;
mod memory;
pub mod netlink;
mod offloads;
mod port;
mod routes;
mod shortcut;
mod sources;
mod stacking;
mod tap;
mod tun;

pub use addresses::LeasedAddresses;
pub(crate) use claims::Claim;
pub use claims::OwnTunnel;
pub use cores::{allowed_cores, pin_thread};
pub use dcb::Dcb;
pub use driver::{Driver, XdpFeatures};
pub use drops::InterfaceDrops;
pub use interface::{Interface, NextHop};
pub use marker_sources::is_routable;
pub use memory::{MemoryBudget, free_huge_pages, free_memory};
pub use offloads::OffloadsOff;
pub use port::MacMove;
pub use routes::LeasedRoutes;
pub(crate) use shortcut::Shortcut;
pub(crate) use sources::Source;
pub(crate) use tap::Tap;

use crate::Result;
use crate::wire::{
    Address, Ethernet, Ip, Mac, Prefix, Roce, Tenant, Tunnel, credit, ether_type, marker,
};
use foldhash::{HashMap, HashSet};
use port::{Port, Tables};
use sources::LastRefused;

/// What a node must know of its server: which traffic to leave alone, whom to trust, and which
/// addresses to send from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    /// Each address, with a bit for each class of tunnel device that listens on it.
    pub(crate) addresses: HashMap<Address, u32>,
    pub(crate) claims: HashSet<Claim>,
    /// The networks that may send tunnels and grants.
    pub(crate) sources: Vec<Source>,
    /// The networks of the containers that the server routes for, or that share a port's MAC.
    pub(crate) container_networks: Vec<Source>,
    pub(crate) macs: HashMap<Mac, MacOwner>,
    pub(crate) is_observing: bool,
    pub(crate) ports: Vec<Port>,
    pub(crate) last_refused: LastRefused,
}

/// Whose a MAC is. `enum mac_owner` in `select.c` has the same values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MacOwner {
    Server,
    /// The server's, and switches route traffic for other hosts to it.
    Steered,
    Container,
}

/// Who gets a frame: the server's own network stack (`Host`), the node, or nobody.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Host,
    Node,
    /// The frame is a tunnel or a grant for the node, but its source is not allowed.
    Refused,
}

impl Host {
    /// The most networks that [`Host::allowing`] takes.
    pub const MAX_SOURCES: usize = 1024;

    /// Asks the kernel about the calling thread's network namespace, for a node on `ports`. Tunnels
    /// and grants may come from the subnets of those ports, and of the devices above them. The
    /// addresses in `more` count as the server's too, but are never chosen as a marker's source.
    pub fn of(ports: &[Interface], more: &[Address]) -> Result<Self> {
        let tables = Tables::read()?;
        let addresses = tables.addresses.iter().flat_map(|own| [Some(own.address), own.broadcast]);
        let mut host = Self::new(
            addresses.flatten().chain(more.iter().copied()),
            tables.links.iter().filter_map(claims::of_link),
        );
        let mut all_layers = Vec::new();
        for interface in ports {
            let layers = stacking::layers(interface.index, &tables.links);
            let port = Port::new(interface, &layers, &tables, more);
            host.macs.extend(port.container_macs.iter().map(|mac| (*mac, MacOwner::Container)));
            let containers = tables.sharing_macs(&layers, &port.macs).into_iter();
            let alone =
                |it: Address| Source::new(Prefix::new(it, if it.is_ipv4() { 32 } else { 128 }));
            host.container_networks.extend(containers.map(alone));
            host = host.allowing(&port.subnets);
            host.ports.push(port);
            all_layers.extend(layers);
        }
        host.macs.extend(host.port_macs().into_iter().map(|mac| (mac, MacOwner::Server)));
        if ports.iter().any(|port| !port.forwarding.is_empty()) {
            host.container_networks.extend(tables.container_networks(&all_layers).map(Source::new));
        }
        Ok(host)
    }

    fn new(
        addresses: impl Iterator<Item = Address>,
        devices: impl Iterator<Item = (Option<Address>, Claim)>,
    ) -> Self {
        let mut host =
            Self { addresses: addresses.map(|own| (own, 0)).collect(), ..Self::default() };
        for (local, claim) in devices {
            host.claims.insert(claim);
            for (address, classes) in &mut host.addresses {
                if local.is_none_or(|local| local == *address) {
                    *classes |= claim.class;
                }
            }
        }
        host
    }

    /// Allows tunnels and grants from `networks` too, judged by the outermost IP header.
    #[must_use]
    pub fn allowing(mut self, networks: &[Prefix]) -> Self {
        self.sources.extend(networks.iter().copied().map(Source::new));
        self
    }

    /// Selects echo mode on the interfaces with these MACs. Of the frames sent to those MACs, the
    /// node then also takes the replies to its markers, and every packet whose IP destination is
    /// not the server.
    #[must_use]
    pub fn steered_to(mut self, macs: impl IntoIterator<Item = Mac>) -> Self {
        self.macs.extend(macs.into_iter().map(|mac| (mac, MacOwner::Steered)));
        self
    }

    /// Makes the node take a whole mirror: tunnels from anyone, and every unicast frame but ARP
    /// whose MAC is not the server's.
    #[must_use]
    pub fn observing(self) -> Self {
        Self { is_observing: true, sources: vec![Source::ANY], ..self }
    }

    /// Makes this the successor of `earlier`, which was read for the same ports.
    #[must_use]
    pub fn following(mut self, earlier: &Self) -> Self {
        self.ports.iter_mut().zip(&earlier.ports).for_each(|(now, then)| now.follow(then));
        Self { last_refused: earlier.last_refused.clone(), ..self }
    }

    /// The MACs of all the ports, and of the devices above them.
    pub fn port_macs(&self) -> Vec<Mac> {
        self.ports.iter().flat_map(|port| port.macs.iter().copied()).collect()
    }

    /// Whether `mac` is that of the port at this position, or of a device above it.
    pub fn is_mac_of(&self, port: usize, mac: Mac) -> bool {
        self.ports.get(port).is_some_and(|port| port.macs.contains(&mac))
    }

    /// The subnets of all the ports, and of the devices above them.
    pub fn subnets(&self) -> impl Iterator<Item = Prefix> {
        self.ports.iter().flat_map(|port| port.subnets.iter().copied())
    }

    /// The port's neighbours whose MACs have changed since the host that this one [follows](Self::following).
    pub fn moves(&self, port: usize) -> &[MacMove] {
        self.ports.get(port).map_or(&[], |port| &port.moves)
    }

    /// The MAC of the router to which the server itself would send a packet for `receiver`, by this
    /// port and on these `vlans`.
    pub fn next_hop(&self, port: usize, vlans: Tenant, receiver: Address) -> Option<Mac> {
        self.ports.get(port)?.next_hop(vlans, receiver)
    }

    /// The index of the VRF device that these `vlans` of the port belong to, or 0.
    pub fn vrf(&self, port: usize, vlans: Tenant) -> u32 {
        self.ports.get(port).and_then(|port| port.vrfs.get(&vlans)).copied().unwrap_or(0)
    }

    /// The address that the port's markers for `receiver` come from, on these `vlans`.
    pub fn marker_source(&self, port: usize, vlans: Tenant, receiver: Address) -> Option<Address> {
        self.ports.get(port)?.marker_sources.choose(vlans, receiver)
    }

    /// Whether the port has an address of this family to send markers from.
    pub fn has_marker_source(&self, port: usize, is_ipv4: bool) -> bool {
        self.ports.get(port).is_some_and(|port| port.marker_sources.any(is_ipv4).is_some())
    }

    /// Whether `source` may send tunnels and grants.
    pub fn allows(&self, source: Address) -> bool {
        self.sources.iter().any(|network| network.contains(source.ether_type(), source))
    }

    /// The source of the last frame that a port without an XDP program has refused.
    pub fn last_refused(&self) -> Option<Address> {
        self.last_refused.get()
    }

    /// Whether switches route traffic for other hosts to the node.
    pub(crate) fn is_steered_to(&self) -> bool {
        self.macs.values().any(|owner| *owner == MacOwner::Steered)
    }

    /// Whether `address` is one of the server's own.
    pub fn has(&self, address: Address) -> bool {
        self.addresses.contains_key(&address)
    }

    /// The server's addresses on which none of its own tunnel devices listens.
    pub(crate) fn addresses_without_tunnels(&self) -> impl Iterator<Item = Address> {
        self.addresses.iter().filter(|(_, classes)| **classes == 0).map(|(address, _)| *address)
    }

    /// Whether a node takes `frame`, as deflected traffic or as feedback.
    pub fn leaves_to_node(&self, frame: &[u8]) -> bool {
        self.verdict(frame) == Verdict::Node
    }

    /// Decides who gets `frame`. The XDP program, `port/xdp/select.c`, has the same rule, so change
    /// both together.
    pub(crate) fn verdict(&self, frame: &[u8]) -> Verdict {
        let Ok(ethernet) = Ethernet::parse(frame) else { return Verdict::Host };
        let owner = self.macs.get(&ethernet.destination).copied();
        let is_unicast = ethernet.destination.0[0] & 1 == 0;
        match ethernet.ether_type {
            ether_type::ARP => return Verdict::Host,
            ether_type::MAC_CONTROL => return Verdict::Node,
            _ if self.is_observing && owner.is_none() && is_unicast => return Verdict::Node,
            _ => {}
        }
        let packet = &frame[ethernet.header_len()..];
        let Ok(ip) = Ip::parse(ethernet.ether_type, packet) else { return Verdict::Host };
        let (payload, is_steered) = (&packet[ip.header_len..], owner == Some(MacOwner::Steered));
        let is_in = |networks: &[Source], address| {
            networks.iter().any(|network| network.contains(ethernet.ether_type, address))
        };
        match self.addresses.get(&ip.destination) {
            _ if ip.destination.is_group() || owner == Some(MacOwner::Container) => Verdict::Host,
            None if !is_steered && Roce::is_carried_by(&ip, payload) != Ok(true) => Verdict::Host,
            None if is_in(&self.container_networks, ip.destination) => Verdict::Host,
            // Only a neighbour can send a packet for another host, so its source is not checked.
            None => Verdict::Node,
            // Replies come from the receivers, and the node checks their cookies.
            Some(_) if is_steered && marker::is_reply(&ip, payload) => Verdict::Node,
            Some(&classes) if !self.is_tunnel_or_grant(&ip, payload, classes) => Verdict::Host,
            Some(_) if is_in(&self.sources, ip.source) => Verdict::Node,
            Some(_) => {
                self.last_refused.set(ip.source);
                Verdict::Refused
            }
        }
    }

    /// Whether a packet for one of the server's addresses is the node's. `classes` are those of the
    /// tunnel devices that listen on that address.
    fn is_tunnel_or_grant(&self, ip: &Ip, payload: &[u8], classes: u32) -> bool {
        credit::is_carried_by(ip, payload)
            || Tunnel::identify(ip, payload).is_some_and(|tunnel| {
                let mut matching = Claim::matching(&tunnel).into_iter();
                !matching.any(|claim| classes & claim.class != 0 && self.claims.contains(&claim))
            })
    }
}
