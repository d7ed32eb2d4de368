//! Empties a shard's queues out of turn: into a live port when its own has died, or for good when the
//! node stops.

use super::shard::Engine;
use crate::counters::DropReason;
use crate::queue::{QueueId, QueueKey, Room};
use spillway::pool::{Cache, Packet};
use spillway::units::Time;

impl Engine {
    /// Moves up to `most` held packets from `dead` to this engine, and addresses them to this
    /// port's gateway. They keep their order and their age. Returns how many it moved.
    pub fn take_over(
        &mut self,
        now: Time,
        dead: &mut Self,
        most: usize,
        cache: &mut Cache,
    ) -> usize {
        let (Self { classifier, routed, deflected, queues, accounts, .. }, pool) =
            (&mut *self, cache.pool());
        let room = Room::new(now, &classifier.rules().config, pool.view(), 0, 0).for_adoption();
        let count = dead.held().min(most);
        for (packet, arrived, key) in std::iter::from_fn(|| dead.evacuate(now)).take(count) {
            match classifier.adopt(packet, key, room.pool) {
                Ok(arrival) if key.is_routed() => {
                    routed.adopt(arrival, arrived, queues, &room, accounts)
                }
                Ok(arrival) => deflected.adopt(arrival, arrived, queues, &room, accounts),
                Err(packet) => accounts.discard(packet, DropReason::NotRoce),
            }
        }
        dead.accounts.counters.moved_out += count as u64;
        accounts.counters.moved_in += count as u64;
        accounts.settle(now, cache);
        count
    }

    /// Drops every held packet, because the time allowed for draining has run out.
    pub fn abandon(&mut self, now: Time, cache: &mut Cache) {
        while let Some((packet, ..)) = self.evacuate(now) {
            self.accounts.discard(packet, DropReason::Abandoned);
            self.accounts.settle(now, cache);
        }
    }

    /// Takes a held packet, with its time of arrival and its queue's key. Each queue's come in order.
    fn evacuate(&mut self, now: Time) -> Option<(Packet, Time, QueueKey)> {
        while self.queues.roster.held > 0 {
            let id = QueueId(self.evacuating as u16);
            if let Some((packet, arrived)) = self.queues.pop_older(now, id, Time::NEVER) {
                return Some((packet, arrived, self.queues.table[id].key));
            }
            self.evacuating = (self.evacuating + 1) % self.queues.table.queues.len();
        }
        None
    }
}
