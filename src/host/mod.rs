//! What the kernel knows about this machine's network: its interfaces, addresses and tunnels.

mod claims;
mod cores;
mod interface;
mod memory;
pub mod netlink;

pub(crate) use claims::Claim;
pub use cores::{allowed_cores, pin_thread};
pub use interface::Interface;
pub(crate) use memory::free_huge_pages;
pub use memory::free_memory;

use crate::wire::{Address, Ethernet, Ip, Roce, Tunnel, credit, ether_type};
use crate::{Context, Result};
use foldhash::{HashMap, HashSet};

/// The host's own addresses and tunnel devices: the traffic that a node must leave alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    /// Each address, with a bit for each class of tunnel device that listens on it.
    pub(crate) addresses: HashMap<Address, u32>,
    pub(crate) claims: HashSet<Claim>,
}

impl Host {
    /// Asks the kernel about the calling thread's network namespace.
    pub fn read() -> Result<Self> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let addresses = netlink::addresses().context("cannot list the host's addresses")?;
        let addresses = addresses.iter().flat_map(|own| [Some(own.address), own.broadcast]);
        Ok(Self::new(addresses.flatten(), links.iter().filter_map(claims::of_link)))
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

    /// Whether a node takes `frame`, as deflected traffic or as feedback.
    ///
    /// This is the rule of the XDP program, `port/xdp/select.c`. Change both together.
    pub fn leaves_to_node(&self, frame: &[u8]) -> bool {
        let Ok(ethernet) = Ethernet::parse(frame) else { return false };
        let packet = &frame[ethernet.header_len()..];
        let Ok(ip) = Ip::parse(ethernet.ether_type, packet) else {
            return ethernet.ether_type == ether_type::MAC_CONTROL;
        };
        let payload = &packet[ip.header_len..];
        match self.addresses.get(&ip.destination) {
            None => !ip.destination.is_group() && Roce::is_carried_by(&ip, payload) == Ok(true),
            Some(_) if credit::is_carried_by(&ip, payload) => true,
            Some(&classes) => Tunnel::identify(&ip, payload).is_some_and(|tunnel| {
                let mut matching = Claim::matching(&tunnel).into_iter();
                !matching.any(|claim| classes & claim.class != 0 && self.claims.contains(&claim))
            }),
        }
    }
}
