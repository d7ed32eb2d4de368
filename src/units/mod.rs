//! Types for sizes, rates and times, with parsers for the ways in which people write them.

mod bytes;
mod rate;
mod time;

pub use bytes::ByteCount;
pub use rate::{LineClock, Rate};
pub use time::{Span, Time, parse_duration};

use crate::{Error, Result};

/// Reads a number and a unit, such as `1.5 GiB`. `scale` gives the multiplier of each known unit.
fn parse_quantity(
    text: &str,
    kind: &str,
    examples: &str,
    scale: impl Fn(&str) -> Option<f64>,
) -> Result<u64> {
    let refuse = |why: &str| {
        Error::new(format!("{text:?} is not a {kind}: {why}")).fix(format!("write {examples}"))
    };
    let trimmed = text.trim();
    let unit_at = trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len());
    let (number, unit) = trimmed.split_at(unit_at);
    let number: f64 = (number.trim().replace('_', "").parse())
        .map_err(|_| refuse("it must start with a plain number"))?;
    let scale = match scale(unit) {
        Some(scale) => scale,
        None if unit.is_empty() && number == 0.0 => 0.0,
        None if unit.is_empty() => return Err(refuse("it has no unit")),
        None => return Err(refuse(&format!("the unit {unit:?} is unknown"))),
    };
    match (number * scale).round() {
        value if value < 0.0 => Err(refuse("it is negative")),
        value if value > (1u64 << 60) as f64 => Err(refuse("it is too large")),
        value => Ok(value as u64),
    }
}

/// The power that a lower-case prefix stands for: 1 for `k`, 2 for `m`, and so on.
fn prefix_power(prefix: &str) -> Option<i32> {
    ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).map(|power| power as i32)
}

/// Shows `value` in the largest of `units` that keeps it above one, with up to two decimals.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{} {}", (value * 100.0).round() / 100.0, units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("256MiB", 256 << 20),
            ("256M", 256 << 20),
            (" 4 GB ", 4_000_000_000),
            ("1.5gib", 3 << 29),
            ("1_024", 1024),
            ("64 B", 64),
        ] {
            assert_eq!(text.parse(), Ok(ByteCount(bytes)), "{text}");
        }
    }

    #[test]
    fn rates_are_read_as_people_type_them() {
        for text in ["10Gbit", "10G", "10 Gbps", "10gbit/s", "10Gb/s", "1.25GB/s", "10000Mbit"] {
            assert_eq!(text.parse(), Ok(Rate::from_mbps(10_000)), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, micros) in [("250us", 250), ("250 µs", 250), ("1.5ms", 1500), ("0", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
    }

    #[test]
    fn a_bad_quantity_gets_its_cause_and_an_example() {
        for (error, cause) in [
            (parse_duration("5").unwrap_err(), "no unit"),
            ("4 GiBs".parse::<ByteCount>().unwrap_err(), "\"GiBs\" is unknown"),
            ("-1MiB".parse::<ByteCount>().unwrap_err(), "negative"),
            ("1,5GiB".parse::<ByteCount>().unwrap_err(), "plain number"),
            ("99999999TiB".parse::<ByteCount>().unwrap_err(), "too large"),
            ("0Gbit".parse::<Rate>().unwrap_err(), "1 kbit/s"),
            ("10GB".parse::<Rate>().unwrap_err(), "unknown"),
            ("fast".parse::<Rate>().unwrap_err(), "plain number"),
        ] {
            assert!(error.cause().contains(cause), "{error}");
            assert!(error.to_string().contains("fix: write"), "{error}");
        }
    }

    #[test]
    fn quantities_print_in_the_nearest_unit() {
        assert_eq!(ByteCount(256 << 20).to_string(), "256 MiB");
        assert_eq!(Rate::from_mbps(2500).to_string(), "2.5 Gbit/s");
    }

    #[test]
    fn a_rate_converts_between_bytes_and_time() {
        let rate = Rate::from_mbps(400_000);
        assert_eq!(rate.time_for(50_000), Duration::from_micros(1));
        assert_eq!(rate.bytes_in(Duration::from_secs(1)), 50_000_000_000);
    }
}
