//! Bit rates, and the time that bytes take at a given rate.

use super::{parse_quantity, prefix_power, scaled};
use crate::{Error, Result};
use std::{fmt, str::FromStr, time::Duration};

/// A bit rate, which is never zero. It counts the bytes of Ethernet frames, without the preamble,
/// the gap between frames or the frame check sequence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    /// A rate in bits a second. Zero becomes one.
    pub const fn from_bps(bps: u64) -> Self {
        Self(if bps == 0 { 1 } else { bps })
    }

    /// A rate in megabits a second.
    pub const fn from_mbps(mbps: u64) -> Self {
        Self::from_bps(mbps * 1_000_000)
    }

    /// Bits a second.
    pub const fn bps(self) -> u64 {
        self.0
    }

    /// How long `bytes` take at this rate.
    #[inline]
    pub fn time_for(self, bytes: u64) -> Duration {
        Duration::from_nanos((bytes as f64 * 8e9 / self.0 as f64 + 0.5) as u64)
    }

    /// How many bytes pass in `time`.
    #[inline]
    pub fn bytes_in(self, time: Duration) -> u64 {
        (self.0 as f64 * time.as_nanos() as f64 / 8e9) as u64
    }

    /// This rate times `factor`.
    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        Self::from_bps((self.0 as f64 * factor) as u64)
    }
}

/// Computes the transmission times of frames that are sent back to back. It carries fractions of a
/// nanosecond over to the next frame, since at 400 Gbit/s they can be a few percent of a frame's
/// time.
#[derive(Debug, Clone, Copy, Default)]
pub struct LineClock {
    carry: u64,
}

impl LineClock {
    /// How long the next frame, of `len` bytes, takes at `rate`.
    #[inline]
    pub fn time_for(&mut self, rate: Rate, len: usize) -> Duration {
        let bit_nanos = (len as u64).saturating_mul(8_000_000_000).saturating_add(self.carry);
        self.carry = bit_nanos % rate.0;
        Duration::from_nanos(bit_nanos / rate.0)
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXAMPLES: &str = "it like 10Gbit or 400Mbps";
        let scale = |unit: &str| {
            let bits = if unit.ends_with("B/s") || unit.ends_with("Bps") { 8.0 } else { 1.0 };
            // `10GB` could mean either, and a guess would be wrong by a factor of eight.
            let unit = Some(unit.to_lowercase()).filter(|_| !unit.ends_with('B'))?;
            let endings = ["bit/s", "bits/s", "bits", "bit", "bps", "b/s", "b", ""];
            let prefix = endings.iter().find_map(|ending| unit.strip_suffix(ending))?;
            Some(bits * 1000f64.powi(prefix_power(prefix)?))
        };
        match parse_quantity(text, "rate", EXAMPLES, scale)? {
            bps @ 1000.. => Ok(Self(bps)),
            _ => Err(Error::new(format!("{text:?} is below the lowest rate, 1 kbit/s"))
                .fix(format!("write {EXAMPLES}"))),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0 as f64, 1000.0, &["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]))
    }
}
