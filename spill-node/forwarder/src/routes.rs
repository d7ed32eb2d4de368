//! Longest-prefix routing, and the choice among equal next hops.

use crate::config::{Balance, Config};
use foldhash::{HashMap, quality::FixedState};
use spillway::units::Time;
use spillway::wire::{Address, Prefix, PrefixMap};
use std::hash::BuildHasher;
use std::time::Duration;

const FLOWLET_SLOTS: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hop {
    pub port: usize,
    /// `None` where the destination itself is on the port's network.
    pub gateway: Option<Address>,
}

pub(crate) struct Routes {
    groups: PrefixMap<Vec<Hop>>,
    flowlets: Option<Flowlets>,
}

/// Flows that share a slot move together, as in a switch's own table.
struct Flowlets {
    gap: Duration,
    /// When each slot last saw a packet, and the number that picks its hop.
    slots: Box<[(Time, u64)]>,
}

impl Routes {
    pub fn new(config: &Config) -> Self {
        let mut groups: HashMap<Prefix, Vec<Hop>> = HashMap::default();
        for route in &config.routes {
            let hop = |&via| Some(Hop { port: config.port_toward(via)?.0, gateway: Some(via) });
            groups
                .entry(route.prefix.network())
                .or_default()
                .extend(route.via.get_ref().iter().filter_map(hop));
        }
        for (port, settings) in config.ports.iter().enumerate() {
            groups.extend(
                settings
                    .addresses
                    .iter()
                    .map(|own| (own.network(), vec![Hop { port, gateway: None }])),
            );
        }
        let flowlets = (config.balance == Balance::Flowlet).then(|| Flowlets {
            gap: config.flowlet_gap.0,
            slots: vec![Default::default(); FLOWLET_SLOTS].into(),
        });
        Self { groups: groups.into_iter().collect(), flowlets }
    }

    /// The next hop for a packet to `destination` whose five-tuple hashes to `flow`.
    pub fn choose(&mut self, now: Time, destination: Address, flow: u64) -> Option<Hop> {
        let (_, group) = self.groups.find(destination)?;
        let pick = self.flowlets.as_mut().map_or(flow, |flowlets| flowlets.pick(now, flow));
        group.get(pick.checked_rem(group.len() as u64)? as usize).copied()
    }
}

impl Flowlets {
    fn pick(&mut self, now: Time, flow: u64) -> u64 {
        let (seen, pick) = &mut self.slots[flow as usize % FLOWLET_SLOTS];
        if now - std::mem::replace(seen, now) > self.gap {
            *pick = FixedState::with_seed(flow).hash_one(now.as_nanos());
        }
        *pick
    }
}
