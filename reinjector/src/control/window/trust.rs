//! Decides whether a host's replies are fit to clock a window, and what to send when one is overdue.
//!
//! While they are not, packets pass with no window, as they would with no node. The backlog that has
//! built up by then leaves at the pace at which it arrived.

use crate::config::Config;
use crate::view::Trouble;
use spillway::units::Time;
use std::time::Duration;

/// The shortest wait for a reply. Retries pile up in a blocked port's queue, so each later wait is half
/// of the time waited so far.
const FIRST_RETRY: Duration = Duration::from_micros(400);
/// The longest wait between retries, and the wait between the markers of a host that is not trusted.
const LONGEST_RETRY: Duration = Duration::from_millis(100);
/// How long a host may answer no ping of any kind: if it never has, and if it has.
const FIRST_SILENCE: Duration = Duration::from_millis(2);
const SILENCE: Duration = Duration::from_millis(16);
/// A slow host may also be silent for this many round trips.
const SILENT_ROUND_TRIPS: u32 = 32;
/// A silence has at least this many unanswered retries, so one of each kind. A probe that goes unanswered
/// is repeated, if probes have been answered during the same stall.
const SILENT_RETRIES: u8 = 3;
/// Pings count as rationed after this many stalls that lost markers have caused, unless [`STREAK`]
/// markers in a row are answered in between.
const STRIKES: u8 = 4;
const STREAK: u16 = 16;
/// A port that has been blocked for this long is reported, since a burst would have ended by then.
const LONG_BLOCKED: Duration = Duration::from_millis(100);
/// For how long distrust is remembered, and reported once the host's traffic has ended.
pub(super) const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    Split,
    Probe,
    Whole,
}

#[derive(Default)]
pub(super) struct Trust {
    /// Why the replies are not trusted, if they are not.
    pub fault: Option<Trouble>,
    has_answered: bool,
    /// The retries since a marker was last answered, and since any ping was.
    retries: u8,
    unanswered: u8,
    /// The same in microseconds. These are sums of timeouts, and not clock readings, so a stall of the
    /// node itself does not count against the host.
    waited: u32,
    silence: u32,
    /// Whether a sender has given up waiting, during a stall that is too long for a burst.
    has_sender_timed_out: bool,
    strikes: u8,
    /// How many markers in a row have been answered, and how many it takes to end a fault.
    streak: u16,
    probation: u16,
    /// When the last fault ended.
    trusted_at: Time,
}

impl Trust {
    /// How long to wait for a reply, on a path with this `round_trip`.
    pub fn timeout(&self, round_trip: Duration, config: &Config) -> Duration {
        let backed_off = Duration::from_micros((self.waited / 2).into()).min(config.max_hold / 16);
        match self.fault {
            Some(_) => LONGEST_RETRY.max(2 * round_trip),
            None => backed_off.clamp(FIRST_RETRY, LONGEST_RETRY).max(2 * round_trip),
        }
    }

    /// No reply has come in time.
    pub fn on_timeout(&mut self, now: Time, round_trip: Duration, config: &Config) -> Retry {
        let timeout = self.timeout(round_trip, config).as_micros() as u32;
        (self.waited, self.silence) =
            (self.waited.saturating_add(timeout), self.silence.saturating_add(timeout));
        let patience = match self.has_answered {
            true => SILENCE.max(SILENT_ROUND_TRIPS * round_trip),
            false => FIRST_SILENCE,
        };
        let fewest = if self.waited > self.silence { 2 * SILENT_RETRIES } else { SILENT_RETRIES };
        if self.unanswered >= fewest
            && u128::from(self.silence) >= patience.min(config.max_hold).as_micros()
        {
            self.fail(Trouble::Silent, now);
        } else if self.retries >= SILENT_RETRIES && self.has_waited_max_hold(config) {
            self.fail(Trouble::Filtered, now);
        } else if self.retries >= SILENT_RETRIES && self.has_sender_timed_out {
            // A resend does not tell a filter from a blocked port, since some NICs resend within
            // 12 ms. But if markers were answered until this stall, a long burst is far likelier.
            self.fail(if self.streak > 0 { Trouble::Blocked } else { Trouble::Filtered }, now);
        }
        let kind = match self.unanswered {
            SILENT_RETRIES.. if self.waited > self.silence => Retry::Probe,
            _ => [Retry::Split, Retry::Probe, Retry::Whole][usize::from(self.retries % 3)],
        };
        self.retries = self.retries.checked_add(1).unwrap_or(SILENT_RETRIES + 1);
        self.unanswered = self.unanswered.saturating_add(1);
        kind
    }

    /// A marker has gone unanswered while packets pass with no window. No burst lasts for `max_hold`.
    pub fn on_timeout_in_fault(&mut self, round_trip: Duration, config: &Config) {
        if self.fault == Some(Trouble::Blocked) {
            let timeout = self.timeout(round_trip, config).as_micros() as u32;
            self.waited = self.waited.saturating_add(timeout);
            if self.has_waited_max_hold(config) {
                self.fault = Some(Trouble::Filtered);
            }
        }
    }

    fn has_waited_max_hold(&self, config: &Config) -> bool {
        u128::from(self.waited) >= config.max_hold.as_micros()
    }

    pub fn on_probe_reply(&mut self) {
        (self.has_answered, self.unanswered, self.silence) = (true, 0, 0);
    }

    /// A marker has been answered. `follows_loss` says that the one before it was not.
    pub fn on_reply(&mut self, now: Time, follows_loss: bool) {
        self.strikes += u8::from(follows_loss && self.retries > 0);
        if follows_loss && self.streak > 0 && self.fault.is_some() {
            self.fault = Some(Trouble::Rationed);
        }
        self.streak = if follows_loss { 1 } else { self.streak.saturating_add(1) };
        (self.retries, self.waited, self.has_sender_timed_out) = (0, 0, false);
        self.on_probe_reply();
        if self.streak >= STREAK {
            self.strikes = 0;
        }
        if self.strikes == STRIKES {
            self.fail(Trouble::Rationed, now);
        } else if self.streak >= self.probation && self.fault.take().is_some() {
            self.trusted_at = now;
        }
    }

    /// Each relapse makes the next probation longer, so a limit that lets bursts of pings through does
    /// not stall the traffic again and again. A blocked port is no relapse of the replies.
    fn fail(&mut self, fault: Trouble, now: Time) {
        let first = if fault == Trouble::Rationed { STREAK } else { 1 };
        let growth = if fault == Trouble::Blocked { 1 } else { STREAK };
        let is_relapse = now - self.trusted_at < REMEMBERED_FOR;
        self.probation =
            first.max(if is_relapse { self.probation.saturating_mul(growth) } else { 0 });
        self.fault = Some(fault);
        (self.streak, self.strikes, self.retries) = (0, 0, 0);
    }

    /// A sender has gone back during a stall. Holding its packets any longer then saves it nothing.
    pub fn on_resend(&mut self) {
        self.has_sender_timed_out |= self.is_blocked();
    }

    pub fn is_stalled(&self) -> bool {
        self.retries > 0
    }

    /// Whether probes have been answered for long, and markers have not.
    pub fn is_blocked(&self) -> bool {
        u128::from(self.waited.saturating_sub(self.silence)) >= LONG_BLOCKED.as_micros()
    }
}
