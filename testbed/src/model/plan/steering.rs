//! Decides which packets each switch steers, and through which of its nodes.
//!
//! Long-haul links divide a fabric into sites. A switch steers traffic from hosts of other sites to
//! hosts of its own site, or all traffic if there is only one site. A stock switch cannot measure
//! load, so its routes are calculated in advance from the scenario's traffic, as an operator would
//! do. A node gets only the receivers that it can carry, and traffic to the rest goes direct.

use super::Plan;
use super::admission::{self, DirectReason, SteeredPath};
use super::load::{self, Load, Loads};
use crate::model::scenario::Kind;
use forwarder::config::Balance;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A receiver that would take more than this share of a node's capacity is spread over several.
const SPLIT_ABOVE: f64 = 0.8;
/// An idle receiver costs this share of a node's capacity, so that idle receivers are spread over
/// the nodes too.
const IDLE_COST: f64 = 1e-12;
/// A node's loads may add up to this share of its capacity, the same limit as for the rates of
/// `--serve`. The rest is for draining a backlog.
const MAX_LOAD: f64 = 0.9;

/// One switch's policy routes. Hosts and nodes are given by their device numbers.
pub(crate) struct Policy {
    /// The hosts whose packets are steered.
    pub senders: Vec<usize>,
    pub routes: Vec<Route>,
    /// The receivers that no node serves, and why.
    pub direct: BTreeMap<usize, DirectReason>,
    /// The least window that carries the load of every receiver, in bytes.
    pub window_needed: u64,
}

pub(crate) struct Route {
    pub to: usize,
    /// The sender that the route matches. `None` matches every sender with no route of its own.
    pub from: Option<usize>,
    pub node: usize,
    load: Load,
    /// The share of a node's capacity that this route takes.
    cost: f64,
    /// The part of the receiver's window that goes with this route.
    share: f64,
}

/// A switch that has nodes, and the loads that pass through it.
struct Switch {
    device: usize,
    nodes: Vec<usize>,
    /// The number of links to each device.
    distances: Vec<Option<usize>>,
    loads: Loads,
    /// For each receiver that has a load, the least window that carries it.
    windows_needed: BTreeMap<usize, u64>,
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
            switch.note_window(plan, to, &distances);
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
            windows_needed: BTreeMap::new(),
        })
    }

    /// Whether the switch is on a shortest path from the host `from` to a receiver. `distances` are
    /// the numbers of links from each device to that receiver.
    fn is_between(&self, from: usize, distances: &[Option<usize>]) -> bool {
        self.distances[from].zip(distances[self.device]).map(|(a, b)| a + b) == distances[from]
    }

    /// Adds the host `to` to `windows_needed`. `distances` are the numbers of links from each
    /// device to that host.
    fn note_window(&mut self, plan: &Plan<'_>, to: usize, distances: &[Option<usize>]) {
        let path = SteeredPath { plan, switch: self.device, nodes: &self.nodes, to, distances };
        let load = load::total(&self.loads, to);
        if load.connections > 0 {
            self.windows_needed.insert(to, path.window_for(load.bps));
        }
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
        let window_needed = self.windows_needed.values().copied().max().unwrap_or(0);
        let mut policy =
            Policy { senders, routes: Vec::new(), direct: BTreeMap::new(), window_needed };
        let mut used = vec![0.0; self.nodes.len()];
        for to in receivers {
            let is_too_small = self.windows_needed.get(&to) > Some(&plan.settings.window.0);
            let routes = match is_too_small && !plan.settings.serve_all {
                true => Err(DirectReason::Window),
                false => self.assign_nodes(plan, self.routes_to(plan, to, all), &mut used),
            };
            match routes {
                Ok(routes) => policy.routes.extend(routes),
                Err(reason) => drop(policy.direct.insert(to, reason)),
            }
        }
        Some(policy)
    }

    /// The routes toward the host `to`, with no node chosen yet.
    fn routes_to(&self, plan: &Plan<'_>, to: usize, all: &[Self]) -> Vec<Route> {
        let (load, capacity) =
            (load::total(&self.loads, to), admission::capacity(plan, &self.nodes));
        let route = |from, sender: Option<usize>, load: Load, share: f64| {
            let switches = self.parallel_switches(plan, sender, to, all) as f64;
            // ECMP may hash a whole load onto this switch, whereas other balancers divide it.
            let part = if plan.settings.balance == Balance::Ecmp { 1.0 } else { 1.0 / switches };
            let (cost, share) = (part * load.bps / capacity, share / switches);
            Route { to, from, node: self.nodes[0], load, cost, share }
        };
        if load.bps <= SPLIT_ABOVE * capacity {
            return vec![route(None, None, load, 1.0)];
        }
        // The first sender's route also takes the ACKs of hosts that send no data.
        let of_sender = |(i, (&from, &own)): (usize, (&usize, &Load))| {
            route((i > 0).then_some(from), Some(from), own, own.bps / load.bps)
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

    /// Assigns one receiver's routes, the heaviest first, each to the least loaded node. `used` is
    /// the share of each node's capacity that is taken. If any route does not fit, none is
    /// assigned.
    fn assign_nodes(
        &self,
        plan: &Plan<'_>,
        mut routes: Vec<Route>,
        used: &mut Vec<f64>,
    ) -> Result<Vec<Route>, DirectReason> {
        routes.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        let mut after = used.clone();
        for route in &mut routes {
            let least = after.iter_mut().zip(&self.nodes).min_by(|a, b| a.0.total_cmp(b.0));
            let (share, &node) = least.expect("the switch has a node");
            (*share, route.node) = (*share + route.cost.max(IDLE_COST), node);
            if route.cost > 0.0 && *share > MAX_LOAD && !plan.settings.serve_all {
                return Err(DirectReason::Capacity);
            }
        }
        *used = after;
        Ok(routes)
    }
}

impl Policy {
    /// Whether any of the scenario's data takes its routes, or would if the nodes could carry it.
    pub fn has_load(&self) -> bool {
        !self.direct.is_empty() || self.routes.iter().any(|route| route.load.connections > 0)
    }

    /// The receivers that `node` serves and that have a load, each with that load in bit/s.
    pub fn loads(&self, node: usize) -> BTreeMap<usize, f64> {
        let mut loads = BTreeMap::new();
        for route in self.routes.iter().filter(|it| it.node == node && it.load.connections > 0) {
            *loads.entry(route.to).or_default() += route.load.bps;
        }
        loads
    }

    /// The receivers that `node` serves, each with the part of its window that the node has.
    pub fn shares(&self, node: usize) -> BTreeMap<usize, f64> {
        let mut shares = BTreeMap::new();
        for route in self.routes.iter().filter(|route| route.node == node) {
            *shares.entry(route.to).or_default() += route.share;
        }
        shares
    }
}
