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
