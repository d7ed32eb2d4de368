//! One shard's held packets: admitting them, and letting them go.

use crate::limits::Limit;
use crate::list::Entries;
use crate::order::{Flows, Place, holds_copy};
use crate::pacer::Pacer;
use crate::packet::{Held, Identity};
use crate::queue::Queue;
use crate::scheduler::Scheduler;
use crate::sent::Sent;
use crate::table::{Key, QueueId, Table};
use crate::{Arrival, Bounce, Config, Departure, Egress, Feedback, Link, Load, Refusal};
use foldhash::fast::FixedState;
use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use spillway::wire::{Address, Flow, Psn};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

/// A queue may hold this many frames for each one that is free. One congested destination thus
/// stops at eight ninths of the pool, which leaves room for the next.
const SHARE_OF_SPARE: usize = 8;
/// With less than one frame in this many free, a refusal is put down to the pool, not the queue.
const NEARLY_FULL: usize = 64;
/// How long a destination is shed for: past its senders' recovery, even one that takes a timeout.
const SHED_FOR: Duration = Duration::from_secs(1);
/// The most steps that one call spends on expiry, so that it never holds up receiving.
const EXPIRY_BUDGET: usize = 1024;

/// The queues of one shard, holding packets of type `P`.
pub struct Reinjector<P> {
    config: Config,
    link: Arc<Link>,
    pool_frames: usize,
    entries: Entries<Held<P>>,
    table: Table,
    limits: Box<[Limit]>,
    flows: Flows,
    sent: Sent,
    scheduler: Scheduler,
    pacer: Pacer,
    held: usize,
    held_frames: usize,
    went_back: u64,
    /// When the queues are next checked for expired packets, and the queue to go on from.
    sweep: (Time, usize),
}

impl<P: Load> Reinjector<P> {
    /// A shard that sends on `link`, and may come to hold all of a pool of `pool_frames`.
    pub fn new(config: Config, link: Arc<Link>, pool_frames: usize) -> Self {
        Self {
            entries: Entries::with_capacity(pool_frames),
            table: Table::new(&config),
            limits: Limit::all(&config, link.rate()),
            flows: Flows::new(),
            sent: Sent::new(),
            scheduler: Scheduler::new(config.max_queues),
            pacer: Pacer::new(&link),
            held: 0,
            held_frames: 0,
            went_back: 0,
            sweep: (Time::ZERO, 0),
            config,
            link,
            pool_frames,
        }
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

    /// Whether the packet should be marked with ECN, for the length of the queue that it will join.
    #[inline]
    pub fn should_mark(&mut self, arrival: &Arrival) -> bool {
        let Some(thresholds) = self.config.ecn else { return false };
        self.table.find(self.table.key(arrival)).is_some_and(|id| {
            let queue = &mut self.table[id];
            queue.marker.should_mark(thresholds, queue.bytes)
        })
    }

    /// Whether `arrival` is a packet that this shard sent. Pass the answer on to [`Self::hold`].
    ///
    /// A sender's retransmission can be the same byte for byte, but it comes with the TTL that the
    /// original had. So a lower TTL proves a bounce. The same TTL counts only shortly after
    /// sending, and only where bounces are expected and have not been seen to pass a router.
    #[inline]
    pub fn recognise(&mut self, now: Time, arrival: &Arrival) -> Option<Bounce> {
        let identity = self.identify(arrival);
        self.sent.take(identity, |departure| {
            let age = now - departure.sent;
            let queue = self.table.find(self.table.key(arrival)).map(|id| &mut self.table[id]);
            if arrival.ttl < departure.ttl() {
                queue.into_iter().for_each(|queue| queue.is_routed = true);
                return age <= self.config.max_hold;
            }
            arrival.ttl == departure.ttl()
                && age <= self.config.bounce_window
                && self.config.feedback.expects_bounces()
                && queue.is_none_or(|queue| !queue.is_routed && queue.live_credit(now).is_none())
        })
    }

    /// Takes `packet` in, or gives it back with the reason. No held packet ever makes way for it.
    /// `spare` is the number of free frames in the pool.
    #[inline]
    pub fn hold(
        &mut self,
        now: Time,
        packet: P,
        arrival: &Arrival,
        bounce: Option<Bounce>,
        spare: usize,
    ) -> Result<(), (P, Refusal)> {
        let id = match self.admit(now, &packet, arrival, bounce.as_ref(), spare) {
            Ok(id) => id,
            Err(refusal) => return Err((packet, refusal)),
        };
        self.held += 1;
        self.held_frames += packet.frames();
        let held = Held {
            packet,
            identity: self.identify(arrival),
            arrived: now,
            ticket: 0,
            step: 0,
            ip_len: arrival.ip_len,
            ttl: arrival.ttl,
            has_bounced: false,
        };
        match bounce {
            Some(bounce @ Bounce { arrived, ticket, .. }) => {
                let held = Held { arrived, ticket, ttl: bounce.ttl(), has_bounced: true, ..held };
                self.table[id].push_bounced(held, &mut self.entries);
            }
            None => self.hold_fresh(now, id, held, arrival),
        }
        let queue = &mut self.table[id];
        if !queue.is_scheduled {
            queue.priority = usize::from(arrival.priority);
            self.scheduler.add(id, &mut self.table);
        }
        Ok(())
    }

    #[inline]
    fn hold_fresh(&mut self, now: Time, id: QueueId, held: Held<P>, arrival: &Arrival) {
        let place = match arrival.egress {
            // A detour brings whole flows in the order to keep, resends and all.
            Some(egress) => {
                self.table.associate(arrival.flow.destination, egress);
                Place::default()
            }
            // So does steering.
            None if arrival.is_unnumbered || self.config.feedback == Feedback::Steered => {
                Place::default()
            }
            None => self.flows.place(now, held.identity, &self.table[id].fresh, &mut self.entries),
        };
        let queue = &mut self.table[id];
        // The receiver has asked again for what was held, so it discards what overtakes a gap. On a
        // full port each packet reinjected now would push out a resent one, and open a new gap.
        // A capture that is replayed in a loop looks like both the bounces and the resends, so
        // one of the two must be beyond doubt: by its lower TTL, or by being no exact copy.
        let is_copy = || {
            self.sent.has(held.identity) || holds_copy(held.identity, &queue.fresh, &self.entries)
        };
        if place.is_resend && queue.is_contended() && (queue.is_routed || !is_copy()) {
            self.went_back += 1;
            queue.sheds_until = if self.config.shed { now + SHED_FOR } else { Time::ZERO };
        }
        queue.push_fresh(Held { step: place.step, ..held }, place.before, &mut self.entries);
    }

    /// Finds the packet's queue, tells its controller, and checks that there is room.
    #[inline]
    fn admit(
        &mut self,
        now: Time,
        packet: &P,
        arrival: &Arrival,
        bounce: Option<&Bounce>,
        spare: usize,
    ) -> Result<QueueId, Refusal> {
        let id = self.table.find_or_add(now, self.table.key(arrival), &self.config);
        let id = id.ok_or(Refusal::TooManyQueues)?;
        let queue = &mut self.table[id];
        match bounce {
            Some(bounce) => queue.on_bounce(now, bounce, &self.config),
            None => queue.on_deflected(now, &self.config),
        }
        // A bounce had its place in the queue before, and is the packet that the receiver needs next.
        let (frames, spare) = match bounce {
            Some(_) => (1, spare),
            None => (
                queue.frames + packet.frames(),
                spare.saturating_sub(bounce_reserve(self.pool_frames)),
            ),
        };
        match frames <= spare * SHARE_OF_SPARE {
            true => Ok(id),
            false if spare * NEARLY_FULL < self.pool_frames => Err(Refusal::PoolFull),
            false => Err(Refusal::OverShare),
        }
    }

    /// `source` sent a CNP, so the path to it is congested. A CNP has a traffic class of its own,
    /// so every queue toward that host slows.
    pub fn handle_cnp(&mut self, now: Time, source: Address) {
        self.table.each_toward(source, |queue| queue.on_cnp(now));
    }

    /// The switch has marked a packet for `destination`, so the queue toward it is filling.
    /// `packet` is its flow and PSN, if it is RoCEv2.
    pub fn handle_mark(&mut self, now: Time, destination: Address, packet: Option<(Flow, Psn)>) {
        let identity = |(flow, psn)| Identity { flow: self.hash(flow), psn, icrc: [0; 4] };
        let sent = packet.and_then(|packet| self.sent.time_of(identity(packet)));
        self.table.each_toward(destination, |queue| queue.marks.on_mark(now, sent, &self.config));
    }

    /// What stands for `destination` when shards divide the work: destinations that share a rate
    /// must share a shard.
    #[inline]
    pub fn representative(&self, destination: Address) -> Address {
        self.table.networks.find(destination).map_or(destination, |(prefix, _)| prefix.address)
    }

    /// Takes in a grant from `switch`. Returns the report that answers it.
    pub fn handle_grant(&mut self, now: Time, switch: Address, grant: &Grant) -> Option<Report> {
        let key = Key::Named(Egress { switch, queue: grant.queue });
        let id = self.table.find_or_add(now, key, &self.config)?;
        self.scheduler.feed(id, &mut self.table);
        let queue = &mut self.table[id];
        let sent = queue.credit.as_mut()?.on_grant(now, grant)?;
        Some(Report {
            queue: grant.queue,
            epoch: grant.epoch,
            sent,
            wanted: sent.saturating_add(queue.bytes),
        })
    }

    /// Passes to `depart` the packets that have expired, and up to `room` that may leave now.
    #[inline]
    pub fn poll(&mut self, now: Time, mut room: usize, mut depart: impl FnMut(Departure<P>)) {
        let cutoff = now - self.config.max_hold;
        let mut budget = EXPIRY_BUDGET;
        if self.held > 0 && self.sweep.0 <= now {
            self.sweep(now, cutoff, &mut depart);
        }
        self.scheduler.wake(now, &self.link);
        while room > 0 && budget > 0 {
            let gate = |queue: &Queue| queue.gate(now, &self.entries);
            let Some(id) = self.scheduler.next(now, &mut self.table, &self.link, gate) else {
                return self.pacer.on_idle();
            };
            if self.pacer.ready_at() > now {
                return;
            }
            let queue = &mut self.table[id];
            let held =
                queue.pop(now, &mut self.entries).expect("its turn came, so it has a packet");
            self.held -= 1;
            self.held_frames -= held.packet.frames();
            if held.arrived < cutoff || now < queue.sheds_until {
                budget -= 1;
                let fate =
                    if held.arrived < cutoff { Departure::Expired } else { Departure::Superseded };
                depart(fate(held.packet));
                continue;
            }
            let len = held.packet.wire_len() as u64;
            let mut full = self.link.rate();
            if let Key::Network(network, ..) = queue.key {
                let limit = &mut self.limits[network as usize];
                (queue.limited_until, full) = (limit.book(now, len), limit.rate);
            }
            queue.on_sent(now, len, held.ip_len, full);
            self.pacer.on_sent(now, len, &self.link);
            self.sent.record(now, &held);
            room -= 1;
            depart(Departure::Reinject(held.packet, now - held.arrived));
        }
    }

    /// Frees the expired packets of queues that are not sending, and looks for silent switches.
    fn sweep(&mut self, now: Time, cutoff: Time, depart: &mut impl FnMut(Departure<P>)) {
        for _ in 0..EXPIRY_BUDGET {
            let Some(id) = self.table.nth(self.sweep.1) else {
                let interval = (self.config.max_hold / 32).min(self.config.grant_timeout / 4);
                let interval =
                    interval.clamp(Duration::from_micros(100), Duration::from_millis(50));
                self.sweep = (now + interval, 0);
                return;
            };
            let Some(packet) = self.table[id].pop_expired(now, cutoff, &mut self.entries) else {
                self.scheduler.feed(id, &mut self.table);
                self.sweep.1 += 1;
                continue;
            };
            self.held -= 1;
            self.held_frames -= packet.frames();
            depart(Departure::Expired(packet));
        }
    }

    /// When [`Self::poll`] next has something to do, unless an arrival or feedback comes first.
    /// `can_send` says whether the caller will offer it any room.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        if self.held == 0 {
            return Time::NEVER;
        }
        let next_send = match self.scheduler.is_busy() {
            _ if !can_send => Time::NEVER,
            true => self.pacer.ready_at(),
            false => self.scheduler.next_wake(&self.link),
        };
        next_send.min(self.sweep.0)
    }

    /// Gives up every held packet.
    pub fn abandon(&mut self, now: Time, mut give_up: impl FnMut(P)) {
        let mut position = 0;
        while let Some(id) = self.table.nth(position) {
            std::iter::from_fn(|| self.table[id].pop(now, &mut self.entries))
                .for_each(|held| give_up(held.packet));
            position += 1;
        }
        (self.held, self.held_frames) = (0, 0);
    }

    #[inline]
    fn identify(&self, arrival: &Arrival) -> Identity {
        Identity { flow: self.hash(arrival.flow), psn: arrival.psn, icrc: arrival.icrc }
    }

    #[inline]
    fn hash(&self, flow: Flow) -> u32 {
        let hash = FixedState::with_seed(self.config.seed).hash_one(flow);
        (hash >> 32 ^ hash) as u32
    }
}

/// The frames that only bounces may take, so that new packets cannot crowd out accepted ones.
#[inline]
fn bounce_reserve(pool_frames: usize) -> usize {
    pool_frames / 128 + spillway::port::BATCH
}
