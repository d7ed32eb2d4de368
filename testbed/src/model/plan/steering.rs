//! Decides which packets each switch steers, and through which of its nodes.
//!
//! Long-haul links divide a fabric into sites. A switch steers traffic from hosts of other sites to
//! hosts of its own site, or all traffic if there is only one site. A stock switch cannot measure
//! load, so its routes are calculated in advance from the scenario's traffic, as an operator would
//! do. A node gets only the receivers that it can carry, and traffic to the rest goes direct.

use super::Plan;
use super::admission::{self, DirectReason};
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
}

pub(crate) struct Route {
    pub to: usize,
    /// The sender that the route matches. `None` matches every sender with no route of its own.
    pub from: Option<usize>,
    pub node: usize,
    load: Load,
    /// The share of a node's capacity that this route takes.
    cost: f64,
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
        let mut policy = Policy { senders, routes: Vec::new(), direct: BTreeMap::new() };
        let mut used = vec![0.0; self.nodes.len()];
        for to in receivers {
            match self.assign_nodes(plan, self.routes_to(plan, to, all), &mut used) {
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
        let route = |from, sender: Option<usize>, load: Load| {
            let switches = self.parallel_switches(plan, sender, to, all) as f64;
            // ECMP may hash a whole load onto this switch, whereas other balancers divide it.
            let part = if plan.settings.balance == Balance::Ecmp { 1.0 } else { 1.0 / switches };
            Route { to, from, node: self.nodes[0], load, cost: part * load.bps / capacity }
        };
        if load.bps <= SPLIT_ABOVE * capacity {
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
}
