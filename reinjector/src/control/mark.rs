//! The drain controller of steered mode. It keeps a switch's queue from overflowing, using only
//! mirrored copies of the packets that the switch marks with ECN.
//!
//! ```text
//! Clear ─ a mark ─> Waiting ─ send one ─> Probing ─ a round passes ─> Recovering ─> Clear
//!                      ^──────── a mark ─────┴───────────────────────────┘
//! ```
//!
//! A round is twice the time that the copy of a marked packet takes to come back. A port that
//! higher priorities have taken drains nothing, so every probe stays in its queue and uses up room.
//! Each wait before a probe is therefore a share of the time blocked so far. The number of probes
//! then grows only with the logarithm of that time, until waits reach their longest.

use crate::Config;
use spillway::units::{Rate, Time};
use std::time::Duration;

const MIN_ROUND: Duration = Duration::from_micros(100);
/// The round before any mark has been timed.
const FIRST_ROUND: Duration = Duration::from_micros(500);
const MAX_ROUND: Duration = Duration::from_millis(20);
/// The wait before a probe is the time blocked so far, divided by this.
const WAIT_DIVISOR: u32 = 3;
/// The longest wait is `max_hold` divided by this, so that waiting makes hardly any packet expire.
const HOLD_DIVISOR: u32 = 16;
const MAX_WAIT: Duration = Duration::from_millis(100);
/// The lowest share of the full rate that a recovery starts from.
const FLOOR: f64 = 1.0 / 64.0;
/// The share doubles in this many rounds, or in the time for `DOUBLING_PACKETS` packets at the full
/// rate if that is longer.
const DOUBLING_ROUNDS: u32 = 4;
const DOUBLING_PACKETS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Clear,
    Waiting,
    /// One packet, the probe, has been sent, and the queue waits a round to see if it is marked.
    Probing,
    Recovering,
}

pub(crate) struct MarkControl {
    phase: Phase,
    ready_at: Time,
    /// The share of the full rate at which the queue sends while it recovers.
    share: f64,
    /// The time from sending a packet to receiving its marked copy. This is a peak, which decays by
    /// an eighth with each such copy.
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

    /// The switch has marked a packet. `sent` is when that packet left this node, or `None` if the
    /// node has no record of sending it.
    pub fn on_mark(&mut self, now: Time, sent: Option<Time>, config: &Config) {
        if let Some(sent) = sent {
            let decayed = self.loop_time.map_or(Duration::ZERO, |peak| peak - peak / 8);
            self.loop_time = Some(decayed.max(now - sent));
        }
        match self.phase {
            // Other senders' marks must not put a probe off for ever.
            Phase::Waiting if sent.is_none() => return,
            // The port was draining until now, so a new block begins. The exception is a late mark
            // of the last probe, which belongs to the old block.
            Phase::Clear | Phase::Recovering if sent.is_none_or(|at| at > self.probed_at) => {
                (self.share, self.blocked_since) = ((self.share / 2.0).max(FLOOR), now);
            }
            _ => {}
        }
        let wait = ((now - self.blocked_since) / WAIT_DIVISOR)
            .min(config.max_hold / HOLD_DIVISOR)
            .clamp(self.round(), MAX_WAIT);
        (self.phase, self.ready_at) = (Phase::Waiting, self.ready_at.max(now + wait));
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, full: Rate) {
        match self.phase {
            Phase::Clear => {}
            Phase::Waiting => {
                self.phase = Phase::Probing;
                (self.probed_at, self.ready_at) = (now, now + self.round());
            }
            Phase::Probing | Phase::Recovering => self.recover(now, len, full),
        }
    }

    /// The share grows with the bytes sent and not with the clock, because a rate that was not used
    /// has not been shown to be safe.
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
