//! The queues, by congestion point. There is a fixed most, and idle ones make way for new ones.

use crate::Config;
use crate::queue::Queue;
use foldhash::fast::FixedState;
use spillway::units::Time;
use spillway::wire::Address;
use std::collections::HashMap;
use std::ops::{Index, IndexMut};

/// A congestion point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub destination: Address,
    pub dscp: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u32);

pub(crate) struct Table {
    ids: HashMap<Key, QueueId, FixedState>,
    queues: Vec<Queue>,
    /// Where the search for a queue to reuse goes on.
    hand: usize,
    /// A bit for each DSCP that has ever had a queue.
    dscps: u64,
}

impl Table {
    pub fn new(config: &Config) -> Self {
        // A map that is at most half full tidies itself in place, and so never allocates again.
        let hasher = FixedState::with_seed(config.seed);
        let ids = HashMap::with_capacity_and_hasher(2 * config.max_queues + 2, hasher);
        Self { ids, queues: Vec::with_capacity(config.max_queues), hand: 0, dscps: 0 }
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<QueueId> {
        self.ids.get(&key).copied()
    }

    /// Makes a queue for `key`, which has none.
    pub fn add(&mut self, now: Time, key: Key, config: &Config) -> Option<QueueId> {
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
        self.dscps |= 1 << key.dscp;
        Some(id)
    }

    /// Looks at a few queues only, so that a flood of new destinations costs little each.
    fn find_idle(&mut self) -> Option<QueueId> {
        (0..64).find_map(|_| {
            self.hand = (self.hand + 1) % self.queues.len();
            (!self.queues[self.hand].is_scheduled).then_some(QueueId(self.hand as u32))
        })
    }

    /// Calls `visit` with each queue of `destination`.
    pub fn each_toward(&mut self, destination: Address, mut visit: impl FnMut(&mut Queue)) {
        for dscp in 0..64 {
            if self.dscps >> dscp & 1 != 0
                && let Some(id) = self.find(Key { destination, dscp })
            {
                visit(&mut self[id]);
            }
        }
    }

    /// The queue in this position, counting from 0.
    pub fn nth_mut(&mut self, position: usize) -> Option<&mut Queue> {
        self.queues.get_mut(position)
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
