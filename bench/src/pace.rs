//! Calculates when each packet of a replay is due. Every time is counted from the start, so timing
//! errors never add up.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// The capture's own timing, this many times as fast.
    Captured(f64),
    /// Packets a second.
    Packets(f64),
    /// Bits a second.
    Bits(f64),
    TopSpeed,
}

/// How far a replay has come, in each of the units that a pace can use.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReplayProgress {
    pub packets: u64,
    pub bytes: u64,
    /// The next packet's time in the capture, with whole loops added.
    pub captured: Duration,
}

impl Pace {
    /// How long after the start the next packet is due.
    #[inline]
    pub fn due(self, progress: ReplayProgress) -> Duration {
        let seconds = match self {
            Self::Captured(multiplier) => progress.captured.as_secs_f64() / multiplier,
            Self::Packets(pps) => progress.packets as f64 / pps,
            Self::Bits(bps) => progress.bytes as f64 * 8.0 / bps,
            Self::TopSpeed => return Duration::ZERO,
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

/// A pace whose gaps may be capped.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub pace: Pace,
    max_gap: Option<Duration>,
    /// When the next packet would be due without the cap, and how much earlier the cap makes it.
    uncapped: Duration,
    saved: Duration,
}

impl Schedule {
    pub fn new(pace: Pace, max_gap: Option<Duration>) -> Self {
        Self { pace, max_gap, uncapped: Duration::ZERO, saved: Duration::ZERO }
    }

    /// How long after the start the next packet is due.
    #[inline]
    pub fn due(&self) -> Duration {
        self.uncapped - self.saved
    }

    /// Moves on to the next packet.
    #[inline]
    pub fn advance(&mut self, progress: ReplayProgress) {
        let uncapped = self.pace.due(progress).max(self.uncapped);
        if let Some(max_gap) = self.max_gap {
            self.saved += (uncapped - self.uncapped).saturating_sub(max_gap);
        }
        self.uncapped = uncapped;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_shortens_only_the_long_gaps_and_applies_after_the_multiplier() {
        let mut schedule = Schedule::new(Pace::Captured(2.0), Some(Duration::from_secs(5)));
        let due = [2, 3602, 3610, 3622].map(|seconds| {
            schedule.advance(ReplayProgress {
                captured: Duration::from_secs(seconds),
                ..Default::default()
            });
            schedule.due().as_secs()
        });
        assert_eq!(due, [1, 6, 10, 15]);
    }
}
