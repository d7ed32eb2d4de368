//! Chooses the flow rules that take the node's traffic from a NIC that is shared with the kernel.
//!
//! The rules cover only what comes in bulk: RoCE, and tunnels to the server. They outlive a process
//! that hangs, so they must never match ARP, ND, BGP or BFD, by which the node then fails open.

use crate::host::Host;
use crate::wire::{Address, Roce, protocol, vxlan};
use std::collections::BTreeSet;

/// The frames that one rule takes. The layout is that of `struct spill_rule`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(super) struct Rule {
    destination: [u8; 16],
    is_ipv4: bool,
    has_destination: bool,
    protocol: u8,
    /// It counts only for UDP.
    udp_port: u16,
}

const TUNNELS: [(u8, u16); 4] =
    [(protocol::GRE, 0), (protocol::IPV4, 0), (protocol::IPV6, 0), (protocol::UDP, vxlan::PORT)];

/// An address on which one of the server's own tunnel devices listens gets no rule. The kernel then
/// sees all tunnels to it, and the packet socket picks out the node's.
pub(super) fn rules(host: &Host) -> BTreeSet<Rule> {
    let roce = [true, false].map(|is_ipv4| Rule {
        destination: [0; 16],
        is_ipv4,
        has_destination: false,
        protocol: protocol::UDP,
        udp_port: Roce::PORT,
    });
    let tunnels_to = |to: Address| {
        let (destination, is_ipv4, has_destination) = (to.0, to.is_ipv4(), true);
        TUNNELS.map(|(protocol, udp_port)| Rule {
            destination,
            is_ipv4,
            has_destination,
            protocol,
            udp_port,
        })
    };
    host.addresses_without_tunnels().flat_map(tunnels_to).chain(roce).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
