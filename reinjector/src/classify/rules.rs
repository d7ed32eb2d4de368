//! The settings, and the facts about the server, that decide what becomes of a frame.

use crate::config::{Config, Feedback, MarkerSources};
use crate::queue::QueueKey;
use spillway::host::Host;
use spillway::wire::{Address, Encapsulation, Ethernet, Mac};
use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) struct Rules {
    pub config: Config,
    /// The index of this port among the node's ports, and its MAC.
    pub port: usize,
    pub own: Mac,
    /// The interface's addresses, and all of the server's.
    pub addresses: MarkerSources,
    pub host: Arc<Host>,
    /// The switches that have sent grants, the latest to begin first.
    pub granting: VecDeque<Address>,
}

impl Rules {
    /// The most switches that are remembered to send grants.
    pub const MAX_GRANTING: usize = 256;

    /// The Ethernet header for sending back a frame that arrived under `header`. It is addressed to
    /// the gateway if there is one, or else to the frame's sender.
    pub fn answer(&self, mut header: Ethernet) -> Ethernet {
        let gateway = self.config.gateways.get(self.port).copied().flatten();
        (header.destination, header.source) = (gateway.unwrap_or(header.source), self.own);
        header
    }

    /// The address that markers of this family come from.
    pub fn marker_source(&self, is_ipv4: bool) -> Option<Address> {
        self.config.marker_sources.or(self.addresses).of_family(is_ipv4)
    }

    /// Whether `address` belongs to this server, so that a packet for it is not passing through.
    pub(super) fn is_own(&self, address: Address) -> bool {
        self.marker_source(address.is_ipv4()) == Some(address) || self.host.has(address)
    }

    pub(super) fn is_routed(&self, encap: &Encapsulation) -> bool {
        match self.config.feedback {
            Feedback::Auto => encap.tunnel.is_none() && encap.outer.destination == self.own,
            feedback => feedback == Feedback::Echo,
        }
    }

    /// Whether the id of a tunnel from `switch` names one of its egress queues.
    pub fn names_queues(&self, switch: Address) -> bool {
        self.config.feedback == Feedback::Credit || self.granting.contains(&switch)
    }

    pub(super) fn forbids(&self, destination: Address) -> bool {
        self.config.allow_to.as_ref().is_some_and(|it| it.find(destination).is_none())
    }

    /// The key of the queue that a host's deflected packets share, if its network has a rate. Any other
    /// key stays as it is.
    pub fn network_of(&self, key: QueueKey) -> QueueKey {
        match self.config.prefix_rates.networks.find(key.address()) {
            Some((network, _)) if !key.is_routed() && !key.is_named() => key.with_network(network),
            _ => key,
        }
    }

    /// The traffic class that a packet of this `class` leaves with.
    pub(super) fn remark(&self, class: u8) -> u8 {
        let remark = self.config.remarks.iter().find(|(from, _)| *from == class >> 2);
        remark.map_or(class, |(_, to)| to << 2 | class & 0b11)
    }
}
