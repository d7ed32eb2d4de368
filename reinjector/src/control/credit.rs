//! Sends only what the switch has granted. `docs/credit.md` describes the protocol.

use crate::Config;
use spillway::units::Time;
use spillway::wire::credit::Grant;
use std::time::Duration;

pub(crate) struct CreditControl {
    /// The switch's current run, and those before it, whose late grants are refused.
    epochs: [Option<u32>; 4],
    limit: u64,
    /// Counts on during a fallback, as the switch's own count does.
    sent: u64,
    pub timeout: Duration,
    live_until: Time,
    /// When the current epoch's last grant came.
    heard_at: Time,
}

impl CreditControl {
    pub fn new(now: Time, config: &Config) -> Self {
        let timeout = config.grant_timeout;
        Self {
            epochs: [None; 4],
            limit: 0,
            sent: 0,
            timeout,
            live_until: now + timeout,
            heard_at: now,
        }
    }

    /// Whether the switch is still being waited for. A grant of nothing is a sign of life too.
    #[inline]
    pub fn is_live(&self, now: Time) -> bool {
        now < self.live_until
    }

    /// Starts the wait afresh. Silence toward an idle queue says nothing of the switch.
    pub fn expect_grants(&mut self, now: Time) {
        self.live_until = now + self.timeout;
    }

    #[inline]
    pub fn covers(&self, len: u16) -> bool {
        self.limit.saturating_sub(self.sent) >= len.into()
    }

    #[inline]
    pub fn on_sent(&mut self, len: u16) {
        self.sent = self.sent.saturating_add(len.into());
    }

    /// Returns the count of bytes sent, unless the grant is stale: overtaken, or from an earlier run
    /// of the switch. A stale one is no sign of life.
    pub fn on_grant(&mut self, now: Time, grant: &Grant) -> Option<u64> {
        match self.epochs.iter().position(|epoch| *epoch == Some(grant.epoch)) {
            Some(0) if grant.limit < self.limit => return None,
            Some(0) => (self.limit, self.sent) = (grant.limit, self.sent.max(grant.used)),
            // Epochs have no order, so the late one may have been taken for the new. If so, it
            // falls silent, and the other takes over again well before a fallback.
            Some(_) if now - self.heard_at <= self.timeout / 4 => return None,
            _ => {
                self.epochs.rotate_right(1);
                self.epochs[0] = Some(grant.epoch);
                (self.limit, self.sent) = (grant.limit, grant.used);
            }
        }
        self.heard_at = now;
        self.expect_grants(now);
        Some(self.sent)
    }
}
