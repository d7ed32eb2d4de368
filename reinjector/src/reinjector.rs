//! One shard's held packets: admitting them, and letting them go.

use crate::list::Entries;
use crate::order::{Flows, WENT_BACK};
use crate::pacer::Pacer;
use crate::packet::{Held, Identity};
use crate::scheduler::Scheduler;
use crate::sent::Sent;
use crate::table::{Key, QueueId, Table};
use crate::{Arrival, Bounce, Config, Departure, Feedback, Link, Load, Refusal};
use foldhash::fast::FixedState;
use spillway::units::Time;
use spillway::wire::Address;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

/// A queue may hold this many frames for each one that is free. One congested destination thus
/// stops at eight ninths of the pool, and there is always some room for the next.
const SHARE_OF_SPARE: usize = 8;
/// With less than one frame in this many free, a refusal is put down to the pool, not the queue.
const NEARLY_FULL: usize = 64;
/// The most steps that one call spends on expiry, so that it never holds up receiving.
const EXPIRY_BUDGET: usize = 1024;

/// The queues of one shard, holding packets of type `P`.
pub struct Reinjector<P> {
    config: Config,
    link: Arc<Link>,
    pool_frames: usize,
    entries: Entries<Held<P>>,
    table: Table,
    flows: Flows,
    sent: Sent,
    scheduler: Scheduler,
    pacer: Pacer,
    held: usize,
    held_frames: usize,
    /// When the queues are next checked for expired packets, and the queue to go on from.
    sweep: (Time, usize),
}

impl<P: Load> Reinjector<P> {
    /// A shard that sends on `link`, and may come to hold all of a pool of `pool_frames`.
    pub fn new(config: Config, link: Arc<Link>, pool_frames: usize) -> Self {
        Self {
            entries: Entries::with_capacity(pool_frames),
            table: Table::new(&config),
            flows: Flows::new(),
            sent: Sent::new(),
            scheduler: Scheduler::new(config.max_queues),
            pacer: Pacer::new(&link),
            held: 0,
            held_frames: 0,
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
            let queue = self.table.find(key(arrival)).map(|id| &mut self.table[id]);
            if arrival.ttl < departure.ttl() {
                queue.into_iter().for_each(|queue| queue.is_routed = true);
                return age <= self.config.max_hold;
            }
            arrival.ttl == departure.ttl()
                && age <= self.config.bounce_window
                && self.config.feedback != Feedback::None
                && queue.is_none_or(|queue| !queue.is_routed)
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
        let identity = self.identify(arrival);
        let (ttl, step) = (arrival.ttl, WENT_BACK);
        let held =
            Held { packet, identity, arrived: now, ticket: 0, step, ttl, has_bounced: false };
        let queue = &mut self.table[id];
        match bounce {
            Some(bounce @ Bounce { arrived, ticket, .. }) => {
                let held = Held { arrived, ticket, ttl: bounce.ttl(), has_bounced: true, ..held };
                queue.push_bounced(held, &mut self.entries);
            }
            None if arrival.is_unnumbered => queue.push_fresh(held, None, &mut self.entries),
            None => {
                let (before, step) = self.flows.place(identity, &queue.fresh, &mut self.entries);
                queue.push_fresh(Held { step, ..held }, before, &mut self.entries);
            }
        }
        if !queue.is_scheduled {
            queue.priority = arrival.priority.into();
            self.scheduler.add(id, &mut self.table);
        }
        Ok(())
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
        let id = self.table.find(key(arrival));
        let id = id.or_else(|| self.table.add(now, key(arrival), &self.config));
        let id = id.ok_or(Refusal::TooManyQueues)?;
        let queue = &mut self.table[id];
        match bounce {
            Some(bounce) => queue.on_bounce(now, bounce, &self.config),
            None => queue.on_deflected(now, &self.config),
        }
        // A bounce had its place in the queue before, and is the packet that the receiver needs next.
        let frames = if bounce.is_some() { 1 } else { queue.frames + packet.frames() };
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
            let Some(id) = self.scheduler.next(now, &mut self.table, &self.link) else {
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
            if held.arrived < cutoff {
                budget -= 1;
                depart(Departure::Expired(held.packet));
                continue;
            }
            let len = held.packet.wire_len() as u64;
            queue.on_sent(now, len, self.link.rate());
            self.pacer.on_sent(now, len, &self.link);
            self.sent.record(now, &held);
            room -= 1;
            depart(Departure::Reinject(held.packet, now - held.arrived));
        }
    }

    /// Frees the expired packets of queues that are not sending.
    fn sweep(&mut self, now: Time, cutoff: Time, depart: &mut impl FnMut(Departure<P>)) {
        for _ in 0..EXPIRY_BUDGET {
            let Some(queue) = self.table.nth_mut(self.sweep.1) else {
                let interval = self.config.max_hold / 32;
                let interval =
                    interval.clamp(Duration::from_micros(100), Duration::from_millis(50));
                self.sweep = (now + interval, 0);
                return;
            };
            let Some(packet) = queue.pop_expired(now, cutoff, &mut self.entries) else {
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
        while let Some(queue) = self.table.nth_mut(position) {
            std::iter::from_fn(|| queue.pop(now, &mut self.entries))
                .for_each(|held| give_up(held.packet));
            position += 1;
        }
        (self.held, self.held_frames) = (0, 0);
    }

    #[inline]
    fn identify(&self, arrival: &Arrival) -> Identity {
        let flow = FixedState::with_seed(self.config.seed).hash_one(arrival.flow);
        Identity { flow: (flow >> 32 ^ flow) as u32, psn: arrival.psn, icrc: arrival.icrc }
    }
}

#[inline]
fn key(arrival: &Arrival) -> Key {
    Key { destination: arrival.flow.destination, dscp: arrival.dscp }
}
