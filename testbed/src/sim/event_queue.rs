//! The simulator's event queue, which decides which device runs next.
//!
//! Time moves in ticks, so that a device handles a batch of packets at a time, as a real one does.
//! Within a tick, devices run in the order of their numbers, each at most once.

use spillway::units::Time;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

pub(super) struct EventQueue {
    /// The length of a tick, in nanoseconds.
    tick: u64,
    /// Times and device numbers, earliest first. An entry is stale unless it matches `due`.
    events: BinaryHeap<Reverse<(Time, usize)>>,
    /// When each device runs next.
    due: Vec<Time>,
    /// The last entry that was taken.
    running: (Time, usize),
}

impl EventQueue {
    pub fn new(devices: usize, tick: Duration) -> Self {
        let (tick, due) = (tick.as_nanos() as u64, vec![Time::NEVER; devices]);
        Self { tick, events: BinaryHeap::new(), due, running: (Time::ZERO, 0) }
    }

    /// Schedules `device` for the first possible tick at or after `at`, unless it is due sooner.
    pub fn wake(&mut self, device: usize, at: Time) {
        if at >= self.due[device] {
            return;
        }
        let earliest = self.running.0.as_nanos() + u64::from(device <= self.running.1);
        let Some(turn) = at.as_nanos().max(earliest).checked_next_multiple_of(self.tick) else {
            return;
        };
        if Time::from_nanos(turn) < self.due[device] {
            self.due[device] = Time::from_nanos(turn);
            self.events.push(Reverse((self.due[device], device)));
        }
    }

    /// No device runs before this time.
    pub fn idle_until(&self) -> Time {
        self.events.peek().map_or(Time::NEVER, |Reverse((at, _))| *at)
    }

    /// Removes and returns the next event before `end`: its time, and its device.
    pub fn next_before(&mut self, end: Time) -> Option<(Time, usize)> {
        loop {
            let Reverse((at, device)) = *self.events.peek().filter(|Reverse((at, _))| *at < end)?;
            self.events.pop();
            if self.due[device] == at {
                (self.due[device], self.running) = (Time::NEVER, (at, device));
                return Some(self.running);
            }
        }
    }
}
