//! Finds each congestion point's queue. The number of queues is capped, and at the cap an idle
//! queue is reused for a new congestion point.

use super::key::QueueKey;
use super::packets::Packets;
use super::state::{Queue, QueueId, Status};
use crate::config::Config;
use spillway::hash::{Keyed, keyed};
use spillway::units::Time;
use spillway::wire::Tenant;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

pub(crate) struct QueueTable {
    ids: HashMap<QueueKey, QueueId, Keyed>,
    pub queues: Vec<Queue>,
    /// The position at which the search for a queue to reuse resumes.
    reuse_cursor: usize,
    /// A chained hash table of the queues by their destination alone, for a CNP, which names no
    /// class. `chains` has the first queue of each chain, and `next` has each queue's successor.
    chains: Box<[Option<QueueId>]>,
    next: Vec<Option<QueueId>>,
}

impl QueueTable {
    pub fn new(config: &Config) -> Self {
        assert!(config.max_queues <= 1 << u16::BITS, "a queue's id has 16 bits");
        Self {
            // A map that is at most half full rehashes in place, and so never allocates again.
            ids: HashMap::with_capacity_and_hasher(2 * config.max_queues + 2, keyed(config.seed)),
            queues: spillway::sys::large_table(config.max_queues),
            reuse_cursor: 0,
            chains: vec![None; config.max_queues.next_power_of_two()].into(),
            next: Vec::with_capacity(config.max_queues),
        }
    }

    /// Whether the queue `id` exists and has this `key`. A caller that remembers an id checks it so,
    /// because the queue may have been reused.
    #[inline(always)]
    pub fn is(&self, id: QueueId, key: &QueueKey) -> bool {
        self.queues.get(id.index()).is_some_and(|queue| queue.key.is(key))
    }

    #[inline(never)]
    pub fn find(&self, key: &QueueKey) -> Option<QueueId> {
        self.ids.get(key).copied()
    }

    /// Makes a queue for a `key` that has none. Returns `None` if the table is full of busy queues.
    #[cold]
    pub fn add(
        &mut self,
        now: Time,
        key: QueueKey,
        packets: &mut Packets,
        config: &Config,
    ) -> Option<QueueId> {
        let id = if self.queues.len() < config.max_queues {
            self.queues.push(Queue::new(now, key, config));
            self.next.push(None);
            QueueId(self.queues.len() as u16 - 1)
        } else {
            let id = self.find_idle()?;
            let old = std::mem::replace(&mut self[id], Queue::new(now, key, config));
            self.ids.remove(&old.key);
            self.unchain(id, &old.key);
            packets.release(old);
            id
        };
        self.ids.insert(key, id);
        self.next[id.index()] = self.chains[self.chain_of(&key)].replace(id);
        Some(id)
    }

    fn chain_of(&self, key: &QueueKey) -> usize {
        self.ids.hasher().hash_one(key.destination()) as usize & (self.chains.len() - 1)
    }

    fn chain(&self, key: &QueueKey) -> impl Iterator<Item = QueueId> + use<'_> {
        std::iter::successors(self.chains[self.chain_of(key)], |id| self.next[id.index()])
    }

    fn unchain(&mut self, id: QueueId, key: &QueueKey) {
        let after = self.next[id.index()];
        let before = self.chain(key).find(|it| self.next[it.index()] == Some(id));
        match before {
            Some(before) => self.next[before.index()] = after,
            None => self.chains[self.chain_of(key)] = after,
        }
    }

    /// Finds a queue to reuse. It checks only 64, so that each of a flood of new destinations costs
    /// little.
    fn find_idle(&mut self) -> Option<QueueId> {
        (0..64).find_map(|_| {
            self.reuse_cursor = (self.reuse_cursor + 1) % self.queues.len();
            let id = QueueId(self.reuse_cursor as u16);
            (self[id].status == Status::Idle).then_some(id)
        })
    }

    /// The tenants that have a queue for the destination of `key`, once for each such queue.
    pub fn tenants(&self, key: QueueKey) -> impl Iterator<Item = Tenant> {
        let keys = self.chain(&key).map(|id| self[id].key);
        keys.filter(move |it| it.destination() == key.destination()).filter_map(QueueKey::tenant)
    }

    /// Calls `visit` with each queue, of any class, that feedback about `key` concerns.
    ///
    /// A mirror may bring feedback under other tags than the data has. So the feedback goes to the
    /// tenants that are most like its own, and to all of them if none is like it.
    pub fn each_toward(&mut self, key: QueueKey, mut visit: impl FnMut(&mut Queue)) {
        let rank = |tenant| likeness(tenant, key.tenant().unwrap_or_default());
        let best = self.tenants(key).map(rank).max();
        let mut next = self.chains[self.chain_of(&key)];
        while let Some(id) = next {
            let own = self[id].key;
            if own.destination() == key.destination() && own.tenant().map(rank) == best {
                visit(&mut self[id]);
            }
            next = self.next[id.index()];
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        (0..self.queues.len()).map(|position| QueueId(position as u16))
    }
}

/// How many VLANs and VNIs two tenants have in common. Equal tenants rank above all others.
fn likeness(one: Tenant, other: Tenant) -> usize {
    if one == other {
        return usize::MAX;
    }
    let vlans = one.vlans().filter(|id| other.vlans().any(|it| it == *id)).count();
    vlans + usize::from(one.vni().is_some() && one.vni() == other.vni())
}

impl Index<QueueId> for QueueTable {
    type Output = Queue;

    #[inline]
    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id.index()]
    }
}

impl IndexMut<QueueId> for QueueTable {
    #[inline]
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.queues[id.index()]
    }
}
