//! What a stock switch can do for a node: route a whole class through it, and mirror to it the
//! packets that a filling queue marks.

use crate::Forwarder;
use crate::config::{Config, Steer};
use crate::routes::Hop;
use foldhash::quality::FixedState;
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::{Address, Ethernet, Mac, Tunnel};
use std::hash::BuildHasher;

/// How much of a marked packet is mirrored, from its IP header on.
const MIRROR_LEN: usize = 128;

pub(crate) struct Steering {
    pub mark_above: u64,
    /// Each node's port, and the tunnel that takes mirrored packets there.
    nodes: Vec<(usize, Tunnel)>,
}

impl Steering {
    pub fn new(config: &Config, settings: &Steer) -> Self {
        let kind = *settings.tunnel.get_ref();
        let node = |&destination: &Address| {
            let (port, source) = config.port_toward(destination)?;
            Some((port, Tunnel { kind, id: Steer::MARK_TUNNEL, source, destination }))
        };
        let nodes = settings.nodes.get_ref().iter().filter_map(node).collect();
        Self { mark_above: settings.mark_above.0, nodes }
    }

    /// The way to the node for `destination`. One node gets all of its packets, and so can pace them.
    pub fn hop(&self, destination: Address) -> Option<Hop> {
        let weight = |(_, to): &&(usize, Tunnel)| {
            FixedState::default().hash_one((destination, to.destination))
        };
        let (port, tunnel) = self.nodes.iter().max_by_key(weight)?;
        Some(Hop { port: *port, gateway: Some(tunnel.destination) })
    }
}

impl Forwarder {
    /// The port and the tunnel of the steering node that has this MAC on this port.
    pub(crate) fn steering_node(&self, port: usize, mac: Mac) -> Option<(usize, Tunnel)> {
        let is_it = |(at, tunnel): &(usize, Tunnel)| {
            *at == port && self.neighbours.mac(tunnel.destination) == Some(mac)
        };
        self.steering.as_ref()?.nodes.iter().copied().find(is_it)
    }

    /// Sends a node a copy of `packet`, which travels under `header`.
    pub(crate) fn mirror(
        &mut self,
        now: Time,
        (port, tunnel): (usize, Tunnel),
        header: &Ethernet,
        packet: &[u8],
        cache: &mut Cache,
    ) {
        if let Some(outer) = self.header_toward(now, port, tunnel.destination) {
            self.originate(now, port, &tunnel.wrap(outer, header, packet, 0), cache);
        }
    }
}

/// The part of a packet that is mirrored.
pub(crate) fn excerpt(packet: &[u8]) -> Vec<u8> {
    packet[..packet.len().min(MIRROR_LEN)].to_vec()
}
