//! Finds what the server has built on one of the node's ports: MACs, subnets and containers.

use super::marker_sources::SourceTable;
use super::netlink::{self, Neighbour, OwnAddress, Route};
use super::stacking::{self, Layer};
use super::{Interface, interface};
use crate::wire::{Address, Mac, Prefix, Tenant};
use crate::{Context, Result};
use foldhash::HashMap;
use netlink_packet_route::link::LinkMessage;

/// With this many neighbours, a port forgets those that the kernel has forgotten.
const MOST_REMEMBERED: usize = 4096;

/// The kernel's tables, read at about one moment.
#[derive(Default)]
pub(super) struct Tables {
    pub links: Vec<LinkMessage>,
    /// The links of other network namespaces, each with its namespace's id.
    pub links_elsewhere: Vec<(i32, LinkMessage)>,
    pub addresses: Vec<OwnAddress>,
    pub routes: Vec<Route>,
    /// The entries of ARP and of neighbour discovery, and then those of the forwarding databases.
    pub neighbours: Vec<Neighbour>,
}

impl Tables {
    pub fn read() -> Result<Self> {
        Ok(Self {
            links: netlink::links().context("cannot list the interfaces")?,
            links_elsewhere: netlink::links_elsewhere(),
            addresses: netlink::addresses().context("cannot list the host's addresses")?,
            routes: netlink::routes().context("cannot list the host's routes")?,
            neighbours: netlink::neighbours().context("cannot list the host's neighbours")?,
        })
    }

    pub fn link(&self, index: u32) -> Option<&LinkMessage> {
        self.links.iter().find(|link| link.header.index == index)
    }

    /// The addresses of containers on a subinterface that has one of the `macs` of a port with these
    /// `layers`, as an ipvlan device has. Only the address tells their frames from the node's.
    pub fn sharing_macs(&self, layers: &[Layer<'_>], macs: &[Mac]) -> Vec<Address> {
        let shares = |link: &&LinkMessage| {
            stacking::is_subinterface_of(link, layers)
                && interface::mac(link).is_some_and(|mac| macs.contains(&mac))
        };
        let addresses = |(namespace, link): (i32, &LinkMessage)| {
            let (all, index) = (netlink::addresses_in(Some(namespace)), link.header.index);
            all.into_iter().flatten().filter(move |it| it.interface == index).map(|it| it.address)
        };
        let links = self.links_elsewhere.iter().map(|(namespace, link)| (*namespace, link));
        links.filter(|it| shares(&it.1)).flat_map(addresses).collect()
    }

    /// The networks of containers for which the server is the router, unless they lie behind a
    /// device in `layers`.
    pub fn container_networks(&self, layers: &[Layer<'_>]) -> impl Iterator<Item = Prefix> {
        let leads_inward = |link: &&LinkMessage| {
            stacking::leads_to_containers(link, &self.links)
                && layers.iter().all(|it| it.index() != link.header.index)
        };
        let inward = Vec::from_iter(self.links.iter().filter(leads_inward));
        let is_theirs = move |route: &&Route| {
            route.is_main
                && route.gateway.is_none()
                && route.network.network_bits() > 0
                && inward.iter().any(|link| link.header.index == route.interface)
        };
        self.routes.iter().filter(is_theirs).map(|route| route.network)
    }
}

/// One port, with all the devices that are stacked on it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Port {
    /// The port's MAC, and any other that such a device has, such as a virtual router's.
    pub macs: Vec<Mac>,
    /// The MACs of the containers and virtual machines that share the port.
    pub container_macs: Vec<Mac>,
    pub subnets: Vec<Prefix>,
    pub(super) marker_sources: SourceTable,
    neighbours: HashMap<(Tenant, Address), Mac>,
    /// For each VLAN that has a device, the index of that device's VRF, or 0.
    pub(super) vrfs: HashMap<Tenant, u32>,
    /// The neighbours whose MACs have changed since the port was last read.
    pub moves: Vec<MacMove>,
}

/// A neighbour on these VLANs has another MAC than before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MacMove {
    /// The VLANs that frames to the neighbour are tagged with.
    pub vlans: Tenant,
    /// Its former MAC.
    pub from: Mac,
    /// Its present MAC.
    pub to: Mac,
}

impl Port {
    /// No address in `shared` becomes a source of markers.
    pub(super) fn new(
        port: &Interface,
        layers: &[Layer<'_>],
        tables: &Tables,
        shared: &[Address],
    ) -> Self {
        let by_index = HashMap::from_iter(layers.iter().map(|it| (it.index(), it)));
        let mut macs = vec![port.mac];
        for mac in layers.iter().filter_map(|it| interface::mac(it.link)) {
            macs.extend((!macs.contains(&mac)).then_some(mac));
        }
        // A macvlan device in another namespace shows only as a MAC in its parent's filter.
        let is_containers = |entry: &&Neighbour| match entry.bridge {
            _ if entry.address.is_some() || entry.mac.0[0] & 1 != 0 => false,
            None => by_index.contains_key(&entry.interface),
            Some(bridge) => {
                by_index.contains_key(&bridge)
                    && !by_index.contains_key(&entry.interface)
                    && tables.link(entry.interface).is_some_and(stacking::is_containers_end)
            }
        };
        let containers = tables.neighbours.iter().filter(is_containers).map(|it| it.mac);
        let addresses = tables.addresses.iter().filter(|it| by_index.contains_key(&it.interface));
        let neighbour =
            |it: &Neighbour| Some(((by_index.get(&it.interface)?.vlans, it.address?), it.mac));
        Self {
            container_macs: containers.filter(|mac| !macs.contains(mac)).collect(),
            subnets: addresses.map(|it| it.subnet).collect(),
            marker_sources: SourceTable::new(layers, tables, shared),
            neighbours: tables.neighbours.iter().filter_map(neighbour).collect(),
            vrfs: stacking::vrfs(layers),
            moves: Vec::new(),
            macs,
        }
    }

    pub fn next_hop(&self, vlans: Tenant, receiver: Address) -> Option<Mac> {
        self.neighbours.get(&(vlans, self.marker_sources.gateway(vlans, receiver)?)).copied()
    }

    pub fn follow(&mut self, earlier: &Self) {
        // The packets of a port that has been removed still belong to its VRFs.
        if self.vrfs.is_empty() {
            self.vrfs.clone_from(&earlier.vrfs);
        }
        let moved = |(key, &from): (&(Tenant, Address), &Mac)| {
            let to = *self.neighbours.get(key).filter(|it| **it != from)?;
            Some(MacMove { vlans: key.0, from, to })
        };
        self.moves = earlier.neighbours.iter().filter_map(moved).collect();
        // The kernel forgets a neighbour when the carrier drops, which is when a router is replaced.
        if earlier.neighbours.len() < MOST_REMEMBERED {
            for (key, mac) in &earlier.neighbours {
                self.neighbours.entry(*key).or_insert(*mac);
            }
        }
    }
}
