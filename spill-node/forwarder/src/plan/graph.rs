//! Builds a graph of the fabric from the switches' routes.

use super::Topology;
use foldhash::HashMap;
use spillway::units::Rate;
use spillway::wire::{Address, PrefixMap};

/// The index of a switch and of one of its ports, which identifies one direction of a link.
pub(super) type SwitchPort = (usize, usize);
pub(super) type Path = Vec<SwitchPort>;

/// The longest path. Routes may have a loop, so paths are cut off at this many hops.
pub(super) const MAX_HOPS: usize = 16;

/// A port, and the switch beyond it if that is one of the controller's.
type NextHop = (usize, Option<usize>);

#[derive(Default)]
pub(super) struct Graph {
    routes: Vec<PrefixMap<Vec<NextHop>>>,
    /// The cost of each link, indexed by switch and port. It is proportional to the time for a
    /// byte.
    pub weights: Vec<Vec<u64>>,
}

impl Graph {
    pub fn new(maps: &[&Topology]) -> Self {
        let owned = maps.iter().enumerate();
        let owners: HashMap<Address, usize> =
            owned.flat_map(|(i, map)| map.addresses.iter().map(move |&it| (it, i))).collect();
        let routes = |map: &&Topology| {
            let hop = |&(port, gateway): &(usize, Address)| {
                (port < map.rates.len()).then(|| (port, owners.get(&gateway).copied()))
            };
            let routes = map.routes.iter();
            routes.map(|(prefix, hops)| (*prefix, hops.iter().filter_map(hop).collect())).collect()
        };
        let weight = |rate: &Option<Rate>| rate.map_or(1, |it| ((1 << 46) / it.bps()).max(1));
        Self {
            routes: maps.iter().map(routes).collect(),
            weights: maps.iter().map(|map| map.rates.iter().map(weight).collect()).collect(),
        }
    }

    /// The next hops from `switch` toward `destination`. There are none at the end of a path.
    pub fn hops(&self, switch: usize, destination: Address) -> &[NextHop] {
        self.routes[switch].find(destination).map_or(&[], |(_, hops)| hops)
    }

    /// The path from `start` that takes the links in `preferred` wherever it can.
    pub fn follow(&self, start: usize, destination: Address, preferred: &[SwitchPort]) -> Path {
        let (mut path, mut next) = (Path::new(), Some(start));
        while let Some(switch) = next.filter(|_| path.len() < MAX_HOPS) {
            let hops = self.hops(switch, destination);
            let wanted = hops.iter().find(|(port, _)| preferred.contains(&(switch, *port)));
            let Some(&(port, beyond)) = wanted.or(hops.first()) else { break };
            path.push((switch, port));
            next = beyond;
        }
        path
    }

    /// Of some switches on a flow's way, the one that is furthest from its destination.
    pub fn first_of(&self, destination: Address, switches: impl Iterator<Item = usize>) -> usize {
        let distance = |&switch: &usize| self.follow(switch, destination, &[]).len();
        switches.max_by_key(distance).expect("some switch has seen the flow")
    }
}
