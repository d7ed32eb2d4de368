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
//! `size.rs` decides how large the window is, and `trust.rs` whether it applies at all. `held_back.rs`
//! decides what a queue does when its next packet may not leave, and `replies.rs` what a reply changes.

mod catch_up;
mod held_back;
mod nanos;
mod pings;
mod replies;
mod round_trips;
mod size;
mod trust;

use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit, Sample};
use crate::config::Config;
use crate::view::{Drain, Trouble, WindowView};
use catch_up::CatchUp;
use nanos::{after, since};
use pings::Pings;
use size::Size;
use spillway::units::{Rate, Time};
use spillway::wire::Address;
use spillway::wire::marker::{Marker, Reply};
use std::time::Duration;
use trust::{REMEMBERED_FOR, Trust};

/// The bytes of the window that each marker uses.
const MARKER_LEN: u64 = Marker::MAX_LEN as u64;
/// A queue's packets count as at least this long.
const SHORTEST_PACKET: u16 = 1024;
/// A marker follows each eighth of a window. But markers are at least this many packets apart, or the
/// second number on a shard that is busy with markers.
const SPACING: (u8, u8) = (3, 32);
/// A queue is reported as limited by `--window` once the replies which show that outnumber the
/// replies which do not by this many.
const LIMITED_REPLIES: u8 = 64;

/// The fields that each burst needs come first.
#[repr(C)]
pub(crate) struct Window {
    sent: u64,
    confirmed: u64,
    /// The window, and the bytes between two markers, as [`Self::resize`] has last worked them out.
    window: u32,
    spacing: u32,
    /// The time that the bytes sent so far have used up, and that each byte takes. A pace that has fallen
    /// behind makes up for at most `longest_lag`.
    paced_until: Time,
    byte_time: f32,
    longest_lag: f32,
    /// The longest frame so far.
    packet: u16,
    least_spacing: u8,
    limited_replies: u8,
    /// Whether the window has been full since the last reply, and whether that reply was marked, and
    /// whether any has been.
    was_full: bool,
    is_marked: bool,
    path_marks: bool,
    /// The shards that share the upper limit.
    senders: u16,
    pings: Pings,
    catch_up: CatchUp,
    trust: Trust,
    size: Size,
    /// When the window or its pace last held a packet back, and since when that has not been counted.
    held_back_at: Time,
    blocked_since: Time,
    /// The upper limit that the settings give, and until when it is reported to be too low.
    limit: Option<u32>,
    limited_until: Time,
    host: Address,
}

impl Window {
    pub fn new(now: Time, host: Address, config: &Config) -> Self {
        Self {
            sent: 0,
            confirmed: 0,
            window: 0,
            spacing: 0,
            paced_until: now,
            byte_time: 0.0,
            longest_lag: 0.0,
            packet: SHORTEST_PACKET,
            least_spacing: SPACING.0,
            limited_replies: 0,
            was_full: false,
            is_marked: false,
            path_marks: false,
            senders: 1,
            pings: Pings::new(now, host, config.seed),
            catch_up: CatchUp::default(),
            trust: Trust::default(),
            size: Size::new(now),
            held_back_at: Time::ZERO,
            blocked_since: Time::NEVER,
            limit: None,
            limited_until: Time::ZERO,
            host,
        }
    }

    #[inline]
    fn under_way(&self) -> u64 {
        self.sent - self.confirmed
    }

    #[inline]
    fn room(&self) -> u64 {
        u64::from(self.window).saturating_sub(self.under_way())
    }

    /// One packet may always be under way, however low the upper limit is.
    #[inline]
    fn is_full(&self, backlog: &Backlog) -> bool {
        backlog.len > self.room() && self.under_way() > MARKER_LEN
    }

    /// The least window, which has room for two markers with their packets, and the greatest.
    fn bounds(&self) -> (f32, f32) {
        let least = (2.0 * f32::from(self.least_spacing) + 0.5) * f32::from(self.packet);
        let most = self.limit.map_or(u32::MAX, |it| it / u32::from(self.senders)).max(1) as f32;
        (least.min(most), most)
    }

    fn resize(&mut self) {
        let ((least, most), packet) = (self.bounds(), f32::from(self.packet));
        let window = self.size.bytes.max(least).min(most) * self.size.usable();
        let spacing = (f32::from(self.least_spacing) * packet).min(most / 4.0).min(window / 2.0);
        let spacing = spacing.max(window / 8.0).max(1.0);
        (self.window, self.spacing) = (window as u32, spacing as u32);
        // Bytes that follow the last marker are confirmed a marker late, so a window takes more than a
        // round trip. The pace is a little faster than that, so that the window is what sets the rate.
        let round_trip = self.size.round_trips.smoothed;
        let by_interval = (round_trip + self.pings.interval.min(round_trip)) / window;
        let by_spacing = round_trip / (window - (spacing - packet).max(0.0));
        (self.byte_time, self.longest_lag) = (by_interval.max(by_spacing) / 1.03, round_trip / 4.0);
    }

    fn round_trip(&self) -> Duration {
        Duration::from_nanos(self.size.round_trips.long() as u64)
    }

    #[inline(never)]
    fn marker(&mut self, is_split: bool, sample: Sample, context: &Context) -> Permit {
        let &Context { now, markers, .. } = context;
        self.sent += MARKER_LEN;
        let ping = self.pings.marker(self.sent, is_split, context);
        let before = (self.least_spacing, self.senders);
        self.least_spacing = if markers.is_busy(now) { SPACING.1 } else { SPACING.0 };
        if self.limit.is_some() {
            self.senders = markers.senders(self.pings.budget_slot, now) as u16;
        }
        if before != (self.least_spacing, self.senders) {
            self.resize();
        }
        Permit::Ping(ping, sample)
    }

    fn take_blocked(&mut self, now: Time) -> Duration {
        now - std::mem::replace(&mut self.blocked_since, Time::NEVER)
    }
}

impl Controller for Window {
    #[inline]
    fn permit(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let now = context.now;
        if self.pings.has_urgent()
            && let Some(ping) = self.pings.urgent(context)
        {
            return Permit::Ping(ping, Sample::default());
        }
        if self.trust.fault.is_some() {
            return self.pass(backlog, context);
        }
        if backlog.len > self.packet.into() {
            self.packet = backlog.len as u16;
            self.resize();
        }
        let arrived_by =
            match self.catch_up.is_active().then(|| self.catch_up.admits(now, backlog.arrived)) {
                Some(Err(due)) => return Permit::Wait(due),
                Some(Ok(arrived_by)) => arrived_by,
                None => Time::NEVER,
            };
        // The first marker goes ahead of all data. During a stall, only retries are sent.
        let until_marker = u64::from(self.spacing).saturating_sub(self.sent - self.pings.marked);
        let may_mark = now >= self.pings.next_at && !self.trust.is_stalled();
        if may_mark && (until_marker == 0 || self.sent == 0) {
            return self.marker(self.pings.splits_next(), Sample::default(), context);
        }
        if self.is_full(backlog) {
            return self.wait_for_reply(backlog, context);
        }
        if now < self.paced_until {
            return self.wait_for_pace(backlog, now);
        }
        if self.size.wants_probes && now >= self.pings.probe_at {
            let probe = self.pings.probe(self.size.round_trips.smoothed, context);
            return Permit::Ping(probe, Sample::default());
        }
        let mut more = if may_mark { until_marker - 1 } else { u32::MAX.into() };
        if self.byte_time > 0.0 {
            let lag = since(self.paced_until, now).min(self.longest_lag);
            more = more.min(((lag / self.byte_time) as u32).into());
        }
        Permit::Send(Allowance { bytes: self.room().min(backlog.len + more), arrived_by })
    }

    #[inline]
    fn on_sent(&mut self, burst: &Burst, _: &Backlog, &Context { now, .. }: &Context) {
        self.sent += burst.bytes;
        if self.catch_up.is_active() {
            self.catch_up.on_sent(now, burst.ip_bytes as f32, self.size.round_trips.base);
        }
        let lag = since(self.paced_until, now).min(self.longest_lag);
        self.paced_until = after(now, burst.bytes as u32 as f32 * self.byte_time - lag);
    }

    fn drain(&self, _: Time, backlog: &Backlog) -> Drain {
        match self.trust.fault {
            Some(_) => Drain::Silent,
            None if self.is_full(backlog) => Drain::WindowFull,
            None if self.is_marked => Drain::Marks,
            None => Drain::Open,
        }
    }

    fn on_woken(&mut self, _: Time, idle: Duration, _: &Config) {
        (self.blocked_since, self.catch_up) = (Time::NEVER, CatchUp::default());
        self.path_marks &= idle < REMEMBERED_FOR;
        let is_settled = self.pings.marked == self.confirmed && self.confirmed > 0;
        if is_settled && idle > self.round_trip() {
            self.size.on_idle(idle.as_nanos() as u64 as f32);
            self.resize();
            // No marker followed the last bytes. They have had time to leave, and the next marker checks.
            self.confirmed = self.confirmed.max(self.sent.saturating_sub(self.spacing.into()));
            self.pings.marked = self.confirmed;
        }
    }

    fn on_reply(
        &mut self,
        reply: &Reply,
        backlog: Option<&Backlog>,
        &Context { now, .. }: &Context,
    ) -> Option<Sample> {
        let marker = Some(&reply.marker).filter(|it| self.pings.has_sent(it))?;
        if marker.is_probe() {
            let round_trip = since(marker.sent_at, now).max(1.0);
            self.size.on_probe_reply(round_trip, self.pings.place_of(marker));
            self.trust.on_probe_reply();
            return Some(Sample::default());
        }
        let markers_lost = self.pings.on_reply(now, marker, marker.count > self.confirmed)?;
        Some(self.confirm(now, reply, markers_lost, backlog))
    }

    fn on_loss(&mut self) {
        // A sender that resends during a stall has only timed out.
        if self.trust.is_stalled() { self.trust.on_resend() } else { self.size.on_loss() }
    }

    /// Bytes that are under way count against the new limit.
    fn reconfigure(&mut self, config: &Config) {
        let own = config.prefix_windows.find(self.host).map(|(_, limit)| *limit);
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
            Some(fault) => (now < self.pings.waits_since + REMEMBERED_FOR).then_some(fault),
            None if has_packets && self.trust.is_blocked() => Some(Trouble::Blocked),
            None => (now < self.limited_until).then_some(Trouble::WindowLimited),
        }
    }
}
