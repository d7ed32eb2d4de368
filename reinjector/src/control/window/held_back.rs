//! Decides what a queue does when its window does not let the next packet leave: it waits, pings
//! again, or stops trusting the replies and sends with no window.

use super::Window;
use super::catch_up::CatchUp;
use super::nanos::since;
use super::trust::Retry;
use crate::config::Config;
use crate::control::controller::{Allowance, Backlog, Context, Permit, Sample};
use spillway::units::Time;

impl Window {
    /// When a reply is overdue.
    fn retry_at(&self, config: &Config) -> Time {
        self.pings.waits_since + self.trust.timeout(self.round_trip(), config)
    }

    pub(super) fn wait_for_pace(&mut self, backlog: &Backlog, now: Time) -> Permit {
        if since(backlog.arrived, now) > self.size.round_trips.smoothed {
            self.blocked_since = self.blocked_since.min(now);
        }
        self.held_back_at = now;
        Permit::Wait(self.paced_until)
    }

    #[inline(never)]
    pub(super) fn wait_for_reply(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let &Context { now, config, .. } = context;
        (self.was_full, self.blocked_since) = (true, self.blocked_since.min(now));
        let needs_marker = self.pings.marked == self.confirmed || self.pings.is_first();
        let due = self.pings.next_at.max(if needs_marker { now } else { self.retry_at(config) });
        if now < due {
            return Permit::Wait(due);
        }
        if needs_marker {
            return self.marker(self.pings.splits_next(), Sample::default(), context);
        }
        let sample = Sample { blocked: self.take_blocked(now), ..Sample::default() };
        let retry = self.trust.on_timeout(now, self.round_trip(), config);
        if self.trust.fault.is_some() {
            self.catch_up = CatchUp::blind(now, since(backlog.arrived, now));
        }
        self.pings.waits_since = now;
        match retry {
            Retry::Probe => Permit::Ping(self.pings.probe(0.0, context), sample),
            _ => self.marker(retry == Retry::Split, sample, context),
        }
    }

    /// The replies are not trusted. Each one draws the next marker, to see whether they have recovered.
    #[inline(never)]
    pub(super) fn pass(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        let &Context { now, config, .. } = context;
        let is_due = self.pings.marked == self.confirmed || now >= self.retry_at(config);
        match self.catch_up.admits(now, backlog.arrived) {
            Err(due) => Permit::Wait(due),
            _ if is_due && now >= self.pings.next_at => {
                if self.pings.marked != self.confirmed {
                    self.trust.on_timeout_in_fault(self.round_trip(), config);
                }
                self.marker(false, Sample::default(), context)
            }
            Ok(arrived_by) => Permit::Send(Allowance { bytes: u64::MAX, arrived_by }),
        }
    }
}
