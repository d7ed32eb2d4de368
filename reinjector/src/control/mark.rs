//! Keeps a switch's queue from overflowing, from nothing but copies of the packets that it marks.
//!
//! ```text
//! Clear ─ a mark ─> Resting ─ send one ─> Probing ─ a round passes ─> Recovering ─> Clear
//!                      ^──────── a mark ─────┴───────────────────────────┘
//! ```
//!
//! A port that higher priorities have taken drains nothing, so every probe stays in its queue and
//! uses up room. Each rest is therefore a share of the time blocked so far: the number of probes
//! grows only with the logarithm of that time, until rests reach their longest.

use crate::Config;
use spillway::units::{Rate, Time};
use std::time::Duration;

const MIN_ROUND: Duration = Duration::from_micros(100);
/// The round before any mark has been timed.
const FIRST_ROUND: Duration = Duration::from_micros(500);
const MAX_ROUND: Duration = Duration::from_millis(20);
/// A rest is the time blocked, divided by this.
const REST_DIVISOR: u32 = 3;
/// The longest rest is `max_hold` divided by this, so that resting expires next to nothing.
const HOLD_DIVISOR: u32 = 16;
const MAX_REST: Duration = Duration::from_millis(100);
/// The lowest share of the full rate that a recovery starts from.
const FLOOR: f64 = 1.0 / 64.0;
/// The share doubles in this many rounds, and takes at least `DOUBLING_PACKETS` to do so.
const DOUBLING_ROUNDS: u32 = 4;
const DOUBLING_PACKETS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Clear,
    Resting,
    /// One packet is out.
    Probing,
    Recovering,
}

pub(crate) struct MarkControl {
    phase: Phase,
    ready_at: Time,
    /// Of the full rate.
    share: f64,
    /// How long a mark takes to come back: a peak that decays.
    loop_time: Option<Duration>,
    blocked_since: Time,
    probed_at: Time,
}

impl MarkControl {
    pub const CLEAR: Self = Self {
        phase: Phase::Clear,
        ready_at: Time::ZERO,
        share: 1.0,
        loop_time: None,
        blocked_since: Time::ZERO,
        probed_at: Time::ZERO,
    };

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    pub fn is_slowing(&self) -> bool {
        self.phase != Phase::Clear
    }

    /// The switch has marked a packet. `sent` is when it left this node, if it did.
    pub fn on_mark(&mut self, now: Time, sent: Option<Time>, config: &Config) {
        if let Some(sent) = sent {
            let decayed = self.loop_time.map_or(Duration::ZERO, |peak| peak - peak / 8);
            self.loop_time = Some(decayed.max(now - sent));
        }
        match self.phase {
            // Other senders' marks must not put a probe off for ever.
            Phase::Resting if sent.is_none() => return,
            // Unless it is the probe's own mark, come late, the port was draining until now.
            Phase::Clear | Phase::Recovering if sent.is_none_or(|at| at > self.probed_at) => {
                (self.share, self.blocked_since) = ((self.share / 2.0).max(FLOOR), now);
            }
            _ => {}
        }
        let rest = ((now - self.blocked_since) / REST_DIVISOR)
            .min(config.max_hold / HOLD_DIVISOR)
            .clamp(self.round(), MAX_REST);
        (self.phase, self.ready_at) = (Phase::Resting, self.ready_at.max(now + rest));
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, full: Rate) {
        match self.phase {
            Phase::Clear => {}
            Phase::Resting => {
                self.phase = Phase::Probing;
                (self.probed_at, self.ready_at) = (now, now + self.round());
            }
            Phase::Probing | Phase::Recovering => self.recover(now, len, full),
        }
    }

    /// The share grows with what is sent, not with the clock: a rate that is not used proves nothing.
    fn recover(&mut self, now: Time, len: u64, full: Rate) {
        let time = full.times(self.share).time_for(len);
        let doubling = (self.round() * DOUBLING_ROUNDS).max(full.time_for(len * DOUBLING_PACKETS));
        self.ready_at = self.ready_at.max(now - self.round() / 2) + time;
        self.share = (self.share * time.div_duration_f64(doubling).min(1.0).exp2()).min(1.0);
        self.phase = if self.share < 1.0 { Phase::Recovering } else { Phase::Clear };
    }

    fn round(&self) -> Duration {
        self.loop_time.map_or(FIRST_ROUND, |time| (2 * time).clamp(MIN_ROUND, MAX_ROUND))
    }
}
