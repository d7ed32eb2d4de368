//! Converts the workers' monotonic times to dates.

use spillway::units::Time;
use std::time::{Duration, SystemTime};

/// The Unix time at which the monotonic clock was zero, according to the system's clock now.
#[derive(Default)]
pub(crate) struct WallClock(Duration);

impl WallClock {
    pub fn now() -> Self {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(unix.saturating_sub(Time::now() - Time::ZERO))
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
