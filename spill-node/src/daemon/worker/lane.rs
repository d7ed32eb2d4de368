//! A worker's share of one interface: some of its RX queues, and a shard of its node.

use super::Moved;
use super::send_monitor::SendMonitor;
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
    pub failover_lane: Option<usize>,
    pub(super) send_monitor: SendMonitor,
}

/// What a worker lends to each of its lanes in turn.
pub(super) struct LaneResources {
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
        Self { engine, ports, may_send: true, failover_lane: None, send_monitor: SendMonitor::new() }
    }

    /// Moves one batch through each stage.
    #[inline]
    pub(super) fn step(&mut self, now: Time, resources: &mut LaneResources) -> Moved {
        let arrived = self.receive(now, resources);
        // As many may leave as could come, or a busy worker would fill its pool by itself.
        let left = self.send(now, arrived.max(1), resources);
        if self.send_monitor.is_due(now) {
            self.count_overdue(now, resources.max_hold);
        }
        Moved { arrived, left }
    }

    pub(super) fn count_overdue(&mut self, now: Time, max_hold: Duration) {
        let overdue = self.send_monitor.check(now, max_hold, self.ports[0].unfinished());
        self.engine.counters.on_not_sent(overdue, DropReason::SendTimeout);
    }

    /// Drops what is still held, and counts what the port could not finish sending.
    pub(super) fn abandon(&mut self, now: Time, resources: &mut LaneResources) {
        self.engine.abandon(now, &mut resources.cache);
        self.count_overdue(now, resources.max_hold);
        let unsent = self.send_monitor.uncounted(self.ports[0].counters().unsent as u64);
        self.engine.counters.on_not_sent(unsent, DropReason::SendFailed);
    }

    #[inline]
    fn receive(&mut self, now: Time, resources: &mut LaneResources) -> usize {
        let (LaneResources { cache, packets, doorbells, batch, never_sleeps, .. }, mut arrived) =
            (resources, 0);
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
    pub(super) fn take_reply(&mut self, now: Time, reply: Packet, resources: &mut LaneResources) {
        resources.packets.push(reply);
        self.engine.handle_stray_reply(now, &mut resources.packets, &mut resources.cache);
    }

    /// Sends whole batches, until `wanted` packets have left or a batch falls short.
    #[inline]
    fn send(
        &mut self,
        now: Time,
        wanted: usize,
        LaneResources { cache, packets, batch, .. }: &mut LaneResources,
    ) -> usize {
        let mut left = 0;
        while left < wanted {
            self.engine.poll_transmit(now, self.room().min(*batch), packets, cache);
            let count = packets.len();
            let refused = self.send_monitor.on_send(count, self.ports[0].send(cache, packets));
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
