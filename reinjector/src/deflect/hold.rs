//! Puts deflected packets in their queues: recognises bounces, and restores each flow's order.

use super::order::{self, FIRST_SEEN, NO_GAP};
use super::sent::{Record, SentLog};
use crate::accounts::Accounts;
use crate::classify::FlowHasher;
use crate::config::Config;
use crate::counters::DropReason;
use crate::queue::{
    Arrival, FlowEntry, FlowTable, Identity, Index, QueueId, QueueKey, Queues, Role, Room, Stamp,
    edit_ip_header, roce_of,
};
use spillway::hash::{Keyed, keyed};
use spillway::sys::with_wide_vectors;
use spillway::units::Time;
use spillway::wire::{Address, Psn, icrc};
use std::hash::BuildHasher;
use std::time::Duration;

/// A lower PSN counts as a resend only if the flow was seen within this time. A flow that advances
/// by half of the PSN space also seems to have gone back, but even at 400 Gbit/s that takes longer.
const RECENT: Duration = Duration::from_millis(250);
/// The most queues of other tenants that are asked whether they sent a packet.
const MAX_TENANTS: usize = 16;
const NAMED_SLOTS: usize = 4096;

/// The PSN of a flow's last packet, and its highest so far, which stays when the sender goes back.
#[derive(Clone, Copy, Default)]
struct Progress {
    last: Psn,
    highest: Psn,
}

pub(crate) struct Deflected {
    flows: FlowTable<Progress>,
    pub sent: SentLog,
    /// The named queue that each recent host's packets went to, indexed by the host's hash.
    named: Box<[Option<(Address, QueueId)>]>,
    hashers: (FlowHasher, Keyed),
}

impl Deflected {
    pub fn new(config: &Config, pool_frames: usize) -> Self {
        Self {
            flows: FlowTable::new(pool_frames, config.max_queues),
            sent: SentLog::new(),
            named: vec![None; NAMED_SLOTS].into(),
            hashers: (FlowHasher::new(config.seed), keyed(config.seed)),
        }
    }

    /// Takes all the packets of `batch`.
    #[inline(never)]
    pub fn hold(
        &mut self,
        batch: &mut [Arrival],
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) {
        queues.prefetch::<Stamp, _>(batch, &mut self.flows);
        with_wide_vectors(
            #[inline(always)]
            || self.hold_each(batch, queues, room, accounts),
        );
    }

    #[inline(always)]
    fn hold_each(
        &mut self,
        batch: &mut [Arrival],
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) {
        let mut bytes = 0;
        for arrival in &mut *batch {
            bytes += arrival.packet.wire_len() as u64;
            // A packet whose PSN is higher than all that its flow has brought cannot have been sent yet.
            match self.flows.get(arrival.flow) {
                Some(entry)
                    if arrival.psn.since(entry.state.highest) > 0
                        && arrival.role != Role::Acknowledge
                        && queues.table.is(entry.queue, &arrival.key) =>
                {
                    let place = (step(entry, arrival), None);
                    entry.state = Progress { last: arrival.psn, highest: arrival.psn };
                    entry.touch(room.now);
                    hold_new(entry.queue, arrival, place, queues, room, accounts);
                }
                _ => self.hold_doubtful(arrival, queues, room, accounts),
            }
        }
        accounts.on_received(batch.len(), bytes);
    }

    /// Holds a packet that may be a bounce, a resend, or late.
    #[cold]
    #[inline(never)]
    fn hold_doubtful(
        &mut self,
        arrival: &mut Arrival,
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) {
        let identity = identify(arrival, room);
        let bounce = self.recognise(arrival, identity, queues, room);
        accounts.counters.bounced += u64::from(bounce.is_some());
        arrival.key = bounce.map_or(arrival.key, |(key, _)| key);
        match (self.find_queue(arrival, queues, room), bounce) {
            (None, _) => accounts.discard(arrival.packet.take(), DropReason::TooManyQueues),
            (Some(id), Some((_, record))) => {
                hold_bounce(id, arrival, record, queues, room, accounts)
            }
            (Some(id), None) => {
                let place = self.place(id, arrival, identity, queues, room, accounts);
                hold_new(id, arrival, place, queues, room, accounts);
            }
        }
    }

    /// Takes over a packet that first came to a dead port at `arrived`. It goes after every bounce, and
    /// ahead of the packets that came here directly, which may be the rest of its flow.
    pub fn adopt(
        &mut self,
        mut arrival: Arrival,
        arrived: Time,
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) {
        let Some(id) = self.find_queue(&arrival, queues, room) else {
            return accounts.discard(arrival.packet, DropReason::TooManyQueues);
        };
        self.flows.prepare();
        self.note(id, &arrival, room.now);
        let (queue, rank) = (&mut queues.table[id], self.sent.far_future_send_order());
        if queues.roster.admit((id, queue), &mut arrival, true, room, accounts) {
            let stamp = Stamp::new(identify(&arrival, room), arrival.ttl, rank);
            queues.packets.deflected.push_back(&mut queue.earlier, arrival.hold(arrived, stamp));
        }
    }

    /// The named queue that packets for `host` have lately joined, so that its CNPs can find it.
    pub fn named_queue_of(&self, host: Address) -> Option<QueueId> {
        self.named[self.named_slot(host)].filter(|(known, _)| *known == host).map(|(_, id)| id)
    }

    fn named_slot(&self, host: Address) -> usize {
        self.hashers.1.hash_one(host) as usize % NAMED_SLOTS
    }

    fn find_queue(
        &mut self,
        arrival: &Arrival,
        queues: &mut Queues,
        room: &Room,
    ) -> Option<QueueId> {
        let id = queues.find_or_add(room.now, &arrival.key, room.config)?;
        if arrival.key.is_named() && arrival.role != Role::Acknowledge {
            let (_, roce) = roce_of(&arrival.packet, room.pool)?;
            self.named[self.named_slot(roce.ip.destination)] = Some((roce.ip.destination, id));
        }
        Some(id)
    }

    /// Notes a packet that goes to the end of the queue `id`.
    fn note(&mut self, id: QueueId, arrival: &Arrival, now: Time) {
        let highest = self.flows.get(arrival.flow).map(|entry| entry.state.highest);
        let highest = highest.filter(|it| it.since(arrival.psn) > 0).unwrap_or(arrival.psn);
        if arrival.role != Role::Acknowledge {
            self.flows.insert(now, arrival.flow, id, Progress { last: arrival.psn, highest });
        }
    }

    /// Returns the step of a packet that is no bounce, and the entry that it goes before, if any. A
    /// detour brings a whole flow to its named queue, resends included, already in the right order.
    #[inline(never)]
    fn place(
        &mut self,
        id: QueueId,
        arrival: &Arrival,
        identity: Identity,
        queues: &mut Queues,
        &Room { now, config, .. }: &Room,
        accounts: &mut Accounts,
    ) -> (u32, Option<Index>) {
        let (queue, entries) = (&mut queues.table[id], &mut queues.packets.deflected);
        let step = match self.flows.get(arrival.flow) {
            _ if arrival.key.is_named() || arrival.role == Role::Acknowledge => NO_GAP,
            None => FIRST_SEEN,
            Some(entry) if arrival.psn.since(entry.state.last) > 0 => step(entry, arrival),
            Some(entry) => {
                if let Some((successor, step)) = order::split_gap(identity, &queue.fresh, entries) {
                    return (step, Some(successor));
                }
                // A capture that is replayed in a loop looks like both bounces and resends. So one of
                // the two must be certain: the bounces by their lower TTL, or the resend by not being
                // an exact copy of an earlier packet.
                let is_copy = || {
                    self.sent.has(identity) || order::holds_copy(identity, &queue.fresh, entries)
                };
                if entry.age(now) < RECENT && (queue.bounces_lower_ttl || !is_copy()) {
                    accounts.counters.went_back += u64::from(queue.control.on_resend(now, config));
                    queues.wake(id);
                }
                NO_GAP
            }
        };
        self.note(id, arrival, now);
        (step, None)
    }

    /// If the packet is one that this shard sent, returns the queue that it left and its departure.
    ///
    /// A sender's retransmission can be the same byte for byte, but it comes with the TTL that the
    /// original had. So a lower TTL proves a bounce. The same TTL counts only shortly after sending,
    /// and only where bounces are expected and have not been seen to pass a router.
    #[inline(never)]
    fn recognise(
        &mut self,
        arrival: &Arrival,
        identity: Identity,
        queues: &mut Queues,
        room: &Room,
    ) -> Option<(QueueKey, Record)> {
        let (key, identity) = match self.sent.unexplained(identity) {
            Some(_) => (arrival.key, identity),
            None => self.as_other_tenants(arrival, identity, queues, room)?,
        };
        let (record, config) = (self.sent.unexplained(identity)?, room.config);
        let (age, queue) = (room.now - record.sent, queues.table.find(&key));
        record.has_bounced = match queue.map(|id| &mut queues.table[id]) {
            queue if arrival.ttl < record.stamp.ttl() => {
                queue.into_iter().for_each(|queue| queue.bounces_lower_ttl = true);
                age <= config.max_hold
            }
            _ if arrival.ttl > record.stamp.ttl() || age > config.bounce_window => false,
            queue => queue
                .is_some_and(|it| !it.bounces_lower_ttl && it.control.expects_bounces(room.now)),
        };
        record.has_bounced.then_some((key, *record))
    }

    /// The packet's queue and identity as another tenant's, if it left that queue with a higher TTL. A
    /// packet leaves without its tunnel, so it may bounce with other inner tags or another VNI.
    fn as_other_tenants(
        &mut self,
        arrival: &Arrival,
        identity: Identity,
        queues: &Queues,
        room: &Room,
    ) -> Option<(QueueKey, Identity)> {
        let own = arrival.key.tenant().filter(|_| !arrival.framing.was_plain)?;
        let others = queues.table.tenants(arrival.key).filter(|tenant| *tenant != own);
        others.take(MAX_TENANTS).find_map(|tenant| {
            let (_, roce) = roce_of(&arrival.packet, room.pool)?;
            let flow = self.hashers.0.hash(roce.flow(), self.hashers.0.key_of(tenant));
            let identity = Identity { flow, ..identity };
            let is_lower = arrival.ttl < self.sent.unexplained(identity)?.stamp.ttl();
            is_lower.then_some((arrival.key.with_tenant(tenant), identity))
        })
    }
}

#[inline(always)]
fn identify(Arrival { packet, flow, psn, .. }: &Arrival, room: &Room) -> Identity {
    Identity { flow: *flow, psn: *psn, icrc: room.pool.last_bytes::<{ icrc::LEN }>(packet) }
}

#[inline(always)]
fn step(entry: &FlowEntry<Progress>, arrival: &Arrival) -> u32 {
    (arrival.psn.since(entry.state.last) as u32).min(FIRST_SEEN)
}

/// Holds a packet that has not left before. It has this `step`, and goes `before` that entry, if any.
#[inline(always)]
fn hold_new(
    id: QueueId,
    arrival: &mut Arrival,
    (step, before): (u32, Option<Index>),
    queues: &mut Queues,
    room: &Room,
    accounts: &mut Accounts,
) {
    let queue = &mut queues.table[id];
    queue.deflected_at = room.now;
    if queues.roster.admit((id, queue), arrival, true, room, accounts) {
        let stamp = Stamp::new(identify(arrival, room), arrival.ttl, step);
        queues.packets.deflected.insert(&mut queue.fresh, before, arrival.hold(room.now, stamp));
    }
}

/// A bounce gets back its place, its age and its TTL.
fn hold_bounce(
    id: QueueId,
    arrival: &mut Arrival,
    Record { stamp, arrived, sent, .. }: Record,
    queues: &mut Queues,
    room: &Room,
    accounts: &mut Accounts,
) {
    edit_ip_header(room.pool.head_mut(&mut arrival.packet), |ip| ip.ttl = stamp.ttl());
    let (queue, entries) = (&mut queues.table[id], &mut queues.packets.deflected);
    queue.control.on_bounce(room.now, sent, queue.deflected_at, room.config);
    // The queue's packets have only been away, so it has not been idle.
    queue.idle_since = room.now;
    if queues.roster.admit((id, queue), arrival, false, &room.for_bounce(), accounts) {
        let before = order::successor(stamp.rank, &queue.earlier, entries);
        entries.insert(&mut queue.earlier, before, arrival.hold(arrived, stamp));
    }
    queues.roster.recorder.on_bounce(id, queue);
}
