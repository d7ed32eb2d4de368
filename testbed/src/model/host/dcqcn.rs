//! DCQCN's rate control at the sender (Zhu et al., SIGCOMM 2015), without its byte counter.
//!
//! Each period without a CNP lowers alpha and raises the rate. The published period is 55 µs; the
//! lab's slower links need a longer one.

use spillway::units::{Rate, Time};
use std::time::Duration;

const GAIN: f64 = 1.0 / 256.0;
const FAST_RECOVERY_PERIODS: u32 = 5;
/// This and `FLOOR`, the lowest rate, are fractions of the full rate.
const ADDITIVE_INCREASE: f64 = 0.01;
const FLOOR: f64 = 0.01;

/// The shortest time between two CNPs for one flow: 50 µs for a period of 55 µs.
pub(crate) fn cnp_interval(period: Duration) -> Duration {
    period * 10 / 11
}

pub(super) struct Dcqcn {
    full: Rate,
    period: Duration,
    current: f64,
    target: f64,
    alpha: f64,
    periods: u32,
    period_ends: Time,
}

impl Dcqcn {
    pub fn new(full: Rate, period: Duration) -> Self {
        Self {
            full,
            period,
            current: 1.0,
            target: 1.0,
            alpha: 1.0,
            periods: 0,
            period_ends: Time::NEVER,
        }
    }

    pub fn on_cnp(&mut self, now: Time) {
        self.at(now);
        self.target = self.current;
        self.current = (self.current * (1.0 - self.alpha / 2.0)).max(FLOOR);
        self.alpha += GAIN * (1.0 - self.alpha);
        (self.periods, self.period_ends) = (0, now + self.period);
    }

    /// The rate at `now`.
    pub fn at(&mut self, now: Time) -> Rate {
        while self.period_ends <= now {
            self.period_ends += self.period;
            self.periods += 1;
            self.alpha *= 1.0 - GAIN;
            if self.periods > FAST_RECOVERY_PERIODS {
                self.target = (self.target + ADDITIVE_INCREASE).min(1.0);
            }
            self.current = self.current.midpoint(self.target);
            if self.alpha < f64::EPSILON {
                // The rate recovered long ago, and further periods would change nothing.
                self.period_ends = Time::NEVER;
            }
        }
        self.full.times(self.current)
    }
}
