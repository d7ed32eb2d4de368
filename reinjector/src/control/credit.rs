//! The drain controller of credit mode: a queue sends only the bytes that the switch has granted.
//! `docs/credit.md` describes the protocol.

use crate::Config;
use spillway::units::Time;
use spillway::wire::credit::Grant;
use std::time::Duration;

pub(crate) struct CreditControl {
    /// An epoch identifies one run of the switch. The current epoch is first. The earlier ones are
    /// kept so that their late grants can be refused.
    epochs: [Option<u32>; 4],
    limit: u64,
    /// The IP bytes sent. This keeps counting during a fallback to bounce mode, as the switch does.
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

    /// Whether the grant timeout has yet to pass. A grant of no new bytes restarts the timeout too.
    #[inline]
    pub fn is_live(&self, now: Time) -> bool {
        now < self.live_until
    }

    /// Restarts the grant timeout. A lack of grants for an idle queue does not show a dead switch.
    pub fn expect_grants(&mut self, now: Time) {
        self.live_until = now + self.timeout;
    }

    #[inline]
    pub fn covers(&self, len: u16) -> bool {
        self.left() >= len.into()
    }

    /// The IP bytes that have been granted and not yet sent.
    #[inline]
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.sent)
    }

    #[inline]
    pub fn on_sent(&mut self, ip_bytes: u64) {
        self.sent = self.sent.saturating_add(ip_bytes);
    }

    /// Returns the count of bytes sent, or `None` if the grant is stale: a later grant overtook it,
    /// or it is from an earlier run of the switch. A stale grant does not restart the timeout.
    pub fn on_grant(&mut self, now: Time, grant: &Grant) -> Option<u64> {
        match self.epochs.iter().position(|epoch| *epoch == Some(grant.epoch)) {
            Some(0) if grant.limit < self.limit => return None,
            Some(0) => (self.limit, self.sent) = (grant.limit, self.sent.max(grant.used)),
            // Epochs have no order, so a late grant of an old epoch may have been mistaken for a
            // new run. If so, no more grants of that epoch follow, and the live epoch takes over
            // again after a quarter of the timeout, well before a fallback.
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
