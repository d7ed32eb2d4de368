//! Parsers for the settings that need more checking than their type gives.

use reinjector::is_routable;
use spillway::units::parse_duration;
use spillway::wire::{Address, Mac, Prefix};
use spillway::{Error, Result};
use std::time::Duration;

pub(super) fn parse_max_hold(text: &str) -> Result<Duration> {
    match parse_duration(text)? {
        time if time < Duration::from_micros(100) => {
            Err(Error::new("no packet could leave in that time").fix("give 100us or more"))
        }
        time => Ok(time),
    }
}

pub(super) fn parse_gateway(text: &str) -> Result<(Option<String>, Mac)> {
    let (name, mac) =
        text.rsplit_once('=').map_or((None, text), |(name, mac)| (Some(name.trim().into()), mac));
    match mac.parse()? {
        Mac([first, ..]) if first & 1 != 0 => {
            Err(Error::new("that is a group address").fix("give the MAC of the switch's port"))
        }
        mac => Ok((name, mac)),
    }
}

/// An address without a prefix length is a network of one host.
pub(crate) fn parse_network(text: &str) -> Result<Prefix> {
    match text.parse() {
        Ok(host) => Ok(Prefix::new(host, 128)),
        Err(_) => text.trim().parse(),
    }
}

pub(super) fn parse_anycast(text: &str) -> Result<Address> {
    let address: Address = text.trim().trim_end_matches("/32").trim_end_matches("/128").parse()?;
    match is_routable(address) {
        false => Err(Error::new("that address cannot be routed to")
            .fix("give the one that switches deflect to")),
        true => Ok(address),
    }
}
