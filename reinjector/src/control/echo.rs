//! Keeps at most a window of bytes under way to a destination, clocked by the replies to markers.
//!
//! ```text
//! 0 ········· confirmed ········· marked ········· sent
//!                 └──────── at most a window ───────┘
//! ```
//!
//! Each is a count of bytes since the start. A marker carries `sent`, and every queue on its way is
//! first in, first out, so its reply confirms all that came before it. A blocked port answers
//! nothing, so a timeout sends only another marker, or a probe, and never data.

use super::catch_up::CatchUp;
use crate::{Config, Trouble};
use spillway::units::{Rate, Time};
use spillway::wire::marker::{Marker, Reply};
use std::ops::RangeInclusive;
use std::time::Duration;

/// What each marker takes of the window.
pub(crate) const MARKER_LEN: u64 = Marker::MAX_LEN as u64;
/// The wait for a reply before the next retry. Retries stay in a blocked port's queue, so each wait
/// is half of the time waited so far, up to a sixteenth of `max_hold`.
const RETRY: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(100);
/// No destination is taken for silent before this many retries, of which every other is a probe.
const FEWEST_RETRIES: u32 = 4;
/// The longest wait for a destination's first reply.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);
/// How long a port must have been blocked for that to be more than a burst.
const LONG_BLOCKED: Duration = Duration::from_millis(100);
/// How many more replies must show that the window is the limit than show that it is not.
const LIMITED_REPLIES: u8 = 64;
/// How long that finding, or the silence of a host that has no more traffic, is reported for.
const REPORTED_FOR: Duration = Duration::from_secs(60);
/// A host's delay in answering varies, so it takes this many long round trips in a row to show a
/// standing queue.
const STANDING: u8 = 8;

/// What a queue may do next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Data,
    Marker,
    /// The window is full, and a reply is overdue.
    Retry,
    /// The window is full. A retry is due at this time.
    Wait(Time),
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Unheard,
    Answers,
    /// It answers no marker, and no blocked port explains that, so its packets pass with no window.
    Silent,
}

/// What a reply or a retry has brought to light.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    /// How long packets have waited for the window since the last findings.
    pub blocked: Duration,
    /// Whether no queue on the way explains that wait.
    pub is_window_limited: bool,
    pub markers_lost: u16,
    pub round_trip: Option<Duration>,
}

struct RoundTrips {
    /// Probes count too. They show the path without its queue, even if every marker has met one.
    least: Duration,
    smoothed: Option<Duration>,
    latest: Duration,
    /// How many in a row have been more than twice the least.
    long: u8,
}

impl RoundTrips {
    const NONE: Self =
        Self { least: Duration::MAX, smoothed: None, latest: Duration::ZERO, long: 0 };

    fn add(&mut self, latest: Duration) {
        let smoothed = self.smoothed.map_or(latest, |earlier| (earlier * 7 + latest) / 8);
        let long = if latest / 2 <= self.least { 0 } else { self.long.saturating_add(1) };
        *self = Self { least: self.least.min(latest), smoothed: Some(smoothed), latest, long };
    }

    /// Whether the latest marker spent most of its time in a queue.
    fn show_queue(&self) -> bool {
        self.latest / 4 > self.least
    }

    fn show_no_queue(&self) -> bool {
        self.long < STANDING && !self.show_queue()
    }
}

/// A wait for the reply to any marker. Its times add up the timeouts, so a node that was paused or
/// stalled does not hold that against the destination.
#[derive(Clone, Copy, Default)]
struct Stall {
    retries: u32,
    length: Duration,
    /// Its length when a probe was last answered.
    answered_at: Option<Duration>,
}

pub(crate) struct EchoControl {
    pub window: u64,
    sent: u64,
    marked: u64,
    confirmed: u64,
    /// The serial numbers of the last marker sent, and of the last one answered.
    serials: (u16, u16),
    /// Replies to earlier markers belong to a queue that has since made way for another.
    started: Time,
    host: Host,
    heard_at: Time,
    round_trips: RoundTrips,
    catch_up: CatchUp,
    stall: Stall,
    retry_at: Time,
    full_since: Option<Time>,
    limited_replies: u8,
    limited_until: Time,
}

impl EchoControl {
    pub fn new(now: Time, window: u64) -> Self {
        Self {
            window,
            sent: 0,
            marked: 0,
            confirmed: 0,
            serials: (0, 0),
            started: now,
            host: Host::Unheard,
            heard_at: now,
            round_trips: RoundTrips::NONE,
            catch_up: CatchUp::default(),
            stall: Stall::default(),
            retry_at: now,
            full_since: None,
            limited_replies: 0,
            limited_until: Time::ZERO,
        }
    }

    /// `len` is the length of the queue's next frame.
    pub fn step(&self, now: Time, len: u64) -> Step {
        if self.host == Host::Silent {
            return if now < self.retry_at { Step::Data } else { Step::Marker };
        }
        let unmarked = self.sent - self.marked;
        // The first marker goes ahead of all data, and so times the path with none of it queued.
        if self.sent == 0 || unmarked >= self.spacing() {
            Step::Marker
        } else if len + MARKER_LEN <= self.room() || self.under_way() == 0 {
            Step::Data
        } else if self.marked == self.confirmed
            || unmarked > self.window / 16 && !self.round_trips.show_queue()
        {
            Step::Marker
        } else if now < self.retry_at {
            Step::Wait(self.retry_at)
        } else {
            Step::Retry
        }
    }

    pub fn under_way(&self) -> u64 {
        self.sent - self.confirmed
    }

    fn room(&self) -> u64 {
        self.window.saturating_sub(self.under_way())
    }

    /// The bytes between markers. Those after the last marker are confirmed a round trip late, which
    /// matters only when the window is nearly full and no queue on the way keeps the port busy.
    fn spacing(&self) -> u64 {
        let least = self.window / if self.round_trips.show_queue() { 4 } else { 8 };
        (self.room() / 2).max(least).max(1)
    }

    #[inline]
    pub fn on_sent(&mut self, len: u64) {
        self.sent += len;
    }

    /// Packets are waiting, and the window has no room for them.
    pub fn on_full(&mut self, now: Time) {
        self.full_since.get_or_insert(now);
    }

    /// Its queue has been empty until now, so it has nothing to catch up on.
    pub fn on_woken(&mut self) {
        (self.full_since, self.catch_up) = (None, CatchUp::default());
    }

    /// Counts a marker as sent. Returns its count and its serial number.
    pub fn on_marker(&mut self, now: Time, config: &Config) -> (u64, u16) {
        self.sent += MARKER_LEN;
        (self.marked, self.serials.0) = (self.sent, self.serials.0.wrapping_add(1));
        self.retry_at = now + self.timeout(config);
        (self.sent, self.serials.0)
    }

    /// A timeout has passed. Returns whether the retry should be a probe, and what was found.
    /// The queue's next packet has `waited` so far. `is_crowded` says that the pool could not bear a
    /// long wait.
    pub fn on_retry(
        &mut self,
        now: Time,
        waited: Duration,
        is_crowded: bool,
        config: &Config,
    ) -> (bool, Findings) {
        self.stall.length += self.timeout(config);
        self.stall.retries += 1;
        let patience = match self.host {
            Host::Unheard if is_crowded => Duration::ZERO,
            Host::Unheard => FIRST_PATIENCE.min(config.max_hold / 4),
            _ => config.max_hold / 4 * 3,
        };
        let silence = self.stall.length - self.stall.answered_at.unwrap_or_default();
        // Something may drop ICMP in the data's class alone. By now to wait only expires packets.
        let is_filtered = self.confirmed == 0 && self.stall.length >= config.max_hold;
        if self.stall.retries > FEWEST_RETRIES && (silence >= patience || is_filtered) {
            self.host = Host::Silent;
            // At the link's rate, what has piled up meanwhile would overflow the host's port.
            self.catch_up.on_mark(now, waited, Duration::ZERO, config);
        }
        self.retry_at = now + self.timeout(config);
        let findings = Findings { blocked: self.take_blocked(now), ..Findings::default() };
        (self.stall.retries.is_multiple_of(2) && !self.is_silent(), findings)
    }

    /// Returns `None` if the reply is stale: a copy, overtaken, or meant for an earlier queue.
    pub fn on_reply(&mut self, now: Time, reply: &Reply, config: &Config) -> Option<Findings> {
        let Marker { count, serial, sent_at, .. } = reply.marker;
        if sent_at < self.started || count > self.marked {
            return None;
        }
        if reply.marker.is_probe() {
            return self.on_probe_reply(now, sent_at);
        }
        if count <= self.confirmed {
            return None;
        }
        let markers_lost = serial.wrapping_sub(self.serials.1).wrapping_sub(1);
        (self.confirmed, self.serials.1, self.stall) = (count, serial, Stall::default());
        self.on_heard(now);
        self.round_trips.add(now - sent_at);
        self.retry_at = now + self.timeout(config);
        let blocked = self.take_blocked(now);
        let is_window_limited = !blocked.is_zero() && self.round_trips.show_no_queue();
        self.weigh_limit(now, is_window_limited);
        Some(Findings { blocked, is_window_limited, markers_lost, round_trip: Some(now - sent_at) })
    }

    /// The reply just heeded had an ECN mark. The queue's next packet has `waited` so far.
    pub fn on_mark(&mut self, now: Time, waited: Duration, config: &Config) {
        self.catch_up.on_mark(now, waited, self.round_trips.least / 2, config);
    }

    /// How long after its arrival a packet may leave.
    #[inline]
    pub fn delay(&self, now: Time) -> Duration {
        self.catch_up.delay(now)
    }

    fn on_probe_reply(&mut self, now: Time, sent_at: Time) -> Option<Findings> {
        self.round_trips.least = self.round_trips.least.min(now - sent_at);
        (sent_at > self.heard_at).then(|| {
            self.stall.answered_at = Some(self.stall.length);
            self.on_heard(now);
            Findings::default()
        })
    }

    fn on_heard(&mut self, now: Time) {
        (self.host, self.heard_at) = (Host::Answers, now);
    }

    fn weigh_limit(&mut self, now: Time, is_window_limited: bool) {
        let change = if is_window_limited { 1 } else { -1 };
        self.limited_replies =
            self.limited_replies.saturating_add_signed(change).min(LIMITED_REPLIES);
        if self.limited_replies == LIMITED_REPLIES {
            self.limited_until = now + REPORTED_FOR;
        }
    }

    fn take_blocked(&mut self, now: Time) -> Duration {
        self.full_since.take().map_or(Duration::ZERO, |since| now - since)
    }

    fn timeout(&self, config: &Config) -> Duration {
        if self.host == Host::Silent {
            return *RETRY.end();
        }
        let expected = self.round_trip().unwrap_or_default() * 2;
        let wait = expected.max(self.stall.length / 2).min(config.max_hold / 16);
        wait.clamp(*RETRY.start(), *RETRY.end())
    }

    /// The smoothed round trip of its markers.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trips.smoothed
    }

    /// The most that it could carry, were every round trip as short as the shortest.
    pub fn window_rate(&self) -> Option<Rate> {
        let bps = 8.0 * self.window as f64 / self.round_trips.least.as_secs_f64();
        self.round_trip().map(|_| Rate::from_bps(bps as u64))
    }

    pub fn is_window_limited(&self) -> bool {
        self.limited_replies > LIMITED_REPLIES / 2
    }

    pub fn is_silent(&self) -> bool {
        self.host == Host::Silent
    }

    pub fn trouble(&self, now: Time, has_packets: bool) -> Option<Trouble> {
        match self.stall.answered_at {
            _ if self.is_silent() => {
                (now < self.retry_at + REPORTED_FOR).then_some(Trouble::Silent)
            }
            Some(length) if has_packets && length >= LONG_BLOCKED => Some(Trouble::Blocked),
            _ => (now < self.limited_until).then_some(Trouble::WindowLimited),
        }
    }
}
