//! The controller of routed packets. It keeps at most one window of bytes under way to a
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

use super::catch_up::CatchUp;
use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit, Sample};
use super::marker_budget::MarkerBudget;
use crate::config::Config;
use crate::view::{Drain, Trouble, WindowView};
use spillway::units::{Rate, Time};
use spillway::wire::Address;
use spillway::wire::marker::{Marker, Reply};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The bytes of the window that each marker uses.
const MARKER_LEN: u64 = Marker::MAX_LEN as u64;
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

#[derive(Clone, Copy, PartialEq)]
enum HostState {
    NeverAnswered,
    Answering,
    /// The host answers no marker, and no blocked port explains that, so its packets are sent
    /// without a window.
    Silent,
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

pub(crate) struct Window {
    address: Address,
    window: u64,
    budget_slot: u16,
    next_marker_at: Time,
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

impl Window {
    pub fn new(now: Time, address: Address, config: &Config) -> Self {
        Self {
            address,
            window: size_for(address, config),
            budget_slot: MarkerBudget::slot_of(address, config.seed),
            next_marker_at: now,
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

    fn under_way(&self) -> u64 {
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

    fn marker(
        &mut self,
        sample: Sample,
        &Context { now, config, markers, .. }: &Context,
    ) -> Permit {
        self.sent += MARKER_LEN;
        (self.marked, self.serials.0) = (self.sent, self.serials.0.wrapping_add(1));
        self.retry_at = now + self.timeout(config);
        self.next_marker_at = markers.book(self.budget_slot, now);
        Permit::Ping(self.sent, self.serials.0, sample)
    }

    /// Handles a timeout. Returns whether the retry should be a probe, and a sample. The queue's
    /// next packet has `waited` so far. `is_pool_filling` means that the pool has no room for a
    /// long wait.
    fn on_retry(
        &mut self,
        now: Time,
        waited: Duration,
        is_pool_filling: bool,
        config: &Config,
    ) -> (bool, Sample) {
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
        let sample = Sample { blocked: self.take_blocked(now), ..Sample::default() };
        (self.reply_wait.retries.is_multiple_of(2) && !self.is_silent(), sample)
    }

    /// Returns `None` if the reply is stale: it is a duplicate, a later reply overtook it, or it
    /// was meant for an earlier queue.
    fn accept(&mut self, now: Time, reply: &Reply, config: &Config) -> Option<Sample> {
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
        Some(Sample { blocked, is_window_limited, markers_lost, round_trip: Some(now - sent_at) })
    }

    fn on_probe_reply(&mut self, now: Time, sent_at: Time) -> Option<Sample> {
        self.round_trips.add_to_least(now - sent_at);
        (sent_at > self.heard_at).then(|| {
            self.reply_wait.answered_at = Some(self.reply_wait.length);
            self.on_heard(now);
            Sample::default()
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
        let expected = self.round_trips.smoothed.unwrap_or_default() * 2;
        let wait = expected.max(self.reply_wait.length / 2).min(config.max_hold / 16);
        wait.clamp(*RETRY.start(), *RETRY.end())
    }

    fn is_silent(&self) -> bool {
        self.host == HostState::Silent
    }
}

impl Controller for Window {
    fn permit(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let &Context { now, config, is_pool_filling, .. } = context;
        let delay = self.catch_up.delay(now);
        if now < backlog.arrived + delay {
            return Permit::Wait(backlog.arrived + delay);
        }
        let send = |bytes| Permit::Send(Allowance { bytes, arrived_by: now - delay });
        let (unmarked, may_mark) = (self.sent - self.marked, now >= self.next_marker_at);
        if self.is_silent() {
            let is_due = now >= self.retry_at && may_mark;
            return if is_due { self.marker(Sample::default(), context) } else { send(u64::MAX) };
        }
        // The first marker goes ahead of all data, so it times the path with no data queued.
        if may_mark && (self.sent == 0 || unmarked >= self.spacing()) {
            return self.marker(Sample::default(), context);
        }
        let room = self.room().saturating_sub(MARKER_LEN);
        if backlog.len <= room || self.under_way() == 0 {
            // Each byte sent adds to `unmarked`, and takes half a byte from the spacing.
            let until_marker = (self.room().saturating_sub(2 * unmarked) / 3)
                .max(self.least_spacing().saturating_sub(unmarked));
            return send(if may_mark { room.min(until_marker + backlog.len) } else { room });
        }
        self.full_since.get_or_insert(now);
        let needs_marker = self.marked == self.confirmed
            || unmarked > self.window / 16 && !self.round_trips.show_queue;
        let due = self.next_marker_at.max(if needs_marker { now } else { self.retry_at });
        if now < due {
            return Permit::Wait(due);
        }
        match needs_marker {
            true => self.marker(Sample::default(), context),
            false => match self.on_retry(now, now - backlog.arrived, is_pool_filling, config) {
                (true, sample) => Permit::Ping(0, 0, sample),
                (false, sample) => self.marker(sample, context),
            },
        }
    }

    fn on_sent(&mut self, burst: &Burst, _: &Backlog, _: &Context) {
        self.sent += burst.bytes;
    }

    fn drain(&self, now: Time, backlog: &Backlog) -> Drain {
        match self.catch_up.delay(now).is_zero() {
            _ if self.is_silent() => Drain::Silent,
            _ if backlog.len + MARKER_LEN > self.room() && self.under_way() > 0 => {
                Drain::WindowFull
            }
            false => Drain::Marks,
            true => Drain::Open,
        }
    }

    fn on_woken(&mut self, _: Time, _: Duration, _: &Config) {
        (self.full_since, self.catch_up) = (None, CatchUp::default());
    }

    fn on_reply(
        &mut self,
        reply: &Reply,
        backlog: Option<&Backlog>,
        &Context { now, config, .. }: &Context,
    ) -> Option<Sample> {
        let sample = self.accept(now, reply, config)?;
        if reply.is_marked {
            let waited = backlog.map_or(Duration::ZERO, |it| now - it.arrived);
            self.catch_up.on_mark(now, waited, self.round_trips.least / 2, config);
        }
        Some(sample)
    }

    /// Bytes that are under way count against the new window.
    fn reconfigure(&mut self, config: &Config) {
        self.window = size_for(self.address, config);
    }

    fn window(&self) -> Option<WindowView> {
        let bps = 8.0 * self.window as f64 / self.round_trips.least.as_secs_f64();
        Some(WindowView {
            bytes: self.window,
            under_way: self.under_way(),
            round_trip: self.round_trips.smoothed,
            is_silent: self.is_silent(),
            is_limiting: self.limited_replies > LIMITED_REPLIES / 2,
            rate: self.round_trips.smoothed.map(|_| Rate::from_bps(bps as u64)),
        })
    }

    fn trouble(&self, now: Time, has_packets: bool) -> Option<Trouble> {
        match self.reply_wait.answered_at {
            _ if self.is_silent() => {
                (now < self.retry_at + REPORTED_FOR).then_some(Trouble::Silent)
            }
            Some(length) if has_packets && length >= LONG_BLOCKED => Some(Trouble::Blocked),
            _ => (now < self.limited_until).then_some(Trouble::WindowLimited),
        }
    }
}

fn size_for(host: Address, config: &Config) -> u64 {
    config
        .prefix_windows
        .find(host)
        .map(|(_, size)| *size)
        .or(config.window)
        .map_or(512 << 10, |it| it.0)
}
