//! Finds each congestion point's queue. The number of queues is capped, and at the cap an idle
//! queue is reused for a new congestion point.

use crate::control::QueueSettings;
use crate::queue::Queue;
use crate::{Arrival, Config, CongestionPoint, Egress, Feedback};
use spillway::hash::{Keyed, keyed};
use spillway::units::{ByteCount, Time};
use spillway::wire::{Address, Prefix, PrefixMap, Tenant};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

const NAMED_SLOTS: usize = 4096;
const NO_QUEUE: QueueId = QueueId(u32::MAX);

/// A congestion point and a tenant, packed into integers so that comparing and hashing them take no
/// branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct QueueKey {
    address: (u64, u64),
    /// Bits 63..61: the kind of point. For a named queue, bits 31..0 are its id. Otherwise bits
    /// 7..0 are the DSCP, bits 15..8 the PFC priority, bits 23..16 a network's prefix length,
    /// and bits 55..24 the tenant's overlay.
    detail: u64,
    vlans: u64,
}

impl QueueKey {
    const BYPASS: u64 = 1 << 61;
    const NETWORK: u64 = 1 << 62;
    const NAMED: u64 = 1 << 63;

    /// The key for the switch port that leads to `destination`, for this DSCP and PFC priority.
    #[inline]
    pub fn toward(destination: Address, (dscp, priority): (u8, u8), tenant: Tenant) -> Self {
        let detail = u16::from_le_bytes([dscp, priority]).into();
        Self { address: words(destination), detail, vlans: 0 }.with_tenant(tenant)
    }

    /// The same key for another host.
    #[inline(always)]
    pub fn with_address(self, destination: Address) -> Self {
        Self { address: words(destination), ..self }
    }

    /// The same key for another tenant.
    #[inline]
    pub fn with_tenant(self, tenant: Tenant) -> Self {
        let (vlans, overlay) = tenant.to_bits();
        let detail = self.detail & !(u64::from(u32::MAX) << 24) | u64::from(overlay) << 24;
        Self { detail, vlans, ..self }
    }

    /// The key for the switch port that leads to a whole network.
    #[inline(always)]
    fn network(prefix: Prefix, class: (u8, u8), tenant: Tenant) -> Self {
        let key = Self::toward(prefix.address, class, tenant);
        Self { detail: Self::NETWORK | u64::from(prefix.network_bits()) << 16 | key.detail, ..key }
    }

    /// The key of the bypass queue, which takes the ACKs, NAKs and CNPs of this class whatever
    /// their destination and tenant, and has no window.
    #[inline]
    pub fn bypass(class: (u8, u8)) -> Self {
        let key = Self::toward(Address::default(), class, Tenant::default());
        Self { detail: Self::BYPASS | key.detail, ..key }
    }

    /// The key of a queue that a switch names. Its tenants share its credit, and so the queue.
    #[inline]
    pub fn named(Egress { switch, queue }: Egress) -> Self {
        Self { address: words(switch), detail: Self::NAMED | u64::from(queue), vlans: 0 }
    }

    pub fn is_named(self) -> bool {
        self.detail & Self::NAMED != 0
    }

    pub fn address(self) -> Address {
        Address((u128::from(self.address.1) << 64 | u128::from(self.address.0)).to_ne_bytes())
    }

    /// The DSCP and the PFC priority. They have no meaning in the key of a named queue.
    pub fn class(self) -> (u8, u8) {
        (self.detail as u16).to_le_bytes().into()
    }

    /// The tenant, unless the queue is one that all tenants share.
    pub fn tenant(self) -> Option<Tenant> {
        (self.detail & (Self::NAMED | Self::BYPASS) == 0)
            .then(|| Tenant::from_bits(self.vlans, (self.detail >> 24) as u32))
    }

    /// Whether the two keys differ in nothing but their class and tenant.
    fn has_destination_of(self, other: Self) -> bool {
        const KIND_AND_PREFIX: u64 = 7 << 61 | 0xff << 16;
        self.address == other.address && (self.detail ^ other.detail) & KIND_AND_PREFIX == 0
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

/// The position at which a queue was last found. It may be out of date, so each use checks the key.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct QueueHint(u16);

pub(crate) struct QueueTable {
    ids: HashMap<QueueKey, QueueId, Keyed>,
    queues: Vec<Queue>,
    /// Maps each network that has a rate to its index in `Config::prefix_rates`.
    pub networks: PrefixMap<usize>,
    /// Whether each host has a window, and so its own queue even in a network that has a rate.
    has_windows: bool,
    windows: PrefixMap<ByteCount>,
    /// The position at which the search for a queue to reuse resumes.
    reuse_cursor: usize,
    /// A chained hash table of the queues by their address alone, for feedback, which names no
    /// class. `chains` has the first queue of each chain, and `next` has each queue's successor.
    chains: Box<[QueueId]>,
    next: Vec<QueueId>,
    /// The named queue that each recent destination's packets went to, by the destination's hash.
    named: Box<[Option<(Address, Egress)>; NAMED_SLOTS]>,
}

impl QueueTable {
    pub fn new(config: &Config) -> Self {
        // A map that is at most half full rehashes in place, and so never allocates again.
        let hasher = keyed(config.seed);
        Self {
            ids: HashMap::with_capacity_and_hasher(2 * config.max_queues + 2, hasher),
            queues: spillway::sys::large_table(config.max_queues),
            networks: networks(config),
            has_windows: config.feedback == Feedback::Echo,
            windows: config.prefix_windows.iter().copied().collect(),
            reuse_cursor: 0,
            chains: vec![NO_QUEUE; config.max_queues.next_power_of_two()].into(),
            next: Vec::with_capacity(config.max_queues),
            named: vec![None; NAMED_SLOTS].try_into().expect("it is that long"),
        }
    }

    /// Applies the config's prefixes, windows and grant timeout. A queue whose prefix has been
    /// removed drains with no prefix limit.
    pub fn reconfigure(&mut self, config: &Config) {
        self.networks = networks(config);
        self.windows = config.prefix_windows.iter().copied().collect();
        for position in 0..self.queues.len() {
            let settings = self.settings_for(self.queues[position].key, config);
            self.queues[position].rate_limits().reconfigure(settings, config);
        }
    }

    fn settings_for(&self, key: QueueKey, config: &Config) -> QueueSettings {
        match key.point() {
            CongestionPoint::Network(prefix, _) => {
                QueueSettings { prefix_limit: self.networks.get(prefix).copied(), window: None }
            }
            CongestionPoint::Host(host, _) if self.has_windows => QueueSettings {
                prefix_limit: self.networks.find(host).map(|(_, index)| *index),
                window: Some(self.windows.find(host).map_or(config.window, |(_, size)| *size).0),
            },
            _ => QueueSettings { prefix_limit: None, window: None },
        }
    }

    #[inline(always)]
    pub fn key(&self, arrival: &Arrival) -> QueueKey {
        match arrival.egress {
            Some(egress) => QueueKey::named(egress),
            None => self.key_toward(
                arrival.flow.destination,
                (arrival.dscp, arrival.priority),
                arrival.tenant,
            ),
        }
    }

    #[inline(always)]
    fn key_toward(&self, destination: Address, class: (u8, u8), tenant: Tenant) -> QueueKey {
        match self.networks.find(destination) {
            Some((prefix, _)) if !self.has_windows => QueueKey::network(prefix, class, tenant),
            _ => QueueKey::toward(destination, class, tenant),
        }
    }

    /// The queue that `hint` names, which may have any key by now.
    #[inline(always)]
    pub fn hinted(&self, hint: QueueHint) -> Option<&Queue> {
        self.queues.get(usize::from(hint.0))
    }

    /// The queue of `key`, if `hint` names it.
    #[inline(always)]
    pub fn confirm(&mut self, hint: QueueHint, key: &QueueKey) -> Option<(QueueId, &mut Queue)> {
        let queue = self.queues.get_mut(usize::from(hint.0)).filter(|queue| queue.key == *key)?;
        Some((QueueId(hint.0.into()), queue))
    }

    /// Finds the queue of `key`. A correct `hint` saves hashing, and a wrong one is corrected.
    #[inline(always)]
    pub fn find(&self, key: &QueueKey, hint: &mut QueueHint) -> Option<QueueId> {
        match self.hinted(*hint) {
            Some(queue) if queue.key == *key => Some(QueueId(hint.0.into())),
            _ => self.look_up(key).inspect(|id| *hint = QueueHint(id.0 as u16)),
        }
    }

    #[inline(never)]
    fn look_up(&self, key: &QueueKey) -> Option<QueueId> {
        self.ids.get(key).copied()
    }

    #[inline(always)]
    pub fn find_or_add(
        &mut self,
        now: Time,
        key: &QueueKey,
        hint: &mut QueueHint,
        config: &Config,
    ) -> Option<QueueId> {
        self.find(key, hint).or_else(|| self.add(now, *key, config))
    }

    #[cold]
    fn add(&mut self, now: Time, key: QueueKey, config: &Config) -> Option<QueueId> {
        let settings = self.settings_for(key, config);
        let id = if self.queues.len() < config.max_queues {
            self.queues.push(Queue::new(now, key, settings, config));
            self.next.push(NO_QUEUE);
            QueueId(self.queues.len() as u32 - 1)
        } else {
            let id = self.find_idle()?;
            let old = self[id].reuse(Queue::new(now, key, settings, config));
            self.ids.remove(&old);
            self.unchain(id, old);
            id
        };
        self.ids.insert(key, id);
        if key.tenant().is_some() {
            let chain = self.chain_of(key);
            self.next[id.0 as usize] = std::mem::replace(&mut self.chains[chain], id);
        }
        Some(id)
    }

    fn chain_of(&self, key: QueueKey) -> usize {
        self.ids.hasher().hash_one(key.address) as usize & (self.chains.len() - 1)
    }

    /// Takes a queue that had `key` out of its chain, if it is in one.
    fn unchain(&mut self, id: QueueId, key: QueueKey) {
        let (chain, after) = (self.chain_of(key), self.next[id.0 as usize]);
        let before = self.chain(chain).find(|it| self.next[it.0 as usize] == id);
        match before {
            Some(before) => self.next[before.0 as usize] = after,
            None if self.chains[chain] == id => self.chains[chain] = after,
            None => {}
        }
    }

    fn chain(&self, chain: usize) -> impl Iterator<Item = QueueId> {
        let linked = |id: QueueId| (id != NO_QUEUE).then_some(id);
        std::iter::successors(linked(self.chains[chain]), move |id| {
            linked(self.next[id.0 as usize])
        })
    }

    /// Finds a queue to reuse. It checks only 64, so that each of a flood of new destinations costs
    /// little.
    fn find_idle(&mut self) -> Option<QueueId> {
        (0..64).find_map(|_| {
            self.reuse_cursor = (self.reuse_cursor + 1) % self.queues.len();
            (!self.queues[self.reuse_cursor].is_scheduled)
                .then_some(QueueId(self.reuse_cursor as u32))
        })
    }

    /// Notes that `destination` lies behind `egress`, so that its CNPs can find that queue.
    #[inline(always)]
    pub fn associate(&mut self, destination: Address, egress: Egress) {
        self.named[self.slot(destination)] = Some((destination, egress));
    }

    #[inline(always)]
    fn slot(&self, destination: Address) -> usize {
        self.ids.hasher().hash_one(words(destination)) as usize % NAMED_SLOTS
    }

    /// The other tenants that have a queue for the destination of `key`.
    pub fn other_tenants(&self, key: QueueKey) -> impl Iterator<Item = Tenant> {
        let keys = self.chain(self.chain_of(key)).map(|id| self[id].key);
        let tenants =
            keys.filter(move |it| it.has_destination_of(key)).filter_map(QueueKey::tenant);
        tenants.filter(move |tenant| Some(*tenant) != key.tenant())
    }

    /// Calls `visit` with each queue of `destination` that feedback from `tenant` is about.
    ///
    /// A mirror may bring feedback under other tags than the data has. So the feedback goes to the
    /// tenants that are most like its own, and to all of them if none is like it or it has none.
    pub fn each_toward(
        &mut self,
        destination: Address,
        tenant: Option<Tenant>,
        mut visit: impl FnMut(&mut Queue),
    ) {
        let wanted = self.key_toward(destination, (0, 0), Tenant::default());
        let rank = |key: QueueKey| {
            let own = key.tenant().filter(|_| key.has_destination_of(wanted))?;
            Some(tenant.map_or(0, |tenant| likeness(own, tenant)))
        };
        let chain = self.chain_of(wanted);
        let best = self.chain(chain).filter_map(|id| rank(self[id].key)).max();
        let mut id = best.map_or(NO_QUEUE, |_| self.chains[chain]);
        while id != NO_QUEUE {
            if rank(self[id].key) == best {
                visit(&mut self[id]);
            }
            id = self.next[id.0 as usize];
        }
        let named = self.named[self.slot(destination)].filter(|(known, _)| *known == destination);
        if let Some(id) = named.and_then(|(_, egress)| self.look_up(&QueueKey::named(egress))) {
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

/// How many VLANs and VNIs two tenants have in common. Equal tenants rank above all others.
fn likeness(one: Tenant, other: Tenant) -> usize {
    if one == other {
        return usize::MAX;
    }
    let vlans = one.vlans().filter(|id| other.vlans().any(|it| it == *id)).count();
    vlans + usize::from(one.vni().is_some() && one.vni() == other.vni())
}

fn networks(config: &Config) -> PrefixMap<usize> {
    config.prefix_rates.iter().map(|(prefix, _)| *prefix).zip(0..).collect()
}

impl Index<QueueId> for QueueTable {
    type Output = Queue;

    #[inline]
    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id.0 as usize]
    }
}

impl IndexMut<QueueId> for QueueTable {
    #[inline]
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.queues[id.0 as usize]
    }
}
