//! Records how a level, such as the length of a queue, changes over time. The lab plots these
//! records.

use crate::units::Time;
use std::collections::VecDeque;

const NANOS_A_SAMPLE: u64 = 250_000;
const SAMPLES: usize = 1 << 17;

/// The latest 131,072 changes of one level, at most four a millisecond. Recording never allocates.
pub struct History(VecDeque<Sample>);

/// Nanoseconds on the monotonic clock, and the level from then on.
pub type Sample = (u64, u64);

impl History {
    /// Notes the level at `now`.
    #[inline]
    pub fn record(&mut self, now: Time, level: u64) {
        match self.0.back_mut() {
            Some((_, last)) if *last == level => {}
            Some((at, last)) if now.as_nanos() < *at + NANOS_A_SAMPLE => *last = level,
            _ => {
                if self.0.len() == SAMPLES {
                    self.0.pop_front();
                }
                self.0.push_back((now.as_nanos(), level));
            }
        }
    }

    /// All the samples that are kept, oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        self.0.iter().copied().collect()
    }
}

impl Default for History {
    fn default() -> Self {
        Self(VecDeque::with_capacity(SAMPLES))
    }
}
