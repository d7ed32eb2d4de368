//! Builds the smallest lab: one veth pair, with an end for a node and an end for its switch.

use crate::live::End;
use crate::live::Namespace;
use crate::live::veth::{self};
use spillway::Result;
use spillway::wire::{Address, Mac};
use std::sync::Arc;

/// Two namespaces joined by a veth pair, with the addresses of the captures in `tests/traces/`.
pub struct Pair {
    /// The switch's end, at 198.18.3.254 and 2001:db8:3::254.
    pub switch: End,
    /// The end that a node runs on, at 198.18.3.1 and 2001:db8:3::1.
    pub node: End,
}

impl Pair {
    /// Creates a pair with this MTU, and with `queues` receive and transmit queues at each end.
    pub fn new(mtu: usize, queues: u32) -> Result<Self> {
        let end = |name: &str, last: u8| {
            let (namespace, mac) = (Arc::new(Namespace::new()?), Mac([2, 0, 0, 0, 3, last]));
            Ok(End { namespace, name: name.into(), mac })
        };
        let (switch, node) = (end("switch0", 254)?, end("node0", 1)?);
        veth::connect(&switch, &node, mtu, queues)?;
        for (ipv6, prefix_len) in [(false, 24), (true, 64)] {
            let (switch_address, node_address) = Self::endpoints(ipv6);
            let added = (switch.add_address(switch_address, prefix_len))
                .and_then(|()| node.add_address(node_address, prefix_len));
            // The kernel may have no IPv6. Most of the lab works without it.
            added.or_else(|error| if ipv6 { Ok(()) } else { Err(error) })?;
        }
        Ok(Self { switch, node })
    }

    /// The switch's address and the node's.
    pub fn endpoints(ipv6: bool) -> (Address, Address) {
        let prefix = if ipv6 { "2001:db8:3::" } else { "198.18.3." };
        [254, 1].map(|last| format!("{prefix}{last}").parse().expect("it is an address")).into()
    }
}
