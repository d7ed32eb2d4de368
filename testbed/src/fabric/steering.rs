//! Which packets each switch steers, and through which of its nodes.
//!
//! Long-haul links divide a fabric into sites. A switch steers what hosts of other sites send to
//! hosts of its own, or everything if there is only one site. A stock switch cannot measure load, so
//! its routes are worked out beforehand from the scenario's traffic, as an operator's would be.

use super::Plan;
use crate::scenario::{Feedback, Kind};
use forwarder::config::Balance;
use std::collections::BTreeMap;

/// A receiver that would take more than this share of a node's capacity is spread over several.
const FULL: f64 = 0.8;

/// One switch's policy routes. Hosts and nodes are given by their device numbers.
pub(crate) struct Policy {
    /// The hosts whose packets are steered.
    pub senders: Vec<usize>,
    pub routes: Vec<Route>,
}

pub(crate) struct Route {
    pub to: usize,
    /// Without one, the route is for every sender that has none of its own.
    pub from: Option<usize>,
    pub node: usize,
    load: Load,
    /// The part of the receiver's window that goes with this route.
    share: f64,
}

/// The most that connections offer.
#[derive(Clone, Copy, Default)]
struct Load {
    bps: f64,
    connections: usize,
}

/// By receiver, and then by sender.
type Loads = BTreeMap<usize, BTreeMap<usize, Load>>;

/// A switch that has nodes, and what passes it.
struct Switch {
    device: usize,
    nodes: Vec<usize>,
    /// The number of links to each device.
    distances: Vec<Option<usize>>,
    loads: Loads,
}

/// The site of each device.
struct Sites {
    of: Vec<Option<usize>>,
    is_one: bool,
}

/// The policy of each switch that has something to steer.
pub(super) fn policies(plan: &Plan<'_>) -> BTreeMap<usize, Policy> {
    let sites = Sites::new(plan);
    let mut switches =
        Vec::from_iter(plan.all(Kind::Switch).filter_map(|it| Switch::new(plan, it)));
    for (to, senders) in offered_loads(plan) {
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
    let policy = |switch: &Switch| {
        let hosts = || plan.all(Kind::Host);
        let senders = Vec::from_iter(hosts().filter(|&it| sites.is_outside(switch.device, it)));
        let receivers = hosts().filter(|&it| sites.is_inside(switch.device, it));
        let routes = receivers.flat_map(|to| switch.routes_to(plan, to, &switches)).collect();
        let routes = switch.assign_nodes(routes);
        (!senders.is_empty() && !routes.is_empty())
            .then_some((switch.device, Policy { senders, routes }))
    };
    switches.iter().filter_map(policy).collect()
}

/// What each host sends to each other in the steered classes, as far as its link carries it.
fn offered_loads(plan: &Plan<'_>) -> Loads {
    let (mut loads, mut totals) = (Loads::new(), BTreeMap::<usize, f64>::new());
    for (from, to, demand) in plan.scenario.connections() {
        if plan.scenario.class(demand.dscp).is_some_and(|class| class.deflect) {
            let bps = demand.rate.unwrap_or(plan.line_rate(from)).bps() as f64;
            let load = loads.entry(to).or_default().entry(from).or_default();
            *load = load.plus(Load { bps, connections: 1 });
            *totals.entry(from).or_default() += bps;
        }
    }
    for (from, load) in loads.values_mut().flatten() {
        load.bps *= (plan.line_rate(*from).bps() as f64 / totals[from]).min(1.0);
    }
    loads
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self { bps: self.bps + other.bps, connections: self.connections + other.connections }
    }
}

impl Sites {
    fn new(plan: &Plan<'_>) -> Self {
        let is_local =
            |link| !plan.scenario.is_long_haul(&plan.scenario.links[link], plan.settings);
        let of = plan.topology.components_by(is_local);
        Self { is_one: of == plan.topology.components(), of }
    }

    /// Whether `switch` steers toward `host`.
    fn is_inside(&self, switch: usize, host: usize) -> bool {
        self.of[switch] == self.of[host]
    }

    /// Whether `switch` steers what `host` sends.
    fn is_outside(&self, switch: usize, host: usize) -> bool {
        self.is_one || self.of[switch] != self.of[host]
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

    /// Whether it is on a shortest path from the host `from` to the one that has these `distances`.
    fn is_between(&self, from: usize, distances: &[Option<usize>]) -> bool {
        self.distances[from].zip(distances[self.device]).map(|(a, b)| a + b) == distances[from]
    }

    fn load_to(&self, host: usize) -> Load {
        let loads = self.loads.get(&host).into_iter().flat_map(BTreeMap::values);
        loads.copied().fold(Load::default(), Load::plus)
    }

    /// What the weakest of its nodes carries, by its link and by its core, in bits a second.
    fn node_capacity(&self, plan: &Plan<'_>) -> f64 {
        let core = 8.0 * plan.frame_len() as f64 / plan.settings.node_cost.0.as_secs_f64();
        self.nodes.iter().map(|&node| plan.line_rate(node).bps() as f64).fold(core, f64::min)
    }

    /// The routes toward the host `to`, with no node chosen yet. This switch is one of `all`.
    fn routes_to(&self, plan: &Plan<'_>, to: usize, all: &[Self]) -> Vec<Route> {
        let route = |from, sender: Option<usize>, load, share: f64| {
            let share = share / self.parallel_switches(plan, sender, to, all) as f64;
            Route { to, from, node: self.nodes[0], load, share }
        };
        let load = self.load_to(to);
        // A node that heeds marks paces at the port's full rate, so it must have all of a receiver.
        if load.bps <= FULL * self.node_capacity(plan) || plan.settings.mode() != Feedback::Echo {
            return vec![route(None, None, load, 1.0)];
        }
        // The first sender's route also takes the ACKs of hosts that send no data.
        let of_sender = |(i, (&from, &own)): (usize, (&usize, &Load))| {
            route((i > 0).then_some(from), Some(from), own, own.bps / load.bps)
        };
        self.loads[&to].iter().enumerate().map(of_sender).collect()
    }

    /// How many of `all` may at once carry what the host `from`, or else any, sends to the host `to`:
    /// this switch, and those on equal paths.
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
            // A connection then keeps to one path.
            Balance::Ecmp => loads.count().min(connections).max(1),
            _ => loads.count().max(1),
        }
    }

    /// Gives each route, the heaviest first, to the node that has the least load so far.
    fn assign_nodes(&self, mut routes: Vec<Route>) -> Vec<Route> {
        routes.sort_by(|a, b| b.load.bps.total_cmp(&a.load.bps));
        let mut nodes = Vec::from_iter(self.nodes.iter().map(|&node| (0, node)));
        for route in &mut routes {
            let (bps, node) = nodes.iter_mut().min().expect("the switch has a node");
            // Idle receivers count for something, so that they are spread too.
            *bps += (route.load.bps as u64).max(1);
            route.node = *node;
        }
        routes
    }
}

impl Policy {
    /// Whether any of the scenario's data takes its routes.
    pub fn has_load(&self) -> bool {
        self.routes.iter().any(|route| route.load.connections > 0)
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
