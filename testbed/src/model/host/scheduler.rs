//! Chooses which sender transmits next on a host's link. Priorities without a weight go first, the
//! highest first. Those with a weight share the rest, by start-time fair queueing. Within a
//! priority, the sender that has waited longest goes first. A round-robin NIC applies that last rule
//! to all its senders.

use super::{PRIORITIES, Sender};
use spillway::units::{LineClock, Rate, Time};
use spillway::wire::Pause;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// The lab's process can stall, which a real NIC never does. After a stall of up to this long, the
/// host sends faster until it has caught up.
const CATCH_UP: Duration = Duration::from_millis(8);

type Rank = (u64, Reverse<usize>);

pub(super) struct LinkScheduler {
    rate: Rate,
    clock: LineClock,
    free_at: Time,
    /// For each priority, the senders that have data, each with the earliest time that it may send.
    waiting: [BinaryHeap<Reverse<(Time, usize)>>; PRIORITIES],
    /// A bit for each priority that has ever had a sender.
    in_use: u8,
    paused_until: [Time; PRIORITIES],
    pub is_round_robin: bool,
    weights: [Option<u8>; PRIORITIES],
    /// For each weighted priority, the virtual time at which its next frame starts. A frame takes
    /// its length divided by its weight. `virtual_now` is the start of the latest such frame.
    virtual_starts: [u64; PRIORITIES],
    virtual_now: u64,
    /// The link time that was lost to stalls longer than `CATCH_UP`.
    pub lag: Duration,
}

impl LinkScheduler {
    pub fn new(rate: Rate) -> Self {
        let (clock, free_at, waiting, paused_until, lag) = Default::default();
        let (in_use, weights, virtual_starts, virtual_now) = Default::default();
        Self {
            rate,
            clock,
            free_at,
            waiting,
            in_use,
            paused_until,
            is_round_robin: false,
            weights,
            virtual_starts,
            virtual_now,
            lag,
        }
    }

    pub fn set_weights(&mut self, weights: [Option<u8>; PRIORITIES]) {
        self.weights = weights;
    }

    pub fn on_sent(&mut self, priority: usize, len: usize) {
        if let Some(weight) = self.weights[priority] {
            self.virtual_now = self.virtual_now.max(self.virtual_starts[priority]);
            self.virtual_starts[priority] = self.virtual_now + 100 * len as u64 / u64::from(weight);
        }
    }

    /// Of two frames that are due together, the one with the lower rank goes first.
    fn rank(&self, priority: usize, ready_at: Time) -> Rank {
        if self.is_round_robin {
            return (ready_at.as_nanos(), Reverse(priority));
        }
        let start = self.weights[priority].map(|_| self.virtual_starts[priority]);
        (start.map_or(0, |start| 1 + start.max(self.virtual_now)), Reverse(priority))
    }

    pub fn pause(&mut self, now: Time, pause: &Pause) {
        pause
            .times(self.rate)
            .for_each(|(priority, time)| self.paused_until[priority] = now + time);
    }

    /// The time at which the PFC pause of `priority` ends.
    pub fn open_from(&self, priority: usize) -> Time {
        self.paused_until[priority]
    }

    /// Queues sender `index`, if it has data to send and is not queued yet.
    pub fn enqueue(&mut self, index: usize, senders: &mut [Sender]) {
        let sender = &mut senders[index];
        if !sender.is_queued && sender.ready_at() < Time::NEVER {
            sender.is_queued = true;
            self.in_use |= 1 << sender.connection.priority;
            self.waiting[sender.connection.priority].push(Reverse((sender.ready_at(), index)));
        }
    }

    /// Dequeues the next sender that is due by `now`. Returns its index, and when its frame starts.
    pub fn next(&mut self, now: Time, senders: &mut [Sender]) -> Option<(usize, Time)> {
        loop {
            let (due, (_, Reverse(priority))) = self.first().filter(|(due, _)| *due <= now)?;
            let Reverse((ready_at, index)) = self.waiting[priority].pop()?;
            senders[index].is_queued = false;
            if senders[index].ready_at() == ready_at {
                let start = due.max(now - CATCH_UP);
                self.lag += start - due;
                return Some((index, start));
            }
            self.enqueue(index, senders);
        }
    }

    /// Returns when a frame that is ready at `ready_at` can start. Returns `None` if a queued
    /// sender goes first, because it is due sooner, or at the same time with a lower rank.
    pub fn start_time(&self, ready_at: Time, priority: usize) -> Option<Time> {
        let start = ready_at.max(self.paused_until[priority]).max(self.free_at);
        self.first()
            .is_none_or(|first| (start, self.rank(priority, ready_at)) <= first)
            .then_some(start)
    }

    /// Reserves the link for a frame of `len` bytes, from `start` or else right after the last
    /// frame.
    pub fn occupy(&mut self, start: Option<Time>, len: usize) {
        self.free_at = start.unwrap_or(self.free_at) + self.clock.time_for(self.rate, len);
    }

    pub fn next_deadline(&self) -> Time {
        self.first().map_or(Time::NEVER, |(due, _)| due)
    }

    /// When the next frame is due, and its rank.
    fn first(&self) -> Option<(Time, Rank)> {
        let due = |priority: usize| {
            let Reverse((ready_at, _)) = *self.waiting[priority].peek()?;
            Some((
                ready_at.max(self.paused_until[priority]).max(self.free_at),
                self.rank(priority, ready_at),
            ))
        };
        (0..PRIORITIES).filter(|priority| self.in_use >> priority & 1 == 1).filter_map(due).min()
    }
}
