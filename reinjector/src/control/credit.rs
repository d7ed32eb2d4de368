//! The controller of a queue that a switch names: it sends only the bytes that the switch has granted,
//! and falls back to bounce control while no grants come. `docs/credit.md` describes the protocol.

use super::bounce::Bounce;
use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit};
use crate::config::Config;
use crate::view::Drain;
use spillway::units::Time;
use spillway::wire::credit::Grant;
use std::time::Duration;

pub(crate) struct Credit {
    /// An epoch identifies one run of the switch. The current epoch is first. The earlier ones are
    /// kept so that their late grants can be refused.
    epochs: [Option<u32>; 4],
    limit: u64,
    /// The IP bytes sent. This keeps counting during a fallback, as the switch does.
    sent: u64,
    /// When the grant timeout passes. A grant of no new bytes restarts it too.
    live_until: Time,
    /// When the current epoch's last grant came.
    heard_at: Time,
    fallback: Bounce,
}

impl Credit {
    pub fn new(now: Time, config: &Config) -> Self {
        Self {
            epochs: [None; 4],
            limit: 0,
            sent: 0,
            live_until: now + config.grant_timeout,
            heard_at: now,
            fallback: Bounce::new(now, config),
        }
    }

    fn obeys_grants(&self, now: Time) -> bool {
        now < self.live_until && !self.fallback.is_shedding(now)
    }

    fn left(&self) -> u64 {
        self.limit.saturating_sub(self.sent)
    }
}

impl Controller for Credit {
    fn permit(&mut self, backlog: &Backlog, context: &Context) -> Permit {
        match self.left() {
            _ if !self.obeys_grants(context.now) => self.fallback.permit(backlog, context),
            // Credit counts IP bytes, which are fewer than frame bytes, so this errs on the safe side.
            left if left >= backlog.ip_len => Permit::Send(Allowance::of(left)),
            _ => Permit::Wait(self.live_until),
        }
    }

    fn on_sent(&mut self, burst: &Burst, backlog: &Backlog, context: &Context) {
        self.sent = self.sent.saturating_add(burst.ip_bytes);
        if !self.obeys_grants(context.now) {
            self.fallback.on_sent(burst, backlog, context);
        }
    }

    fn drain(&self, now: Time, backlog: &Backlog) -> Drain {
        match self.left() >= backlog.ip_len {
            _ if !self.obeys_grants(now) => self.fallback.drain(now, backlog),
            true => Drain::Credit,
            false => Drain::NoCredit,
        }
    }

    fn on_woken(&mut self, now: Time, idle: Duration, config: &Config) {
        self.fallback.on_woken(now, idle, config);
        // A lack of grants for an idle queue does not show a dead switch.
        if idle > config.grant_timeout {
            self.live_until = now + config.grant_timeout;
        }
    }

    /// A grant is stale if a later one overtook it, or if it is from an earlier run of the switch. A
    /// stale grant does not restart the timeout.
    fn on_grant(&mut self, now: Time, grant: &Grant, config: &Config) -> Option<u64> {
        match self.epochs.iter().position(|epoch| *epoch == Some(grant.epoch)) {
            Some(0) if grant.limit < self.limit => return None,
            Some(0) => (self.limit, self.sent) = (grant.limit, self.sent.max(grant.used)),
            // Epochs have no order, so a late grant of an old epoch may have been mistaken for a
            // new run. If so, no more grants of that epoch follow, and the live epoch takes over
            // again after a quarter of the timeout, well before a fallback.
            Some(_) if now - self.heard_at <= config.grant_timeout / 4 => return None,
            _ => {
                self.epochs.rotate_right(1);
                self.epochs[0] = Some(grant.epoch);
                (self.limit, self.sent) = (grant.limit, grant.used);
            }
        }
        (self.heard_at, self.live_until) = (now, now + config.grant_timeout);
        Some(self.sent)
    }

    fn expects_bounces(&self, now: Time) -> bool {
        now >= self.live_until
    }

    fn on_bounce(&mut self, now: Time, sent: Time, deflected_at: Time, config: &Config) {
        self.fallback.on_bounce(now, sent, deflected_at, config);
    }

    fn reconfigure(&mut self, config: &Config) {
        self.fallback.reconfigure(config);
    }
}
