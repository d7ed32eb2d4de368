//! Caps a queue's allowance, whatever its controller says: for the rate that an operator has set for
//! its network, and while its destination sends congestion notification packets (CNPs). Like a DCQCN
//! sender, the queue halves its rate on a CNP and recovers with time.

use crate::config::Config;
use crate::link::book;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// CNPs come in bunches, one for each flow. Those within this time count as one.
const CUT_INTERVAL: Duration = Duration::from_micros(100);
/// The lowest share of the full rate. If CNPs could stop a queue, its packets would only expire.
const FLOOR: f64 = 1.0 / 256.0;
/// Without CNPs the share doubles in this time.
const DOUBLING_TIME: Duration = Duration::from_millis(6);
/// The longest lag that is made up for afterwards. It is short because the burst lands in a switch's
/// buffer.
const MAX_LAG: Duration = Duration::from_micros(200);
/// A limited queue sends this much of its rate at once.
const BURST: Duration = Duration::from_micros(2);

#[derive(Default)]
pub(crate) struct Limits {
    /// When the limits let the queue send again, or zero after a rest.
    pub ready_at: Time,
    /// The same for the rate of its network alone.
    network_ready_at: Time,
    /// The index of the queue's network in the config's prefix rates.
    network: Option<u32>,
    /// The share of the full rate just after the last CNP, and when that was.
    cut: Option<(f64, Time)>,
}

impl Limits {
    /// Sets the queue's network. A wait that an earlier rate imposed is forgotten.
    pub fn set_network(&mut self, now: Time, network: Option<usize>) {
        (self.network, self.ready_at, self.network_ready_at) =
            (network.map(|index| index as u32), now, now);
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.network.is_some() || self.cut.is_some()
    }

    /// Whether the rate of the queue's network holds it back. Unlike a CNP, that is never overruled.
    pub fn forbids(&self, now: Time) -> bool {
        self.network_ready_at > now
    }

    pub fn is_slowed_by_cnps(&self) -> bool {
        self.cut.is_some()
    }

    /// The rate of the queue's network, if it has one.
    #[inline]
    pub fn network_rate(&self, config: &Config) -> Option<Rate> {
        self.network.map(|index| config.prefix_rates.limits[index as usize].0)
    }

    pub fn on_cnp(&mut self, now: Time) {
        if self.cut.is_none_or(|(_, at)| now - at >= CUT_INTERVAL) {
            self.cut = Some(((self.share(now).unwrap_or(1.0) / 2.0).max(FLOOR), now));
        }
    }

    /// Something else than these limits keeps the queue from sending. That time must not earn it a burst.
    #[inline]
    pub fn on_rested(&mut self, now: Time) {
        if self.ready_at <= now {
            self.ready_at = Time::ZERO;
        }
    }

    /// The bytes that may leave at once.
    pub fn allowance(&self, now: Time, full: Rate) -> u64 {
        full.times(self.share(now).unwrap_or(1.0)).bytes_in(BURST)
    }

    /// `bytes` have left by the node's port number `port`.
    pub fn on_sent(&mut self, now: Time, bytes: u64, full: Rate, port: usize, config: &Config) {
        // Bytes that could not wait for a CNP leave no debt.
        let start =
            if self.ready_at == Time::ZERO { now } else { self.ready_at.clamp(now - MAX_LAG, now) };
        match self.share(now) {
            Some(share) => self.ready_at = start + full.times(share).time_for(bytes),
            None => self.cut = None,
        }
        if let Some(index) = self.network {
            let clock = &config.prefix_rates.limits[index as usize].1[port];
            self.network_ready_at = book(clock, start, full.time_for(bytes));
            self.ready_at = self.ready_at.max(self.network_ready_at);
        }
    }

    /// The present share of the full rate, or `None` once CNPs have no more effect.
    fn share(&self, now: Time) -> Option<f64> {
        let (share, at) = self.cut?;
        Some(share * (now - at).div_duration_f64(DOUBLING_TIME).exp2()).filter(|share| *share < 1.0)
    }
}
