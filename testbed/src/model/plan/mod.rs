//! Plans one run of one variant of a scenario: which devices take part, and how each is configured.

mod faults;
mod load;
mod node;
mod requirement;
mod steering;
mod switch;
#[cfg(test)]
mod tests;

pub(crate) use faults::Fault;
pub(crate) use requirement::Requirement;

use crate::model::scenario::{Kind, MAX_PORTS, Scenario, Settings, Variant};
use crate::model::scenario::{Port, Topology};
use spill_node::serve::Reason;
use spillway::units::Rate;
use spillway::wire::Prefix;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use steering::Policy;

pub(crate) struct Plan<'a> {
    pub scenario: &'a Scenario,
    pub settings: &'a Settings,
    pub topology: Topology,
    /// The policy routes of each switch that steers, by device number.
    pub policies: BTreeMap<usize, Policy>,
    /// Whether this is a fabric for `spill-lab up`, where the hosts' kernels have addresses and
    /// routes for the user's own programs. Otherwise the lab's hosts send raw frames, and switches
    /// are configured with every neighbour's MAC.
    pub is_standing: bool,
    pub is_simulated: bool,
    /// Whether only the bystander flows send, to measure their time with no other traffic.
    pub is_for_bystanders: bool,
    /// The number of this run of the variant, from 0. Successive runs cycle through the seeds.
    pub repeat: u32,
    /// Where switches write a capture of each port.
    pub captures: Option<&'a Path>,
    /// Whether the first hosts are Linux guests.
    pub has_guests: bool,
}

impl<'a> Plan<'a> {
    pub fn new(Variant { scenario, settings }: &'a Variant) -> Self {
        let mut plan = Self {
            scenario,
            settings,
            topology: Topology::new(scenario),
            policies: BTreeMap::new(),
            is_standing: false,
            is_simulated: false,
            is_for_bystanders: false,
            repeat: 0,
            captures: None,
            has_guests: false,
        };
        if settings.use_nodes && settings.steers() {
            plan.policies = steering::policies(&plan);
        }
        plan
    }

    pub fn kind(&self, device: usize) -> Kind {
        self.topology.devices[device].kind
    }

    /// Whether `device` takes part in this variant.
    pub fn includes(&self, device: usize) -> bool {
        self.settings.use_nodes || self.kind(device) != Kind::Node
    }

    /// The devices of one kind that take part.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.topology.devices.len())
            .filter(move |&it| self.kind(it) == kind && self.includes(it))
    }

    /// The one port of a host or a node.
    pub fn own_port(&self, device: usize) -> Port {
        self.topology.devices[device].ports[0]
    }

    /// The rate of a host's or a node's link.
    pub fn line_rate(&self, device: usize) -> Rate {
        self.scenario.links[self.own_port(device).link].rate
    }

    /// The network of a host's link.
    pub fn network(&self, host: usize) -> Prefix {
        self.own_port(host).prefix(self.settings.ipv6).network()
    }

    /// Which of the variant's seeds this run has.
    pub fn run_seed(&self) -> u32 {
        let Settings { seed, seeds, .. } = *self.settings;
        u32::from(seed) + self.repeat % u32::from(seeds)
    }

    /// The seed of a device's hash functions.
    pub fn seed(&self, device: usize) -> u32 {
        self.run_seed() << 16 | device as u32
    }

    /// The length of a full data packet's frame.
    pub fn frame_len(&self) -> usize {
        self.settings.frame_len()
    }

    /// How long after the flows' end a packet may still be on its way.
    pub fn time_to_settle(&self) -> Duration {
        self.settings.max_hold.0.min(self.settings.time_limit.0) + Duration::from_secs(3)
    }

    /// Whether the hosts are kernels, which answer ARP and send what they like.
    pub(super) fn has_kernel_hosts(&self) -> bool {
        self.is_standing || self.has_guests
    }

    pub fn ports(&self, device: usize) -> impl Iterator<Item = Port> {
        self.topology.devices[device].ports.iter().copied().filter(|port| self.includes(port.peer))
    }

    /// The index of `link` among the ports of `device`.
    pub fn port_number(&self, device: usize, link: usize) -> usize {
        self.ports(device).position(|port| port.link == link).expect("the device is on the link")
    }

    pub fn capture_path(&self, switch: usize, port: Port) -> Option<PathBuf> {
        let (device, port) =
            (&self.topology.devices[switch].name, self.topology.interface_name(switch, port));
        Some(self.captures?.join(format!("{}-{device}-{port}.pcap", self.settings.name)))
    }

    /// Each receiver that a node refuses from the start, with the reason.
    pub fn refusals(&self) -> impl Iterator<Item = (usize, Reason)> {
        let routes = self.policies.values().flat_map(|policy| &policy.routes);
        routes.filter_map(|route| Some((route.to, route.refusal?)))
    }

    /// Lists device names, as in "h1, h2, h3 and 5 more".
    pub fn names(&self, devices: &BTreeSet<usize>) -> String {
        const NAMED: usize = 3;
        let names = devices.iter().take(NAMED).map(|&it| &self.topology.devices[it].name[..]);
        let names = Vec::from_iter(names).join(", ");
        match devices.len().saturating_sub(NAMED) {
            0 => names,
            more => format!("{names} and {more} more"),
        }
    }

    /// How many receivers the switches do not steer, because their nodes could not carry them.
    pub fn receivers_left_out(&self) -> usize {
        BTreeSet::from_iter(self.refusals().map(|(to, _)| to)).len()
    }

    /// The number of servers that run the nodes' daemons.
    pub fn servers(&self) -> usize {
        self.all(Kind::Node).count() / usize::from(self.settings.node_ports)
    }

    /// The ports that one real server has room for: `node_ports` if that is given, or else four.
    pub fn ports_per_server(&self) -> usize {
        self.settings.span_of("node_ports").map_or(4, |_| self.settings.node_ports.into())
    }

    /// The policy routes of the switch that `node` is linked to, if it steers.
    pub fn steering_of(&self, node: usize) -> Option<&Policy> {
        self.policies.get(&self.own_port(node).peer)
    }

    /// The node that is steered the most traffic, or else the first.
    pub fn busiest_node(&self) -> Option<usize> {
        let load = |&node: &usize| {
            let served = self.steering_of(node).into_iter().flat_map(|it| it.served_by(node));
            Reverse(served.filter_map(|(_, rate)| rate).map(Rate::bps).sum::<u64>())
        };
        self.all(Kind::Node).min_by_key(load)
    }

    /// The most nodes that each switch with nodes has the ports for.
    pub fn room_for_nodes(&self) -> usize {
        let room = |node| {
            let others =
                self.ports(self.own_port(node).peer).filter(|it| self.kind(it.peer) != Kind::Node);
            (MAX_PORTS - others.count()) / usize::from(self.settings.node_ports)
        };
        self.all(Kind::Node).map(room).min().unwrap_or(0)
    }

    /// Whether the variant steers and has nodes, and yet no flow passes through a node.
    pub fn steers_nothing(&self) -> bool {
        let has_nodes = self.all(Kind::Node).next().is_some();
        has_nodes && self.settings.steers() && !self.policies.values().any(Policy::has_load)
    }
}
