//! Decides which packets to mark with ECN. The node and the forwarder both use it.

use crate::units::ByteCount;
use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// The share of packets that are marked rises linearly, from none at a queue length of `min` to all
/// at `max`. With `1KB..5KB`, a queue of 2 KB marks one packet in four.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thresholds {
    min: ByteCount,
    max: ByteCount,
}

impl Thresholds {
    /// The queue length up to which nothing is marked.
    pub fn min(self) -> ByteCount {
        self.min
    }

    /// These thresholds, each multiplied by `factor`.
    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        let [min, max] = [self.min, self.max].map(|it| ByteCount((it.0 as f64 * factor) as u64));
        Self { min, max }
    }
}

/// Spreads marks evenly instead of at random, so that a run can be repeated.
#[derive(Debug, Default)]
pub struct EcnMarker {
    /// The sum of the packets' marking probabilities, less 1 for each mark made.
    accumulated: f64,
}

impl EcnMarker {
    /// Whether to mark a packet that joins a queue of `queued` bytes.
    #[inline]
    pub fn should_mark(&mut self, Thresholds { min, max }: Thresholds, queued: u64) -> bool {
        self.accumulated +=
            (queued.saturating_sub(min.0) as f64 / (max.0 - min.0).max(1) as f64).min(1.0);
        let is_due = self.accumulated >= 1.0;
        self.accumulated -= f64::from(u8::from(is_due));
        is_due
    }
}

impl FromStr for Thresholds {
    type Err = Error;

    /// Reads `MIN..MAX`. A single size means that every packet is marked above that queue length.
    fn from_str(text: &str) -> Result<Self> {
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        match (min.parse(), max.parse()) {
            (Ok(min), Ok(max)) if min <= max => Ok(Self { min, max }),
            _ => Err(Error::new(format!("{text:?} is not a range of queue lengths"))
                .fix("write it like 64KiB..256KiB, the smaller first")),
        }
    }
}

impl fmt::Display for Thresholds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.min.0, self.max.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_marked_rises_between_the_thresholds() {
        let (thresholds, mut marker) = ("1KB..5KB".parse().unwrap(), EcnMarker::default());
        let marked = [1000, 2000, 5000, 9000]
            .map(|queued| (0..100).filter(|_| marker.should_mark(thresholds, queued)).count());
        assert_eq!(marked, [0, 25, 100, 100]);
    }
}
