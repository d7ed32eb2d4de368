//! The queues, by congestion point. There is a fixed most, and idle ones make way for new ones.

use crate::control::Bounds;
use crate::queue::Queue;
use crate::{Arrival, Config, CongestionPoint, Egress, Feedback};
use spillway::hash::{Keyed, keyed};
use spillway::units::{ByteCount, Time};
use spillway::wire::{Address, Prefix, PrefixMap};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

const NAMED_SLOTS: usize = 4096;

/// A congestion point. It is flat, so that comparing and hashing it take no branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    address: (u64, u64),
    /// The kind of point in the high half, and which one in the low.
    detail: u64,
}

impl Key {
    const BYPASS: u64 = 1 << 61;
    const NETWORK: u64 = 1 << 62;
    const NAMED: u64 = 1 << 63;

    /// Whichever port leads to `destination`, for this DSCP and PFC priority.
    #[inline]
    pub fn toward(destination: Address, (dscp, priority): (u8, u8)) -> Self {
        Self { address: words(destination), detail: u16::from_le_bytes([dscp, priority]).into() }
    }

    /// The same for a whole network.
    #[inline(always)]
    fn network(prefix: Prefix, class: (u8, u8)) -> Self {
        let key = Self::toward(prefix.address, class);
        Self { detail: Self::NETWORK | u64::from(prefix.network_bits()) << 16 | key.detail, ..key }
    }

    /// No point: what of this class waits for no window, whatever its destination.
    #[inline]
    pub fn bypass(class: (u8, u8)) -> Self {
        let key = Self::toward(Address::default(), class);
        Self { detail: Self::BYPASS | key.detail, ..key }
    }

    #[inline]
    pub fn named(Egress { switch, queue }: Egress) -> Self {
        Self { address: words(switch), detail: Self::NAMED | u64::from(queue) }
    }

    pub fn is_named(self) -> bool {
        self.detail & Self::NAMED != 0
    }

    pub fn address(self) -> Address {
        Address((u128::from(self.address.1) << 64 | u128::from(self.address.0)).to_ne_bytes())
    }

    /// Its DSCP and PFC priority, unless it is named.
    pub fn class(self) -> (u8, u8) {
        (self.detail as u16).to_le_bytes().into()
    }

    pub fn point(self) -> CongestionPoint {
        let (address, [dscp, _, bits, ..]) = (self.address(), self.detail.to_le_bytes());
        match self.detail & (Self::NAMED | Self::NETWORK | Self::BYPASS) {
            Self::BYPASS => CongestionPoint::Bypass(dscp),
            Self::NAMED => {
                CongestionPoint::Egress(Egress { switch: address, queue: self.detail as u32 })
            }
            Self::NETWORK => CongestionPoint::Network(Prefix::new(address, bits), dscp),
            _ => CongestionPoint::Host(address, dscp),
        }
    }
}

#[inline(always)]
fn words(Address(bytes): Address) -> (u64, u64) {
    let whole = u128::from_ne_bytes(bytes);
    (whole as u64, (whole >> 64) as u64)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u32);

/// Where a queue was last found.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Hint(u16);

pub(crate) struct Table {
    ids: HashMap<Key, QueueId, Keyed>,
    queues: Vec<Queue>,
    /// The place of each among the config's prefixes.
    pub networks: PrefixMap<usize>,
    /// Whether each host has a window, and so a queue of its own even in such a network.
    has_windows: bool,
    windows: PrefixMap<ByteCount>,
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
        let hasher = keyed(config.seed);
        Self {
            ids: HashMap::with_capacity_and_hasher(2 * config.max_queues + 2, hasher),
            queues: spillway::sys::large_table(config.max_queues),
            networks: networks(config),
            has_windows: config.feedback == Feedback::Echo,
            windows: config.prefix_windows.iter().copied().collect(),
            hand: 0,
            classes: Vec::with_capacity(64 * 8),
            named: vec![None; NAMED_SLOTS].into(),
        }
    }

    /// Takes on the config's prefixes, windows and grant timeout. A queue whose prefix has gone drains freely.
    pub fn reconfigure(&mut self, config: &Config) {
        self.networks = networks(config);
        self.windows = config.prefix_windows.iter().copied().collect();
        for position in 0..self.queues.len() {
            let bounds = self.bounds_of(self.queues[position].key, config);
            self.queues[position].restraints().reconfigure(bounds, config);
        }
    }

    fn bounds_of(&self, key: Key, config: &Config) -> Bounds {
        match key.point() {
            CongestionPoint::Network(prefix, _) => {
                Bounds { limit: self.networks.get(prefix).copied(), window: None }
            }
            CongestionPoint::Host(host, _) if self.has_windows => Bounds {
                limit: self.networks.find(host).map(|(_, place)| *place),
                window: Some(self.windows.find(host).map_or(config.window, |(_, size)| *size).0),
            },
            _ => Bounds { limit: None, window: None },
        }
    }

    #[inline(always)]
    pub fn key(&self, arrival: &Arrival) -> Key {
        match arrival.egress {
            Some(egress) => Key::named(egress),
            None => self.key_toward(arrival.flow.destination, (arrival.dscp, arrival.priority)),
        }
    }

    #[inline(always)]
    fn key_toward(&self, destination: Address, class: (u8, u8)) -> Key {
        match self.networks.find(destination) {
            Some((prefix, _)) if !self.has_windows => Key::network(prefix, class),
            _ => Key::toward(destination, class),
        }
    }

    /// The queue that `hint` names, which may have any key by now.
    #[inline(always)]
    pub fn hinted(&self, hint: Hint) -> Option<&Queue> {
        self.queues.get(usize::from(hint.0))
    }

    /// A right `hint` saves hashing, and a wrong one is put right.
    #[inline(always)]
    pub fn find(&self, key: &Key, hint: &mut Hint) -> Option<QueueId> {
        match self.hinted(*hint) {
            Some(queue) if queue.key == *key => Some(QueueId(hint.0.into())),
            _ => self.look_up(key).inspect(|id| *hint = Hint(id.0 as u16)),
        }
    }

    #[inline(never)]
    fn look_up(&self, key: &Key) -> Option<QueueId> {
        self.ids.get(key).copied()
    }

    #[inline(always)]
    pub fn find_or_add(
        &mut self,
        now: Time,
        key: &Key,
        hint: &mut Hint,
        config: &Config,
    ) -> Option<QueueId> {
        self.find(key, hint).or_else(|| self.add(now, *key, config))
    }

    #[cold]
    fn add(&mut self, now: Time, key: Key, config: &Config) -> Option<QueueId> {
        let bounds = self.bounds_of(key, config);
        let id = if self.queues.len() < config.max_queues {
            self.queues.push(Queue::new(now, key, bounds, config));
            QueueId(self.queues.len() as u32 - 1)
        } else {
            let id = self.find_idle()?;
            let old = self[id].reuse(Queue::new(now, key, bounds, config));
            self.ids.remove(&old);
            id
        };
        self.ids.insert(key, id);
        let class = key.class();
        if !key.is_named() && !self.classes.contains(&class) {
            self.classes.push(class);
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
        let named = named.filter(|(known, _)| *known == destination).map(|it| Key::named(it.1));
        for class in 0..self.classes.len() {
            self.visit(self.key_toward(destination, self.classes[class]), &mut visit);
        }
        named.into_iter().for_each(|key| self.visit(key, &mut visit));
    }

    fn visit(&mut self, key: Key, visit: impl FnOnce(&mut Queue)) {
        if let Some(id) = self.look_up(&key) {
            visit(&mut self[id]);
        }
    }

    pub fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.queues.iter_mut()
    }

    /// The queue in this position, counting from 0.
    pub fn nth(&self, position: usize) -> Option<QueueId> {
        (position < self.queues.len()).then_some(QueueId(position as u32))
    }
}

fn networks(config: &Config) -> PrefixMap<usize> {
    config.prefix_rates.iter().map(|(prefix, _)| *prefix).zip(0..).collect()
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
