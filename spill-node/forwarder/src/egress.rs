//! A port's sending side: strict-priority queues in a shared buffer, a line rate, then a delay.
//!
//! The line keeps a clock of its own, so after a stall of the process it sends all that a real
//! port would have sent meanwhile.

use crate::config::{self, PRIORITIES};
use crate::status::QueueStatus;
use spillway::ecn::Marker;
use spillway::pool::Packet;
use spillway::units::{Rate, Time};
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Queue {
    packets: VecDeque<Packet>,
    /// Room that has been granted to nodes. It counts as full.
    pub reserved: u64,
    pub marker: Marker,
    pub status: QueueStatus,
}

/// Packets on their way along a cable, each with the time at which it gets to the end.
#[derive(Default)]
pub(crate) struct DelayLine(VecDeque<(Time, Packet)>);

pub(crate) struct Egress {
    pub queues: [Queue; PRIORITIES],
    pub cable: DelayLine,
    buffer: u64,
    rate: Option<Rate>,
    delay: Duration,
    /// When the line finishes the packet that it is sending.
    busy_until: Time,
}

impl DelayLine {
    pub fn push(&mut self, due: Time, packet: Packet) {
        self.0.push_back((due, packet));
    }

    pub fn pop(&mut self, now: Time) -> Option<Packet> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }

    pub fn next_deadline(&self) -> Time {
        self.0.front().map_or(Time::NEVER, |(due, _)| *due)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Egress {
    pub fn new(port: &config::Port) -> Self {
        Self {
            queues: Default::default(),
            cable: DelayLine::default(),
            buffer: port.buffer.0,
            rate: port.rate,
            delay: port.delay.0,
            busy_until: Time::ZERO,
        }
    }

    pub fn queued_bytes(&self) -> u64 {
        self.queues.iter().map(|queue| queue.status.queued_bytes).sum()
    }

    pub fn packets(&self) -> usize {
        self.cable.len() + self.queues.iter().map(|queue| queue.packets.len()).sum::<usize>()
    }

    /// How many more bytes a queue may take, and still hold at most `alpha` for each that is free.
    pub fn room(&self, priority: usize, alpha: f64) -> u64 {
        let taken = |queue: &Queue| queue.status.queued_bytes + queue.reserved;
        let free = self.buffer.saturating_sub(self.queues.iter().map(taken).sum());
        ((alpha * free as f64 - taken(&self.queues[priority]) as f64) / (1.0 + alpha)) as u64
    }

    /// Queues a packet that there is room for. The buffer counts IP bytes, as credit does.
    pub fn push(&mut self, now: Time, priority: usize, packet: Packet) {
        // Bring the line up to date first: this packet was not there to be chosen earlier.
        self.advance(now);
        self.busy_until = self.busy_until.max(now);
        let queue = &mut self.queues[priority];
        queue.status.queued_bytes += cost(&packet);
        queue.status.peak_bytes = queue.status.peak_bytes.max(queue.status.queued_bytes);
        queue.packets.push_back(packet);
        self.advance(now);
    }

    /// Puts on the cable each packet whose turn has come by `now`.
    pub fn advance(&mut self, now: Time) {
        while self.busy_until <= now
            && let Some(queue) = self.queues.iter_mut().rfind(|queue| !queue.packets.is_empty())
            && let Some(packet) = queue.packets.pop_front()
        {
            queue.status.queued_bytes -= cost(&packet);
            queue.status.sent += 1;
            self.busy_until +=
                self.rate.map_or(Duration::ZERO, |rate| rate.time_for(packet.wire_len() as u64));
            self.cable.push(self.busy_until + self.delay, packet);
        }
    }

    /// When the line can start on the next packet, if there is one.
    pub fn next_deadline(&self) -> Time {
        if self.queues.iter().all(|queue| queue.packets.is_empty()) {
            Time::NEVER
        } else {
            self.busy_until
        }
    }
}

pub(crate) fn cost(packet: &Packet) -> u64 {
    packet.wire_len().saturating_sub(spillway::wire::Ethernet::MIN_LEN) as u64
}
