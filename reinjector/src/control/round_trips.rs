//! Tells, from the round trips of markers, how long a path takes with no queue, and whether it has one
//! now. Hosts answer unevenly, so only averages are compared. Times are in nanoseconds.

use super::tune::k;
use spillway::units::Time;

#[derive(Default)]
pub(super) struct RoundTrips {
    /// The average of the latest round trips, or 0 before the first.
    pub smoothed: f32,
    /// The average on a path with no queue.
    pub base: f32,
    /// How far a round trip typically is from the average.
    pub deviation: f32,
    /// Markers that left before this time say nothing about the path as it is now.
    fresh_from: Time,
    /// The round trips in `smoothed`, and all that there have been. Both saturate.
    fresh: u8,
    total: u8,
    was_stalled: bool,
}

pub(super) enum Reading {
    /// The marker left before the last stall or cut.
    Outdated,
    /// The marker waited at a blocked port. That says nothing about the path once the port is open.
    Stall,
    /// The round trip counts. The base has changed by this factor.
    Fresh(f32),
}

impl RoundTrips {
    pub fn add(&mut self, now: Time, sent_at: Time) -> Reading {
        let sample = nanos(now, sent_at).max(1.0);
        if sent_at < self.fresh_from {
            return Reading::Outdated;
        }
        // Two such round trips in a row show that the path has become slow.
        let is_sudden =
            self.total > 0 && sample > k(0, 2.0) * (self.smoothed + 2.0 * self.deviation);
        if is_sudden && !std::mem::replace(&mut self.was_stalled, true) {
            self.fresh_from = now;
            return Reading::Stall;
        }
        let base = if self.total == 0 { sample } else { self.base };
        if self.total == 0
            || 4.0 * sample < self.base - 4.0 * self.deviation
            || self.total < 4 && 8.0 * sample < self.base
        {
            *self = Self { deviation: sample * k(1, 0.25), ..Self::default() };
        }
        (self.fresh, self.total) = (self.fresh.saturating_add(1), self.total.saturating_add(1));
        let error = sample - self.smoothed;
        self.smoothed += error / f32::from(self.fresh).min(k(2, 8.0));
        if self.fresh > 1 {
            // A growing queue makes round trips only longer, so the shorter ones measure the noise.
            let noise = if f32::from(self.total) <= k(3, 6.0) {
                error.abs()
            } else {
                (-2.0 * error).max(0.0)
            };
            self.deviation +=
                (noise - self.deviation) / (f32::from(self.total) + 1.0).min(k(4, 32.0));
        }
        if f32::from(self.total) <= k(3, 6.0) {
            self.base = self.smoothed;
        } else if self.is_settled() && self.smoothed < self.base {
            self.base += (self.smoothed - self.base) / k(5, 8.0);
        }
        self.was_stalled = false;
        Reading::Fresh(self.base / base)
    }

    /// Whether the average has enough round trips to act on.
    pub fn is_settled(&self) -> bool {
        f32::from(self.fresh) >= k(6, 4.0)
    }

    /// Starts a new average, from the markers that leave at `time` or later.
    pub fn restart(&mut self, time: Time) {
        (self.fresh_from, self.fresh) = (time, 0);
    }

    /// A round trip that few exceed.
    pub fn long(&self) -> f32 {
        self.smoothed + 2.0 * self.deviation
    }
}

/// The time from `earlier` to `now`.
#[inline]
pub(super) fn nanos(now: Time, earlier: Time) -> f32 {
    now.as_nanos().saturating_sub(earlier.as_nanos()) as i64 as f32
}

#[inline]
pub(super) fn after(time: Time, nanos: f32) -> Time {
    Time::from_nanos(time.as_nanos().saturating_add(nanos as i64 as u64))
}
