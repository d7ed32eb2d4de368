//! Holds one shard's packets, applies feedback to their queues, and decides when each one leaves.

mod admit;
mod append;
mod echo;
mod inspect;
mod send;

pub use admit::Located;
pub(crate) use append::AppendLimits;
pub(crate) use send::Sink;

use crate::episode::Recorder;
use crate::flow_hash::{FlowHasher, TenantKey};
use crate::list::Entries;
use crate::order::FlowTable;
use crate::pacer::Pacer;
use crate::packet::{Held, Identity};
use crate::prefix_limit::PrefixLimit;
use crate::receive_rate::ReceiveRate;
use crate::scheduler::Scheduler;
use crate::sent::SentLog;
use crate::table::{QueueHint, QueueId, QueueKey, QueueTable};
use crate::{Config, EchoTotals, Egress, Holdable, Link};
use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use spillway::wire::{Address, Flow, Psn, Tenant};
use std::sync::Arc;

/// The share of the workers' rate that credit reports offer. A switch counts only bytes, but an ACK
/// or a grant costs a worker as much as a full packet, and there can be one ACK for every eight.
const OFFERED: f64 = 0.85;

/// The parts of the fast path.
pub(crate) enum Shortcut {
    Template,
    Append,
    Train,
}

/// The queues of one shard, holding packets of type `P`.
pub struct Reinjector<P> {
    config: Config,
    hasher: FlowHasher,
    link: Arc<Link>,
    pool_frames: usize,
    entries: Entries<Held<P>>,
    table: QueueTable,
    prefix_limits: Box<[PrefixLimit]>,
    flows: FlowTable,
    sent: SentLog,
    scheduler: Scheduler,
    pacer: Pacer,
    receive_rate: ReceiveRate,
    recorder: Recorder,
    held: usize,
    held_frames: usize,
    went_back: u64,
    echo: EchoTotals,
    /// When each flow last added a response to its destination's queue, indexed by the flow's hash.
    responses: Box<[Time]>,
    /// When the queues are next checked for expired packets, and the queue at which that resumes.
    sweep: (Time, usize),
    /// The position of the queue at which `evacuate` resumes.
    evacuating: usize,
    /// Tests turn the shortcuts off, to check that they change no result.
    #[cfg(test)]
    pub(crate) avoids_shortcuts: bool,
    /// The packets that have taken each [`Shortcut`].
    #[cfg(test)]
    pub(crate) shortcuts_taken: [usize; 3],
}

impl<P: Holdable> Reinjector<P> {
    /// A shard that sends on `link`, and may come to hold all of a pool of `pool_frames`.
    pub fn new(config: Config, link: Arc<Link>, pool_frames: usize) -> Self {
        Self {
            entries: Entries::with_capacity(pool_frames, 2 * config.max_queues),
            table: QueueTable::new(&config),
            prefix_limits: PrefixLimit::all(&config, link.rate()),
            flows: FlowTable::new(pool_frames, config.max_queues),
            sent: SentLog::new(),
            scheduler: Scheduler::new(config.max_queues, &link),
            pacer: Pacer::new(&link),
            receive_rate: ReceiveRate::default(),
            recorder: Recorder::new(&config),
            held: 0,
            held_frames: 0,
            went_back: 0,
            echo: EchoTotals::default(),
            responses: vec![Time::ZERO; echo::RESPONSE_SLOTS].into(),
            sweep: (Time::ZERO, 0),
            evacuating: 0,
            #[cfg(test)]
            avoids_shortcuts: false,
            #[cfg(test)]
            shortcuts_taken: [0; 3],
            hasher: FlowHasher::new(config.seed),
            config,
            link,
            pool_frames,
        }
    }

    /// Applies `config` and the link's present rate, and keeps every packet. `feedback`,
    /// `max_queues` and `seed` stay as they were.
    ///
    /// Held packets stay in their queues. So when a prefix comes or goes, later packets for its
    /// hosts join other queues, and may overtake them.
    pub fn reconfigure(&mut self, now: Time, config: &Config) {
        let Config { feedback, max_queues, seed, .. } = self.config;
        self.config = Config { feedback, max_queues, seed, ..config.clone() };
        self.prefix_limits = PrefixLimit::all(config, self.link.rate());
        self.pacer = Pacer::new(&self.link);
        self.table.reconfigure(config);
        self.scheduler.reconfigure(&self.link);
        self.recorder.reconfigure(now, config, &mut self.table);
        self.sweep.0 = now;
    }

    /// How many packets it holds.
    pub fn held(&self) -> usize {
        self.held
    }

    /// How many frames they take up.
    pub fn held_frames(&self) -> usize {
        self.held_frames
    }

    /// How often a sender has been seen to resend packets that were waiting for a full port.
    pub fn went_back(&self) -> u64 {
        self.went_back
    }

    /// `source` sent a CNP, so the path to it is congested. A CNP travels in its own traffic class
    /// and does not say which class is congested, so every queue toward that host slows.
    pub fn handle_cnp(&mut self, now: Time, source: Address) {
        self.handle_cnp_of(now, source, None);
    }

    /// As [`Self::handle_cnp`], for a CNP that may have come from one tenant.
    pub(crate) fn handle_cnp_of(&mut self, now: Time, source: Address, tenant: Option<Tenant>) {
        self.table.each_toward(source, tenant, |queue| queue.rate_limits().cnp.on_cnp(now));
    }

    /// The switch has marked a packet for `destination`, so the queue toward it is filling.
    /// `packet` is its flow and PSN, if it is RoCEv2.
    pub fn handle_mark(&mut self, now: Time, destination: Address, packet: Option<(Flow, Psn)>) {
        self.handle_mark_of(now, destination, None, packet);
    }

    /// As [`Self::handle_mark`], for a mark that may have come from one tenant.
    pub(crate) fn handle_mark_of(
        &mut self,
        now: Time,
        destination: Address,
        tenant: Option<Tenant>,
        packet: Option<(Flow, Psn)>,
    ) {
        self.table.each_toward(destination, tenant, |queue| {
            let key = self.hasher.key_of(queue.key.tenant().or(tenant).unwrap_or_default());
            let identity =
                |(flow, psn)| Identity { flow: self.hasher.hash(flow, key), psn, icrc: [0; 4] };
            let sent = packet.map(identity).and_then(|identity| self.sent.time_of(identity));
            queue.rate_limits().marks.on_mark(now, sent, &self.config)
        });
    }

    /// The address to hash when choosing the shard for `destination`. Destinations that share a
    /// prefix rate must share a shard, so they all give their prefix's address.
    #[inline]
    pub fn representative(&self, destination: Address) -> Address {
        self.table.networks.find(destination).map_or(destination, |(prefix, _)| prefix.address)
    }

    /// Takes in a grant from `switch`. Returns the report that answers it, unless it is stale.
    pub fn handle_grant(&mut self, now: Time, switch: Address, grant: &Grant) -> Option<Report> {
        let key = QueueKey::named(Egress { switch, queue: grant.queue });
        let id = self.table.find_or_add(now, &key, &mut QueueHint::default(), &self.config)?;
        self.scheduler.recheck(id, &mut self.table);
        let queue = &mut self.table[id];
        let sent = queue.rate_limits().credit.as_mut()?.on_grant(now, grant)?;
        Some(Report {
            queue: grant.queue,
            epoch: grant.epoch,
            sent,
            wanted: sent.saturating_add(queue.bytes),
            is_closed: false,
            spare_bps: 0,
        })
    }

    /// The spare capacity for a credit report: the bits a second that the port could carry on top
    /// of what it has lately received. `received` is this shard's total of bytes received so far,
    /// and `shards` is the number of shards on the port.
    pub fn spare_bps(&mut self, now: Time, received: u64, shards: usize) -> u64 {
        let link = self.link.rate().bps();
        let cores =
            self.config.shard_rate.map_or(link, |it| it.times(OFFERED * shards as f64).bps());
        link.min(cores).saturating_sub(self.receive_rate.bps(now, received, &self.link))
    }

    /// Gives up every held packet.
    pub fn abandon(&mut self, now: Time, mut give_up: impl FnMut(P)) {
        self.evacuate(now, usize::MAX, |packet, _| give_up(packet));
    }

    /// Passes up to `most` held packets to `take`, each queue's in order, with their arrival times.
    pub fn evacuate(&mut self, now: Time, most: usize, mut take: impl FnMut(P, Time)) {
        self.evacuate_with_tenants(now, most, |packet, arrived, _| take(packet, arrived));
    }

    /// As [`Self::evacuate`], with each packet's tenant if its queue has one.
    pub(crate) fn evacuate_with_tenants(
        &mut self,
        now: Time,
        most: usize,
        mut take: impl FnMut(P, Time, Option<Tenant>),
    ) {
        let rest = self.held.saturating_sub(most);
        while self.held > rest {
            let Some(id) = self.table.nth(self.evacuating) else {
                self.evacuating = 0;
                continue;
            };
            match self.pop_older(now, id, Time::NEVER) {
                Some((packet, arrived)) => take(packet, arrived, self.table[id].key.tenant()),
                None => self.evacuating += 1,
            }
        }
    }

    /// Takes a queue's next packet out of turn, if it arrived before `cutoff`.
    fn pop_older(&mut self, now: Time, id: QueueId, cutoff: Time) -> Option<(P, Time)> {
        let (bytes, queue) = (self.table[id].bytes, &mut self.table[id]);
        let (packet, arrived) = queue.pop_expired(now, cutoff, &mut self.entries)?;
        self.held -= 1;
        self.held_frames -= packet.frames();
        self.recorder.on_left(now, queue, bytes, arrived);
        Some((packet, arrived))
    }

    /// Whether to use header templates, [`Self::admit_next`] and trains.
    #[inline(always)]
    pub(crate) fn takes_shortcuts(&self) -> bool {
        #[cfg(test)]
        if self.avoids_shortcuts {
            return false;
        }
        true
    }

    /// Lets tests see that the shortcuts are taken.
    #[inline(always)]
    pub(crate) fn note_shortcut(&mut self, _shortcut: Shortcut, _packets: usize) {
        #[cfg(test)]
        {
            self.shortcuts_taken[_shortcut as usize] += _packets;
        }
    }

    #[inline(always)]
    pub(crate) fn key_of(&self, tenant: Tenant) -> TenantKey {
        self.hasher.key_of(tenant)
    }

    #[inline(always)]
    pub(crate) fn hash(&self, flow: Flow, tenant: TenantKey) -> u32 {
        self.hasher.hash(flow, tenant)
    }
}
