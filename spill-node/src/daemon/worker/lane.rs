//! A worker's share of one interface: some of its RX queues, and a shard of its node.

use super::Moved;
use super::send_watch::SendWatch;
use reinjector::engine::{DropReason, Engine};
use spillway::pool::{Cache, Packet};
use spillway::port::{Doorbell, Port};
use spillway::units::Time;
use std::time::Duration;

pub(crate) struct Lane {
    pub engine: Engine,
    /// It receives on all of these, and sends on the first.
    pub ports: Vec<Box<dyn Port>>,
    pub may_send: bool,
    /// The lane that its packets go to, while its own port is dead.
    pub refuge: Option<usize>,
    pub(super) watch: SendWatch,
}

/// What a worker lends to each of its lanes in turn.
pub(super) struct Tools {
    pub cache: Cache,
    /// Empty between uses.
    pub packets: Vec<Packet>,
    /// Every worker's, by shard.
    pub doorbells: Vec<Doorbell>,
    pub batch: usize,
    pub never_sleeps: bool,
    pub max_hold: Duration,
}

impl Lane {
    pub fn new(engine: Engine, ports: Vec<Box<dyn Port>>) -> Self {
        Self { engine, ports, may_send: true, refuge: None, watch: SendWatch::new() }
    }

    /// Moves one batch through each stage.
    #[inline]
    pub(super) fn step(&mut self, now: Time, tools: &mut Tools) -> Moved {
        let arrived = self.receive(now, tools);
        // As many may leave as could come, or a busy worker would fill its pool by itself.
        let left = self.send(now, arrived.max(1), tools);
        if self.watch.is_due(now) {
            self.count_overdue(now, tools.max_hold);
        }
        Moved { arrived, left }
    }

    pub(super) fn count_overdue(&mut self, now: Time, max_hold: Duration) {
        let overdue = self.watch.look(now, max_hold, self.ports[0].unfinished());
        self.engine.counters.on_not_sent(overdue, DropReason::SendTimeout);
    }

    /// Drops what is still held, and counts what the port could not finish sending.
    pub(super) fn abandon(&mut self, now: Time, tools: &mut Tools) {
        self.engine.abandon(now, &mut tools.cache);
        self.count_overdue(now, tools.max_hold);
        let unsent = self.watch.uncounted(self.ports[0].counters().unsent as u64);
        self.engine.counters.on_not_sent(unsent, DropReason::SendFailed);
    }

    #[inline]
    fn receive(&mut self, now: Time, tools: &mut Tools) -> usize {
        let (Tools { cache, packets, doorbells, batch, never_sleeps, .. }, mut arrived) =
            (tools, 0);
        for port in &mut self.ports {
            port.receive(cache, packets);
            if !packets.is_empty() {
                arrived += packets.len();
                self.engine.handle_frames(now, packets, cache);
            }
        }
        // A worker that never sleeps needs no waking, which would cost a system call.
        for shard in self.engine.shards_to_wake().filter(|_| !*never_sleeps) {
            doorbells[shard].ring();
        }
        // As much mail as all the other workers can have received, or it could pile up unchecked.
        for _ in 0..(doorbells.len() - 1) * (self.ports.len() + 1) {
            match self.engine.handle_handovers(now, *batch, packets, cache) {
                0 => break,
                count => arrived += count,
            }
        }
        arrived
    }

    /// Takes the reply to one of its markers, which came in by another interface.
    pub(super) fn take_reply(&mut self, now: Time, reply: Packet, tools: &mut Tools) {
        tools.packets.push(reply);
        self.engine.handle_stray_reply(now, &mut tools.packets, &mut tools.cache);
    }

    /// Sends whole batches, until `wanted` packets have left or a batch falls short.
    #[inline]
    fn send(
        &mut self,
        now: Time,
        wanted: usize,
        Tools { cache, packets, batch, .. }: &mut Tools,
    ) -> usize {
        let mut left = 0;
        while left < wanted {
            self.engine.poll_transmit(now, self.room().min(*batch), packets, cache);
            let count = packets.len();
            let refused = self.watch.on_send(count, self.ports[0].send(cache, packets));
            self.engine.counters.on_not_sent(refused, DropReason::SendFailed);
            left += count;
            if count < *batch {
                break;
            }
        }
        left
    }

    fn room(&self) -> usize {
        if self.may_send { self.ports[0].room() } else { 0 }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Time {
        let retry = self.ports[0].retry_in().map_or(Time::NEVER, |time| now + time);
        self.engine.next_deadline(self.room() > 0).min(retry)
    }
}
