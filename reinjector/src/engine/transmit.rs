//! Collects what is due to leave.

use super::shard::Engine;
use crate::accounts::TapPoint;
use crate::control::Context;
use crate::schedule::Outlet;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;

impl Engine {
    /// Adds up to `room` packets, markers and credit reports to `leaving`, and drops the packets that
    /// have expired.
    pub fn poll_transmit(
        &mut self,
        now: Time,
        mut room: usize,
        leaving: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        let Self { queues, accounts, markers, link, reports, .. } = self;
        let (first, rules) = (leaving.len(), self.classifier.rules());
        if !reports.waiting.is_empty() {
            leaving.extend(reports.waiting.drain(..reports.waiting.len().min(room)));
            room -= leaving.len() - first;
        }
        let context = Context { now, config: &rules.config, markers: &self.marker_budget };
        let sent = &mut self.deflected.sent;
        let mut out = Outlet { leaving, room, link, rules, accounts, sent, markers, cache };
        self.scheduler.poll(queues, &context, &mut out);
        if !self.classifier.moves.is_empty() {
            let (longest, pool) = (2 * rules.config.max_hold, cache.pool().view());
            self.classifier.readdress(&mut leaving[first..], pool);
            self.classifier.moves.expire(now, longest, || queues.holds_older(now - longest));
        }
        accounts.show(now, TapPoint::Leaving, &leaving[first..], cache.pool());
        accounts.settle(now, cache);
    }

    /// When [`Self::poll_transmit`] next has something to do, unless a frame arrives first. `can_send`
    /// says whether the caller will offer it any room.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        match can_send && !self.reports.waiting.is_empty() {
            true => Time::ZERO,
            false => self.scheduler.next_deadline(&self.queues, &self.link, can_send),
        }
    }
}
