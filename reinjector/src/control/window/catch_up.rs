//! Makes a backlog leave at the pace at which it arrived, by giving all its packets the same delay.
//!
//! That is the pace that the path would get with no node. A queue keeps to it while it has no replies
//! to trust, and while ECN marks show that the path has no room for more. Nothing is lost at a marking
//! queue, but DCQCN senders slow down for as long as the marks last.

use super::nanos::{after, since};
use spillway::units::Time;

/// With no replies, the delay shrinks to nothing in this time, but the queue sends at most this much
/// faster than its senders. A short delay is not worth the risk of a loss: one of 3 ms is made up at 5%.
const BLIND: (f32, f32) = (64e6, 0.25);
/// The same time while marks go on.
const MARKED: f32 = 500e6;
/// Once marks have stopped, the queue speeds up by 1% in each hundredth of this time.
const SPEED_UP: f32 = 200e6;
/// The pauses after marks add up to at most this many round trips, so marks alone build up no delay.
const MOST_PAUSED: f32 = 2.0;

#[derive(Default)]
pub(super) struct CatchUp {
    /// The delay, and when it was set.
    delay: f32,
    since: Time,
    /// The part of the delay that marks have added, or `None` if the delay is not for marks.
    paused: Option<f32>,
}

impl CatchUp {
    /// The replies have failed, and the queue's next packet has `waited` so far.
    pub fn blind(now: Time, waited: f32) -> Self {
        Self { delay: waited, since: now, paused: None }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.delay > 0.0
    }

    /// How long after its arrival a packet may leave.
    #[inline(never)]
    pub fn delay(&self, now: Time) -> f32 {
        let elapsed = since(self.since, now);
        let speed_up = match self.paused {
            None => (self.delay / BLIND.0).min(BLIND.1),
            Some(_) => self.delay / MARKED + elapsed / (2.0 * SPEED_UP),
        };
        (self.delay - elapsed * speed_up).max(0.0)
    }

    /// The latest arrival that may leave `now`. If a packet that `arrived` then is later, returns when it
    /// may leave.
    pub fn admits(&self, now: Time, arrived: Time) -> Result<Time, Time> {
        let delay = self.delay(now);
        if now < after(arrived, delay) {
            Err(after(arrived, delay))
        } else {
            Ok(after(now, -delay))
        }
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
        *self = Self { delay: delay + pause, since: now, paused: Some(paused + pause) };
    }
}
