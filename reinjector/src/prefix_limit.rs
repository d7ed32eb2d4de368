//! Enforces the rates that an operator has set for destination prefixes.

use crate::Config;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// The longest lag that is made up for with a burst. It is short because the burst lands in a
/// switch's buffer.
const MAX_LAG: Duration = Duration::from_micros(200);

/// One prefix's rate limit. All the queues toward the prefix book their sending time from it.
pub(crate) struct PrefixLimit {
    pub rate: Rate,
    booked_until: Time,
}

impl PrefixLimit {
    /// Makes a limit for each of the config's prefixes, in the same order.
    pub fn all(config: &Config, link_rate: Rate) -> Box<[Self]> {
        let limit =
            |&(_, rate): &(_, Rate)| Self { rate: rate.min(link_rate), booked_until: Time::ZERO };
        config.prefix_rates.iter().map(limit).collect()
    }

    /// Books the time to send `len` bytes, starting no earlier than `ready`, when they could first
    /// have left. Time in which a queue was empty or held back thus earns it no burst. Returns when
    /// the booking ends.
    #[inline]
    pub fn book(&mut self, now: Time, ready: Time, len: u64) -> Time {
        let start = self.booked_until.max(ready).max(now - MAX_LAG);
        self.booked_until = start + self.rate.time_for(len);
        self.booked_until
    }
}
