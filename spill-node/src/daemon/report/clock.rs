//! Converts the workers' monotonic times to dates.

use spillway::units::Time;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

/// A smaller step of the system's clock is ignored.
const SMALLEST_STEP: Duration = Duration::from_millis(1);

/// The Unix time at which the monotonic clock was zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct WallClock(Duration);

impl WallClock {
    /// The two clocks cannot be read at the same instant, so no two readings agree exactly. One
    /// reading is therefore kept until the system's clock is set, and an event has the same date in
    /// every answer.
    pub fn now() -> Self {
        static KEPT: Mutex<WallClock> = Mutex::new(WallClock(Duration::ZERO));
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let read =
            || (Time::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Time::now());
        // A stall spoils a reading, so take the quicker of two.
        let (before, unix, after) = std::cmp::min_by_key(read(), read(), |it| it.2 - it.0);
        kept.correct(unix, before, after);
        *kept
    }

    /// Takes a new reading if it contradicts this one. The system's clock showed `unix` at some
    /// time from `before` to `after`.
    fn correct(&mut self, unix: Duration, before: Time, after: Time) {
        let possible =
            self.since_epoch(before - SMALLEST_STEP)..self.since_epoch(after + SMALLEST_STEP);
        if !possible.contains(&unix) {
            self.0 = unix.saturating_sub(after - Time::ZERO);
        }
    }

    pub fn since_epoch(&self, time: Time) -> Duration {
        self.0 + (time - Time::ZERO)
    }

    /// Formats `time` as RFC 3339, in UTC, to the microsecond.
    pub fn stamp(&self, time: Time) -> String {
        humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + self.since_epoch(time))
            .to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_survives_a_stall_between_the_readings_and_follows_a_step_of_the_clock() {
        let at = |millis| Time::ZERO + Duration::from_millis(millis);
        let mut clock = WallClock::default();
        let mut date_after = |unix_ms, before, after| {
            clock.correct(Duration::from_millis(unix_ms), at(before), at(after));
            clock.stamp(at(500))
        };
        assert_eq!(date_after(61_000, 1000, 1000), "1970-01-01T00:01:00.500000Z");
        assert_eq!(date_after(62_100, 2000, 2300), "1970-01-01T00:01:00.500000Z");
        assert_eq!(date_after(64_000, 3000, 3000), "1970-01-01T00:01:01.500000Z");
        assert_eq!(date_after(34_000, 4000, 4000), "1970-01-01T00:00:30.500000Z");
    }
}
