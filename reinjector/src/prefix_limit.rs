//! The rates that an operator has set for destination prefixes.

use crate::Config;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// The longest stall that is made up for. The burst lands in a switch's buffer, so it is short.
const CATCH_UP: Duration = Duration::from_micros(200);

/// One prefix's rate. The queues of its traffic classes book it in turn.
pub(crate) struct Limit {
    pub rate: Rate,
    booked_until: Time,
}

impl Limit {
    /// One for each of the config's prefixes, in the same order.
    pub fn all(config: &Config, link_rate: Rate) -> Box<[Self]> {
        let limit =
            |&(_, rate): &(_, Rate)| Self { rate: rate.min(link_rate), booked_until: Time::ZERO };
        config.prefix_rates.iter().map(limit).collect()
    }

    /// Books the time for `len` bytes that could have left at `ready`. Time in which a queue was empty
    /// or resting thus earns it no burst. Returns when the booking ends.
    #[inline]
    pub fn book(&mut self, now: Time, ready: Time, len: u64) -> Time {
        let start = self.booked_until.max(ready).max(now - CATCH_UP);
        self.booked_until = start + self.rate.time_for(len);
        self.booked_until
    }
}
