//! Chooses the source address of a marker as the kernel would for a ping to the same receiver.
//!
//! A worker cannot ask the kernel, so the kernel's rules are applied here to a copy of its tables.
//! There are two differences. An IPv4 address that is link-local or deprecated is passed over, as in
//! IPv6. And the address of another NIC is never used, since the node would not see the replies.

use super::netlink::{OwnAddress, Route};
use super::port::Tables;
use super::stacking::{self, Layer};
use crate::wire::{Address, PrefixMap, Tenant};
use foldhash::HashMap;
use std::net::IpAddr;

/// The routes of one port, and the sources of its markers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct SourceTable {
    by_vlans: HashMap<Tenant, Choices>,
    /// For VLANs that have no address: those of the loopback device, and then the port's others.
    last_resort: Vec<Address>,
}

/// The sources on one VLAN, or on none.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Choices {
    routes: PrefixMap<Way>,
    addresses: Vec<Address>,
}

/// The source that a route implies and its gateway, if it has them.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Way {
    source: Option<Address>,
    gateway: Option<Address>,
}

impl SourceTable {
    pub fn new(layers: &[Layer<'_>], tables: &Tables, shared: &[Address]) -> Self {
        let is_usable = |it: &&OwnAddress| is_routable(it.address) && !shared.contains(&it.address);
        let usable = Vec::from_iter(tables.addresses.iter().filter(is_usable));
        let is_usable = |address: &Address| usable.iter().any(|it| it.address == *address);
        // A virtual MAC's address may move to another server at any time.
        let fixed = layers.iter().filter(|it| !it.has_virtual_mac);
        let vlans_of = HashMap::from_iter(fixed.map(|it| (it.index(), it.vlans)));

        let mut found = HashMap::<Tenant, (Vec<&OwnAddress>, Vec<&Route>)>::default();
        for &own in &usable {
            if let Some(&vlans) = vlans_of.get(&own.interface) {
                found.entry(vlans).or_default().0.push(own);
            }
        }
        for route in &tables.routes {
            if let Some(&vlans) = vlans_of.get(&route.interface) {
                found.entry(vlans).or_default().1.push(route);
            }
        }
        let choices = |(vlans, (own, mut routes)): (Tenant, (Vec<&OwnAddress>, Vec<&Route>))| {
            let own = preferred(own);
            // Of several routes to one network, the last one counts.
            routes.sort_by_key(|it| (it.is_main, std::cmp::Reverse(it.metric)));
            let implied = |route: &&Route| {
                let source = route.source.filter(is_usable).or_else(|| beside_gateway(route, &own));
                (route.network, Way { source, gateway: route.gateway })
            };
            let (routes, addresses) =
                (routes.iter().map(implied).collect(), own.iter().map(|it| it.address).collect());
            (vlans, Choices { routes, addresses })
        };
        let is_on_loopback =
            |it: &&OwnAddress| tables.link(it.interface).is_some_and(stacking::is_loopback);
        let is_on_port = |it: &&OwnAddress| layers.iter().any(|on| on.index() == it.interface);
        let (of_loopback, of_port) = (
            usable.iter().copied().filter(is_on_loopback),
            usable.iter().copied().filter(is_on_port),
        );
        let last_resort = preferred(of_loopback.chain(of_port).collect());
        Self {
            by_vlans: found.into_iter().map(choices).collect(),
            last_resort: last_resort.iter().map(|it| it.address).collect(),
        }
    }

    pub fn choose(&self, vlans: Tenant, receiver: Address) -> Option<Address> {
        let of_vlans = self.by_vlans.get(&vlans).and_then(|Choices { routes, addresses }| {
            routes
                .find(receiver)
                .and_then(|it| it.1.source)
                .or_else(|| nearest(addresses, receiver))
        });
        of_vlans.or_else(|| self.any(receiver.is_ipv4()))
    }

    /// The gateway of the route to `receiver`.
    pub fn gateway(&self, vlans: Tenant, receiver: Address) -> Option<Address> {
        self.by_vlans.get(&vlans)?.routes.find(receiver)?.1.gateway
    }

    /// A source of this family, if any receiver has one.
    pub fn any(&self, is_ipv4: bool) -> Option<Address> {
        self.last_resort.iter().copied().find(|it| it.is_ipv4() == is_ipv4)
    }
}

/// Leaves out each address that is deprecated or still tentative, if its family has a better one.
fn preferred(mut addresses: Vec<&OwnAddress>) -> Vec<&OwnAddress> {
    let has_better = [false, true].map(|is_ipv4| {
        addresses.iter().any(|it| it.is_preferred && it.address.is_ipv4() == is_ipv4)
    });
    addresses.retain(|it| it.is_preferred || !has_better[usize::from(it.address.is_ipv4())]);
    addresses
}

/// IPv4 takes the first address in the subnet of the route's gateway.
fn beside_gateway(route: &Route, own: &[&OwnAddress]) -> Option<Address> {
    let gateway = route.gateway.filter(|it| it.is_ipv4())?;
    own.iter().find(|it| it.subnet.contains(gateway)).map(|it| it.address)
}

/// IPv4 takes the first address, and IPv6 the one that shares the longest prefix with the receiver.
fn nearest(addresses: &[Address], receiver: Address) -> Option<Address> {
    let shared_bits = |own: &Address| match own.is_ipv4() {
        true => 0,
        false => (u128::from_be_bytes(own.0) ^ u128::from_be_bytes(receiver.0)).leading_zeros(),
    };
    let of_family = addresses.iter().copied().filter(|it| it.is_ipv4() == receiver.is_ipv4());
    of_family.rev().max_by_key(shared_bits)
}

/// Whether `address` names a single host, and is valid beyond its own link.
pub fn is_routable(address: Address) -> bool {
    let ip = address.ip();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(address.is_group() || ip.is_unspecified() || ip.is_loopback() || is_link_local)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Prefix;
    use netlink_packet_route::link::{
        InfoData, InfoKind, InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
    };

    const LOOPBACK: u32 = 1;
    const PORT: u32 = 2;
    const OTHER_NIC: u32 = 3;
    const VLANS: [u32; 3] = [10, 20, 30];

    /// Each VLAN's device has the VLAN's id as its index.
    fn table(addresses: &[(u32, &str)]) -> SourceTable {
        let link = |index| {
            let mut link = LinkMessage::default();
            link.header.index = index;
            link.header.flags.set(LinkFlags::Loopback, index == LOOPBACK);
            if VLANS.contains(&index) {
                let id = LinkInfo::Data(InfoData::Vlan(vec![InfoVlan::Id(index as u16)]));
                let infos = vec![LinkInfo::Kind(InfoKind::Vlan), id];
                link.attributes = vec![LinkAttribute::Link(PORT), LinkAttribute::LinkInfo(infos)];
            }
            link
        };
        let own = |&(interface, text): &(u32, &str)| {
            let subnet: Prefix = text.parse().unwrap();
            let address = subnet.address;
            OwnAddress { interface, address, subnet, broadcast: None, is_preferred: true }
        };
        let tables = Tables {
            links: [LOOPBACK, PORT, OTHER_NIC].into_iter().chain(VLANS).map(link).collect(),
            addresses: addresses.iter().map(own).collect(),
            ..Tables::default()
        };
        SourceTable::new(&stacking::layers(PORT, &tables.links), &tables, &[])
    }

    fn source(table: &SourceTable, vlan: u16) -> Option<String> {
        let source = table.choose(Tenant::default().with_vlan(vlan), [198, 18, 2, 1].into());
        source.map(|it| it.to_string())
    }

    #[test]
    fn a_vlan_uses_its_own_address_and_else_the_loopbacks_but_never_another_nics() {
        let all = [
            (LOOPBACK, "127.0.0.1/8"),
            (OTHER_NIC, "198.18.9.1/24"),
            (10, "198.18.10.1/24"),
            (20, "198.18.20.1/24"),
            (LOOPBACK, "198.18.0.1/32"),
        ];
        assert_eq!(
            [10, 20, 30, 0].map(|vlan| source(&table(&all), vlan).unwrap()),
            ["198.18.10.1", "198.18.20.1", "198.18.0.1", "198.18.0.1"]
        );
        assert_eq!(source(&table(&all[..2]), 0), None);
    }
}
