//! Sends one queue pair's packets at a fixed rate, through a node, to a receiver whose switch port is
//! blocked again and again. The receiver checks every byte of every packet.

use super::network::{HEADERS, Network, Outcome, ip_of};
use spillway::pool::Packet;
use spillway::units::{Rate, Time};
use std::collections::VecDeque;
use std::time::Duration;

pub(super) const LEN: usize = 4170;
const RATE: Rate = Rate::from_mbps(26_000);
const PERIOD: Duration = Duration::from_millis(200);
/// How long the port is blocked in each period.
const BLOCKED: Duration = Duration::from_millis(50);
/// What the switch holds for the port before it drops: a twentieth of what comes while it is blocked.
const SWITCH_BUFFER: usize = 8 << 20;
/// Frames of this class do not wait behind the data.
const NETWORK_CONTROL: u8 = 48;
/// The most packets that are sent, or delivered, at a time.
const BATCH: usize = 64;
/// Packets that have not come this long after the last one did are lost.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);
/// A packet's number is in its PSN, and in full in its bytes from here on.
const STAMP: usize = LEN - 8;

struct Path<'a> {
    network: &'a mut Network,
    /// The switch's queue toward the receiver.
    queue: VecDeque<Packet>,
    queued_bytes: usize,
    /// Packets that arrived intact, whose payload can be sent again without writing it anew.
    spares: Vec<Packet>,
    sent: u64,
    delivered: u64,
    next_expected: u64,
    outcome: Outcome,
}

/// Runs for ten periods at the default `length` of half a second.
pub(super) fn run(network: &mut Network, length: Duration) -> Outcome {
    let (queue, queued_bytes, spares, sent, delivered, next_expected, outcome) = Default::default();
    let mut path =
        Path { network, queue, queued_bytes, spares, sent, delivered, next_expected, outcome };
    let (start, length, mut arrived) = (Time::now(), (4 * length).max(PERIOD), Vec::new());
    let mut last_progress = start;
    while let now = Time::now()
        && (now < start + length || path.delivered < path.sent)
        && now < last_progress + GIVE_UP_AFTER
    {
        let elapsed = now - start;
        if elapsed < length {
            path.send_up_to(RATE.bytes_in(elapsed) / LEN as u64);
        }
        path.network.flush();
        path.network.receive(&mut arrived);
        arrived.drain(..).for_each(|packet| path.enqueue(packet));
        let phase = Duration::from_nanos((elapsed.as_nanos() % PERIOD.as_nanos()) as u64);
        if !(PERIOD / 2..PERIOD / 2 + BLOCKED).contains(&phase) && path.deliver_some() {
            last_progress = now;
        }
    }
    let mpps = path.sent as f64 / length.as_secs_f64() / 1e6;
    Outcome { mpps, lost: path.sent.saturating_sub(path.delivered), ..path.outcome }
}

impl Path<'_> {
    fn send_up_to(&mut self, total: u64) {
        let Network { cache, template, leaving, .. } = &mut *self.network;
        while self.sent < total && leaving.len() < BATCH {
            let frame = template.set(0, 0, self.sent as u32);
            let Some(mut packet) = self.spares.pop().or_else(|| cache.store(frame)) else { break };
            let bytes = cache.pool().head_mut(&mut packet);
            bytes[..HEADERS].copy_from_slice(&frame[..HEADERS]);
            bytes[STAMP..].copy_from_slice(&self.sent.to_be_bytes());
            leaving.push(packet);
            self.sent += 1;
        }
        self.outcome.most_under_way =
            self.outcome.most_under_way.max(self.sent.saturating_sub(self.delivered));
    }

    fn enqueue(&mut self, packet: Packet) {
        let class = || Some(ip_of(self.network.cache.pool().head(&packet))?.0.dscp());
        if !self.network.is_data(&packet) && class() == Some(NETWORK_CONTROL) {
            self.network.answer(packet);
        } else if self.queued_bytes + packet.wire_len() > SWITCH_BUFFER {
            self.network.cache.free(packet);
        } else {
            self.queued_bytes += packet.wire_len();
            self.queue.push_back(packet);
        }
    }

    /// Returns whether any data was delivered.
    fn deliver_some(&mut self) -> bool {
        let before = self.delivered;
        for _ in 0..BATCH {
            let Some(packet) = self.queue.pop_front() else { break };
            self.queued_bytes -= packet.wire_len();
            if self.network.is_data(&packet) {
                self.check(packet)
            } else {
                self.network.answer(packet)
            }
        }
        self.delivered > before
    }

    fn check(&mut self, packet: Packet) {
        let Network { cache, template, .. } = &mut *self.network;
        let bytes = cache.pool().head(&packet);
        let number = u64::from_be_bytes(*bytes.last_chunk().expect("it is a full-size frame"));
        // The node swaps the MACs, and changes nothing else.
        let is_intact = bytes[12..STAMP] == template.set(0, 0, number as u32)[12..STAMP];
        self.outcome.changed += u64::from(!is_intact);
        self.outcome.reordered += u64::from(number < self.next_expected);
        self.next_expected = self.next_expected.max(number.saturating_add(1));
        self.delivered += 1;
        if is_intact && self.spares.len() < 4 * BATCH {
            self.spares.push(packet)
        } else {
            cache.free(packet)
        }
    }
}
