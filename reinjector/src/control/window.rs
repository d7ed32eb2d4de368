//! The controller of routed packets. It keeps at most one window of bytes under way to a host, and
//! spreads them over a round trip. A marker is a ping that follows the data, and its reply makes room.
//!
//! ```text
//! 0 ········· confirmed ········· marked ········· sent
//!                 └──────── at most a window ───────┘
//! ```
//!
//! Each of the three is a count of bytes since the queue was made. A marker carries the value of
//! `sent`. Every queue on its way is first in, first out, so its reply confirms all the bytes that
//! were sent before it. A blocked port returns no reply, so a timeout sends no data, but another ping.
//!
//! `window_size.rs` decides how large the window is, and `trust.rs` whether it applies at all.

use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit, Ping, Sample};
use super::marker_budget::MarkerBudget;
use super::round_trips::{after, nanos};
use super::trust::{REMEMBERED_FOR, Retry, Trust};
use super::tune::k;
use super::window_size::{Evidence, WindowSize};
use crate::config::Config;
use crate::view::{Drain, Trouble, WindowView};
use spillway::units::{Rate, Time};
use spillway::wire::Address;
use spillway::wire::marker::{Form, Marker, Reply};
use std::time::Duration;

/// A queue's packets count as at least this long.
const SHORTEST_PACKET: u16 = 1024;
/// The fewest packets between two markers, and the same on a shard that is busy with markers.
const SPACING: u8 = 3;
const BUSY_SPACING: u8 = 32;
/// While markers are split, one in this many is whole, to see whether the way back is open again.
const WHOLE_EVERY: u16 = 16;
/// A queue is reported as limited by `--window` once the replies which show that outnumber the
/// replies which do not by this many.
const LIMITED_REPLIES: u8 = 64;

pub(crate) struct Window {
    sent: u64,
    marked: u64,
    confirmed: u64,
    /// The window, and the bytes between two markers, as [`Self::resize`] has last worked them out.
    window: u32,
    spacing: u32,
    /// The nanoseconds that each byte takes at the queue's pace, and the time that those sent have used.
    byte_time: f32,
    paced_until: Time,
    /// The longest frame so far.
    packet: u16,
    least_spacing: u8,
    /// Until when the window or the pace has last held a packet back.
    held_back_at: Time,
    /// The nanoseconds that the host's budget has last put between two markers.
    interval: f32,
    /// Whether only split markers are answered, and whether one still lacks its second fragment.
    splits: bool,
    owes_fragment: bool,
    is_marked: bool,
    probe_at: Time,
    owed_interval: bool,
    cold_probes: u8,
    first_at: Time,
    limited_replies: u8,
    /// The serial numbers of the last marker sent, and of the last one answered.
    serials: (u16, u16),
    budget_slot: u16,
    senders: u16,
    /// The upper limit that the settings give, for all shards together.
    limit: Option<u32>,
    next_marker_at: Time,
    marked_at: Time,
    /// When the last ping left or the last marker was answered.
    waits_since: Time,
    full_since: Time,
    limited_until: Time,
    /// When this queue was made. Replies to markers from before then belong to an earlier queue for
    /// the same host, and are stale.
    started: Time,
    address: Address,
    size: WindowSize,
    trust: Trust,
}

impl Window {
    pub fn new(now: Time, address: Address, config: &Config) -> Self {
        Self {
            sent: 0,
            marked: 0,
            confirmed: 0,
            window: 0,
            spacing: 0,
            byte_time: 0.0,
            paced_until: now,
            packet: SHORTEST_PACKET,
            least_spacing: SPACING,
            held_back_at: Time::ZERO,
            interval: 0.0,
            splits: false,
            owes_fragment: false,
            is_marked: false,
            probe_at: now,
            owed_interval: false,
            cold_probes: 0,
            first_at: now,
            limited_replies: 0,
            serials: (0, 0),
            budget_slot: MarkerBudget::slot_of(address, config.seed),
            senders: 1,
            limit: None,
            next_marker_at: now,
            marked_at: now,
            waits_since: now,
            full_since: Time::NEVER,
            limited_until: Time::ZERO,
            started: now,
            address,
            size: WindowSize::new(now),
            trust: Trust::default(),
        }
    }

    fn under_way(&self) -> u64 {
        self.sent - self.confirmed
    }

    fn room(&self) -> u64 {
        u64::from(self.window).saturating_sub(self.under_way())
    }

    /// The least window and the greatest.
    fn bounds(&self) -> (f32, f32) {
        let least = (f32::from(self.least_spacing) + k(30, 3.5)) * f32::from(self.packet);
        let most = (self.limit.unwrap_or(u32::MAX) / u32::from(self.senders)) as f32;
        (least.min(most), most)
    }

    fn resize(&mut self) {
        let (least, most) = self.bounds();
        let window = self.size.bytes.max(least).min(most) * self.size.share();
        let least_spacing = f32::from(self.least_spacing) * f32::from(self.packet);
        let spacing = (window / k(31, 8.0)).max(least_spacing.min(most / 4.0).min(window / 2.0));
        (self.window, self.spacing) = (window as u32, spacing as u32);
        let round_trip = self.size.round_trips.smoothed;
        let cycle = (round_trip + self.interval.min(round_trip) * k(50, 1.0)).max(
            round_trip * window
                / (window - k(51, 1.0) * (spacing - f32::from(self.packet)).max(0.0)),
        );
        self.byte_time = cycle / window / k(32, 1.03);
    }

    fn round_trip(&self) -> Duration {
        Duration::from_nanos(self.size.round_trips.long() as u64)
    }

    /// A pace that has fallen behind makes up for at most this many nanoseconds.
    fn longest_lag(&self) -> f32 {
        self.size.round_trips.smoothed * k(33, 0.25)
    }

    #[inline(never)]
    fn marker(
        &mut self,
        is_split: bool,
        sample: Sample,
        &Context { now, markers, .. }: &Context,
    ) -> Permit {
        self.sent += Marker::MAX_LEN as u64;
        (self.marked, self.serials.0) = (self.sent, self.serials.0.wrapping_add(1));
        (self.marked_at, self.waits_since, self.owes_fragment) = (now, now, is_split);
        self.next_marker_at = markers.book(self.budget_slot, now);
        self.interval = nanos(self.next_marker_at, now);
        if std::mem::take(&mut self.owed_interval) && k(53, 1.0) > 0.0 {
            self.next_marker_at = markers.book(self.budget_slot, now);
        }
        self.least_spacing = if markers.is_busy(now) { BUSY_SPACING } else { SPACING };
        if self.limit.is_some() {
            self.senders = markers.senders(self.budget_slot, now) as u16;
        }
        self.resize();
        self.ping(if is_split { Form::FirstFragment } else { Form::Whole }, sample)
    }

    fn next_marker(&mut self, context: &Context) -> Permit {
        let is_split = self.splits && !self.serials.0.is_multiple_of(WHOLE_EVERY);
        self.marker(is_split, Sample::default(), context)
    }

    #[inline(never)]
    fn probe(&mut self, sample: Sample, &Context { now, markers, .. }: &Context) -> Permit {
        self.probe_at = after(now, self.size.round_trips.smoothed * k(52, 1.0));
        self.owed_interval = true;
        let _ = markers;
        Permit::Ping(Ping { count: 0, serial: 0, sent_at: now, form: Form::Whole }, sample)
    }

    fn ping(&self, form: Form, sample: Sample) -> Permit {
        Permit::Ping(
            Ping { count: self.marked, serial: self.serials.0, sent_at: self.marked_at, form },
            sample,
        )
    }

    /// The window is full.
    #[inline(never)]
    fn wait_for_reply(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let &Context { now, config, .. } = context;
        self.full_since = self.full_since.min(now);
        let needs_marker =
            self.marked == self.confirmed || self.serials.0 == 1 && self.confirmed == 0;
        let retry_at = self.waits_since + self.trust.timeout(self.round_trip(), config);
        let due = self.next_marker_at.max(if needs_marker { now } else { retry_at });
        if now < due {
            return Permit::Wait(due);
        }
        if needs_marker {
            return self.next_marker(context);
        }
        let sample = Sample { blocked: self.take_blocked(now), ..Sample::default() };
        match self.trust.on_timeout(now, backlog.arrived, self.round_trip(), config) {
            Retry::Probe => {
                self.waits_since = now;
                self.probe(sample, context)
            }
            retry => self.marker(retry == Retry::Split, sample, context),
        }
    }

    /// The replies are not trusted. Each one draws the next marker, to see whether they have recovered.
    #[inline(never)]
    fn pass(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let &Context { now, config, .. } = context;
        let (delay, timeout) =
            (self.trust.delay(now), self.trust.timeout(self.round_trip(), config));
        if now >= self.next_marker_at
            && (self.marked == self.confirmed || now >= self.waits_since + timeout)
        {
            return self.marker(false, Sample::default(), context);
        }
        match backlog.arrived + delay {
            due if now < due => Permit::Wait(due),
            _ => Permit::Send(Allowance { bytes: u64::MAX, arrived_by: now - delay }),
        }
    }

    fn take_blocked(&mut self, now: Time) -> Duration {
        now - std::mem::replace(&mut self.full_since, Time::NEVER)
    }

    /// Takes in the reply to a marker that has confirmed more bytes.
    fn confirm(&mut self, now: Time, reply: &Reply, backlog: Option<&Backlog>) -> Sample {
        let Marker { count, serial, sent_at, form, .. } = reply.marker;
        let mut markers_lost = serial.wrapping_sub(self.serials.1).wrapping_sub(1);
        // The replies to whole markers are then not lost, but wait on their way back.
        if form != Form::Whole && markers_lost > 0 {
            let was_splitting = std::mem::replace(&mut self.splits, true);
            markers_lost = if was_splitting { markers_lost - 1 } else { 0 };
        }
        self.trust.on_reply(now, backlog.map_or(now, |it| it.arrived), markers_lost > 0);
        let (least, most) = self.bounds();
        if self.full_since != Time::NEVER {
            self.held_back_at = now;
        }
        let backlog = backlog.filter(|_| self.held_back_at >= sent_at);
        let is_waiting = self.size.on_reply(&Evidence {
            now,
            sent_at,
            confirmed: (count - self.confirmed) as f32,
            under_way: self.under_way().min(self.window.into()) as f32,
            is_marked: reply.is_marked,
            backlog: backlog.map(|it| (it.bytes as f32, nanos(now, it.arrived))),
            packet: self.packet.into(),
            spacing: self.spacing as f32,
            interval: self.interval,
            least,
            most,
        });
        (self.confirmed, self.serials.1, self.waits_since, self.is_marked) =
            (count, serial, now, reply.is_marked);
        self.resize();
        let is_window_limited = is_waiting && self.size.bytes >= most;
        let change = if is_window_limited { 1 } else { -1 };
        self.limited_replies =
            self.limited_replies.saturating_add_signed(change).min(LIMITED_REPLIES);
        if self.limited_replies == LIMITED_REPLIES {
            self.limited_until = now + REMEMBERED_FOR;
        }
        if self.full_since < now
            && nanos(now, self.full_since) > self.size.round_trips.smoothed / 2.0
        {
            self.paced_until = now;
        }
        Sample {
            blocked: self.take_blocked(now),
            is_window_limited,
            markers_lost,
            round_trip: Some(now - sent_at),
        }
    }
}

impl Controller for Window {
    #[inline]
    fn permit(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let now = context.now;
        if std::mem::take(&mut self.owes_fragment) {
            return self.ping(Form::LastFragment, Sample::default());
        }
        if self.trust.fault.is_some() {
            return self.pass(backlog, context);
        }
        if backlog.len > self.packet.into() {
            self.packet = backlog.len as u16;
            self.resize();
        }
        if f32::from(self.cold_probes) < k(34, 4.0) {
            self.cold_probes += 1;
            self.first_at = now;
            return Permit::Ping(
                Ping { count: 0, serial: 0, sent_at: now, form: Form::Whole },
                Sample::default(),
            );
        }
        // The first marker goes ahead of all data, so it times the path with no data queued.
        let until_marker = u64::from(self.spacing).saturating_sub(self.sent - self.marked);
        let may_mark = now >= self.next_marker_at;
        if may_mark && (until_marker == 0 || self.sent == 0) {
            return self.next_marker(context);
        }
        if self.size.wants_probes
            && now >= self.probe_at
            && !self.trust.is_stalled()
            && self.waits_since + self.round_trip() > now
        {
            return self.probe(Sample::default(), context);
        }
        let room = self.room();
        if backlog.len > room && self.under_way() > 2 * Marker::MAX_LEN as u64 {
            return self.wait_for_reply(backlog, context);
        }
        if now < self.paced_until {
            self.held_back_at = now;
            return Permit::Wait(self.paced_until);
        }
        let paced = (nanos(now, self.paced_until).min(self.longest_lag()) / self.byte_time) as u32;
        let bytes = if self.byte_time > 0.0 { paced.into() } else { room };
        let bytes = if may_mark { bytes.min(until_marker - 1) } else { bytes };
        Permit::Send(Allowance::of(room.min(bytes + backlog.len)))
    }

    #[inline]
    fn on_sent(&mut self, burst: &Burst, _: &Backlog, &Context { now, .. }: &Context) {
        self.sent += burst.bytes;
        let lag = nanos(now, self.paced_until).min(self.longest_lag());
        let start = Time::from_nanos(now.as_nanos().saturating_sub(lag as u64));
        self.paced_until = after(start, burst.bytes as i64 as f32 * self.byte_time);
    }

    fn drain(&self, _: Time, backlog: &Backlog) -> Drain {
        match self.trust.fault {
            Some(_) => Drain::Silent,
            None if backlog.len > self.room() && self.under_way() > 0 => Drain::WindowFull,
            None if self.is_marked => Drain::Marks,
            None => Drain::Open,
        }
    }

    fn on_woken(&mut self, _: Time, idle: Duration, _: &Config) {
        self.full_since = Time::NEVER;
        self.trust.on_emptied();
        let idle = idle.as_nanos() as u64 as f32;
        if idle > self.size.round_trips.long()
            && self.marked == self.confirmed
            && self.confirmed > 0
        {
            self.size.on_idle(idle);
            self.resize();
            // No marker followed the last bytes. They have had time to leave, and the next marker checks.
            self.confirmed = self.confirmed.max(self.sent.saturating_sub(self.spacing.into()));
            self.marked = self.confirmed;
        }
    }

    fn on_reply(
        &mut self,
        reply: &Reply,
        backlog: Option<&Backlog>,
        &Context { now, .. }: &Context,
    ) -> Option<Sample> {
        let Marker { count, sent_at, form, .. } = reply.marker;
        if sent_at < self.started || count > self.marked {
            return None;
        }
        if reply.marker.is_probe() {
            self.trust.on_probe_reply();
            self.size.on_probe_reply(now, sent_at, sent_at <= self.first_at);
            self.resize();
            return Some(Sample::default());
        }
        self.splits &= form != Form::Whole;
        (count > self.confirmed).then(|| self.confirm(now, reply, backlog))
    }

    fn on_loss(&mut self) {
        // A sender that resends during a stall has only timed out.
        if !self.trust.is_stalled() {
            self.size.on_loss();
        }
    }

    /// Bytes that are under way count against the new limit.
    fn reconfigure(&mut self, config: &Config) {
        let own = config.prefix_windows.find(self.address).map(|(_, limit)| *limit);
        self.limit = own.or(config.window).map(|it| it.0.min(u32::MAX.into()) as u32);
        self.resize();
    }

    fn window(&self) -> Option<WindowView> {
        let trips = Some(&self.size.round_trips).filter(|it| it.smoothed > 0.0);
        let rate = |(limit, base)| Rate::from_bps((8e9 * limit as f32 / base) as u64);
        Some(WindowView {
            bytes: self.window.into(),
            under_way: self.under_way(),
            round_trip: trips.map(|it| Duration::from_nanos(it.smoothed as u64)),
            is_silent: self.trust.fault.is_some(),
            is_limiting: self.limited_replies > LIMITED_REPLIES / 2,
            rate: self.limit.zip(trips.map(|it| it.base)).map(rate),
        })
    }

    fn trouble(&self, now: Time, has_packets: bool) -> Option<Trouble> {
        match self.trust.fault {
            Some(fault) => (now < self.waits_since + REMEMBERED_FOR).then_some(fault),
            None if has_packets && self.trust.is_blocked() => Some(Trouble::Blocked),
            None => (now < self.limited_until).then_some(Trouble::WindowLimited),
        }
    }
}
