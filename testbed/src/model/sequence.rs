//! Tracks what flows and barriers wait for, and says when each flow may start.

use crate::model::scenario::{Stage, Wait};

/// Flows and barriers are numbered as in `Scenario::waits`.
pub(super) struct Sequence(Vec<Entry>);

#[derive(Default)]
struct Entry {
    /// How many more stages of others it waits for. This goes below zero if it needs only some.
    waits_for: isize,
    /// For each stage, its connections that have yet to reach it, and the entries that wait for it.
    connections: [u64; Stage::ALL.len()],
    waiters: [Vec<usize>; Stage::ALL.len()],
}

impl Sequence {
    /// `connections` has the number of each flow's connections. `waits` may be empty.
    pub fn new(waits: &[Wait], connections: impl Iterator<Item = u64>) -> Self {
        let entry = |count| Entry { connections: [count; 3], ..Entry::default() };
        let mut entries = Vec::from_iter(connections.map(entry));
        entries.resize_with(entries.len().max(waits.len()), Entry::default);
        for (waiter, wait) in waits.iter().enumerate() {
            entries[waiter].waits_for = wait.needed as isize;
            for &(awaited, stage) in &wait.after {
                entries[awaited].waiters[stage as usize].push(waiter);
            }
        }
        Self(entries)
    }

    pub fn is_awaited(&self, flow: usize) -> bool {
        self.0[flow].waiters.iter().any(|waiters| !waiters.is_empty())
    }

    /// The flows that wait for no traffic, in order.
    pub fn begin(&mut self) -> Vec<usize> {
        self.start((0..self.0.len()).filter(|&it| self.0[it].waits_for == 0).collect())
    }

    /// Notes that one connection of `flow` has reached `stage`. Returns the flows that then start.
    pub fn on_reached(&mut self, flow: usize, stage: Stage) -> Vec<usize> {
        self.0[flow].connections[stage as usize] -= 1;
        let mut free = Vec::new();
        if self.0[flow].connections[stage as usize] == 0 {
            self.release(flow, stage, &mut free);
        }
        self.start(free)
    }

    /// Starts the entries in `free`, and returns those that have connections. The others reach all
    /// stages at once, which may free more.
    fn start(&mut self, mut free: Vec<usize>) -> Vec<usize> {
        let mut flows = Vec::new();
        while let Some(entry) = free.pop() {
            match self.0[entry].connections {
                [0, ..] => Stage::ALL.into_iter().for_each(|it| self.release(entry, it, &mut free)),
                _ => flows.push(entry),
            }
        }
        flows.sort();
        flows
    }

    fn release(&mut self, entry: usize, stage: Stage, free: &mut Vec<usize>) {
        for waiter in self.0[entry].waiters[stage as usize].clone() {
            self.0[waiter].waits_for -= 1;
            free.extend((self.0[waiter].waits_for == 0).then_some(waiter));
        }
    }
}
