//! Routes by longest prefix, over the next hops that still work.

use crate::config::Config;
use foldhash::{HashMap, quality::FixedState};
use spillway::wire::{Address, Prefix, PrefixMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

const RECENT: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hop {
    pub port: usize,
    /// `None` where the destination itself is on the port's network.
    pub gateway: Option<Address>,
}

/// The equal-cost next hops to one network.
pub(crate) struct Group {
    /// The group's index among the switch's groups.
    pub id: usize,
    pub prefix: Prefix,
    configured: Vec<Hop>,
    pub usable: Vec<Hop>,
}

pub(crate) struct Routes {
    by_prefix: PrefixMap<usize>,
    /// Recent destinations and their groups, indexed by a hash of the destination.
    recent: Box<[Option<(Address, u32)>]>,
    pub groups: Vec<Group>,
    /// How often the usable hops have changed.
    pub changes: u32,
}

impl Routes {
    pub fn new(config: &Config) -> Self {
        let mut hops: HashMap<Prefix, Vec<Hop>> = HashMap::default();
        for route in &config.routes {
            let hop = |&via| Some(Hop { port: config.port_toward(via)?.0, gateway: Some(via) });
            let group = hops.entry(route.prefix.network()).or_default();
            group.extend(route.via.get_ref().iter().filter_map(hop));
        }
        for (port, settings) in config.ports.iter().enumerate() {
            let connected = |own: &Prefix| (own.network(), vec![Hop { port, gateway: None }]);
            hops.extend(settings.addresses.iter().map(connected));
        }
        let mut hops = Vec::from_iter(hops);
        hops.sort_by_key(|(prefix, _)| (prefix.address, prefix.network_bits()));
        let group = |(id, (prefix, usable)): (usize, (_, Vec<_>))| Group {
            id,
            prefix,
            configured: usable.clone(),
            usable,
        };
        let groups = Vec::from_iter(hops.into_iter().enumerate().map(group));
        let by_prefix = groups.iter().map(|it| (it.prefix, it.id)).collect();
        Self { by_prefix, recent: vec![None; RECENT].into(), groups, changes: 0 }
    }

    pub fn find(&self, destination: Address) -> Option<&Group> {
        self.by_prefix.find(destination).map(|(_, &id)| &self.groups[id])
    }

    /// Like `find`, but quicker for a destination that it has found lately.
    pub fn find_again(&mut self, destination: Address) -> Option<&Group> {
        let slot = &mut self.recent[FixedState::default().hash_one(destination) as usize % RECENT];
        let id = match *slot {
            Some((known, id)) if known == destination => id,
            _ => slot.insert((destination, *self.by_prefix.find(destination)?.1 as u32)).1,
        };
        Some(&self.groups[id as usize])
    }

    /// Makes usable just those configured hops for which `leads_to` is true. Returns whether that
    /// changed any group.
    pub fn restrict(&mut self, leads_to: impl Fn(Hop, Prefix) -> bool) -> bool {
        let mut has_changed = false;
        for Group { prefix, configured, usable, .. } in &mut self.groups {
            let left = configured.iter().copied().filter(|hop| leads_to(*hop, *prefix));
            if left.clone().ne(usable.iter().copied()) {
                (*usable, has_changed) = (left.collect(), true);
            }
        }
        self.changes += u32::from(has_changed);
        has_changed
    }

    /// The networks that have no usable hop left.
    pub fn unreachable(&self) -> impl Iterator<Item = Prefix> {
        self.groups.iter().filter(|group| group.usable.is_empty()).map(|group| group.prefix)
    }

    /// For each port by which some route leads to another switch, one such hop.
    pub fn gateways(&self) -> Vec<Hop> {
        let hops = self.groups.iter().flat_map(|group| &group.configured);
        let by_port = hops.filter(|hop| hop.gateway.is_some()).map(|hop| (hop.port, *hop));
        BTreeMap::from_iter(by_port).into_values().collect()
    }
}

impl Group {
    /// The usable hop for this hash. The group must have at least one. The choice changes only if
    /// the chosen hop fails.
    pub fn by_hash(&self, hash: u64) -> Hop {
        let among = |hops: &[Hop], hash: u64| hops[(hash % hops.len() as u64) as usize];
        let usual = among(&self.configured, hash);
        if self.usable.len() == self.configured.len() || self.usable.contains(&usual) {
            return usual;
        }
        // Rendezvous hashing, so that a second failure does not move the first one's flows again.
        let weight = |hop: &&Hop| FixedState::with_seed(hash).hash_one((hop.port, hop.gateway));
        *self.usable.iter().max_by_key(weight).expect("the caller has checked")
    }
}
