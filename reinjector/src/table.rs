//! The queues, by congestion point. There is a fixed most, and idle ones make way for new ones.

use crate::queue::Queue;
use crate::{Arrival, Config, Egress};
use foldhash::fast::FixedState;
use spillway::units::Time;
use spillway::wire::{Address, PrefixMap};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

const NAMED_SLOTS: usize = 4096;

/// A congestion point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// Whichever port leads to this destination, for this DSCP and PFC priority.
    Toward(Address, u8, u8),
    /// The same for a whole network, by its place among the config's prefixes.
    Network(u32, u8, u8),
    Named(Egress),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u32);

pub(crate) struct Table {
    ids: HashMap<Key, QueueId, FixedState>,
    queues: Vec<Queue>,
    pub networks: PrefixMap<u32>,
    /// Where the search for a queue to reuse goes on.
    hand: usize,
    /// Each DSCP and priority that has ever had a queue.
    classes: Vec<(u8, u8)>,
    /// The named queue that each recent destination's packets went to, by the destination's hash.
    named: Box<[Option<(Address, Egress)>]>,
}

impl Table {
    pub fn new(config: &Config) -> Self {
        // A map that is at most half full tidies itself in place, and so never allocates again.
        let hasher = FixedState::with_seed(config.seed);
        let ids = HashMap::with_capacity_and_hasher(2 * config.max_queues + 2, hasher);
        let named = vec![None; NAMED_SLOTS].into();
        Self {
            ids,
            queues: Vec::with_capacity(config.max_queues),
            networks: config.prefix_rates.iter().map(|(prefix, _)| *prefix).zip(0..).collect(),
            hand: 0,
            classes: Vec::with_capacity(64 * 8),
            named,
        }
    }

    #[inline]
    pub fn key(&self, arrival: &Arrival) -> Key {
        match arrival.egress {
            Some(egress) => Key::Named(egress),
            None => self.key_toward(arrival.flow.destination, arrival.dscp, arrival.priority),
        }
    }

    #[inline]
    fn key_toward(&self, destination: Address, dscp: u8, priority: u8) -> Key {
        match self.networks.find(destination) {
            Some((_, &network)) => Key::Network(network, dscp, priority),
            None => Key::Toward(destination, dscp, priority),
        }
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<QueueId> {
        self.ids.get(&key).copied()
    }

    #[inline]
    pub fn find_or_add(&mut self, now: Time, key: Key, config: &Config) -> Option<QueueId> {
        self.find(key).or_else(|| self.add(now, key, config))
    }

    fn add(&mut self, now: Time, key: Key, config: &Config) -> Option<QueueId> {
        let queue = Queue::new(now, key, config);
        let id = if self.queues.len() < config.max_queues {
            self.queues.push(queue);
            QueueId(self.queues.len() as u32 - 1)
        } else {
            let id = self.find_idle()?;
            let old = std::mem::replace(&mut self[id], queue);
            self.ids.remove(&old.key);
            id
        };
        self.ids.insert(key, id);
        if let Key::Toward(_, dscp, priority) | Key::Network(_, dscp, priority) = key
            && !self.classes.contains(&(dscp, priority))
        {
            self.classes.push((dscp, priority));
        }
        Some(id)
    }

    /// Looks at a few queues only, so that a flood of new destinations costs little each.
    fn find_idle(&mut self) -> Option<QueueId> {
        (0..64).find_map(|_| {
            self.hand = (self.hand + 1) % self.queues.len();
            (!self.queues[self.hand].is_scheduled).then_some(QueueId(self.hand as u32))
        })
    }

    /// Notes that `destination` lies behind `egress`, so that its CNPs can find that queue.
    #[inline]
    pub fn associate(&mut self, destination: Address, egress: Egress) {
        self.named[self.slot(destination)] = Some((destination, egress));
    }

    #[inline]
    fn slot(&self, destination: Address) -> usize {
        self.ids.hasher().hash_one(destination) as usize % NAMED_SLOTS
    }

    /// Calls `visit` with each queue of `destination`.
    pub fn each_toward(&mut self, destination: Address, mut visit: impl FnMut(&mut Queue)) {
        let named = self.named[self.slot(destination)];
        let named =
            named.filter(|(known, _)| *known == destination).map(|(_, egress)| Key::Named(egress));
        for class in 0..self.classes.len() {
            let (dscp, priority) = self.classes[class];
            self.visit(self.key_toward(destination, dscp, priority), &mut visit);
        }
        named.into_iter().for_each(|key| self.visit(key, &mut visit));
    }

    fn visit(&mut self, key: Key, visit: impl FnOnce(&mut Queue)) {
        if let Some(id) = self.find(key) {
            visit(&mut self[id]);
        }
    }

    /// The queue in this position, counting from 0.
    pub fn nth(&self, position: usize) -> Option<QueueId> {
        (position < self.queues.len()).then_some(QueueId(position as u32))
    }
}

impl Index<QueueId> for Table {
    type Output = Queue;

    #[inline]
    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id.0 as usize]
    }
}

impl IndexMut<QueueId> for Table {
    #[inline]
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.queues[id.0 as usize]
    }
}
