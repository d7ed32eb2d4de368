//! Puts routed packets in their queues.

use super::progress::Progress;
use super::watch::Watch;
use crate::accounts::Accounts;
use crate::config::Config;
use crate::counters::DropReason;
use crate::queue::{Arrival, FlowTable, QueueId, QueueKey, Queues, Role, Room, roce_of};
use crate::traffic::Networks;
use spillway::sys::with_wide_vectors;
use spillway::units::Time;
use spillway::wire::sequence::{Place, Sequence, Step};

/// The size of the table of each flow's last response. If two flows share a slot, the only harm is
/// that the ACKs of one may wait for the responses of the other.
const RESPONSE_SLOTS: usize = 4096;

pub(crate) struct Routed {
    flows: FlowTable<Progress>,
    watch: Watch,
    pub networks: Networks,
    /// When each flow last added a response to its destination's queue, indexed by the flow's hash.
    responses: Box<[Time]>,
}

impl Routed {
    pub fn new(config: &Config, pool_frames: usize) -> Self {
        Self {
            flows: FlowTable::new(pool_frames, config.max_queues),
            watch: Watch::new(),
            networks: Networks::new(config.seed),
            responses: vec![Time::ZERO; RESPONSE_SLOTS].into(),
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
        queues.prefetch::<(), _>(batch, &mut self.flows);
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
            let id = match arrival.role {
                Role::Request => {
                    self.follow(arrival, Place::of_request(arrival.psn), queues, room, accounts)
                }
                _ => self.queue_of_any(arrival, queues, room, accounts),
            };
            let Some(id) = id else {
                accounts.discard(arrival.packet.take(), DropReason::TooManyQueues);
                continue;
            };
            let queue = &mut queues.table[id];
            if queues.roster.admit((id, queue), arrival, true, room, accounts) {
                queues.packets.routed.push_back(&mut queue.fresh, arrival.hold(room.now, ()));
            }
        }
        accounts.on_received(batch.len(), bytes);
        self.networks.peak.add(room.now, bytes);
    }

    /// Takes over a packet that first came to a dead port at `arrived`. It goes ahead of those that
    /// came here directly, which may be the rest of its flow.
    pub fn adopt(
        &mut self,
        mut arrival: Arrival,
        arrived: Time,
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) {
        let key = self.key_of(&arrival, queues, room.now);
        let Some(id) = queues.find_or_add(room.now, &key, room.config) else {
            return accounts.discard(arrival.packet, DropReason::TooManyQueues);
        };
        let queue = &mut queues.table[id];
        if queues.roster.admit((id, queue), &mut arrival, true, room, accounts) {
            queues.packets.routed.push_back(&mut queue.earlier, arrival.hold(arrived, ()));
        }
    }

    /// Notes the packet's place in its flow, and finds its queue.
    #[inline(always)]
    fn follow(
        &mut self,
        arrival: &Arrival,
        place: Place,
        queues: &mut Queues,
        &Room { now, config, .. }: &Room,
        accounts: &mut Accounts,
    ) -> Option<QueueId> {
        if let Some(entry) = self.flows.get(arrival.flow)
            && queues.table.is(entry.queue, &arrival.key)
        {
            let before = entry.state.sequence();
            let mut after = before;
            let step = after.follow(place);
            if step == Step::Next {
                entry.state = Progress::new(after, now);
            } else {
                std::hint::cold_path();
                let (pause, counts) =
                    (entry.pause(now), (&mut accounts.counters, &mut self.networks));
                let has_ended = before.has_ended(pause, place.psn.since(before.highest()), 0);
                entry.state =
                    Progress::new(if has_ended { Sequence::new(place) } else { after }, now);
                if !has_ended && self.watch.examine(now, arrival, (before, step, pause), counts) {
                    queues.table[entry.queue].control.on_loss();
                }
            }
            entry.touch(now);
            return Some(entry.queue);
        }
        std::hint::cold_path();
        let id = queues.find_or_add(now, &arrival.key, config)?;
        self.flows.insert(now, arrival.flow, id, Progress::new(Sequence::new(place), now));
        Some(id)
    }

    /// Finds the queue of a packet whose role needs more thought than a request's.
    #[cold]
    #[inline(never)]
    fn queue_of_any(
        &mut self,
        arrival: &Arrival,
        queues: &mut Queues,
        room: &Room,
        accounts: &mut Accounts,
    ) -> Option<QueueId> {
        let (key, head) = (self.key_of(arrival, queues, room.now), room.pool.head(&arrival.packet));
        accounts.counters.echo.other_packets += u64::from(arrival.role == Role::Other);
        let is_sequenced = matches!(arrival.role, Role::Read | Role::Response);
        match is_sequenced.then(|| roce_of(&arrival.packet, room.pool)).flatten() {
            Some((encap, roce)) => {
                self.follow(arrival, Place::of(&roce, &head[encap.start..]), queues, room, accounts)
            }
            None => queues.find_or_add(room.now, &key, room.config),
        }
    }

    /// CNPs, ACKs and NAKs take the bypass queue, which has no window. But an ACK keeps its place while
    /// an earlier response of its flow may still be held. If it overtook a READ response, the requester
    /// would conclude that the response was lost.
    fn key_of(&mut self, arrival: &Arrival, queues: &Queues, now: Time) -> QueueKey {
        let responded = &mut self.responses[arrival.flow as usize % RESPONSE_SLOTS];
        let oldest = || Some(queues.backlog(queues.table.find(&arrival.key)?)?.arrived);
        match arrival.role {
            Role::Acknowledge if oldest().is_some_and(|oldest| oldest <= *responded) => {}
            Role::Acknowledge | Role::Cnp => return QueueKey::bypass(arrival.key.class()),
            Role::Response => *responded = now,
            _ => {}
        }
        arrival.key
    }
}
