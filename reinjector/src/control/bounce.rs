//! The controller of deflected packets. It finds the free rate of a congested switch port from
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
//!
//! A sender that resends packets which wait for a full port has a go-back-N receiver, which discards
//! every packet that follows a gap. Each packet reinjected then would push out a resent one and open a
//! new gap. So the queue stands aside for a while: it sheds its packets, as a switch with no node would.

use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit};
use crate::config::{Config, Feedback};
use crate::view::Drain;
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
/// The first period of shedding outlasts the senders' recovery, even one that takes a timeout. It is
/// no longer than that, because a sender whose receiver accepts packets out of order also goes back
/// after a timeout, and shedding would harm that sender.
const FIRST_SHEDDING: Duration = Duration::from_secs(1);
/// Go-back-N is a property of the receiver's NIC, and detecting it again costs a round trip. So each
/// further period is this many times as long, up to the longest: 1 s, 16 s, 256 s, an hour.
const SHEDDING_GROWTH: u32 = 16;
const LONGEST_SHEDDING: Duration = Duration::from_secs(3600);

enum Phase {
    /// The queue waits to send a probe. Deflections from `since` on delay it, but not past `limit`.
    Quiet {
        since: Time,
        limit: Time,
    },
    /// One packet, the probe, has been sent, and the queue waits a round to see whether it bounces.
    Probing,
    Ramping(Ramp),
}

struct Ramp {
    rate: Rate,
    full_rate: Rate,
    has_overshot: bool,
    /// The length of the last packets sent.
    packet_len: u64,
    round_ends: Time,
    /// The packets that were sent, and that bounced, in this round.
    sent: u64,
    bounced: u64,
}

pub(crate) struct Bounce {
    phase: Phase,
    ready_at: Time,
    round: Duration,
    /// The time from sending a packet to its bounce. This is a peak, which decays by an eighth with
    /// each bounce.
    loop_time: Option<Duration>,
    probed_at: Time,
    backed_off_at: Time,
    /// The time since which every probe has bounced.
    blocked_since: Option<Time>,
    /// When the last period of shedding ends, and how long it is.
    shedding: (Time, Duration),
}

impl Bounce {
    pub fn new(now: Time, config: &Config) -> Self {
        Self {
            phase: Phase::Quiet { since: now, limit: now + config.max_quiet },
            ready_at: now,
            round: FIRST_ROUND,
            loop_time: None,
            probed_at: Time::ZERO,
            backed_off_at: Time::ZERO,
            blocked_since: None,
            shedding: Default::default(),
        }
    }

    pub fn is_shedding(&self, now: Time) -> bool {
        now < self.shedding.0
    }

    fn on_probe(&mut self, now: Time, full_rate: Rate) {
        if self.loop_time.is_none() {
            self.round = full_rate.time_for(FIRST_ROUND_BYTES).clamp(MIN_ROUND, FIRST_ROUND);
        }
        (self.phase, self.probed_at, self.ready_at) = (Phase::Probing, now, now + self.round);
    }

    fn start_ramp(&mut self, now: Time, packet_len: u64, full_rate: Rate) {
        let (rate, round_ends) =
            (rate_of(START_PACKETS * packet_len, self.round), now + self.round);
        self.ready_at = if rate < full_rate { now + rate.time_for(packet_len) } else { now };
        let (has_overshot, sent, bounced) = (false, 1, 0);
        self.phase = Phase::Ramping(Ramp {
            rate,
            full_rate,
            has_overshot,
            packet_len,
            round_ends,
            sent,
            bounced,
        });
    }

    fn on_blocked(&mut self, now: Time, deflected_at: Time, config: &Config) {
        let blocked_for = now - *self.blocked_since.get_or_insert(now);
        // A switch that is still deflecting new packets is known not to have stalled.
        let is_deflecting = now - deflected_at < config.max_quiet;
        let blocked_round = blocked_for / if is_deflecting { 64 } else { 8 };
        self.round = self.shortest_round().max(blocked_round.min(MAX_BLOCKED_ROUND));
        // Wait until all the packets sent have bounced, so that they leave again in order.
        let wait = self.shortest_round().max(self.round.min(config.max_quiet));
        self.phase = Phase::Quiet { since: now, limit: now + wait.max(config.max_quiet) };
        self.ready_at = self.ready_at.max(now + wait);
    }

    #[inline(never)]
    fn finish_round(&mut self, now: Time, full_rate: Rate) {
        let next_round = self.shortest_round().max(self.round - self.round / 4);
        let (round, ends) = (std::mem::replace(&mut self.round, next_round), now + next_round);
        let Phase::Ramping(ramp) = &mut self.phase else { return };
        // The packet that ends a round has had no time to bounce.
        if ramp.bounced > 0 && ramp.bounced + 1 >= ramp.sent {
            self.phase = Phase::Quiet { since: now, limit: ends };
            return self.ready_at = self.ready_at.max(ends);
        }
        // A rate that was not used has not been shown to be safe.
        let was_used = 2 * ramp.sent * ramp.packet_len >= ramp.rate.bytes_in(round);
        if ramp.bounced == 0 && was_used && ramp.rate < full_rate {
            ramp.rate = ramp.rate.times(if ramp.has_overshot { SLOW_GROWTH } else { FAST_GROWTH });
        }
        (ramp.full_rate, ramp.round_ends, ramp.sent, ramp.bounced) = (full_rate, ends, 0, 0);
    }

    fn shortest_round(&self) -> Duration {
        self.loop_time.map_or(self.round, |time| (time + time / 2).clamp(MIN_ROUND, MAX_ROUND))
    }
}

impl Controller for Bounce {
    fn permit(&mut self, backlog: &Backlog, &Context { now, config, .. }: &Context) -> Permit {
        if let Phase::Quiet { since, limit } = self.phase
            && backlog.deflected_at >= since
        {
            self.ready_at = self.ready_at.max((backlog.deflected_at + config.quiet).min(limit));
        }
        let bytes = match &self.phase {
            _ if self.is_shedding(now) => return Permit::Shed,
            _ if now < self.ready_at => return Permit::Wait(self.ready_at),
            Phase::Ramping(ramp) if now >= ramp.round_ends => 0,
            Phase::Ramping(ramp) if ramp.rate >= ramp.full_rate => u64::MAX,
            // The packets that are due by now. Up to half a round of lag is made up for.
            Phase::Ramping(ramp) => {
                backlog.len + ramp.rate.bytes_in((now - self.ready_at).min(self.round / 2))
            }
            _ => 0,
        };
        Permit::Send(Allowance::of(bytes))
    }

    fn on_sent(&mut self, burst: &Burst, backlog: &Backlog, &Context { now, .. }: &Context) {
        let ramp = match &mut self.phase {
            Phase::Quiet { .. } => return self.on_probe(now, burst.full_rate),
            Phase::Probing => return self.start_ramp(now, backlog.len, burst.full_rate),
            Phase::Ramping(ramp) => ramp,
        };
        (ramp.sent, ramp.packet_len) = (ramp.sent + burst.packets as u64, backlog.len);
        if ramp.rate < ramp.full_rate {
            self.ready_at =
                self.ready_at.max(now - self.round / 2) + ramp.rate.time_for(burst.bytes);
        }
        if now >= ramp.round_ends {
            self.finish_round(now, burst.full_rate);
        }
    }

    fn drain(&self, now: Time, _: &Backlog) -> Drain {
        match &self.phase {
            _ if self.is_shedding(now) => Drain::Shedding,
            Phase::Quiet { .. } => Drain::Quiet,
            Phase::Probing => Drain::Probing,
            Phase::Ramping(ramp) if ramp.rate < ramp.full_rate => Drain::Ramping(ramp.rate),
            Phase::Ramping(_) => Drain::Open,
        }
    }

    fn on_woken(&mut self, now: Time, idle: Duration, config: &Config) {
        if idle > STALE_AFTER {
            let Self { loop_time, shedding, .. } = *self;
            *self = Self { loop_time, shedding, ..Self::new(now, config) };
            self.round = self.shortest_round();
        }
    }

    fn expects_bounces(&self, _: Time) -> bool {
        true
    }

    fn on_bounce(&mut self, now: Time, sent: Time, deflected_at: Time, config: &Config) {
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
                    let least = rate_of(MIN_PACKETS * ramp.packet_len, self.round);
                    ramp.rate = ramp.rate.times(0.5).max(least);
                }
            }
            _ => self.on_blocked(now, deflected_at, config),
        }
    }

    /// Resends during a period of shedding extend it, but do not multiply its length.
    fn on_resend(&mut self, now: Time, config: &Config) -> bool {
        let has_bounced = self.backed_off_at > Time::ZERO;
        if has_bounced && config.shed {
            let (until, mut length) = self.shedding;
            // In credit mode the period never grows, because the switch may come to detour whole flows.
            if now - until > LONGEST_SHEDDING || config.feedback == Feedback::Credit {
                length = Duration::ZERO;
            }
            if now >= until || length.is_zero() {
                length = (length * SHEDDING_GROWTH).clamp(FIRST_SHEDDING, LONGEST_SHEDDING);
            }
            self.shedding = (now + length, length);
        }
        has_bounced
    }

    fn reconfigure(&mut self, config: &Config) {
        if !config.shed {
            self.shedding = Default::default();
        }
    }
}

fn rate_of(bytes: u64, time: Duration) -> Rate {
    Rate::from_bps((8e9 * bytes as f64 / time.as_nanos() as f64) as u64)
}
