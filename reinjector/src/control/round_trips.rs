//! Tells, from the round trips of pings, how long a path takes with no queue, and whether it has one now.
//!
//! Hosts answer unevenly, and more slowly under load, so the shortest round trip is no guide. Probes pass
//! the data's queue, and so show the host's own delay as it changes. But a simple router queues them with
//! the data. A longer delay is therefore believed only once it is shown not to be the node's own queue.
//! Times are in nanoseconds.

use super::tune::k;
use spillway::units::Time;

#[derive(Default)]
pub(super) struct RoundTrips {
    /// The average of the latest markers' round trips, or 0 before the first.
    pub smoothed: f32,
    /// What that average is on a path with no queue.
    pub base: f32,
    /// How much round trips typically differ.
    pub deviation: f32,
    /// The latest round trip, and the shorter of the latest two.
    latest: f32,
    recent: f32,
    /// A high average of the probes' round trips, or 0 before the first.
    probed: f32,
    /// The longest delay that is known not to be the node's own queue.
    proven: f32,
    /// Markers that left before this time say nothing about the path as it is now.
    fresh_from: Time,
    /// The round trips in `smoothed`, and all that there have been. Both saturate.
    fresh: u8,
    total: u8,
    probes: u8,
    was_stalled: bool,
}

#[derive(PartialEq)]
pub(super) enum Reading {
    /// The marker left before the last stall ended.
    Outdated,
    /// The marker waited at a blocked port. That says nothing about the path once the port is open.
    Stall,
    Fresh,
}

impl RoundTrips {
    pub fn add(&mut self, now: Time, sent_at: Time) -> Reading {
        let sample = nanos(now, sent_at).max(1.0);
        if sent_at < self.fresh_from {
            return Reading::Outdated;
        }
        // Two such round trips in a row show that the path has become slow.
        let usual = self.long().max(self.probed * k(13, 2.0));
        if usual > 0.0 && sample > k(0, 2.0) * usual && !self.was_stalled {
            (self.fresh_from, self.was_stalled) = (now, true);
            return Reading::Stall;
        }
        if self.probes == 0 && self.total == 0 {
            (self.base, self.proven, self.deviation) = (sample, sample, sample * k(1, 0.125));
        }
        if 8.0 * sample < self.smoothed {
            (self.fresh, self.deviation) = (0, sample * k(1, 0.125));
        }
        (self.fresh, self.total) = (self.fresh.saturating_add(1), self.total.saturating_add(1));
        self.smoothed += (sample - self.smoothed) / f32::from(self.fresh).min(k(2, 6.0));
        let previous = std::mem::replace(&mut self.latest, sample);
        self.recent = if self.fresh > 1 { sample.min(previous) } else { 0.0 };
        if self.fresh > 1 {
            // A growing queue makes round trips only longer, so the steps down measure the noise.
            let noise = 2.0 * (previous - sample).max(0.0);
            self.deviation +=
                (noise - self.deviation) / (f32::from(self.total) + k(3, 2.0)).min(k(4, 32.0));
        }
        let weight = if 2.0 * self.long() < self.base && self.total > 2 { 2.0 } else { k(5, 16.0) };
        self.base = self.base.min(self.base + (self.smoothed - self.base) / weight);
        self.was_stalled = false;
        Reading::Fresh
    }

    pub fn add_probe(
        &mut self,
        now: Time,
        sent_at: Time,
        is_first: bool,
        allowed: f32,
        is_wary: bool,
    ) {
        let sample = nanos(now, sent_at).max(1.0);
        self.probes = self.probes.saturating_add(1);
        if is_first {
            if self.probes == 1 {
                self.deviation = sample * k(1, 0.125);
            } else {
                self.deviation += (sample - self.probed).max(0.0) * k(23, 0.33);
            }
            self.probed = self.probed.max(sample);
            return (self.base, self.proven) = (self.probed, self.probed);
        }
        // Markers come close together and their replies keep their order, so each waits for the slowest
        // before it. The probes' average leans toward the slow ones to match.
        let weight = if self.probes == 1 {
            1.0
        } else if sample > self.probed {
            k(6, 2.0)
        } else if 4.0 * sample < self.probed - 4.0 * self.deviation {
            2.0
        } else {
            k(22, 12.0)
        };
        self.probed += (sample - self.probed) / weight;
        let is_faster = self.smoothed - self.probed > allowed * k(27, 0.5);
        let is_host =
            !is_wary && sample - self.base > allowed * k(54, 1.0) && sample < k(55, 600e3);
        if is_faster || is_host {
            self.proven = self.proven.max(if is_host { sample } else { self.probed });
        }
        if is_host && sample - self.base > allowed * k(56, 1.5) {
            self.probed = self.probed.max(sample.min(self.recent.max(self.smoothed)));
        }
        self.base = self.probed.min(self.proven.max(self.base));
    }

    /// How long data waits in queues on the path.
    pub fn queue(&self) -> f32 {
        self.smoothed.max(self.recent - self.deviation * k(35, 1.0)) - self.base
    }

    /// How much longer than the base the host itself seems to take.
    pub fn unproven(&self) -> f32 {
        self.host_delay() - self.base
    }

    fn host_delay(&self) -> f32 {
        if self.probes > 0 { self.probed.min(self.smoothed) } else { self.smoothed }
    }

    /// The present round trips have been shown not to be the node's own queue.
    pub fn accept(&mut self) {
        self.base = self.host_delay();
        self.proven = self.proven.max(self.smoothed);
    }

    /// Whether the average has enough round trips to act on.
    pub fn is_settled(&self) -> bool {
        f32::from(self.fresh) >= k(24, 3.0)
    }

    /// Starts a new average, from the markers that leave at `time` or later.
    pub fn restart(&mut self, time: Time) {
        (self.fresh_from, self.fresh) = (time, 0);
    }

    /// A round trip that few exceed.
    pub fn long(&self) -> f32 {
        self.smoothed + 2.0 * self.deviation
    }

    pub fn dbg(&self) -> String {
        format!(
            "s={} b={} P={} pr={} dev={}",
            self.smoothed as u64 / 1000,
            self.base as u64 / 1000,
            self.probed as u64 / 1000,
            self.proven as u64 / 1000,
            self.deviation as u64 / 1000
        )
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
