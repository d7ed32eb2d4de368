//! Chooses which sender transmits next on a host's link. The highest priority that is not paused
//! goes first, and within a priority the sender that has waited longest.

use super::{PRIORITIES, Sender};
use spillway::units::{LineClock, Rate, Time};
use spillway::wire::Pause;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// The lab's process can stall, which a real NIC never does. After a stall of up to this long, the
/// host sends faster until it has caught up.
const CATCH_UP: Duration = Duration::from_millis(8);

pub(super) struct LinkScheduler {
    rate: Rate,
    clock: LineClock,
    free_at: Time,
    /// For each priority, the senders that have data, each with the earliest time that it may send.
    waiting: [BinaryHeap<Reverse<(Time, usize)>>; PRIORITIES],
    paused_until: [Time; PRIORITIES],
    /// The link time that was lost to stalls longer than `CATCH_UP`.
    pub lag: Duration,
}

impl LinkScheduler {
    pub fn new(rate: Rate) -> Self {
        let (clock, free_at, waiting, paused_until, lag) = Default::default();
        Self { rate, clock, free_at, waiting, paused_until, lag }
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
            self.waiting[sender.connection.priority].push(Reverse((sender.ready_at(), index)));
        }
    }

    /// Dequeues the next sender that is due by `now`. Returns its index, and when its frame starts.
    pub fn next(&mut self, now: Time, senders: &mut [Sender]) -> Option<(usize, Time)> {
        loop {
            let (due, Reverse(priority)) = self.first().filter(|(due, _)| *due <= now)?;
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
    /// sender goes first, because it is due sooner, or at the same time in a higher priority.
    pub fn start_time(&self, ready_at: Time, priority: usize) -> Option<Time> {
        let start = ready_at.max(self.paused_until[priority]).max(self.free_at);
        self.first().is_none_or(|first| (start, Reverse(priority)) <= first).then_some(start)
    }

    /// Reserves the link for a frame of `len` bytes, from `start` or else right after the last
    /// frame.
    pub fn occupy(&mut self, start: Option<Time>, len: usize) {
        self.free_at = start.unwrap_or(self.free_at) + self.clock.time_for(self.rate, len);
    }

    pub fn next_deadline(&self) -> Time {
        self.first().map_or(Time::NEVER, |(due, _)| due)
    }

    /// When the next frame is due, and its priority.
    fn first(&self) -> Option<(Time, Reverse<usize>)> {
        let due = |priority: usize| {
            let Reverse((ready_at, _)) = *self.waiting[priority].peek()?;
            Some((ready_at.max(self.paused_until[priority]).max(self.free_at), Reverse(priority)))
        };
        (0..PRIORITIES).filter_map(due).min()
    }
}
