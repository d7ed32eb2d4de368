//! A task is one host's part in a job. It has rounds, and each round is a time of computing
//! followed by steps of sending and receiving.
//!
//! A step starts when the host has received all the transfers of the step before. A round ends when
//! the host's own transfers have been acknowledged too. Hosts synchronise only through the packets
//! that they receive.

use super::{Receiver, Sender};
use spillway::units::Time;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Task {
    pub start: Time,
    /// The host's tasks that must end first.
    pub after: Vec<usize>,
    pub rounds: u32,
    pub compute: Duration,
    pub steps_per_round: u32,
    /// The host's senders and receivers that have a transfer in each step.
    pub senders: Vec<usize>,
    pub receivers: Vec<usize>,
    pub state: State,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum State {
    #[default]
    Waiting,
    /// Holds when the computing ends, and the number of steps done so far.
    Computing(Time, u32),
    /// Holds the current step, counting from 1 across all rounds.
    Exchanging(u32),
    Ended(Time),
    Abandoned,
}

impl Task {
    pub fn ended_at(&self) -> Option<Time> {
        if let State::Ended(at) = self.state { Some(at) } else { None }
    }

    pub(super) fn abandon(&mut self) {
        self.state = State::Abandoned;
    }

    /// Returns the task's next state, if the task can move on. `tasks` are all the host's tasks.
    pub(super) fn next(
        &self,
        now: Time,
        tasks: &[Self],
        senders: &[Sender],
        receivers: &[Receiver],
    ) -> Option<State> {
        match self.state {
            State::Waiting => {
                let is_free = self.after.iter().all(|&it| tasks[it].ended_at().is_some());
                (is_free && now >= self.start).then(|| State::Computing(now + self.compute, 0))
            }
            State::Computing(until, steps) => {
                (now >= until).then_some(State::Exchanging(steps + 1))
            }
            State::Exchanging(step)
                if self.receivers.iter().any(|&it| receivers[it].completed() < step) =>
            {
                None
            }
            State::Exchanging(step) if !step.is_multiple_of(self.steps_per_round) => {
                Some(State::Exchanging(step + 1))
            }
            State::Exchanging(step)
                if self.senders.iter().any(|&it| senders[it].completed() < step) =>
            {
                None
            }
            State::Exchanging(step) if step == self.rounds * self.steps_per_round => {
                Some(State::Ended(now))
            }
            State::Exchanging(step) => Some(State::Computing(now + self.compute, step)),
            State::Ended(_) | State::Abandoned => None,
        }
    }

    /// When the task can move on without waiting for a packet.
    pub(super) fn timer(&self, now: Time) -> Time {
        match self.state {
            State::Waiting if self.start > now => self.start,
            State::Computing(until, _) => until,
            _ => Time::NEVER,
        }
    }
}
