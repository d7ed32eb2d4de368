//! Keeps a queue under echo from catching up while ECN marks show that the path has no room for that.
//!
//! After a burst, all the hosts of a leaf catch up at once, and their windows stand together in the
//! queue of its uplink. Nothing is lost there, but DCQCN senders slow down for as long as the marks
//! last. So after a marked reply each packet waits as long as the oldest has, and the queue sends at
//! the rate at which its packets came. While no more marks come, that delay shrinks ever faster.

use crate::Config;
use spillway::units::Time;
use std::time::Duration;

/// The queue's rate exceeds its senders' by the time since the last mark, divided by this: by 2%
/// after 4 ms. A delay of 2 ms is then gone in 28 ms.
const SPEED_UP: Duration = Duration::from_millis(200);
/// The longest delay is `max_hold` divided by this, so that it expires nothing.
const HOLD_DIVISOR: u32 = 4;

#[derive(Default)]
pub(crate) struct CatchUp {
    /// The delay at the last mark.
    delay: Duration,
    marked_at: Time,
}

impl CatchUp {
    /// How long after its arrival a packet may leave.
    #[inline]
    pub fn delay(&self, now: Time) -> Duration {
        if self.delay.is_zero() {
            return Duration::ZERO;
        }
        let calm = now - self.marked_at;
        self.delay.saturating_sub(calm.mul_f64(calm.div_duration_f64(2 * SPEED_UP).min(1e3)))
    }

    /// The queue's next packet has `waited` so far, and now waits for `rest` more, which lets the
    /// marking queue drain.
    pub fn on_mark(&mut self, now: Time, waited: Duration, rest: Duration, config: &Config) {
        self.delay = (waited.max(self.delay(now)) + rest).min(config.max_hold / HOLD_DIVISOR);
        self.marked_at = now;
    }
}
