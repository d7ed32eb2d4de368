//! Chooses which of a port's queues sends next. Queues without a weight go first, in strict
//! priority. The others share what is left by deficit weighted round robin (DWRR).

use crate::config::{Class, PRIORITIES};

/// The bytes that the queue with the lowest weight may send in each round.
const LEAST_QUANTUM: i32 = 4096;

#[derive(Clone, Copy, Default)]
pub(crate) struct Scheduler {
    /// A bit for each queue that has a weight.
    weighted: u8,
    /// The bytes that each weighted queue gains in a round, and those that it has left to send. A
    /// queue may overdraw by one packet, and then has less in the next round.
    quanta: [i32; PRIORITIES],
    deficits: [i32; PRIORITIES],
    turn: usize,
}

impl Scheduler {
    pub fn new(classes: &[Class]) -> Self {
        let weights = classes.iter().filter_map(|it| Some((it.queue(), i32::from(it.weight?))));
        let least = weights.clone().map(|(_, weight)| weight).min().unwrap_or(1);
        let mut scheduler = Self::default();
        for (queue, weight) in weights {
            scheduler.weighted |= 1 << queue;
            scheduler.quanta[queue] = LEAST_QUANTUM * weight / least;
        }
        scheduler
    }

    /// Picks one of the queues that have a bit in `ready`.
    pub fn pick(&mut self, ready: u8) -> Option<usize> {
        if ready == 0 || ready & !self.weighted != 0 {
            return (ready & !self.weighted).checked_ilog2().map(|queue| queue as usize);
        }
        while ready >> self.turn & 1 == 0 || self.deficits[self.turn] <= 0 {
            self.turn = (self.turn + 1) % PRIORITIES;
            // A queue that had nothing to send saves nothing up.
            self.deficits[self.turn] = self.deficits[self.turn].min(0) + self.quanta[self.turn];
        }
        Some(self.turn)
    }

    pub fn on_sent(&mut self, queue: usize, len: usize) {
        if self.weighted >> queue & 1 == 1 {
            self.deficits[queue] -= len as i32;
        }
    }
}
