//! Holds one shard's packets, applies feedback to their queues, and decides when each one leaves.

mod admit;
mod echo;
mod inspect;

pub use admit::Located;

use crate::control::EchoAction;
use crate::episode::{Loss, Recorder};
use crate::list::Entries;
use crate::order::FlowTable;
use crate::pacer::Pacer;
use crate::packet::{Held, Identity};
use crate::prefix_limit::PrefixLimit;
use crate::queue::SendState;
use crate::receive_rate::ReceiveRate;
use crate::scheduler::Scheduler;
use crate::sent::SentLog;
use crate::table::{QueueHint, QueueId, QueueKey, QueueTable};
use crate::{Config, Departure, EchoTotals, Egress, Holdable, Link, Output};
use spillway::hash::{Keyed, keyed};
use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use spillway::wire::{Address, Flow, Psn};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

/// The most steps that one call spends on expiry, so that it never holds up receiving.
const EXPIRY_BUDGET: usize = 1024;

/// The queues of one shard, holding packets of type `P`.
pub struct Reinjector<P> {
    config: Config,
    hasher: Keyed,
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
}

impl<P: Holdable> Reinjector<P> {
    /// A shard that sends on `link`, and may come to hold all of a pool of `pool_frames`.
    pub fn new(config: Config, link: Arc<Link>, pool_frames: usize) -> Self {
        Self {
            entries: Entries::with_capacity(pool_frames, 2 * config.max_queues),
            table: QueueTable::new(&config),
            prefix_limits: PrefixLimit::all(&config, link.rate()),
            flows: FlowTable::new(pool_frames),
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
            hasher: keyed(config.seed),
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
        self.table.each_toward(source, |queue| queue.rate_limits().cnp.on_cnp(now));
    }

    /// The switch has marked a packet for `destination`, so the queue toward it is filling.
    /// `packet` is its flow and PSN, if it is RoCEv2.
    pub fn handle_mark(&mut self, now: Time, destination: Address, packet: Option<(Flow, Psn)>) {
        let identity = |(flow, psn)| Identity { flow: self.hash(flow), psn, icrc: [0; 4] };
        let sent = packet.map(identity).and_then(|identity| self.sent.time_of(identity));
        self.table.each_toward(destination, |queue| {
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
        })
    }

    /// The spare capacity for a credit report: the bits a second that the port could carry on top
    /// of what it has lately received. `received` is this shard's total of bytes received so far,
    /// and `shards` is the number of shards on the port.
    pub fn spare_bps(&mut self, now: Time, received: u64, shards: usize) -> u64 {
        let link = self.link.rate().bps();
        let cores =
            self.config.shard_rate.map_or(link, |it| it.bps().saturating_mul(shards as u64));
        link.min(cores).saturating_sub(self.receive_rate.bps(now, received, &self.link))
    }

    /// Passes to `depart` the packets that have expired, and up to `room` that may leave now.
    /// Markers are left out, so [`Feedback::Echo`](crate::Feedback::Echo) needs
    /// [`Self::poll_with_markers`] instead.
    #[inline]
    pub fn poll(&mut self, now: Time, room: usize, mut depart: impl FnMut(Departure<P>)) {
        self.poll_with_markers(now, room, |output| {
            if let Output::Departure(departure) = output {
                depart(departure);
            }
        });
    }

    /// As [`Self::poll`], with the markers in their places among the packets. Each marker counts
    /// against `room`.
    #[inline]
    pub fn poll_with_markers(
        &mut self,
        now: Time,
        mut room: usize,
        mut emit: impl FnMut(Output<'_, P>),
    ) {
        let cutoff = now - self.config.max_hold;
        let mut budget = EXPIRY_BUDGET;
        self.recorder.on_poll(now, &self.link, room == 0);
        if self.held > 0 && self.sweep.0 <= now {
            self.sweep(now, cutoff, &mut |departure| emit(Output::Departure(departure)));
        }
        self.scheduler.wake(now, &mut self.table, &self.link);
        while room > 0 && budget > 0 {
            let Some(id) = self.scheduler.next(now, &mut self.table, &self.link, &self.entries)
            else {
                return self.pacer.on_idle();
            };
            let (queue, link) = (&mut self.table[id], &*self.link);
            if self.pacer.ready_at() > now {
                return;
            }
            let (mut oldest, bytes, mut action) = (now, queue.bytes, EchoAction::Data);
            loop {
                // The entry is read in place, and only the packet's handle is moved out.
                let held = queue.next(&self.entries).expect("its turn came, so it has a packet");
                let (arrived, ip_len) = (held.arrived, held.ip_len);
                oldest = oldest.min(arrived);

                let is_dropped = arrived < cutoff || queue.is_shedding(now);
                if !is_dropped {
                    action = queue.next_action(now, held);
                    if action != EchoAction::Data {
                        break;
                    }
                    self.sent.record(now, held);
                }
                let packet = queue.pop(now, &mut self.entries).expect("it is still there");
                self.held -= 1;
                self.held_frames -= packet.frames();
                if is_dropped {
                    budget -= 1;
                    let (loss, departure) = match arrived < cutoff {
                        true => (Loss::Expired, Departure::Expired(packet)),
                        false => (Loss::Superseded, Departure::Superseded(packet)),
                    };
                    self.recorder.on_lost(queue, loss);
                    emit(Output::Departure(departure));
                    break;
                }
                let len = packet.wire_len() as u64;
                queue.on_sent(now, len, ip_len, link.rate(), &mut self.prefix_limits);
                self.pacer.on_sent(now, len, link);
                room -= 1;
                emit(Output::Departure(Departure::Reinject(packet, now - arrived)));
                let is_open = || {
                    let state = queue.send_state(now, &self.entries);
                    matches!(state, SendState::ReadyAt(at) if at <= now)
                };
                if room == 0 || queue.deficit <= 0 || self.pacer.ready_at() > now || !is_open() {
                    break;
                }
            }
            self.recorder.on_left(now, queue, bytes, oldest);
            if action != EchoAction::Data {
                self.send_marker(now, id, action, &mut emit);
                room -= 1;
            }
        }
    }

    /// Frees the expired packets of queues that are not sending. It also has the scheduler recheck
    /// each queue that waits for feedback, which is how a grant timeout takes effect.
    fn sweep(&mut self, now: Time, cutoff: Time, depart: &mut impl FnMut(Departure<P>)) {
        for _ in 0..EXPIRY_BUDGET {
            let Some(id) = self.table.nth(self.sweep.1) else {
                let interval = (self.config.max_hold / 32).min(self.config.grant_timeout / 4);
                let interval =
                    interval.clamp(Duration::from_micros(100), Duration::from_millis(50));
                self.sweep = (now + interval, 0);
                return;
            };
            let Some((packet, _)) = self.pop_older(now, id, cutoff) else {
                self.scheduler.recheck(id, &mut self.table);
                self.sweep.1 += 1;
                continue;
            };
            self.recorder.on_lost(&self.table[id], Loss::Expired);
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
        self.evacuate(now, usize::MAX, |packet, _| give_up(packet));
    }

    /// Passes up to `most` held packets to `take`, each queue's in order, with their arrival times.
    pub fn evacuate(&mut self, now: Time, most: usize, mut take: impl FnMut(P, Time)) {
        let rest = self.held.saturating_sub(most);
        while self.held > rest {
            let Some(id) = self.table.nth(self.evacuating) else {
                self.evacuating = 0;
                continue;
            };
            match self.pop_older(now, id, Time::NEVER) {
                Some((packet, arrived)) => take(packet, arrived),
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

    #[inline]
    fn hash(&self, flow: Flow) -> u32 {
        let hash = self.hasher.hash_one(flow);
        (hash >> 32 ^ hash) as u32
    }
}
