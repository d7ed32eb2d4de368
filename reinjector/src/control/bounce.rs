//! The drain controller of bounce mode. It finds the free rate of a congested switch port from
//! bounces alone: reinjected packets that the switch deflects again.
//!
//! ```text
//! deflection ─> Quiet ─ send one ─> Probing ─ a round passes ─> Ramping ─┐ some bounce:
//!                 ^── it bounces ──────┘                         │  ^────┘ slow down
//!                 ^── a whole round bounces ─────────────────────┘
//! ```
//!
//! A round is the time for which the controller watches for bounces before it speeds up. The
//! absence of a bounce is the only sign of success, but a slow switch also returns nothing for a
//! while. So a round lasts longer than the slowest recent bounce took, and the longer a port has
//! been blocked, the more slowly a ramp starts.

use super::Allowance;
use crate::{Config, Drain};
use spillway::units::{Rate, Time};
use std::time::Duration;

/// Until a bounce has been timed, a round is the time that the link takes to send this many bytes,
/// clamped between `MIN_ROUND` and `FIRST_ROUND`. A fast link gets short rounds because a slow ramp
/// costs most there: each packet that reaches a go-back-N receiver makes the sender go back again,
/// and a fast link has many packets to deliver.
const FIRST_ROUND_BYTES: u64 = 1 << 20;
const FIRST_ROUND: Duration = Duration::from_micros(500);
const MIN_ROUND: Duration = Duration::from_micros(100);
const MAX_ROUND: Duration = Duration::from_millis(10);
/// The longest that a round can become because the port has been blocked for a long time.
const MAX_BLOCKED_ROUND: Duration = Duration::from_millis(5);
/// After this long with nothing to send, what was learnt of the port's rate is stale.
const STALE_AFTER: Duration = Duration::from_millis(20);
/// The factor by which the rate grows in each round: fast until the ramp has caused a bounce, and
/// slow after that.
const FAST_GROWTH: f64 = 2.0;
const SLOW_GROWTH: f64 = 1.125;
/// In packets per round, the rate at which a ramp starts, and the lowest rate to which bounces can
/// slow it. A port that other traffic keeps full bounces some packets at any rate. Going slower
/// there would only prolong the time in which a go-back-N receiver sends a new NAK for each packet
/// that gets through.
const START_PACKETS: u64 = 2;
const MIN_PACKETS: u64 = 4;

enum Phase {
    /// The queue waits to send a probe. New deflections delay the probe, but not past `limit`.
    Quiet {
        limit: Time,
    },
    /// One packet, the probe, has been sent, and the queue waits a round to see whether it bounces.
    Probing,
    Ramping(Ramp),
}

struct Ramp {
    rate: Rate,
    link_rate: Rate,
    has_overshot: bool,
    /// The length of the last packet sent.
    packet_len: u64,
    /// The time that one packet of that length takes at `rate`, and the longest lag that is made up
    /// for afterwards. Division is too slow to do for each packet, so [`Ramp::pace`] caches both.
    gap_ns: u64,
    slack_ns: u32,
    round_ends: Time,
    /// The packets that were sent, and that bounced, in this round.
    sent: u64,
    bounced: u64,
}

impl Ramp {
    /// Call this when the rate, the round or the packets' length has changed.
    fn pace(&mut self, packet_len: u64, round: Duration) {
        let gap = if self.rate < self.link_rate {
            self.rate.time_for(packet_len)
        } else {
            Duration::ZERO
        };
        (self.packet_len, self.gap_ns, self.slack_ns) =
            (packet_len, gap.as_nanos() as u64, round.subsec_nanos() / 2);
    }
}

pub(crate) struct BounceControl {
    phase: Phase,
    ready_at: Time,
    round: Duration,
    /// The time from sending a packet to its bounce. This is a peak, which decays by an eighth with
    /// each bounce.
    loop_time: Option<Duration>,
    deflected_at: Time,
    probed_at: Time,
    backed_off_at: Time,
    /// The time since which every probe has bounced.
    blocked_since: Option<Time>,
}

impl BounceControl {
    pub fn new(now: Time, config: &Config) -> Self {
        Self {
            phase: Phase::Quiet { limit: now + config.max_quiet },
            ready_at: now,
            round: FIRST_ROUND,
            loop_time: None,
            deflected_at: now,
            probed_at: Time::ZERO,
            backed_off_at: Time::ZERO,
            blocked_since: None,
        }
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    /// How this controller holds its queue back, or `None` if it does not.
    pub fn drain(&self) -> Option<Drain> {
        match &self.phase {
            Phase::Quiet { .. } => Some(Drain::Quiet),
            Phase::Probing => Some(Drain::Probing),
            Phase::Ramping(ramp) => {
                (ramp.rate < ramp.link_rate).then_some(Drain::Ramping(ramp.rate))
            }
        }
    }

    /// Whether anything has bounced since the queue was last idle.
    pub fn has_backed_off(&self) -> bool {
        self.backed_off_at > Time::ZERO
    }

    /// A packet has come to a queue that had been empty for `idle`.
    pub fn on_woken(&mut self, now: Time, idle: Duration, config: &Config) {
        if idle > STALE_AFTER {
            *self = Self { loop_time: self.loop_time, ..Self::new(now, config) };
            self.round = self.shortest_round();
        }
    }

    #[inline(always)]
    pub fn on_deflected(&mut self, now: Time, config: &Config) {
        self.deflected_at = now;
        if let Phase::Quiet { limit } = self.phase {
            self.ready_at = self.ready_at.max((now + config.quiet).min(limit));
        }
    }

    #[inline(always)]
    pub fn on_sent(&mut self, now: Time, len: u64, link_rate: Rate) {
        let Phase::Ramping(ramp) = &mut self.phase else {
            return self.on_sent_before_ramp(now, len, link_rate);
        };
        if len != ramp.packet_len {
            ramp.pace(len, self.round);
        }
        let has_round_ended = now >= ramp.round_ends;
        self.on_train(now, 1);
        if has_round_ended {
            self.finish_round(now, link_rate);
        }
    }

    /// The packets that are due by now, within the present round of a ramp.
    #[inline(always)]
    pub fn allowance(&self, now: Time) -> Option<Allowance> {
        let Phase::Ramping(ramp) = &self.phase else { return None };
        let lag = now.as_nanos().checked_sub(self.ready_at.as_nanos())?.min(ramp.slack_ns.into());
        let due =
            (lag as u32).checked_div(ramp.gap_ns.try_into().ok()?).map_or(u32::MAX, |it| it + 1);
        (now < ramp.round_ends).then_some(Allowance {
            start_before: u64::from(due) * ramp.packet_len,
            packet_len: Some(ramp.packet_len),
            ..Allowance::UNLIMITED
        })
    }

    /// Counts `packets` that have the length of the last one.
    #[inline(always)]
    pub fn on_train(&mut self, now: Time, packets: u64) {
        let Phase::Ramping(ramp) = &mut self.phase else { return };
        ramp.sent += packets;
        let earliest = now.as_nanos().saturating_sub(ramp.slack_ns.into());
        self.ready_at =
            Time::from_nanos(self.ready_at.as_nanos().max(earliest) + packets * ramp.gap_ns);
    }

    #[cold]
    fn on_sent_before_ramp(&mut self, now: Time, len: u64, link_rate: Rate) {
        if let Phase::Quiet { .. } = self.phase {
            self.phase = Phase::Probing;
            if self.loop_time.is_none() {
                self.round = link_rate.time_for(FIRST_ROUND_BYTES).clamp(MIN_ROUND, FIRST_ROUND);
            }
            (self.probed_at, self.ready_at) = (now, now + self.round);
            return;
        }
        let (rate, round_ends) = (rate_of(START_PACKETS * len, self.round), now + self.round);
        let mut ramp = Ramp {
            rate,
            link_rate,
            has_overshot: false,
            packet_len: len,
            gap_ns: 0,
            slack_ns: 0,
            round_ends,
            sent: 1,
            bounced: 0,
        };
        ramp.pace(len, self.round);
        self.ready_at = now + Duration::from_nanos(ramp.gap_ns);
        self.phase = Phase::Ramping(ramp);
    }

    /// A packet that left at `sent` has come back.
    pub fn on_bounce(&mut self, now: Time, sent: Time, config: &Config) {
        let decayed = self.loop_time.map_or(Duration::ZERO, |peak| peak - peak / 8);
        self.loop_time = Some(decayed.max(now - sent));
        // A packet that left before the last back-off is part of the overshoot which caused that
        // back-off, so its bounce must not halve the rate again.
        let is_after_back_off = sent > self.backed_off_at;
        if is_after_back_off {
            self.backed_off_at = now;
        }
        match &mut self.phase {
            // The probe got through, so the port is draining, but more slowly than the ramp sends.
            Phase::Ramping(ramp) if sent > self.probed_at => {
                (ramp.bounced, ramp.has_overshot, self.blocked_since) =
                    (ramp.bounced + 1, true, None);
                if is_after_back_off {
                    ramp.rate = ramp
                        .rate
                        .times(0.5)
                        .max(rate_of(MIN_PACKETS * ramp.packet_len, self.round));
                    ramp.pace(ramp.packet_len, self.round);
                }
            }
            _ => self.on_blocked(now, config),
        }
    }

    fn on_blocked(&mut self, now: Time, config: &Config) {
        let blocked_for = now - *self.blocked_since.get_or_insert(now);
        // A switch that is still deflecting new packets is known not to have stalled.
        let is_deflecting = now - self.deflected_at < config.max_quiet;
        let blocked_round = blocked_for / if is_deflecting { 64 } else { 8 };
        self.round = self.shortest_round().max(blocked_round.min(MAX_BLOCKED_ROUND));
        // Wait until all the packets sent have bounced, so that they leave again in order.
        let wait = self.shortest_round().max(self.round.min(config.max_quiet));
        self.phase = Phase::Quiet { limit: now + wait.max(config.max_quiet) };
        self.ready_at = self.ready_at.max(now + wait);
    }

    #[inline(never)]
    fn finish_round(&mut self, now: Time, link_rate: Rate) {
        let next_round = self.shortest_round().max(self.round - self.round / 4);
        let (round, ends) = (std::mem::replace(&mut self.round, next_round), now + next_round);
        let Phase::Ramping(ramp) = &mut self.phase else { return };
        ramp.link_rate = link_rate;
        // The packet that ends a round has had no time to bounce.
        if ramp.bounced > 0 && ramp.bounced + 1 >= ramp.sent {
            (self.phase, self.ready_at) = (Phase::Quiet { limit: ends }, self.ready_at.max(ends));
            return;
        }
        // A rate that was not used has not been shown to be safe.
        let was_used = 2 * ramp.sent * ramp.packet_len >= ramp.rate.bytes_in(round);
        if ramp.bounced == 0 && was_used && ramp.rate < link_rate {
            ramp.rate = ramp.rate.times(if ramp.has_overshot { SLOW_GROWTH } else { FAST_GROWTH });
        }
        (ramp.round_ends, ramp.sent, ramp.bounced) = (ends, 0, 0);
        ramp.pace(ramp.packet_len, next_round);
    }

    fn shortest_round(&self) -> Duration {
        self.loop_time.map_or(self.round, |time| (time + time / 2).clamp(MIN_ROUND, MAX_ROUND))
    }
}

fn rate_of(bytes: u64, time: Duration) -> Rate {
    Rate::from_bps((8e9 * bytes as f64 / time.as_nanos() as f64) as u64)
}
