//! Takes in the replies to markers, which open the window, size it, and set the pace of its backlog.

use super::catch_up::CatchUp;
use super::nanos::{after, since};
use super::size::Evidence;
use super::trust::REMEMBERED_FOR;
use super::{LIMITED_REPLIES, Window};
use crate::control::controller::{Backlog, Sample};
use spillway::units::Time;
use spillway::wire::marker::{Marker, Reply};

/// A delay of more round trips than this had another cause than a start, such as a pause.
const LONGEST_START: f32 = 8.0;
/// Most switches have room for this many bytes, so keeping so small a backlog would only delay its flows.
const SMALL_BACKLOG: f32 = 1.2e6;

impl Window {
    /// Decides whether the backlog keeps to the pace of its arrival, after a reply that has confirmed the
    /// share `round` of the window.
    fn judge(&mut self, now: Time, waited: f32, round: f32, follows_loss: bool) {
        let (had_fault, trips) = (self.trust.fault.is_some(), &self.size.round_trips);
        self.trust.on_reply(now, follows_loss);
        match (had_fault, self.trust.fault.is_some()) {
            (false, true) => self.catch_up = CatchUp::blind(now, waited),
            (true, false) => self.catch_up = CatchUp::default(),
            (false, false) if self.is_marked => {
                let queue = (trips.queue() + trips.deviation).clamp(0.0, trips.base);
                self.catch_up.on_mark(now, waited, 2.0 * queue * round.min(1.0), trips.base);
            }
            // On a path that marks, it is too late to slow down once the marks have come.
            (false, false) if self.path_marks && waited > self.catch_up.delay(now) + trips.base => {
                self.catch_up.on_mark(now, waited, 0.0, trips.base);
            }
            _ => {}
        }
    }

    /// Keeps the delay that a new window's growth has caused, until something else holds up the `backlog`.
    fn pace_backlog(&mut self, now: Time, (backlog, waited): (f32, f32)) {
        let round_trip = self.size.round_trips.base;
        let is_start = self.size.is_starting && waited < LONGEST_START * round_trip;
        match self.trust.fault {
            Some(_) => return,
            None if self.path_marks => {}
            None if is_start && backlog > SMALL_BACKLOG => {
                self.catch_up = CatchUp::starting(now, waited);
            }
            None if waited > self.catch_up.delay(now) + round_trip => {
                self.catch_up = CatchUp::default();
            }
            None => {}
        }
        if self.catch_up.is_active() {
            self.catch_up.on_reply(backlog / waited.max(round_trip), self.is_marked);
        }
    }

    /// Takes in a reply that confirms more bytes.
    pub(super) fn confirm(
        &mut self,
        now: Time,
        reply: &Reply,
        markers_lost: u16,
        backlog: Option<&Backlog>,
    ) -> Sample {
        let Marker { count, sent_at, .. } = reply.marker;
        let (confirmed, bounds) = ((count - self.confirmed) as f32, self.bounds());
        let backlog = backlog.map(|it| (it.bytes as f32, since(it.arrived, now)));
        (self.is_marked, self.path_marks) = (reply.is_marked, self.path_marks || reply.is_marked);
        let waited = backlog.map_or(0.0, |it| it.1);
        self.judge(now, waited, confirmed / self.window as f32, markers_lost > 0);
        if std::mem::take(&mut self.was_full) {
            // Replies come in bunches, so a wait for the window earns only a short burst.
            self.paced_until = self.paced_until.max(after(now, -self.longest_lag / 4.0));
            self.held_back_at = now;
        }
        let is_waiting = self.size.on_reply(&Evidence {
            now,
            sent_at,
            confirmed,
            under_way: self.under_way().min(self.window.into()) as f32,
            backlog: backlog.filter(|_| self.held_back_at >= sent_at),
            packet: self.packet.into(),
            spacing: self.spacing as f32,
            interval: self.pings.interval,
            bounds,
        });
        self.pace_backlog(now, backlog.unwrap_or_default());
        self.confirmed = count;
        self.resize();
        let is_window_limited = is_waiting && self.size.bytes >= bounds.1;
        let change = if is_window_limited { 1 } else { -1 };
        self.limited_replies =
            self.limited_replies.saturating_add_signed(change).min(LIMITED_REPLIES);
        if self.limited_replies == LIMITED_REPLIES {
            self.limited_until = now + REMEMBERED_FOR;
        }
        Sample {
            blocked: self.take_blocked(now),
            is_window_limited,
            markers_lost,
            round_trip: Some(now - sent_at),
        }
    }
}
