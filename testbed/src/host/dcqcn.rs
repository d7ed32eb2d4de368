//! DCQCN's rate control at the sender (Zhu et al., SIGCOMM 2015), without its byte counter.
//!
//! Its timers are about twenty times the published ones, since the lab's links are slower.

use spillway::units::{Rate, Time};
use std::time::Duration;

/// A receiver sends a flow at most one CNP in this time.
pub(super) const CNP_INTERVAL: Duration = Duration::from_millis(1);
/// Each period without a CNP lowers alpha and raises the rate.
const PERIOD: Duration = Duration::from_micros(1100);
const GAIN: f64 = 1.0 / 256.0;
const FAST_RECOVERY_PERIODS: u32 = 5;
/// As shares of the full rate.
const ADDITIVE_INCREASE: f64 = 0.01;
const FLOOR: f64 = 0.01;

pub(super) struct Dcqcn {
    full: Rate,
    current: f64,
    target: f64,
    alpha: f64,
    periods: u32,
    period_ends: Time,
}

impl Dcqcn {
    pub fn new(full: Rate) -> Self {
        Self { full, current: 1.0, target: 1.0, alpha: 1.0, periods: 0, period_ends: Time::NEVER }
    }

    pub fn on_cnp(&mut self, now: Time) {
        self.at(now);
        self.target = self.current;
        self.current = (self.current * (1.0 - self.alpha / 2.0)).max(FLOOR);
        self.alpha += GAIN * (1.0 - self.alpha);
        (self.periods, self.period_ends) = (0, now + PERIOD);
    }

    /// The rate at `now`.
    pub fn at(&mut self, now: Time) -> Rate {
        while self.period_ends <= now {
            self.period_ends += PERIOD;
            self.periods += 1;
            self.alpha *= 1.0 - GAIN;
            if self.periods > FAST_RECOVERY_PERIODS {
                self.target = (self.target + ADDITIVE_INCREASE).min(1.0);
            }
            self.current = self.current.midpoint(self.target);
        }
        self.full.times(self.current)
    }
}
