//! Finds a congested port's free rate from nothing but the packets that come back.
//!
//! ```text
//! deflection ─> Quiet ─ send one ─> Probing ─ a round passes ─> Ramping
//!                 ^──────────────── a bounce ──────────────────────┘
//! ```
//!
//! Silence is the only sign of success, and a slow switch is silent too. So a round outlasts the
//! slowest recent bounce, and the longer a port has been blocked, the more slowly a ramp starts.

use crate::Config;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// The round before any bounce has been timed.
const FIRST_ROUND: Duration = Duration::from_micros(500);
const MIN_ROUND: Duration = Duration::from_micros(100);
const MAX_ROUND: Duration = Duration::from_millis(10);
/// The most that a long block can stretch a round to.
const MAX_PATIENCE: Duration = Duration::from_millis(5);
/// After this long with nothing to send, what was learnt of the port's rate is stale.
const STALE_AFTER: Duration = Duration::from_millis(20);
/// Growth per round: before a ramp has caused a bounce, and after.
const FAST_GROWTH: f64 = 2.0;
const SLOW_GROWTH: f64 = 1.125;

enum Phase {
    /// Waiting to probe. Deflections put the probe off, but not past `limit`.
    Quiet { limit: Time },
    /// One packet of `len` bytes is out.
    Probing { len: u64 },
    /// Sending at `rate`. The current round has seen `sent` bytes.
    Ramping { rate: Rate, round_ends: Time, sent: u64 },
}

pub(crate) struct BounceControl {
    phase: Phase,
    ready_at: Time,
    round: Duration,
    /// How long a bounce takes: a peak that decays.
    loop_time: Option<Duration>,
    /// Half the rate at which a ramp last caused a bounce.
    safe_rate: Option<Rate>,
    probed_at: Time,
    backed_off_at: Time,
    /// Since when every probe has bounced.
    blocked_since: Option<Time>,
}

impl BounceControl {
    pub fn new(now: Time, config: &Config) -> Self {
        Self {
            phase: Phase::Quiet { limit: now + config.max_quiet },
            ready_at: now,
            round: FIRST_ROUND,
            loop_time: None,
            safe_rate: None,
            probed_at: Time::ZERO,
            backed_off_at: Time::ZERO,
            blocked_since: None,
        }
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    /// Whether anything has bounced since the queue was last idle.
    pub fn has_backed_off(&self) -> bool {
        self.backed_off_at > Time::ZERO
    }

    /// A new packet was deflected to a queue that had been empty for `idle`.
    #[inline]
    pub fn on_deflected(&mut self, now: Time, idle: Duration, config: &Config) {
        if idle > STALE_AFTER {
            *self = Self { loop_time: self.loop_time, ..Self::new(now, config) };
            self.round = self.shortest_round();
        }
        if let Phase::Quiet { limit } = self.phase {
            self.ready_at = self.ready_at.max((now + config.quiet).min(limit));
        }
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, link_rate: Rate) {
        match &mut self.phase {
            Phase::Ramping { rate, .. } if *rate >= link_rate => {}
            Phase::Ramping { rate, round_ends, sent } => {
                *sent += len;
                self.ready_at = self.ready_at.max(now - self.round) + rate.time_for(len);
                if now >= *round_ends {
                    self.finish_round(now);
                }
            }
            Phase::Quiet { .. } => {
                self.phase = Phase::Probing { len };
                (self.probed_at, self.ready_at) = (now, now + self.round);
            }
            Phase::Probing { len: probe_len } => {
                let two_a_round = 16e9 * len.max(*probe_len) as f64 / self.round.as_nanos() as f64;
                let slowest = Rate::from_bps(two_a_round as u64);
                let rate = self.safe_rate.map_or(slowest, |safe| safe.max(slowest));
                self.phase = Phase::Ramping { rate, round_ends: now + self.round, sent: len };
                self.ready_at = if rate < link_rate { now + rate.time_for(len) } else { now };
            }
        }
    }

    /// A packet that left at `sent` has come back.
    pub fn on_bounce(&mut self, now: Time, sent: Time, config: &Config) {
        let decayed = self.loop_time.map_or(Duration::ZERO, |peak| peak - peak / 8);
        self.loop_time = Some(decayed.max(now - sent));
        // What left before the last back-off belongs to the overshoot that caused it.
        if sent > self.backed_off_at {
            self.back_off(now, sent);
        }
        let blocked_for = now - self.blocked_since.unwrap_or(now);
        self.round = self.shortest_round().max((blocked_for / 8).min(MAX_PATIENCE));
        // Let the rest of the overshoot come back first, so that all leave again in order.
        let rest = self.shortest_round().max(self.round.min(config.max_quiet));
        self.phase = Phase::Quiet { limit: now + rest.max(config.max_quiet) };
        self.ready_at = self.ready_at.max(now + rest);
    }

    fn back_off(&mut self, now: Time, sent: Time) {
        self.backed_off_at = now;
        (self.safe_rate, self.blocked_since) = match self.phase {
            Phase::Ramping { rate, .. } if sent > self.probed_at => (Some(rate.times(0.5)), None),
            _ => (None, self.blocked_since.or(Some(now))),
        };
    }

    fn finish_round(&mut self, now: Time) {
        let next_round = self.shortest_round().max(self.round - self.round / 4);
        let Phase::Ramping { rate, round_ends, sent } = &mut self.phase else { return };
        // A rate that was not used has not been shown to be safe.
        if 2 * *sent >= rate.bytes_in(self.round) {
            *rate = rate.times(if self.safe_rate.is_some() { SLOW_GROWTH } else { FAST_GROWTH });
        }
        (*round_ends, *sent, self.round) = (now + next_round, 0, next_round);
    }

    fn shortest_round(&self) -> Duration {
        self.loop_time.map_or(FIRST_ROUND, |time| (time + time / 2).clamp(MIN_ROUND, MAX_ROUND))
    }
}
