//! Chooses the flow rules that take the node's traffic from a NIC that is shared with the kernel.
//!
//! The rules cover only what comes in bulk: RoCE, and tunnels to the server. They outlive a process
//! that hangs, so they must never match ARP, ND, BGP or BFD, by which the node then fails open.

use crate::host::{Host, MacOwner};
use crate::wire::{Address, Roce, protocol, vxlan};
use std::collections::BTreeSet;

/// The frames that one rule takes. The layout is that of `struct spill_rule`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(super) struct Rule {
    mac: [u8; 6],
    destination: [u8; 16],
    has_mac: bool,
    has_destination: bool,
    is_ipv4: bool,
    protocol: u8,
    /// It counts only for UDP.
    udp_port: u16,
}

/// mlx5 refuses a rule for IP-in-IP that says nothing of the inner packet, so the packet socket takes
/// that kind of tunnel.
const TUNNELS: [(u8, u16); 2] = [(protocol::GRE, 0), (protocol::UDP, vxlan::PORT)];

pub(super) fn rules(host: &Host) -> BTreeSet<Rule> {
    roce(host).chain(host.addresses_without_tunnels().flat_map(tunnels_to)).collect()
}

/// RoCE for any MAC, or only for the server's if containers share the port and have RoCE of their own.
fn roce(host: &Host) -> impl Iterator<Item = Rule> {
    let any = Rule { protocol: protocol::UDP, udp_port: Roce::PORT, ..Rule::default() };
    let (containers, own): (Vec<_>, _) =
        host.macs.iter().partition(|it| *it.1 == MacOwner::Container);
    let rules = match containers.is_empty() {
        true => vec![any],
        false => {
            own.into_iter().map(|(mac, _)| Rule { mac: mac.0, has_mac: true, ..any }).collect()
        }
    };
    rules.into_iter().flat_map(|rule| [true, false].map(|is_ipv4| Rule { is_ipv4, ..rule }))
}

/// An address on which one of the server's own tunnel devices listens gets no such rules. The kernel
/// then sees all tunnels to it, and the packet socket picks out the node's.
fn tunnels_to(to: Address) -> [Rule; 2] {
    let (destination, is_ipv4) = (to.0, to.is_ipv4());
    let rule = Rule { destination, has_destination: true, is_ipv4, ..Rule::default() };
    TUNNELS.map(|(protocol, udp_port)| Rule { protocol, udp_port, ..rule })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Mac;

    const OWN: [u8; 4] = [198, 18, 3, 2];
    const WITH_OWN_TUNNEL: [u8; 4] = [198, 18, 3, 3];
    const RECEIVER: [u8; 4] = [198, 18, 2, 1];

    fn is_taken(to: [u8; 4], protocol: u8, port: u16) -> bool {
        let addresses = [(OWN.into(), 0), (WITH_OWN_TUNNEL.into(), 1)].into_iter().collect();
        rules(&Host { addresses, ..Host::default() }).iter().any(|rule| {
            rule.is_ipv4
                && (!rule.has_destination || Address(rule.destination) == to.into())
                && (rule.protocol, rule.udp_port) == (protocol, port)
        })
    }

    #[test]
    fn a_container_on_the_port_keeps_its_roce() {
        let macs = [(Mac([2; 6]), MacOwner::Steered), (Mac([4; 6]), MacOwner::Container)];
        let rules = rules(&Host { macs: macs.into_iter().collect(), ..Host::default() });
        assert!(rules.len() == 2 && rules.iter().all(|it| it.has_mac && it.mac == [2; 6]));
    }

    #[test]
    fn roce_and_tunnels_are_taken_but_not_the_servers_routing_or_its_own_tunnels() {
        assert!(is_taken(RECEIVER, protocol::UDP, 4791));
        assert!(is_taken(OWN, protocol::GRE, 0) && is_taken(OWN, protocol::UDP, 4789));
        assert!(!is_taken(WITH_OWN_TUNNEL, protocol::GRE, 0));
        let (bfd, bgp) = ((protocol::UDP, 3784), (protocol::TCP, 0));
        for (protocol, port) in [bfd, bgp, (protocol::ICMP, 0), (protocol::ICMPV6, 0)] {
            assert!(!is_taken(OWN, protocol, port));
        }
    }
}
