//! Shares the link between queues, by deficit round robin.
//!
//! A queue that must wait leaves the round, so a congested destination costs the others nothing.
//! A scheduled queue is in at most one of the three collections, which therefore never grow. One
//! that waits for credit or for a reply is in none until [`Scheduler::feed`] brings it back.

use crate::link::{Link, PRIORITIES};
use crate::list::Entries;
use crate::packet::{Held, Holdable};
use crate::queue::{Gate, Queue};
use crate::table::{QueueId, Table};
use spillway::units::Time;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

/// Each round a queue earns this much of the link's time, within these bytes. A fast link needs
/// fewer turns, and a slow one shorter waits.
const TURN: Duration = Duration::from_micros(2);
const QUANTUM: RangeInclusive<u64> = 4 << 10..=16 << 10;
/// How many turns ahead a queue is fetched. Its first packets are fetched half as many ahead.
const LOOKAHEAD: usize = 6;

pub(crate) struct Scheduler {
    quantum: i32,
    round: VecDeque<QueueId>,
    /// Queues that wait for their controller.
    sleeping: BinaryHeap<Reverse<(Time, QueueId)>>,
    /// When queues stop waiting for a reply. Each has at most one entry, which a reply leaves here:
    /// a queue that is woken early only waits again.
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

    /// Rates have changed, so every sleeping queue gets another look.
    pub fn reconfigure(&mut self, link: &Link) {
        self.quantum = quantum(link);
        self.round.extend(self.sleeping.drain().map(|Reverse((_, id))| id));
    }

    /// Takes on a queue that is not scheduled.
    #[inline]
    pub fn add(&mut self, id: QueueId, table: &mut Table) {
        table[id].is_scheduled = true;
        self.round.push_back(id);
    }

    /// Puts the queues whose wait is over back in the round.
    pub fn wake(&mut self, now: Time, table: &mut Table, link: &Link) {
        while let Some(&Reverse((at, id))) = self.timeouts.peek()
            && at <= now
        {
            self.timeouts.pop();
            table[id].has_timeout = false;
            self.feed(id, table);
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

    /// Has another look at a queue, if it was waiting for credit or for a reply.
    pub fn feed(&mut self, id: QueueId, table: &mut Table) {
        if std::mem::take(&mut table[id].is_starved) {
            self.round.push_back(id);
        }
    }

    /// The queue whose turn it is. It has a packet, and nothing but the pacer holds that back.
    #[inline]
    pub fn next<P: Holdable>(
        &mut self,
        now: Time,
        table: &mut Table,
        link: &Link,
        entries: &Entries<Held<P>>,
    ) -> Option<QueueId> {
        loop {
            let id = *self.round.front()?;
            let queue = &mut table[id];
            match queue.gate(now, entries) {
                Gate::Empty => queue.is_scheduled = false,
                Gate::NoCredit => queue.is_starved = true,
                Gate::WindowFull(until) => self.await_reply(now, id, queue, until),
                _ if link.paused_until(queue.priority.into()) > now => {
                    self.paused[usize::from(queue.priority)].push(id)
                }
                Gate::OpenFrom(at) if at > now => self.sleeping.push(Reverse((at, id))),
                Gate::OpenFrom(_) if queue.deficit > 0 => return Some(id),
                Gate::OpenFrom(_) => {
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
        queue.is_starved = true;
        queue.echo_mut().into_iter().for_each(|echo| echo.on_full(now));
        if !std::mem::replace(&mut queue.has_timeout, true) {
            self.timeouts.push(Reverse((until, id)));
        }
    }

    #[inline]
    fn look_ahead<P>(&self, table: &Table, entries: &Entries<Held<P>>) {
        // In a short round every queue is in the cache, and fetches its own packets in time.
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
