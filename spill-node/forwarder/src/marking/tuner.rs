//! Tunes one queue's ECN thresholds to the lowest values that still keep its port busy.
//!
//! After each period, they fall by a quarter if the port was busy and the queue never fell below
//! half of the lower threshold. They rise by a quarter if the port was not busy, and the queue had
//! grown long enough to mark.

use crate::egress::Egress;
use spillway::ecn::Thresholds;
use spillway::units::Time;
use std::time::Duration;

/// A port that sends less than this share of its rate has been left idle.
const BUSY: f64 = 0.98;
const LOWER: f64 = 0.75;
const RAISE: f64 = 1.25;
/// The least share of the configured thresholds.
const FLOOR: f64 = 1.0 / 16.0;

pub(super) struct Tuner {
    /// The share of the configured thresholds that is in force.
    scale: f64,
    period: Option<Period>,
}

/// The measurements of the current tuning period. `shortest` and `longest` are queue lengths in
/// bytes, and `sent_bytes` is the port's count at `start`.
struct Period {
    start: Time,
    sent_bytes: u64,
    shortest: u64,
    longest: u64,
}

impl Default for Tuner {
    fn default() -> Self {
        Self { scale: 1.0, period: None }
    }
}

impl Tuner {
    /// Sees a packet join a queue of `queued` bytes on `port`. Returns the thresholds to mark it by.
    pub fn tune(
        &mut self,
        now: Time,
        (ceiling, every): (Thresholds, Duration),
        port: &Egress,
        queued: u64,
    ) -> Thresholds {
        if let Some(past) = self.period.take_if(|it| now - it.start >= every) {
            let capacity = port.rate.map_or(0, |rate| rate.bytes_in(now - past.start));
            let is_busy = (port.sent_bytes - past.sent_bytes) as f64 >= BUSY * capacity as f64;
            let marks_above = ceiling.times(self.scale).min().0;
            self.scale = match is_busy {
                // The queue never came near to empty, so it was longer than the port needed.
                true if past.shortest > marks_above / 2 => self.scale * LOWER,
                // Senders were slowed, and then had too little to send.
                false if past.longest > marks_above => self.scale * RAISE,
                _ => self.scale,
            }
            .clamp(FLOOR, 1.0);
        }
        let fresh =
            Period { start: now, sent_bytes: port.sent_bytes, shortest: queued, longest: 0 };
        let period = self.period.get_or_insert(fresh);
        (period.shortest, period.longest) =
            (period.shortest.min(queued), period.longest.max(queued));
        ceiling.times(self.scale)
    }
}
