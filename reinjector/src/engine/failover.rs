//! Empties a shard's queues out of turn: into a live port when its own has died, or for good when the
//! node stops.

use super::shard::Engine;
use crate::counters::DropReason;
use crate::queue::{QueueId, QueueKey, Queues, Room};
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::Mac;
use std::time::Duration;

/// After a search of all queues has found nothing to take over, the next waits for this long for each
/// queue. Searching then takes only a small part of the worker's time.
const REST_PER_QUEUE: Duration = Duration::from_nanos(500);

impl Engine {
    /// Moves up to `most` held packets from `dead` to this engine, and addresses them to this port's
    /// gateway or router. They keep their order and their age. A queue stays where it is for as long as
    /// this port has no next hop for its first packet. Returns how many packets it moved.
    pub fn take_over(
        &mut self,
        now: Time,
        dead: &mut Self,
        most: usize,
        cache: &mut Cache,
    ) -> usize {
        let Self { classifier, routed, deflected, queues, accounts, .. } = self;
        let (rules, dead_rules, pool) =
            (classifier.rules(), dead.classifier.rules(), cache.pool().view());
        let room = Room::new(now, &rules.config, pool, 0, 0).for_adoption();
        let next_hop = |packet: &Packet| rules.next_hop_in_place_of(dead_rules, pool.head(packet));
        let (stranded_until, mut count) = (&mut dead.stranded_until[rules.port], 0);
        while count < most && dead.queues.roster.held > 0 && *stranded_until <= now {
            let Some((packet, arrived, key, to)) =
                evacuate(now, &mut dead.queues, &mut dead.evacuating, next_hop)
            else {
                *stranded_until = now + REST_PER_QUEUE * dead.queues.table.queues.len() as u32;
                break;
            };
            match classifier.adopt((packet, key), (dead_rules, to), pool) {
                Ok(arrival) if key.is_routed() => {
                    routed.adopt(arrival, arrived, queues, &room, accounts)
                }
                Ok(arrival) => deflected.adopt(arrival, arrived, queues, &room, accounts),
                Err(packet) => accounts.discard(packet, DropReason::NotRoce),
            }
            count += 1;
        }
        dead.accounts.counters.moved_out += count as u64;
        accounts.counters.moved_in += count as u64;
        accounts.settle(now, cache);
        count
    }

    /// Drops every held packet, because the time allowed for draining has run out.
    pub fn abandon(&mut self, now: Time, cache: &mut Cache) {
        for id in self.queues.table.ids() {
            while let Some((packet, _)) = self.queues.pop_older(now, id, Time::NEVER) {
                self.accounts.discard(packet, DropReason::Abandoned);
                self.accounts.settle(now, cache);
            }
        }
    }
}

/// Takes the first packet of a queue, if it has a `next_hop`. Returns it with its time of arrival, its
/// queue's key and that next hop. The search goes once round the queues, from the position `cursor`.
fn evacuate(
    now: Time,
    queues: &mut Queues,
    cursor: &mut usize,
    next_hop: impl Fn(&Packet) -> Option<Mac>,
) -> Option<(Packet, Time, QueueKey, Mac)> {
    for _ in queues.table.ids() {
        let id = QueueId(*cursor as u16);
        if let Some(to) = queues.packets.next(&queues.table[id]).and_then(&next_hop) {
            let (packet, arrived) = queues.pop_older(now, id, Time::NEVER)?;
            return Some((packet, arrived, queues.table[id].key, to));
        }
        *cursor = (*cursor + 1) % queues.table.queues.len();
    }
    None
}
