//! Varies start times and rates a little from seed to seed, for the setting `vary`.
//!
//! Senders that start together and keep exact rates can lock into a pattern of loss that no real
//! fabric would repeat. Seed 0 is always the scenario as it is written.

use crate::model::plan::Plan;
use foldhash::quality::FixedState;
use spillway::units::Rate;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

/// A rate falls by up to this share. A host starts late by up to this share of the slowest link's
/// round trip.
const MOST: f64 = 0.02;

/// The draws depend only on the seed and the hosts, so all variants of one seed share them.
#[derive(Clone, Copy)]
pub(super) struct Variation {
    /// `None` if nothing varies.
    seed: Option<u32>,
    round_trip: Duration,
}

impl Variation {
    pub fn new(plan: &Plan<'_>) -> Self {
        let delay = plan.scenario.links.iter().map(|link| link.delay.0).max().unwrap_or_default();
        let seed = Some(plan.run_seed()).filter(|seed| plan.settings.vary && *seed != 0);
        Self { seed, round_trip: 2 * delay }
    }

    /// How late `host` starts its flows and jobs.
    pub fn lateness(self, host: usize) -> Duration {
        self.draw(host).map_or(Duration::ZERO, |share| self.round_trip.mul_f64(share))
    }

    /// The rate at which one of `hosts` sends to the other.
    pub fn slowed(self, rate: Rate, hosts: (usize, usize)) -> Rate {
        self.draw(hosts).map_or(rate, |share| rate.times(1.0 - share))
    }

    fn draw(self, key: impl Hash) -> Option<f64> {
        Some(MOST * chance((self.seed?, key)))
    }
}

/// A number from 0 to 1 that depends only on `key`, and is spread evenly.
pub(crate) fn chance(key: impl Hash) -> f64 {
    FixedState::default().hash_one(key) as f64 / u64::MAX as f64
}
