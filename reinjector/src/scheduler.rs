//! Shares the link between queues, by deficit round robin.
//!
//! A queue that must wait leaves the round, so a congested destination costs the others nothing. A
//! scheduled queue is in at most one of `round`, `sleeping` and `paused`, which therefore never
//! outgrow their first allocation. A queue that waits for credit or for a reply is in none of them
//! until [`Scheduler::recheck`] brings it back.

use crate::link::{Link, PRIORITIES};
use crate::list::Entries;
use crate::packet::{Held, Holdable};
use crate::queue::{Queue, SendState};
use crate::table::{QueueId, QueueTable};
use spillway::units::Time;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

/// In each round a queue may send for this much of the link's time, clamped to `QUANTUM` bytes. A
/// fast link thus changes queue less often, and a slow link makes queues wait less.
const TURN: Duration = Duration::from_micros(2);
const QUANTUM: RangeInclusive<u64> = 4 << 10..=64 << 10;
/// A queue is prefetched this many turns ahead, and its first entries half as many turns ahead.
const LOOKAHEAD: usize = 6;

pub(crate) struct Scheduler {
    quantum: i32,
    round: VecDeque<QueueId>,
    /// Queues that wait for their controller.
    sleeping: BinaryHeap<Reverse<(Time, QueueId)>>,
    /// The times at which queues stop waiting for a reply. Each queue has at most one entry, and a
    /// reply does not remove it. An outdated entry only wakes the queue early, and it waits again.
    timeouts: BinaryHeap<Reverse<(Time, QueueId)>>,
    /// Queues that wait for a PFC pause, which can end at any moment.
    paused: [Vec<QueueId>; PRIORITIES],
}

impl Scheduler {
    pub fn new(max_queues: usize, link: &Link) -> Self {
        Self {
            quantum: quantum(link),
            round: VecDeque::with_capacity(max_queues),
            sleeping: BinaryHeap::with_capacity(max_queues),
            timeouts: BinaryHeap::with_capacity(max_queues),
            paused: std::array::from_fn(|_| Vec::with_capacity(max_queues)),
        }
    }

    /// Rates have changed, so every sleeping queue goes back in the round to be checked again.
    pub fn reconfigure(&mut self, link: &Link) {
        self.quantum = quantum(link);
        self.round.extend(self.sleeping.drain().map(|Reverse((_, id))| id));
    }

    /// Adds a queue that has got a packet of this PFC priority, unless it is scheduled already.
    #[inline(always)]
    pub fn add(&mut self, id: QueueId, queue: &mut Queue, priority: u8) {
        if !queue.is_scheduled {
            std::hint::cold_path();
            (queue.is_scheduled, queue.priority) = (true, priority);
            self.round.push_back(id);
        }
    }

    /// Puts the queues whose wait is over back in the round.
    pub fn wake(&mut self, now: Time, table: &mut QueueTable, link: &Link) {
        while let Some(&Reverse((at, id))) = self.timeouts.peek()
            && at <= now
        {
            self.timeouts.pop();
            table[id].has_timeout = false;
            self.recheck(id, table);
        }
        while let Some(&Reverse((at, id))) = self.sleeping.peek()
            && at <= now
        {
            self.sleeping.pop();
            self.round.push_back(id);
        }
        for (priority, queues) in self.paused.iter_mut().enumerate() {
            if !queues.is_empty() && link.paused_until(priority) <= now {
                self.round.extend(queues.drain(..));
            }
        }
    }

    /// Puts a queue back in the round, if it was waiting for credit or for a reply.
    pub fn recheck(&mut self, id: QueueId, table: &mut QueueTable) {
        if std::mem::take(&mut table[id].awaits_feedback) {
            self.round.push_back(id);
        }
    }

    /// The queue whose turn it is. It has a packet, and nothing but the pacer holds that back.
    #[inline]
    pub fn next<P: Holdable>(
        &mut self,
        now: Time,
        table: &mut QueueTable,
        link: &Link,
        entries: &Entries<Held<P>>,
    ) -> Option<QueueId> {
        loop {
            let id = *self.round.front()?;
            let queue = &mut table[id];
            match queue.send_state(now, entries) {
                SendState::Empty => queue.is_scheduled = false,
                SendState::NoCredit => queue.awaits_feedback = true,
                SendState::WindowFull(until) => self.await_reply(now, id, queue, until),
                _ if link.paused_until(queue.priority.into()) > now => {
                    self.paused[usize::from(queue.priority)].push(id)
                }
                SendState::ReadyAt(at) if at > now => self.sleeping.push(Reverse((at, id))),
                SendState::ReadyAt(_) if queue.deficit > 0 => return Some(id),
                SendState::ReadyAt(_) => {
                    queue.deficit += self.quantum;
                    self.round.pop_front();
                    self.round.push_back(id);
                    self.look_ahead(table, entries);
                    continue;
                }
            }
            self.round.pop_front();
            self.look_ahead(table, entries);
        }
    }

    #[inline(never)]
    fn await_reply(&mut self, now: Time, id: QueueId, queue: &mut Queue, until: Time) {
        queue.awaits_feedback = true;
        queue.echo_mut().into_iter().for_each(|echo| echo.on_full(now));
        if !std::mem::replace(&mut queue.has_timeout, true) {
            self.timeouts.push(Reverse((until, id)));
        }
    }

    #[inline]
    fn look_ahead<P>(&self, table: &QueueTable, entries: &Entries<Held<P>>) {
        // In a short round every queue stays in the cache, and prefetches its own entries in time.
        if self.round.len() > 256 {
            table[self.round[LOOKAHEAD]].prefetch();
            entries.prefetch_front(&table[self.round[LOOKAHEAD / 2]].fresh);
        }
    }

    /// Whether any queue is in the round.
    pub fn is_busy(&self) -> bool {
        !self.round.is_empty()
    }

    /// When the first wait ends.
    pub fn next_wake(&self, link: &Link) -> Time {
        let waiting = (0..PRIORITIES).filter(|&priority| !self.paused[priority].is_empty());
        let timers = [&self.sleeping, &self.timeouts].into_iter().filter_map(BinaryHeap::peek);
        waiting
            .map(|priority| link.paused_until(priority))
            .chain(timers.map(|Reverse((at, _))| *at))
            .min()
            .unwrap_or(Time::NEVER)
    }
}

fn quantum(link: &Link) -> i32 {
    link.rate().bytes_in(TURN).clamp(*QUANTUM.start(), *QUANTUM.end()) as i32
}
