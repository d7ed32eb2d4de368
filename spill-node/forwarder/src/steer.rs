//! Models what a stock switch can do for a node: steer a whole class through the node by policy
//! routing.

use crate::Forwarder;
use crate::config::{Config, Steer};
use crate::routes::Hop;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use spillway::wire::{Address, Ip, Mac, Prefix, PrefixMap};
use std::hash::BuildHasher;

pub(crate) struct Steering {
    /// Each node's port and address.
    nodes: Vec<(usize, Address)>,
    /// The ports of the nodes whose routes are withdrawn, a bit for each.
    withdrawn: u128,
    /// The single routes that are withdrawn: a node's port, and a destination network.
    given_up: HashSet<(usize, Prefix)>,
    /// The senders that are steered, if not all are.
    senders: Option<PrefixMap<()>>,
    /// The rules for each destination network. If there are none, a hash picks the node.
    rules: Option<PrefixMap<Rules>>,
}

/// The rules for one destination network, each resolved to the hop that leads to its node.
struct Rules {
    by_sender: PrefixMap<Hop>,
    otherwise: Option<Hop>,
}

impl Steering {
    pub fn new(config: &Config, settings: &Steer) -> Self {
        let node = |&node: &Address| Some((config.port_toward(node)?.0, node));
        let senders = settings.from.iter().map(|&network| (network, ()));
        Self {
            nodes: settings.nodes.get_ref().iter().filter_map(node).collect(),
            withdrawn: 0,
            given_up: HashSet::default(),
            senders: (!settings.from.is_empty()).then(|| senders.collect()),
            rules: (!settings.rules.is_empty()).then(|| Rules::by_destination(config, settings)),
        }
    }

    /// The hop to the node for a packet of a steered class, or `None` to route the packet as usual.
    pub fn hop(&self, ip: &Ip) -> Option<Hop> {
        self.hop_by_policy(ip).filter(|hop| self.withdrawn >> hop.port & 1 == 0)
    }

    fn hop_by_policy(&self, ip: &Ip) -> Option<Hop> {
        if let Some(senders) = &self.senders {
            senders.find(ip.source)?;
        }
        let Some(rules) = &self.rules else { return self.hashed_hop(ip.destination) };
        let (to, rules) = rules.find(ip.destination)?;
        let hop = rules.by_sender.find(ip.source).map(|(_, hop)| *hop).or(rules.otherwise);
        hop.filter(|hop| !self.given_up.contains(&(hop.port, to)))
    }

    /// Picks a node by the destination's hash, so that one node gets all of a destination's packets
    /// and can pace them.
    fn hashed_hop(&self, destination: Address) -> Option<Hop> {
        let weight =
            |(_, node): &&(usize, Address)| FixedState::default().hash_one((destination, node));
        let &(port, node) = self.nodes.iter().max_by_key(weight)?;
        Some(Hop { port, gateway: Some(node) })
    }
}

impl Rules {
    fn by_destination(config: &Config, settings: &Steer) -> PrefixMap<Self> {
        let mut grouped = HashMap::<_, Vec<_>>::default();
        for rule in &settings.rules {
            let node = *rule.node.get_ref();
            let hop = config.port_toward(node).map(|(port, _)| Hop { port, gateway: Some(node) });
            grouped.entry(rule.to.network()).or_default().extend(hop.map(|hop| (rule.from, hop)));
        }
        grouped.into_iter().map(|(to, rules)| (to, Self::new(&rules))).collect()
    }

    fn new(rules: &[(Option<Prefix>, Hop)]) -> Self {
        Self {
            by_sender: rules.iter().filter_map(|&(from, hop)| Some((from?, hop))).collect(),
            otherwise: rules.iter().rfind(|(from, _)| from.is_none()).map(|(_, hop)| *hop),
        }
    }
}

impl Forwarder {
    /// Withdraws or restores the policy routes through the nodes on `port`, as a routing protocol
    /// would. While those routes are withdrawn, their packets are routed as usual.
    pub fn set_steered(&mut self, port: usize, is_steered: bool) {
        if let Some(Steering { withdrawn, .. }) = &mut self.steering {
            *withdrawn = *withdrawn & !(1 << port) | u128::from(!is_steered) << port;
        }
    }

    /// Like [`Self::set_steered`], for only the rules whose destination is the network `to`.
    pub fn set_served(&mut self, port: usize, to: Prefix, is_served: bool) {
        if let Some(Steering { given_up, .. }) = &mut self.steering {
            match is_served {
                true => given_up.remove(&(port, to)),
                false => given_up.insert((port, to)),
            };
        }
    }

    /// Whether this MAC on this port belongs to a node that traffic is steered through.
    pub(crate) fn is_steering_node(&self, port: usize, mac: Mac) -> bool {
        let mut nodes = self.steering.iter().flat_map(|it| &it.nodes);
        nodes.any(|&(at, node)| at == port && self.neighbours.mac(node) == Some(mac))
    }
}
