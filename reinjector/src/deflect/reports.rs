//! Answers a switch's heartbeats with credit reports.

use crate::classify::Rules;
use crate::link::Link;
use spillway::pool::{Cache, Packet};
use spillway::port::BATCH;
use spillway::units::Time;
use spillway::wire::credit::{Message, Report};
use spillway::wire::{Ethernet, Ip};
use std::time::Duration;

/// The share of the workers' rate that reports offer. A switch counts only bytes, but an ACK or a grant
/// costs a worker as much as a full packet, and there can be one ACK for every eight.
const OFFERED: f64 = 0.85;
/// The shortest time over which the received rate is averaged. The heartbeats for all of a switch's
/// queues come together, so they all get the same answer.
const PERIOD: Duration = Duration::from_millis(1);

pub(crate) struct Reports {
    /// The reports that wait for room in the port.
    pub waiting: Vec<Packet>,
    frame: Vec<u8>,
    /// How many of this shard's bytes have already been added to the link's count.
    added: u64,
    /// When the current period began, and the link's count then.
    start: Option<(Time, u64)>,
    /// What all the port's shards received in the last period, in bits a second.
    received_bps: u64,
}

impl Reports {
    pub fn new() -> Self {
        let (waiting, frame) = (Vec::with_capacity(4 * BATCH), Vec::with_capacity(256));
        Self { waiting, frame, added: 0, start: None, received_bps: 0 }
    }

    /// The bits a second that the port's `shards` could carry on top of what they have lately received.
    /// `received` is this shard's total of bytes so far.
    pub fn spare_bps(
        &mut self,
        now: Time,
        received: u64,
        shards: usize,
        link: &Link,
        rules: &Rules,
    ) -> u64 {
        let total = link.add_received(received - std::mem::replace(&mut self.added, received));
        let (since, before) = *self.start.get_or_insert((now, total));
        if now - since >= PERIOD {
            self.received_bps =
                (8.0 * (total - before) as f64 / (now - since).as_secs_f64()) as u64;
            self.start = Some((now, total));
        }
        let cores =
            rules.config.shard_rate.map_or(link.rate(), |it| it.times(OFFERED * shards as f64));
        link.rate().min(cores).bps().saturating_sub(self.received_bps)
    }

    /// Queues a report in answer to a grant that came under `ethernet` and `ip`. It is safe to skip one
    /// when there is no room, since the next heartbeat asks again.
    pub fn add(
        &mut self,
        report: Report,
        (ethernet, ip): (Ethernet, &Ip),
        rules: &Rules,
        cache: &mut Cache,
    ) {
        if self.waiting.len() < self.waiting.capacity() {
            self.frame.clear();
            rules.answer(ethernet).append(&mut self.frame);
            Message::Report(report).append(ip.destination, ip.source, &mut self.frame);
            self.waiting.extend(cache.store(&self.frame));
        }
    }
}
