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
mod memory;
pub mod netlink;
mod routes;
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
pub use interface::Interface;
pub use memory::{MemoryBudget, free_huge_pages, free_memory};
pub use routes::LeasedRoutes;
pub(crate) use sources::Source;
pub(crate) use tap::Tap;

use crate::wire::{Address, Ethernet, Ip, Mac, Prefix, Roce, Tunnel, credit, ether_type, marker};
use crate::{Context, Result};
use foldhash::{HashMap, HashSet};

/// The server's own addresses and tunnel devices, which define the traffic that a node must leave
/// alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    /// Each address, with a bit for each class of tunnel device that listens on it.
    pub(crate) addresses: HashMap<Address, u32>,
    pub(crate) claims: HashSet<Claim>,
    /// The networks that may send to the node. If the list is empty, any may.
    pub(crate) sources: Vec<Source>,
    pub(crate) steered_to: Vec<Mac>,
}

/// Who gets a frame: the server's own network stack (`Host`), the node, or nobody.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Host,
    Node,
    /// The frame is of a kind that the node takes, but its source is not allowed.
    Refused,
}

impl Host {
    /// The most networks that [`Host::allowing`] takes.
    pub const MAX_SOURCES: usize = 1024;

    /// Asks the kernel about the calling thread's network namespace.
    pub fn read() -> Result<Self> {
        Self::read_with(&[])
    }

    /// Like [`Host::read`], as if the server also had the addresses in `more`.
    pub fn read_with(more: &[Address]) -> Result<Self> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let addresses = netlink::addresses().context("cannot list the host's addresses")?;
        let addresses = addresses.iter().flat_map(|own| [Some(own.address), own.broadcast]);
        Ok(Self::new(
            addresses.flatten().chain(more.iter().copied()),
            links.iter().filter_map(claims::of_link),
        ))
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

    /// Makes the node take only packets whose outermost IP header has a source in `networks`. An
    /// empty list allows every source. Pause frames have no IP header, and are always taken.
    #[must_use]
    pub fn allowing(self, networks: &[Prefix]) -> Self {
        Self { sources: networks.iter().copied().map(Source::new).collect(), ..self }
    }

    /// Selects echo mode on the interfaces with these MACs. Of the frames sent to those MACs, the
    /// node then also takes the replies to its markers, and every packet whose IP destination is
    /// not the server.
    #[must_use]
    pub fn steered_to(self, macs: impl IntoIterator<Item = Mac>) -> Self {
        Self { steered_to: macs.into_iter().collect(), ..self }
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
        let packet = &frame[ethernet.header_len()..];
        let Ok(ip) = Ip::parse(ethernet.ether_type, packet) else {
            let is_pause = ethernet.ether_type == ether_type::MAC_CONTROL;
            return if is_pause { Verdict::Node } else { Verdict::Host };
        };
        let is_allowed = |source: &Source| source.contains(ethernet.ether_type, ip.source);
        let (payload, is_steered) =
            (&packet[ip.header_len..], self.steered_to.contains(&ethernet.destination));
        match self.is_for_node(&ip, payload, is_steered) {
            _ if ip.destination.is_group() => Verdict::Host,
            // Replies come from the receivers, which need not be among the allowed sources.
            _ if is_steered && self.has(ip.destination) && marker::is_reply(&ip, payload) => {
                Verdict::Node
            }
            false => Verdict::Host,
            true if self.sources.is_empty() || self.sources.iter().any(is_allowed) => Verdict::Node,
            true => Verdict::Refused,
        }
    }

    fn is_for_node(&self, ip: &Ip, payload: &[u8], is_steered: bool) -> bool {
        match self.addresses.get(&ip.destination) {
            None => is_steered || Roce::is_carried_by(ip, payload) == Ok(true),
            Some(_) if credit::is_carried_by(ip, payload) => true,
            Some(&classes) => Tunnel::identify(ip, payload).is_some_and(|tunnel| {
                let mut matching = Claim::matching(&tunnel).into_iter();
                !matching.any(|claim| classes & claim.class != 0 && self.claims.contains(&claim))
            }),
        }
    }
}
