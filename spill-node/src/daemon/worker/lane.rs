//! A lane is one worker's part of one interface: some of the interface's RX queues, and the shard
//! (engine) that handles their packets.

use super::Moved;
use super::send_monitor::SendMonitor;
use reinjector::{DropReason, Engine, Observer};
use spillway::pool::{Cache, Packet};
use spillway::port::{Doorbell, Port};
use spillway::units::Time;
use std::time::Duration;

pub(crate) struct Lane {
    pub engine: Engine,
    /// The lane receives on all of these sockets, and sends on the first.
    pub ports: Vec<Box<dyn Port>>,
    pub may_send: bool,
    pub(super) send_monitor: SendMonitor,
}

/// The buffers and settings that a worker's lanes share.
pub(super) struct LaneResources {
    pub cache: Cache,
    /// Scratch space for one batch. It is empty between uses.
    pub packets: Vec<Packet>,
    /// Every worker's doorbell, indexed by the worker's number.
    pub doorbells: Vec<Doorbell>,
    pub batch: usize,
    pub never_sleeps: bool,
    pub max_hold: Duration,
    /// Under `--observe`, this takes the frames of all the lanes, in place of their shards.
    pub observer: Option<Box<Observer>>,
}

impl Lane {
    pub fn new(engine: Engine, ports: Vec<Box<dyn Port>>) -> Self {
        Self { engine, ports, may_send: true, send_monitor: SendMonitor::new() }
    }

    /// Receives one batch from each socket, and then sends what is due.
    #[inline]
    pub(super) fn step(&mut self, now: Time, resources: &mut LaneResources) -> Moved {
        let arrived = self.receive(now, resources);
        // Allow as many packets out as came in. Otherwise a busy worker would fill its pool even
        // with no congestion.
        let left = self.send(now, arrived.max(1), resources);
        if self.send_monitor.is_due(now) {
            self.count_overdue(now, resources.max_hold);
        }
        Moved { arrived, left }
    }

    pub(super) fn count_overdue(&mut self, now: Time, max_hold: Duration) {
        let overdue = self.send_monitor.check(now, max_hold, self.ports[0].unfinished());
        self.engine.on_not_sent(overdue, DropReason::SendTimeout);
    }

    /// Drops what is still held, and counts what the port could not finish sending.
    pub(super) fn abandon(&mut self, now: Time, resources: &mut LaneResources) {
        self.engine.abandon(now, &mut resources.cache);
        self.count_overdue(now, resources.max_hold);
        let unsent = self.send_monitor.uncounted(self.ports[0].counters().unsent as u64);
        self.engine.on_not_sent(unsent, DropReason::SendFailed);
    }

    #[inline]
    fn receive(&mut self, now: Time, resources: &mut LaneResources) -> usize {
        let (
            LaneResources { cache, packets, doorbells, batch, never_sleeps, observer, .. },
            mut arrived,
        ) = (resources, 0);
        for port in &mut self.ports {
            port.receive(cache, packets);
            if !packets.is_empty() {
                arrived += packets.len();
                match observer {
                    Some(observer) => self.engine.observe_frames(now, observer, packets, cache),
                    None => self.engine.handle_frames(now, packets, cache),
                }
            }
        }
        // A worker that never sleeps needs no waking, which would cost a system call.
        for shard in self.engine.shards_to_wake().filter(|_| !*never_sleeps) {
            doorbells[shard].ring();
        }
        // Take as many batches from the handover as all the other workers can have received in one
        // step. Otherwise packets could pile up there without limit.
        for _ in 0..(doorbells.len() - 1) * (self.ports.len() + 1) {
            let count = match observer {
                Some(observer) => {
                    self.engine.observe_handovers(now, observer, (*batch, packets), cache)
                }
                None => self.engine.handle_handovers(now, *batch, packets, cache),
            };
            match count {
                0 => break,
                count => arrived += count,
            }
        }
        arrived
    }

    /// Handles a reply to one of this lane's markers that arrived on another interface.
    pub(super) fn take_reply(&mut self, now: Time, reply: Packet, resources: &mut LaneResources) {
        resources.packets.push(reply);
        self.engine.handle_stray_reply(now, &mut resources.packets, &mut resources.cache);
    }

    /// Sends batches until `wanted` packets have left, or until a batch is not full.
    #[inline]
    fn send(
        &mut self,
        now: Time,
        wanted: usize,
        LaneResources { cache, packets, batch, .. }: &mut LaneResources,
    ) -> usize {
        let mut left = 0;
        while left < wanted {
            // Sending touches no packet, so memory is free to bring the next batch's headers. They
            // are asked for in two halves, because the processor ignores prefetches that it has no
            // room for.
            self.ports.iter().for_each(|port| port.prefetch(0..*batch / 2));
            self.engine.poll_transmit(now, self.room().min(*batch), packets, cache);
            self.ports.iter().for_each(|port| port.prefetch(*batch / 2..*batch));
            let count = packets.len();
            let refused = self.send_monitor.on_send(count, self.ports[0].send(cache, packets));
            self.engine.on_not_sent(refused, DropReason::SendFailed);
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
        let waits = [self.ports[0].retry_in(), self.ports[0].longest_sleep()];
        let retry = waits.into_iter().flatten().min().map_or(Time::NEVER, |time| now + time);
        self.engine.next_deadline(self.room() > 0).min(retry)
    }
}
