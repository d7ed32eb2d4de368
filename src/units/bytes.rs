//! Sizes in bytes, and how they are read and shown.

use super::{parse_quantity, prefix_power, scaled};
use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// An amount of memory. `GiB` and a bare `G` are powers of 1,024; `GB` is a power of 1,000.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteCount(pub u64);

impl FromStr for ByteCount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scale = |unit: &str| {
            let unit = unit.to_lowercase();
            let (prefix, base) = match (unit.strip_suffix("ib"), unit.strip_suffix('b')) {
                (Some(prefix), _) => (prefix, 1024f64),
                (None, Some(prefix)) => (prefix, 1000.0),
                (None, None) => (unit.trim_end_matches('i'), 1024.0),
            };
            Some(base.powi(prefix_power(prefix)?))
        };
        parse_quantity(text, "size", "it like 256MiB or 4GB", scale).map(Self)
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0 as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]))
    }
}
