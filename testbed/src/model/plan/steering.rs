//! Decides which packets each switch steers, and through which of its nodes.
//!
//! Long-haul links divide a fabric into sites. A switch steers traffic from hosts of other sites to
//! hosts of its own site, or all traffic if there is only one site. A stock switch cannot measure
//! load, so its routes are calculated in advance from the scenario's traffic, as an operator would
//! do. The daemon's own policy then decides which of its receivers each node serves.
//!
//! Where equal paths lead through several switches that have nodes, a receiver's whole load counts
//! at each under `ecmp`, because a hash may send all of it one way. Under the other balancers an
//! equal part counts at each.

use super::Plan;
use super::load::{self, Load, Loads};
use crate::model::scenario::Kind;
use forwarder::config::Balance;
use spill_node::serve::{self, Reason};
use spillway::units::{Rate, Time};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A receiver that would take more than this share of a node's capacity is spread over several.
const SPLIT_ABOVE: f64 = 0.8;
/// An idle receiver costs this share of a node's capacity, so that idle receivers are spread over
/// the nodes too.
const IDLE_COST: f64 = 1e-12;

/// One switch's policy routes. Hosts and nodes are given by their device numbers.
pub(crate) struct Policy {
    /// The hosts whose packets are steered.
    pub senders: Vec<usize>,
    /// The heaviest receiver's first.
    pub routes: Vec<Route>,
}

pub(crate) struct Route {
    pub to: usize,
    /// The sender that the route matches. `None` matches every sender with no route of its own.
    pub from: Option<usize>,
    pub node: usize,
    /// The rate that the route is expected to carry.
    bps: f64,
    /// Why the node does not take the route, if it does not.
    pub refusal: Option<Reason>,
}

/// A switch that has nodes, and the loads that pass through it.
struct Switch {
    device: usize,
    nodes: Vec<usize>,
    /// The number of links to each device.
    distances: Vec<Option<usize>>,
    loads: Loads,
}

/// The site of each device.
struct Sites {
    of: Vec<usize>,
    is_single_site: bool,
}

/// The policy of each switch that has something to steer.
pub(super) fn policies(plan: &Plan<'_>) -> BTreeMap<usize, Policy> {
    let sites = Sites::new(plan);
    let mut switches =
        Vec::from_iter(plan.all(Kind::Switch).filter_map(|it| Switch::new(plan, it)));
    for (to, senders) in load::offered(plan, |dscp| plan.scenario.deflects(dscp)) {
        let distances = plan.topology.distances(to);
        for switch in switches.iter_mut().filter(|it| sites.is_inside(it.device, to)) {
            let passes = |(from, _): &(usize, Load)| {
                sites.is_outside(switch.device, *from) && switch.is_between(*from, &distances)
            };
            let passing = senders.iter().map(|(&from, &load)| (from, load)).filter(passes);
            let passing = passing.collect();
            switch.loads.insert(to, passing);
        }
    }
    let policy = |switch: &Switch| Some((switch.device, switch.policy(plan, &sites, &switches)?));
    switches.iter().filter_map(policy).collect()
}

impl Sites {
    fn new(plan: &Plan<'_>) -> Self {
        let of = plan.topology.sites(plan.scenario, plan.settings);
        let parts = BTreeSet::from_iter(plan.topology.components()).len();
        Self { is_single_site: of.iter().all(|&site| site < parts), of }
    }

    /// Whether `switch` steers toward `host`.
    fn is_inside(&self, switch: usize, host: usize) -> bool {
        self.of[switch] == self.of[host]
    }

    /// Whether `switch` steers what `host` sends.
    fn is_outside(&self, switch: usize, host: usize) -> bool {
        self.is_single_site || self.of[switch] != self.of[host]
    }
}

impl Switch {
    fn new(plan: &Plan<'_>, device: usize) -> Option<Self> {
        let peers = plan.ports(device).map(|port| port.peer);
        let nodes = Vec::from_iter(peers.filter(|&peer| plan.kind(peer) == Kind::Node));
        (!nodes.is_empty()).then(|| Self {
            device,
            nodes,
            distances: plan.topology.distances(device),
            loads: Loads::new(),
        })
    }

    /// Whether the switch is on a shortest path from the host `from` to a receiver. `distances` are
    /// the numbers of links from each device to that receiver.
    fn is_between(&self, from: usize, distances: &[Option<usize>]) -> bool {
        self.distances[from].zip(distances[self.device]).map(|(a, b)| a + b) == distances[from]
    }

    /// Returns the switch's policy, unless it has nothing to steer. `all` includes this switch.
    fn policy(&self, plan: &Plan<'_>, sites: &Sites, all: &[Self]) -> Option<Policy> {
        let hosts = || plan.all(Kind::Host);
        let senders = Vec::from_iter(hosts().filter(|&it| sites.is_outside(self.device, it)));
        let mut receivers = Vec::from_iter(hosts().filter(|&it| sites.is_inside(self.device, it)));
        if senders.is_empty() || receivers.is_empty() {
            return None;
        }
        receivers.sort_by_cached_key(|&to| Reverse(load::total(&self.loads, to).bps as u64));
        let mut policy = Policy { senders, routes: Vec::new() };
        let mut used = vec![0.0; self.nodes.len()];
        for to in receivers {
            policy.routes.extend(self.assign_nodes(plan, self.routes_to(plan, to, all), &mut used));
        }
        policy.scale_to_fit(self.long_haul_bps(plan));
        if !plan.settings.serve_all {
            self.nodes.iter().for_each(|&node| policy.admit(plan, node));
        }
        Some(policy)
    }

    /// The most that can arrive at a border by its long-haul links. Other switches have no limit.
    fn long_haul_bps(&self, plan: &Plan<'_>) -> f64 {
        let links = plan.ports(self.device).map(|port| &plan.scenario.links[port.link]);
        let long_haul = links.filter(|link| plan.scenario.is_long_haul(link, plan.settings));
        long_haul.map(|link| link.rate.bps() as f64).reduce(|a, b| a + b).unwrap_or(f64::INFINITY)
    }

    /// The routes toward the host `to`, with no node chosen yet.
    fn routes_to(&self, plan: &Plan<'_>, to: usize, all: &[Self]) -> Vec<Route> {
        let load = load::total(&self.loads, to);
        let capacities = self.nodes.iter().map(|&node| plan.node_capacity(node).bps() as f64);
        let route = |from, sender: Option<usize>, load: Load| {
            let switches = self.parallel_switches(plan, sender, to, all) as f64;
            // ECMP may hash a whole load onto this switch, whereas other balancers divide it.
            let part = if plan.settings.balance == Balance::Ecmp { 1.0 } else { 1.0 / switches };
            Route { to, from, node: self.nodes[0], bps: part * load.bps, refusal: None }
        };
        if load.bps <= SPLIT_ABOVE * capacities.fold(f64::INFINITY, f64::min) {
            return vec![route(None, None, load)];
        }
        // The first sender's route also takes the ACKs of hosts that send no data.
        let of_sender = |(i, (&from, &own)): (usize, (&usize, &Load))| {
            route((i > 0).then_some(from), Some(from), own)
        };
        self.loads[&to].iter().enumerate().map(of_sender).collect()
    }

    /// Counts the switches in `all` that may carry traffic to the host `to` at the same time: this
    /// switch, and those on equal paths. Only traffic from the host `from` counts, if that is
    /// given.
    fn parallel_switches(
        &self,
        plan: &Plan<'_>,
        from: Option<usize>,
        to: usize,
        all: &[Self],
    ) -> usize {
        let peers = all.iter().filter(|it| it.distances[to] == self.distances[to]);
        let loads = peers.filter_map(|it| it.loads.get(&to)).filter(|it| !it.is_empty());
        let connections = match from {
            Some(from) => self.loads[&to][&from].connections,
            None => {
                BTreeMap::from_iter(loads.clone().flatten()).values().map(|it| it.connections).sum()
            }
        };
        match plan.settings.balance {
            // Under ECMP each connection stays on one path.
            Balance::Ecmp => loads.count().min(connections).max(1),
            _ => loads.count().max(1),
        }
    }

    /// Assigns one receiver's routes, the heaviest first, each to the node that it leaves the least
    /// loaded. `used` is the share of each node's capacity that is taken.
    fn assign_nodes(
        &self,
        plan: &Plan<'_>,
        mut routes: Vec<Route>,
        used: &mut [f64],
    ) -> Vec<Route> {
        routes.sort_by(|a, b| b.bps.total_cmp(&a.bps));
        for route in &mut routes {
            let cost = |node| (route.bps / plan.node_capacity(node).bps() as f64).max(IDLE_COST);
            let after = self.nodes.iter().zip(&*used).map(|(&node, used)| used + cost(node));
            let least = after.enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
            let (index, share) = least.expect("the switch has a node");
            (used[index], route.node) = (share, self.nodes[index]);
        }
        routes
    }
}

impl Policy {
    /// Whether any of the scenario's data takes its routes, or would if the nodes could carry it.
    pub fn has_load(&self) -> bool {
        self.routes.iter().any(|route| route.bps > 0.0)
    }

    /// The list that `node` gets as `--serve`: each receiver, with its rate if it has a load.
    pub fn served_by(&self, node: usize) -> Vec<(usize, Option<Rate>)> {
        let routes = Vec::from_iter(self.routes.iter().filter(|route| route.node == node));
        let sum = |routes: &[&Route]| {
            let bps = routes.iter().map(|route| route.bps).sum::<f64>().round() as u64;
            (routes[0].to, (bps > 0).then(|| Rate::from_bps(bps)))
        };
        routes.chunk_by(|a, b| a.to == b.to).map(sum).collect()
    }

    /// The daemon's policy for `node`, as it is when the node has started.
    pub fn of_daemon(&self, plan: &Plan<'_>, node: usize) -> serve::Policy {
        let prefixes = self.served_by(node).into_iter().map(|(to, rate)| (plan.network(to), rate));
        let mut policy = serve::Policy::new(&Vec::from_iter(prefixes));
        policy.admit(Time::ZERO, plan.node_capacity(node));
        policy
    }

    /// Lowers all routes' rates alike, until they add up to at most `bps`.
    fn scale_to_fit(&mut self, bps: f64) {
        let share = (bps / self.routes.iter().map(|route| route.bps).sum::<f64>()).min(1.0);
        self.routes.iter_mut().for_each(|route| route.bps *= share);
    }

    /// Marks the routes that `node` refuses from the start.
    fn admit(&mut self, plan: &Plan<'_>, node: usize) {
        let receivers = self.served_by(node).into_iter().map(|(to, _)| to);
        let reasons = BTreeMap::from_iter(receivers.zip(self.of_daemon(plan, node).reasons()));
        for route in self.routes.iter_mut().filter(|route| route.node == node) {
            route.refusal = reasons[&route.to];
        }
    }
}
