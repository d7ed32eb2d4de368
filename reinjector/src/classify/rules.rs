//! The settings, and the facts about the server, that decide what becomes of a frame.

use super::senders::Senders;
use crate::config::{Config, Feedback};
use crate::queue::{QueueKey, headers_of};
use spillway::host::Host;
use spillway::wire::{Address, Encapsulation, Ethernet, Mac, Tenant};
use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) struct Rules {
    pub config: Config,
    /// The index of this port among the node's ports, and its MAC.
    pub port: usize,
    pub own: Mac,
    pub host: Arc<Host>,
    pub senders: Arc<Senders>,
    /// The switches that have sent grants, the latest to begin first.
    pub granting: VecDeque<Address>,
}

impl Rules {
    /// The most switches that are remembered to send grants.
    pub const MAX_GRANTING: usize = 256;

    pub fn gateway(&self) -> Option<Mac> {
        self.config.gateways.get(self.port).copied().flatten()
    }

    /// The Ethernet header for sending back a frame that arrived under `header`. It is addressed to
    /// the gateway if there is one, or else to the frame's sender.
    pub fn answer(&self, mut header: Ethernet) -> Ethernet {
        (header.destination, header.source) = (self.gateway().unwrap_or(header.source), self.own);
        header
    }

    /// The neighbours on this port that are known to route on these `vlans`: the server's own next hop
    /// toward `receiver`, and then the last one that sent RoCEv2.
    pub(super) fn routers(&self, vlans: Tenant, receiver: Address) -> impl Iterator<Item = Mac> {
        self.host.next_hop(self.port, vlans, receiver).into_iter().chain(self.senders.last(vlans))
    }

    /// The MAC to which this port may send a `frame` that the port `dead` holds. Without a gateway, both
    /// ports must lead into one network: the VLANs stay the same, and so must the server's VRF.
    pub fn next_hop_in_place_of(&self, dead: &Self, frame: &[u8]) -> Option<Mac> {
        self.gateway().or_else(|| {
            let (header, ip) = headers_of(frame);
            let vlans = Tenant::default().with_vlans_of(&header);
            let is_same = self.host.vrf(self.port, vlans) == self.host.vrf(dead.port, vlans);
            self.routers(vlans, ip.destination).next().filter(|_| is_same)
        })
    }

    /// The address that markers for `receiver` come from, on these `vlans`.
    pub fn source_toward(&self, vlans: Tenant, receiver: Address) -> Option<Address> {
        let given = self.config.marker_sources.of_family(receiver.is_ipv4());
        given.or_else(|| self.host.marker_source(self.port, vlans, receiver))
    }

    /// Whether there is any address to send markers of this family from.
    pub fn has_marker_source(&self, is_ipv4: bool) -> bool {
        self.config.marker_sources.of_family(is_ipv4).is_some()
            || self.host.has_marker_source(self.port, is_ipv4)
    }

    /// Whether a frame for `mac` is meant for this port, which may have virtual MACs besides its own.
    pub(super) fn is_own_mac(&self, mac: Mac) -> bool {
        mac == self.own || self.host.is_mac_of(self.port, mac)
    }

    /// Whether `address` belongs to this server, so that a packet for it is not passing through.
    pub(super) fn is_own(&self, address: Address) -> bool {
        self.config.marker_sources.of_family(address.is_ipv4()) == Some(address)
            || self.host.has(address)
    }

    pub(super) fn is_routed(&self, encap: &Encapsulation) -> bool {
        match self.config.feedback {
            Feedback::Auto => encap.tunnel.is_none() && self.is_own_mac(encap.outer.destination),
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
