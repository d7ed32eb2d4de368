//! In echo mode, keeps a queue from draining its backlog while ECN marks show that the path has no
//! room for the extra traffic.
//!
//! After a burst, the queues for all the hosts of a leaf switch catch up at once, and their windows
//! add up in the queue of the leaf's uplink. Nothing is lost there, but DCQCN senders slow down for
//! as long as the marks last. So after a marked reply, each packet is delayed for as long as the
//! oldest one has waited, which makes the queue send at the rate at which its packets arrived.
//! While no more marks come, the delay shrinks at a growing pace.

use crate::config::Config;
use spillway::units::Time;
use std::time::Duration;

/// The queue sends faster than its senders by a fraction: the time since the last mark, divided by
/// this. After 4 ms that is 2%, and a delay of 2 ms is gone in 28 ms.
const SPEED_UP: Duration = Duration::from_millis(200);
/// The longest delay is `max_hold` divided by this, so that the delay makes no packet expire.
const HOLD_DIVISOR: u32 = 4;

#[derive(Default)]
pub(crate) struct CatchUp {
    /// The delay at the last mark.
    delay: Duration,
    marked_at: Time,
}

impl CatchUp {
    /// How long after its arrival a packet may leave.
    #[inline(always)]
    pub fn delay(&self, now: Time) -> Duration {
        if self.delay.is_zero() { Duration::ZERO } else { self.remaining_delay(now) }
    }

    #[inline(never)]
    fn remaining_delay(&self, now: Time) -> Duration {
        let since_mark = now - self.marked_at;
        self.delay
            .saturating_sub(since_mark.mul_f64(since_mark.div_duration_f64(2 * SPEED_UP).min(1e3)))
    }

    /// Sets the delay after a mark. The queue's next packet has `waited` so far, and now waits for
    /// `pause` more, which lets the marking queue in the switch drain.
    pub fn on_mark(&mut self, now: Time, waited: Duration, pause: Duration, config: &Config) {
        self.delay = (waited.max(self.delay(now)) + pause).min(config.max_hold / HOLD_DIVISOR);
        self.marked_at = now;
    }
}
