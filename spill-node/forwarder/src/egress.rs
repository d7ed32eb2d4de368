//! Models a port's sending side: queues and their scheduler, then a line rate, then a cable's delay.
//!
//! The line keeps a clock of its own, so after a stall of the process it sends all that a real
//! port would have sent meanwhile.

use crate::config::{self, PRIORITIES};
use crate::scheduler::Scheduler;
use crate::status::QueueStatus;
use spillway::pool::Packet;
use spillway::units::{LineClock, Rate, Time};
use std::collections::VecDeque;
use std::time::Duration;

/// Which buffer a queued packet is counted against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Charge {
    /// The egress port's buffer, for a message from the switch itself to the link's other end.
    Own,
    /// The egress port's buffer, for a routed packet.
    Lossy,
    /// The lossless allowance of this ingress port.
    Lossless(u8),
}

#[derive(Default)]
pub(crate) struct Queue {
    packets: VecDeque<(Packet, Charge)>,
    /// The bytes of buffer that the queue uses: its lossy packets, and the room granted to nodes.
    pub taken: u64,
    pub paused_until: Time,
    /// The total length of the queue's pauses, up to the end of the present one.
    paused_for: Duration,
    pub status: QueueStatus,
}

/// Packets on their way along a cable, each with the time at which it gets to the end.
#[derive(Default)]
pub(crate) struct DelayLine(VecDeque<(Time, Packet)>);

pub(crate) struct Egress {
    pub queues: [Queue; PRIORITIES],
    pub cable: DelayLine,
    pub rate: Option<Rate>,
    pub buffer: u64,
    /// The bytes of buffer in use, summed over the port's queues.
    pub taken: u64,
    pub queued_bytes: u64,
    pub sent_bytes: u64,
    /// The packets put on the cable, not counting the switch's own messages.
    pub routed: u64,
    /// A bit for each queue that has a packet.
    waiting: u8,
    scheduler: Scheduler,
    delay: Duration,
    clock: LineClock,
    /// When the line finishes the packet that it is sending.
    busy_until: Time,
}

impl Queue {
    /// Pauses the queue for `time` from `now`, in place of what is left of any earlier pause.
    pub fn pause(&mut self, now: Time, time: Duration) {
        self.paused_for = self.paused_for + time - (self.paused_until - now);
        self.paused_until = now + time;
    }

    pub fn status(&self, now: Time) -> QueueStatus {
        let paused = self.paused_for.saturating_sub(self.paused_until - now);
        QueueStatus { paused_ms: paused.as_micros() as f64 / 1e3, ..self.status }
    }
}

impl DelayLine {
    pub fn push(&mut self, due: Time, packet: Packet) {
        // A long cable holds most of a simulation's packets, so it grows by less than doubling.
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(self.0.len() / 8 + 16);
        }
        self.0.push_back((due, packet));
    }

    pub fn pop(&mut self, now: Time) -> Option<Packet> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }

    pub fn next(&self) -> Option<&Packet> {
        self.0.front().map(|(_, packet)| packet)
    }

    pub fn next_deadline(&self) -> Time {
        self.0.front().map_or(Time::NEVER, |(due, _)| *due)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Egress {
    pub fn new(port: &config::Port, scheduler: Scheduler) -> Self {
        Self {
            queues: Default::default(),
            cable: DelayLine::default(),
            rate: port.rate,
            buffer: port.buffer.0,
            taken: 0,
            queued_bytes: 0,
            sent_bytes: 0,
            routed: 0,
            waiting: 0,
            scheduler,
            delay: port.delay.0,
            clock: LineClock::default(),
            busy_until: Time::ZERO,
        }
    }

    pub fn packets(&self) -> usize {
        self.cable.len() + self.queues.iter().map(|queue| queue.packets.len()).sum::<usize>()
    }

    /// How long a packet that came now would wait, if nothing were paused.
    pub fn backlog(&self, now: Time) -> Duration {
        let queued = self.rate.map_or(Duration::ZERO, |rate| rate.time_for(self.queued_bytes));
        self.busy_until - now + queued
    }

    /// Notes that the line has had nothing to send until `now`, unless it is busy beyond that.
    pub fn idle_until(&mut self, now: Time) {
        self.busy_until = self.busy_until.max(now);
    }

    /// Queues a packet. The buffer counts IP bytes, as credit does.
    pub fn push(&mut self, priority: usize, packet: Packet, charge: Charge) {
        let queue = &mut self.queues[priority];
        self.queued_bytes += cost(&packet);
        queue.status.queued_bytes += cost(&packet);
        queue.status.peak_bytes = queue.status.peak_bytes.max(queue.status.queued_bytes);
        queue.packets.push_back((packet, charge));
        self.waiting |= 1 << priority;
    }

    pub fn pop(&mut self, priority: usize) -> Option<(Packet, Charge)> {
        let queue = &mut self.queues[priority];
        let (packet, charge) = queue.packets.pop_front()?;
        self.queued_bytes -= cost(&packet);
        queue.status.queued_bytes -= cost(&packet);
        self.waiting &= !(u8::from(queue.packets.is_empty()) << priority);
        Some((packet, charge))
    }

    /// Puts the next packet on the cable, if its turn has come by `now`. Returns its priority, its
    /// IP bytes, and the buffer that it was counted against.
    #[inline]
    pub fn send_next(&mut self, now: Time) -> Option<(usize, u64, Charge)> {
        if self.waiting == 0 || self.busy_until > now { None } else { self.send_if_unpaused(now) }
    }

    fn send_if_unpaused(&mut self, now: Time) -> Option<(usize, u64, Charge)> {
        let start = Some(self.next_deadline()).filter(|start| *start <= now)?;
        let ready = self.waiting().filter(|&it| self.queues[it].paused_until <= start);
        let ready = ready.fold(0, |bits, priority| bits | 1 << priority);
        let priority = self.scheduler.pick(ready)?;
        let (packet, charge) = self.pop(priority)?;
        let (len, cost) = (packet.wire_len(), cost(&packet));
        self.scheduler.on_sent(priority, len);
        self.busy_until =
            start + self.rate.map_or(Duration::ZERO, |rate| self.clock.time_for(rate, len));
        self.queues[priority].status.sent += 1;
        self.sent_bytes += len as u64;
        self.routed += u64::from(charge != Charge::Own);
        self.cable.push(self.busy_until + self.delay, packet);
        Some((priority, cost, charge))
    }

    /// When the line can start on the next packet, if there is one.
    pub fn next_deadline(&self) -> Time {
        let open = self.waiting().map(|priority| self.queues[priority].paused_until);
        open.fold(Time::NEVER, Time::min).max(self.busy_until)
    }

    /// The priorities that have a packet, the highest first.
    fn waiting(&self) -> impl Iterator<Item = usize> {
        let mut left = self.waiting;
        std::iter::from_fn(move || {
            let highest = left.checked_ilog2()?;
            left ^= 1 << highest;
            Some(highest as usize)
        })
    }
}

/// The bytes of buffer that a packet takes: its length without the Ethernet header.
pub(crate) fn cost(packet: &Packet) -> u64 {
    packet.wire_len().saturating_sub(spillway::wire::Ethernet::MIN_LEN) as u64
}
