//! Reads arbitrary text as each kind of value. Every error must suggest a fix, and every value must
//! be readable again after it is printed.

#![no_main]

use spillway::Error;
use spillway::ecn::Thresholds;
use spillway::units::{ByteCount, Rate, parse_duration};
use spillway::wire::{Address, Mac, Prefix, TunnelKind};
use std::fmt::Display;
use std::str::FromStr;

/// The value that `text` parses to, and the result of printing that value and parsing it again.
fn round_trip<T: FromStr<Err = Error> + Display>(text: &str) -> Option<(T, T)> {
    let value =
        text.parse::<T>().inspect_err(|it| assert!(it.to_string().contains("fix: "))).ok()?;
    let again = value.to_string().parse().unwrap();
    Some((value, again))
}

fn exact<T: FromStr<Err = Error> + Display + PartialEq>(text: &str) {
    assert!(round_trip::<T>(text).is_none_or(|(value, again)| value == again));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_near = |a: u64, b: u64| a.abs_diff(b) <= a / 100;
    assert!(round_trip::<ByteCount>(text).is_none_or(|(a, b)| is_near(a.0, b.0)));
    assert!(round_trip::<Rate>(text).is_none_or(|(a, b)| is_near(a.bps(), b.bps())));
    assert!(parse_duration(text).ok().is_none_or(|time| time.as_nanos() <= 1 << 60));
    assert!(
        round_trip::<Prefix>(text).is_none_or(|(a, b)| a == b && a.network().contains(a.address))
    );
    round_trip::<Thresholds>(text);
    exact::<Mac>(text);
    exact::<Address>(text);
    exact::<TunnelKind>(text);
});
