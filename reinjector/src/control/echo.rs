//! The drain controller of echo mode. It keeps at most one window of bytes under way to a
//! destination. A marker is a ping that follows the data, and its reply makes room in the window.
//!
//! ```text
//! 0 ········· confirmed ········· marked ········· sent
//!                 └──────── at most a window ───────┘
//! ```
//!
//! Each of the three is a count of bytes since the queue was made. A marker carries the value of
//! `sent`. Every queue on its way is first in, first out, so its reply confirms all the bytes that
//! were sent before it. A blocked port returns no reply, so a timeout never sends data. It sends a
//! retry: another marker, or a probe. A probe is a ping in another traffic class, which can pass
//! the blocked queue, and so tells a blocked port from a host that does not answer.

use super::Allowance;
use super::catch_up::CatchUp;
use crate::{Config, Trouble};
use spillway::units::{Rate, Time};
use spillway::wire::marker::{Marker, Reply};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The bytes of the window that each marker uses.
pub(crate) const MARKER_LEN: u64 = Marker::MAX_LEN as u64;
/// The bounds of the wait for a reply before the next retry. Retries pile up in a blocked port's
/// queue, so each wait is half of the time waited so far, up to a sixteenth of `max_hold`.
const RETRY: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(100);
/// A destination counts as silent only after more than this many retries. Every second retry is a
/// probe.
const FEWEST_RETRIES: u32 = 4;
/// The longest wait for a destination's first reply.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_millis(250);
/// A port that has been blocked for this long is reported, since a burst would have ended by then.
const LONG_BLOCKED: Duration = Duration::from_millis(100);
/// A queue is reported as window-limited once the replies which show that outnumber the replies
/// which do not by this many.
const LIMITED_REPLIES: u8 = 64;
/// For how long a queue is still reported as window-limited, or as silent once its traffic ends.
const REPORTED_FOR: Duration = Duration::from_secs(60);
/// A host's delay in answering varies, so it takes this many long round trips in a row to show a
/// standing queue on the path.
const STANDING_QUEUE_REPLIES: u8 = 8;

/// What a queue may do next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EchoAction {
    Data,
    Marker,
    /// The window is full, and a reply is overdue.
    Retry,
    /// The window is full. A retry is due at this time.
    Wait(Time),
}

#[derive(Clone, Copy, PartialEq)]
enum HostState {
    NeverAnswered,
    Answering,
    /// The host answers no marker, and no blocked port explains that, so its packets are sent
    /// without a window.
    Silent,
}

/// The measurements that one reply or one retry yields, for the counters and the episode recorder.
#[derive(Clone, Copy, Default)]
pub(crate) struct EchoSample {
    /// How long packets have waited for the window since the previous sample.
    pub blocked: Duration,
    /// Whether the path had no queue during that wait, so that only the window's size caused it.
    pub is_window_limited: bool,
    pub markers_lost: u16,
    pub round_trip: Option<Duration>,
}

struct RoundTrips {
    /// The shortest round trip. Probes count too, because they time the path without its queue even
    /// if every marker has waited in one.
    least: Duration,
    smoothed: Option<Duration>,
    latest: Duration,
    /// Whether the latest marker spent most of its time in a queue.
    show_queue: bool,
    /// How many round trips in a row have been more than twice the shortest.
    long: u8,
}

impl RoundTrips {
    const NONE: Self = Self {
        least: Duration::MAX,
        smoothed: None,
        latest: Duration::ZERO,
        show_queue: false,
        long: 0,
    };

    fn add(&mut self, latest: Duration) {
        let smoothed = self.smoothed.map_or(latest, |earlier| (earlier * 7 + latest) / 8);
        let long = if latest / 2 <= self.least { 0 } else { self.long.saturating_add(1) };
        (self.smoothed, self.latest, self.long) = (Some(smoothed), latest, long);
        self.add_to_least(latest);
    }

    fn add_to_least(&mut self, round_trip: Duration) {
        self.least = self.least.min(round_trip);
        self.show_queue = self.latest / 4 > self.least;
    }

    fn show_no_queue(&self) -> bool {
        self.long < STANDING_QUEUE_REPLIES && !self.show_queue
    }
}

/// The current wait for a reply to any marker. Its times are sums of timeouts and not clock
/// readings, so a pause or a stall of the node itself does not count against the destination.
#[derive(Clone, Copy, Default)]
struct ReplyWait {
    retries: u32,
    length: Duration,
    /// The value of `length` when a probe was last answered.
    answered_at: Option<Duration>,
}

pub(crate) struct EchoControl {
    pub window: u64,
    sent: u64,
    marked: u64,
    confirmed: u64,
    /// The serial numbers of the last marker sent, and of the last one answered.
    serials: (u16, u16),
    /// When this queue was made. Replies to markers from before then belong to an earlier queue for
    /// the same destination, and are stale.
    started: Time,
    host: HostState,
    heard_at: Time,
    round_trips: RoundTrips,
    catch_up: CatchUp,
    reply_wait: ReplyWait,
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
            host: HostState::NeverAnswered,
            heard_at: now,
            round_trips: RoundTrips::NONE,
            catch_up: CatchUp::default(),
            reply_wait: ReplyWait::default(),
            retry_at: now,
            full_since: None,
            limited_replies: 0,
            limited_until: Time::ZERO,
        }
    }

    /// Decides what the queue may do next. `len` is the length of its next frame, in bytes.
    #[inline(always)]
    pub fn next_action(&self, now: Time, len: u64) -> EchoAction {
        if self.host == HostState::Silent {
            return if now < self.retry_at { EchoAction::Data } else { EchoAction::Marker };
        }
        let unmarked = self.sent - self.marked;
        // The first marker goes ahead of all data, so it times the path with no data queued.
        if self.sent == 0 || unmarked >= self.spacing() {
            EchoAction::Marker
        } else if len + MARKER_LEN <= self.room() || self.under_way() == 0 {
            EchoAction::Data
        } else if self.marked == self.confirmed
            || unmarked > self.window / 16 && !self.round_trips.show_queue
        {
            EchoAction::Marker
        } else if now < self.retry_at {
            EchoAction::Wait(self.retry_at)
        } else {
            EchoAction::Retry
        }
    }

    pub fn under_way(&self) -> u64 {
        self.sent - self.confirmed
    }

    /// Until the first reply, the port may already be blocked and the switch's shared buffer nearly
    /// full, so only half of the window is used.
    fn room(&self) -> u64 {
        let usable = if self.confirmed == 0 { self.window / 2 } else { self.window };
        usable.saturating_sub(self.under_way())
    }

    /// How many bytes to send between two markers. Bytes sent after the last marker are confirmed a
    /// round trip late. That matters only when the window is nearly full and no queue on the way
    /// keeps the port busy, so markers come closer together then.
    fn spacing(&self) -> u64 {
        (self.room() / 2).max(self.least_spacing())
    }

    fn least_spacing(&self) -> u64 {
        (self.window / if self.round_trips.show_queue { 4 } else { 8 }).max(1)
    }

    /// The data that [`Self::next_action`] would allow before the next marker.
    #[inline]
    pub fn allowance(&self, now: Time) -> Option<Allowance> {
        let (unmarked, room) = (self.sent - self.marked, self.room());
        // Each byte sent adds to `unmarked`, and takes half a byte from the spacing.
        let until_half_of_room = room.saturating_add(1).saturating_sub(2 * unmarked) / 3;
        (self.sent > 0 && !self.is_silent() && self.delay(now).is_zero()).then(|| Allowance {
            start_before: until_half_of_room.max(self.least_spacing().saturating_sub(unmarked)),
            end_by: room.saturating_sub(MARKER_LEN),
            packet_len: None,
        })
    }

    #[inline]
    pub fn on_sent(&mut self, len: u64) {
        self.sent += len;
    }

    /// Packets are waiting, and the window has no room for them.
    pub fn on_full(&mut self, now: Time) {
        self.full_since.get_or_insert(now);
    }

    /// A packet has come to the empty queue, so there is no backlog to catch up on.
    pub fn on_woken(&mut self) {
        (self.full_since, self.catch_up) = (None, CatchUp::default());
    }

    /// Counts a marker as sent. Returns the byte count and the serial number that it must carry.
    pub fn on_marker(&mut self, now: Time, config: &Config) -> (u64, u16) {
        self.sent += MARKER_LEN;
        (self.marked, self.serials.0) = (self.sent, self.serials.0.wrapping_add(1));
        self.retry_at = now + self.timeout(config);
        (self.sent, self.serials.0)
    }

    /// Handles a timeout. Returns whether the retry should be a probe, and a sample. The queue's
    /// next packet has `waited` so far. `is_pool_filling` means that the pool has no room for a
    /// long wait.
    pub fn on_retry(
        &mut self,
        now: Time,
        waited: Duration,
        is_pool_filling: bool,
        config: &Config,
    ) -> (bool, EchoSample) {
        self.reply_wait.length += self.timeout(config);
        self.reply_wait.retries += 1;
        let longest_silence = match self.host {
            HostState::NeverAnswered if is_pool_filling => Duration::ZERO,
            HostState::NeverAnswered => FIRST_REPLY_TIMEOUT.min(config.max_hold / 4),
            _ => config.max_hold / 4 * 3,
        };
        let silence = self.reply_wait.length - self.reply_wait.answered_at.unwrap_or_default();
        // A filter may drop ICMP in the data's class only, so that probes are answered and markers
        // never are. After `max_hold`, waiting any longer would only make packets expire.
        let is_filtered = self.confirmed == 0 && self.reply_wait.length >= config.max_hold;
        if self.reply_wait.retries > FEWEST_RETRIES && (silence >= longest_silence || is_filtered) {
            self.host = HostState::Silent;
            // Sent at the link's rate, the backlog would overflow the host's port, so pace it.
            self.catch_up.on_mark(now, waited, Duration::ZERO, config);
        }
        self.retry_at = now + self.timeout(config);
        let sample = EchoSample { blocked: self.take_blocked(now), ..EchoSample::default() };
        (self.reply_wait.retries.is_multiple_of(2) && !self.is_silent(), sample)
    }

    /// Returns `None` if the reply is stale: it is a duplicate, a later reply overtook it, or it
    /// was meant for an earlier queue.
    pub fn on_reply(&mut self, now: Time, reply: &Reply, config: &Config) -> Option<EchoSample> {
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
        (self.confirmed, self.serials.1, self.reply_wait) = (count, serial, ReplyWait::default());
        self.on_heard(now);
        self.round_trips.add(now - sent_at);
        self.retry_at = now + self.timeout(config);
        let blocked = self.take_blocked(now);
        let is_window_limited = !blocked.is_zero() && self.round_trips.show_no_queue();
        self.update_window_limited(now, is_window_limited);
        Some(EchoSample {
            blocked,
            is_window_limited,
            markers_lost,
            round_trip: Some(now - sent_at),
        })
    }

    /// The reply that was just accepted had an ECN mark. The queue's next packet has `waited` so
    /// far.
    pub fn on_mark(&mut self, now: Time, waited: Duration, config: &Config) {
        self.catch_up.on_mark(now, waited, self.round_trips.least / 2, config);
    }

    /// How long after its arrival a packet may leave.
    #[inline]
    pub fn delay(&self, now: Time) -> Duration {
        self.catch_up.delay(now)
    }

    fn on_probe_reply(&mut self, now: Time, sent_at: Time) -> Option<EchoSample> {
        self.round_trips.add_to_least(now - sent_at);
        (sent_at > self.heard_at).then(|| {
            self.reply_wait.answered_at = Some(self.reply_wait.length);
            self.on_heard(now);
            EchoSample::default()
        })
    }

    fn on_heard(&mut self, now: Time) {
        (self.host, self.heard_at) = (HostState::Answering, now);
    }

    fn update_window_limited(&mut self, now: Time, is_window_limited: bool) {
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
        if self.host == HostState::Silent {
            return *RETRY.end();
        }
        let expected = self.round_trip().unwrap_or_default() * 2;
        let wait = expected.max(self.reply_wait.length / 2).min(config.max_hold / 16);
        wait.clamp(*RETRY.start(), *RETRY.end())
    }

    /// The smoothed round trip of this queue's markers.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trips.smoothed
    }

    /// The highest rate that the window allows: one window in each shortest round trip.
    pub fn window_rate(&self) -> Option<Rate> {
        let bps = 8.0 * self.window as f64 / self.round_trips.least.as_secs_f64();
        self.round_trip().map(|_| Rate::from_bps(bps as u64))
    }

    pub fn is_window_limited(&self) -> bool {
        self.limited_replies > LIMITED_REPLIES / 2
    }

    pub fn is_silent(&self) -> bool {
        self.host == HostState::Silent
    }

    pub fn trouble(&self, now: Time, has_packets: bool) -> Option<Trouble> {
        match self.reply_wait.answered_at {
            _ if self.is_silent() => {
                (now < self.retry_at + REPORTED_FOR).then_some(Trouble::Silent)
            }
            Some(length) if has_packets && length >= LONG_BLOCKED => Some(Trouble::Blocked),
            _ => (now < self.limited_until).then_some(Trouble::WindowLimited),
        }
    }
}
