//! Evens out the links' loads, moving as few flows as it can.
//!
//! Each flow counts as one unit of load, since its measured rate says more about its path than
//! about its demand. The cost of a plan is the sum over the links of flows² ÷ rate. One flow at a
//! time takes its cheapest path. Moves that gain nothing are made too, since on a Clos fabric the
//! last collisions can be undone only by a chain of such moves.

use super::graph::{Graph, MAX_HOPS, Path, SwitchPort};
use foldhash::{HashMap, quality::FixedState};
use spillway::wire::Address;
use std::hash::BuildHasher;

/// The search ends after this many passes over the flows that find nothing better.
const MAX_IDLE_PASSES: usize = 200;
/// The most moves that it tries, so that a round's time is bounded.
const MAX_MOVES: usize = 200_000;

pub(super) struct PlacedFlow {
    pub start: usize,
    pub destination: Address,
    pub path: Path,
}

struct Search<'a> {
    graph: &'a Graph,
    /// The number of flows on each link, indexed by switch and port.
    loads: Vec<Vec<u64>>,
    cost: u64,
    draws: u64,
}

/// Moves `flows` to better paths. Returns how many it has moved.
pub(super) fn balance(graph: &Graph, flows: &mut [&mut PlacedFlow]) -> usize {
    let loads = graph.weights.iter().map(|ports| vec![0; ports.len()]).collect();
    let mut search = Search { graph, loads, cost: 0, draws: 0 };
    let mut paths =
        Vec::from_iter(flows.iter().map(|it| graph.follow(it.start, it.destination, &it.path)));
    paths.iter().for_each(|path| search.add(path));
    let present = paths.clone();
    search.improve(flows, &mut paths);
    search.undo_needless_moves(&present, &mut paths);
    let moved = flows.iter().zip(&paths).filter(|(flow, path)| flow.path != **path).count();
    flows.iter_mut().zip(paths).for_each(|(flow, path)| flow.path = path);
    moved
}

impl Search<'_> {
    /// Leaves in `paths` the first plan that had the lowest cost.
    fn improve(&mut self, flows: &[&mut PlacedFlow], paths: &mut [Path]) {
        let (mut best, mut idle_passes) = ((self.cost, paths.to_vec()), 0);
        for pass in 0..MAX_MOVES / flows.len().max(1) {
            for (flow, path) in flows.iter().zip(&mut *paths) {
                let is_alone = path.iter().all(|&(switch, port)| self.loads[switch][port] == 1);
                // The first pass also tries a flow that shares no link, which may find a faster
                // one.
                if pass == 0 || !is_alone {
                    self.remove(path);
                    *path = self.cheapest(flow.start, flow.destination);
                    self.add(path);
                }
            }
            idle_passes += 1;
            if self.cost < best.0 {
                (best, idle_passes) = ((self.cost, paths.to_vec()), 0);
            } else if idle_passes == MAX_IDLE_PASSES {
                break;
            }
        }
        paths.iter_mut().zip(best.1).for_each(|(path, best)| self.replace(path, best));
    }

    /// Undoes each move that does not lower the cost, since a move reorders the flow's packets
    /// once.
    fn undo_needless_moves(&mut self, present: &[Path], paths: &mut [Path]) {
        for (present, path) in present.iter().zip(paths) {
            let (cost, planned) = (self.cost, path.clone());
            self.replace(path, present.clone());
            if self.cost > cost {
                self.replace(path, planned);
            }
        }
    }

    fn replace(&mut self, path: &mut Path, with: Path) {
        self.remove(path);
        *path = with;
        self.add(path);
    }

    fn add(&mut self, path: &[SwitchPort]) {
        for &link in path {
            self.cost += self.price(link);
            self.loads[link.0][link.1] += 1;
        }
    }

    fn remove(&mut self, path: &[SwitchPort]) {
        for &link in path {
            self.loads[link.0][link.1] -= 1;
            self.cost -= self.price(link);
        }
    }

    /// What one more flow on a link adds to the cost.
    fn price(&self, (switch, port): SwitchPort) -> u64 {
        (2 * self.loads[switch][port] + 1) * self.graph.weights[switch][port]
    }

    /// The cheapest path. Ties are broken pseudo-randomly, in the same way in every run.
    fn cheapest(&mut self, start: usize, destination: Address) -> Path {
        self.draws += 1;
        let mut known = HashMap::default();
        self.cost_from(start, destination, MAX_HOPS, &mut known);
        let chosen = known.into_iter().filter_map(|(switch, (_, port))| Some((switch, port?)));
        self.graph.follow(start, destination, &Vec::from_iter(chosen))
    }

    /// The cost of the cheapest path from `switch`. `known` caches, for each switch visited, that
    /// cost and the port at which the path starts.
    fn cost_from(
        &self,
        switch: usize,
        destination: Address,
        hops_left: usize,
        known: &mut HashMap<usize, (u64, Option<usize>)>,
    ) -> u64 {
        if let Some(&(cost, _)) = known.get(&switch) {
            return cost;
        }
        let hops = self.graph.hops(switch, destination).iter().filter(|_| hops_left > 0);
        let offers = hops.map(|&(port, beyond)| {
            let rest = beyond.map_or(0, |it| self.cost_from(it, destination, hops_left - 1, known));
            let tie_break = FixedState::with_seed(self.draws).hash_one((switch, port));
            (self.price((switch, port)) + rest, tie_break, port)
        });
        let best = offers.min().map_or((0, None), |(cost, _, port)| (cost, Some(port)));
        known.insert(switch, best);
        best.0
    }
}
