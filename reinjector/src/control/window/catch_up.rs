//! Makes a backlog leave at the pace at which it arrived, by giving all its packets the same delay.
//!
//! That is the pace that the path would get with no node. A queue keeps to it in three cases:
//!
//! - It has no replies to trust.
//! - ECN marks show that the path has no room for more. Nothing is lost at a marking queue, but DCQCN
//!   senders slow down for as long as the marks last.
//! - Its packets have waited only for a new window to grow. Making that up would load a path that has
//!   shown no congestion beyond what its senders do.

use super::nanos::{after, since};
use spillway::units::Time;

/// The delay shrinks to nothing in this time: with no replies, after a start, and while marks go on. A short
/// delay is not worth the risk of a loss, so with no replies one of 3 ms is made up at 5%.
const BLIND: f32 = 64e6;
const STARTED: f32 = 16e6;
const MARKED: f32 = 500e6;
/// With no marks to stop it, the queue sends at most this much faster than its senders.
const FASTEST: f32 = 0.25;
/// Once marks have stopped, the queue speeds up by 1% in each hundredth of this time.
const SPEED_UP: f32 = 200e6;
/// The pauses after marks add up to at most this many round trips, so marks alone build up no delay.
const MOST_PAUSED: f32 = 2.0;
/// Where the senders paused or slowed down, the backlog still leaves at this share of their highest rate.
const LEAST_PACE: f32 = 0.9;

#[derive(Default)]
pub(super) struct CatchUp {
    /// The delay, when it was set, and the time in which it shrinks to nothing.
    delay: f32,
    since: Time,
    made_up_in: f32,
    /// The part of the delay that marks have added, or `None` if the delay is not for marks.
    paused: Option<f32>,
    /// The least pace in bytes a nanosecond, or 0, and the time that the bytes sent so far take at it.
    least_pace: f32,
    paced_until: Time,
}

impl CatchUp {
    /// The replies have failed, and the queue's next packet has `waited` so far.
    pub fn blind(now: Time, waited: f32) -> Self {
        Self { delay: waited, since: now, made_up_in: BLIND, ..Self::default() }
    }

    /// The queue's next packet has `waited` so far for a new window to grow.
    pub fn starting(now: Time, waited: f32) -> Self {
        Self { made_up_in: STARTED, paced_until: Time::NEVER, ..Self::blind(now, waited) }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.delay > 0.0
    }

    /// How long after its arrival a packet may leave.
    #[inline(never)]
    pub fn delay(&self, now: Time) -> f32 {
        if !self.is_active() {
            return 0.0;
        }
        let elapsed = since(self.since, now);
        let speed_up = match self.paused {
            None => (self.delay / self.made_up_in).min(FASTEST),
            Some(_) => self.delay / self.made_up_in + elapsed / (2.0 * SPEED_UP),
        };
        (self.delay - elapsed * speed_up).max(0.0)
    }

    /// The latest arrival that may leave `now`. If a packet that `arrived` then is later, returns when it
    /// may leave.
    pub fn admits(&mut self, now: Time, arrived: Time) -> Result<Time, Time> {
        let delay = self.delay(now);
        let due = after(arrived, delay);
        if now >= due {
            Ok(after(now, -delay))
        } else if self.least_pace == 0.0 {
            Err(due)
        } else if now < self.paced_until {
            Err(due.min(self.paced_until))
        } else {
            self.delay -= since(now, due);
            Ok(arrived)
        }
    }

    /// Sending faster than the least pace makes up for a later pause of up to one `round_trip`.
    #[inline(never)]
    pub fn on_sent(&mut self, now: Time, bytes: f32, round_trip: f32) {
        if self.least_pace > 0.0 {
            let ahead = since(now, self.paced_until.min(after(now, round_trip)));
            self.paced_until = after(now, ahead + bytes / self.least_pace);
        }
    }

    /// A reply has come, while the backlog had arrived at this `rate`. After a mark, the path may no
    /// longer have room for an earlier one.
    pub fn on_reply(&mut self, rate: f32, is_marked: bool) {
        let earlier = if is_marked { 0.0 } else { self.least_pace };
        self.least_pace = earlier.max(LEAST_PACE * rate);
    }

    /// A reply was marked, on a path with this `round_trip`. The queue's next packet has `waited` so far,
    /// and now waits for `pause` more, which lets the marking queue drain.
    pub fn on_mark(&mut self, now: Time, waited: f32, pause: f32, round_trip: f32) {
        let left = self.delay(now);
        let paused = self.paused.map_or(0.0, |paused| paused * left / self.delay.max(1.0));
        let (delay, paused) = match waited - left {
            late if late > MOST_PAUSED * round_trip => (waited, 0.0),
            late if late > round_trip / 4.0 => (waited, paused),
            _ => (left, paused),
        };
        let pause = pause.min(MOST_PAUSED * round_trip - paused).max(0.0);
        (self.delay, self.since, self.made_up_in) = (delay + pause, now, MARKED);
        (self.paused, self.paced_until) = (Some(paused + pause), after(now, pause + round_trip));
    }
}
