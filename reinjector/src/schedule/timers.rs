//! Keeps the queues that have left the round, and brings each back when its wait is over. A congested
//! destination thus costs the others nothing.

use crate::link::{Link, PRIORITIES};
use crate::queue::{QueueId, Queues, Status};
use spillway::units::Time;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) struct Timers {
    /// Feedback may end a wait early, and that removes no entry. An entry counts only if its time is
    /// still that of its queue's timer, and at worst it wakes a queue that then waits again.
    heap: BinaryHeap<Reverse<(Time, QueueId)>>,
    /// The queues that wait for a PFC pause, which can end at any moment.
    paused: [Vec<QueueId>; PRIORITIES],
    any_paused: bool,
}

impl Timers {
    pub fn new(max_queues: usize) -> Self {
        Self {
            heap: BinaryHeap::with_capacity(2 * max_queues),
            paused: std::array::from_fn(|_| Vec::with_capacity(max_queues)),
            any_paused: false,
        }
    }

    pub fn wait(&mut self, id: QueueId, until: Time, queues: &mut Queues) {
        let table = &mut queues.table;
        table[id].status = Status::Waiting;
        if until < table[id].timer {
            if self.heap.len() == self.heap.capacity() {
                self.heap.retain(|&Reverse((at, id))| table[id].timer == at);
            }
            table[id].timer = until;
            self.heap.push(Reverse((until, id)));
        }
    }

    pub fn pause(&mut self, id: QueueId, priority: u8) {
        self.paused[usize::from(priority)].push(id);
        self.any_paused = true;
    }

    #[inline]
    pub fn wake_due(&mut self, now: Time, queues: &mut Queues, link: &Link) {
        while let Some(&Reverse((at, id))) = self.heap.peek()
            && at <= now
        {
            self.heap.pop();
            if queues.table[id].timer == at {
                queues.table[id].timer = Time::NEVER;
                queues.wake(id);
            }
        }
        if self.any_paused {
            for (priority, ids) in (0..).zip(&mut self.paused) {
                if link.paused_until(priority) <= now {
                    ids.iter().for_each(|id| queues.table[*id].limits.on_rested(now));
                    queues.roster.round.extend(ids.drain(..));
                }
            }
            self.any_paused = self.paused.iter().any(|ids| !ids.is_empty());
        }
    }

    /// When the first wait ends.
    pub fn next(&self, link: &Link) -> Time {
        let paused = (0..).zip(&self.paused).filter(|(_, ids)| !ids.is_empty());
        let first = self.heap.peek().map_or(Time::NEVER, |Reverse((at, _))| *at);
        paused.map(|(priority, _)| link.paused_until(priority)).fold(first, Time::min)
    }
}
