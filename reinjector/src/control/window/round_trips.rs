//! Tells, from the round trips of pings, how long a path takes with no queue, and whether it has one now.
//!
//! Hosts answer unevenly, and more slowly under load, so the shortest round trip is no guide. Probes pass
//! the data's queue, and so show the host's own delay as it changes. But a simple router queues them with
//! the data, so a longer delay is believed only if it cannot be the node's own queue.

use super::nanos::since;
use spillway::units::Time;

/// No longer delay than this is believed on the word of a probe alone. NICs put an interrupt off for up to 256 µs.
pub(super) const USUAL_HOST: f32 = 600e3;
/// How many round trips each average covers.
const SMOOTHED_OVER: f32 = 6.0;
const BASE_OVER: f32 = 16.0;
const DEVIATION_OVER: f32 = 24.0;
/// A step down counts as at most this many deviations, since a larger one is the end of a queue.
const LARGEST_STEP: f32 = 6.0;
/// Markers come close together and their replies keep their order, so each waits for the slowest before
/// it. To match that, the probes' average rises much faster than it falls.
const PROBES_RISE_OVER: f32 = 2.0;
const PROBES_FALL_OVER: f32 = 24.0;

#[derive(Default)]
pub(super) struct RoundTrips {
    /// The average of the latest markers' round trips, or 0 before the first.
    pub smoothed: f32,
    /// What that average is on a path with no queue.
    pub base: f32,
    /// How much round trips typically differ.
    pub deviation: f32,
    /// The latest round trip, and the shorter and the longer of the latest two.
    latest: f32,
    recent: f32,
    pub recent_longer: f32,
    /// The average of the probes' round trips, or 0 before the first.
    probed: f32,
    /// The longest delay that is known not to be the node's own queue.
    proven: f32,
    /// Markers that left before this time say nothing about the path as it is now.
    fresh_from: Time,
    /// The round trips in `smoothed`, and all that there have been. Both saturate.
    fresh: u8,
    total: u8,
    was_stalled: bool,
}

impl RoundTrips {
    /// Takes in the reply to a marker. Returns false if it says nothing about the path as it is now.
    pub fn add(&mut self, now: Time, sent_at: Time) -> bool {
        let sample = since(sent_at, now).max(1.0);
        if sent_at < self.fresh_from {
            return false;
        }
        // A sudden rise is a port that was blocked, and is open again. Two in a row are a slower path.
        let usual = self.long().max(2.0 * self.probed);
        if usual > 0.0 && sample > 2.0 * usual && !self.was_stalled {
            (self.fresh_from, self.was_stalled) = (now, true);
            return false;
        }
        if self.base == 0.0 {
            (self.base, self.proven, self.deviation) = (sample, sample, sample / 8.0);
        } else if 8.0 * sample < self.smoothed {
            (self.fresh, self.deviation) = (0, sample / 8.0);
        }
        (self.fresh, self.total) = (self.fresh.saturating_add(1), self.total.saturating_add(1));
        self.smoothed += (sample - self.smoothed) / f32::from(self.fresh).min(SMOOTHED_OVER);
        let previous = std::mem::replace(&mut self.latest, sample);
        (self.recent, self.recent_longer, self.was_stalled) = (0.0, sample.max(previous), false);
        if self.fresh > 1 {
            // A growing queue only makes round trips longer, so the steps down measure the noise.
            let most = LARGEST_STEP * self.deviation.max(self.base / 8.0);
            let noise = (2.0 * (previous - sample)).max(0.0).min(most);
            let count = f32::from(self.total) + 2.0;
            self.deviation += (noise - self.deviation) / count.min(DEVIATION_OVER);
            self.recent = sample.min(previous);
        }
        if self.total > 2 && 2.0 * self.long() < self.base {
            self.base = self.base.midpoint(self.smoothed);
            self.probed = self.probed.min(self.base);
        } else {
            self.base += (self.smoothed - self.base).min(0.0) / BASE_OVER;
        }
        true
    }

    /// Takes in the round trip of a probe that left ahead of all data. The slowest of those is the base.
    pub fn add_first_probe(&mut self, sample: f32) {
        self.deviation = match self.probed {
            0.0 => sample / 8.0,
            slowest => self.deviation + (sample - slowest).max(0.0) / 3.0,
        };
        self.probed = self.probed.max(sample);
        (self.base, self.proven) = (self.probed, self.probed);
    }

    /// Takes in the round trip of a later probe. The node's own queue is kept under `own_queue`. A probe
    /// that `has_overtaken` a marker has not waited in the data's queue.
    pub fn add_probe(&mut self, sample: f32, own_queue: f32, has_overtaken: bool) {
        self.probed += (sample - self.probed)
            / match self.probed {
                0.0 => 1.0,
                probed if sample > probed => PROBES_RISE_OVER,
                _ => PROBES_FALL_OVER,
            };
        let excess = sample - self.base;
        if excess > own_queue && sample < USUAL_HOST {
            // The node's own queue cannot have made it this slow.
            self.probed = self.probed.max(sample.min(self.recent.max(self.smoothed)));
            self.proven = self.proven.max(sample);
        } else if has_overtaken && sample < USUAL_HOST {
            self.proven = self.proven.max(sample);
        }
        self.base = self.probed.min(self.proven.max(self.base));
    }

    /// How long data waits in queues on the path.
    pub fn queue(&self) -> f32 {
        self.smoothed.max(self.recent - self.deviation) - self.base
    }

    /// A round trip that few exceed.
    pub fn long(&self) -> f32 {
        self.smoothed + 2.0 * self.deviation
    }

    /// What the base would be if the probes were believed.
    pub fn host_delay(&self) -> f32 {
        if self.probed > 0.0 { self.probed.min(self.smoothed) } else { self.smoothed }
    }

    /// The present round trips have been shown not to be the node's own queue.
    pub fn accept(&mut self) {
        (self.base, self.proven) = (self.host_delay(), self.proven.max(self.smoothed));
    }

    /// Starts a new average, from the markers that leave at `time` or later.
    pub fn restart(&mut self, time: Time) {
        (self.fresh_from, self.fresh) = (time, 0);
    }

    /// Starts a new average from the latest two round trips, since the earlier ones met a queue that has gone.
    pub fn forget_queue(&mut self) {
        (self.smoothed, self.fresh) = (self.recent_longer, 2);
    }

    /// Whether the average has enough round trips to act on.
    pub fn is_settled(&self) -> bool {
        self.fresh >= 4
    }
}
