//! Parses the values of command-line flags.

use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::time::Duration;

pub(crate) fn positive(text: &str) -> Result<f64> {
    let number = text.trim().replace('_', "").parse().ok();
    (number.filter(|number: &f64| number.is_finite() && *number > 0.0))
        .ok_or_else(|| Error::new("it is not a number above zero").fix("write it like 1000 or 0.5"))
}

/// A time, in seconds unless it has a unit.
pub(crate) fn seconds(text: &str) -> Result<Duration> {
    match parse_duration(text)
        .or_else(|error| parse_duration(&format!("{text}s")).map_err(|_| error))?
    {
        Duration::ZERO => {
            Err(Error::new("nothing could be sent in no time").fix("write it like 10 or 500ms"))
        }
        time => Ok(time),
    }
}

/// A time, in milliseconds unless it has a unit.
pub(crate) fn milliseconds(text: &str) -> Result<Duration> {
    parse_duration(text).or_else(|error| parse_duration(&format!("{text}ms")).map_err(|_| error))
}
