//! Keeps the anycast addresses on the server only while the node is healthy and has room.
//!
//! The addresses are on a tun device, so they go with the process. They have a lease that a working
//! node keeps renewing, so they also go after a hang. Losses alone withdraw nothing: they may be
//! those of one blocked destination, which another node could not reach either.

use crate::logging::Throttle;
use crate::protocol::{AnycastStatus, Status};
use log::Level;
use reinjector::is_nearly_full;
use spillway::host::LeasedAddresses;
use spillway::wire::Address;
use spillway::{Error, Result};
use std::time::{Duration, Instant};

/// How often the node's health is checked.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(20);
/// After a withdrawal, the routes count as gone once no packet has arrived for this long.
pub(super) const ROUTES_SETTLE: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// The least time from a withdrawal to the next announcement, so that the route does not flap.
const HOLD_DOWN: Duration = Duration::from_secs(2);
const FULL: &str = "the pool is nearly full";
const STALLED: &str = "a port has stopped sending";

pub(super) struct Anycast {
    lease: LeasedAddresses,
    addresses: Vec<Address>,
    policy: Policy,
    /// `None` while the addresses are not held.
    renewed_at: Option<Instant>,
    /// The error from the last attempt to add the addresses, if it failed.
    pub failure: Option<Error>,
}

/// Decides when the addresses should be announced.
#[derive(Default)]
struct Policy {
    /// When the addresses were withdrawn, and the latest reason for that.
    withdrawal: Option<(Instant, String)>,
}

impl Policy {
    fn allows(&mut self, now: Instant, status: Result<&Status, &str>) -> bool {
        let was_full = self.withdrawal.as_ref().is_some_and(|(_, why)| why == FULL);
        let problem = status.map_or_else(Some, |status| {
            let (free, frames) = (status.frames["free"], status.pool.frames);
            let is_full = is_nearly_full(if was_full { free / 2 } else { free }, frames);
            let is_stalled = status.ports.iter().any(|port| port.carrier && port.overdue > 0);
            status
                .unavailable_reason()
                .or(is_full.then_some(FULL))
                .or(is_stalled.then_some(STALLED))
        });
        match (&mut self.withdrawal, problem) {
            (Some((_, why)), Some(problem)) => *why = problem.into(),
            (None, Some(problem)) => self.withdrawal = Some((now, problem.into())),
            (Some((since, _)), None) if now < *since + HOLD_DOWN => {}
            (_, None) => self.withdrawal = None,
        }
        self.withdrawal.is_none()
    }
}

impl Anycast {
    /// Nothing is announced yet.
    pub fn new(addresses: &[Address]) -> Result<Option<Self>> {
        let with = |lease| Self {
            lease,
            addresses: addresses.into(),
            policy: Policy::default(),
            renewed_at: None,
            failure: None,
        };
        (!addresses.is_empty()).then(|| LeasedAddresses::new().map(with)).transpose()
    }

    /// Adds, renews or withdraws the addresses. `status` is the node's status, or the reason why
    /// there is none.
    pub fn follow(&mut self, status: Result<&Status, &str>, log: &mut Throttle) {
        let now = Instant::now();
        if !self.policy.allows(now, status) {
            if self.renewed_at.take().is_some() {
                self.addresses.iter().for_each(|address| self.lease.release(*address));
                let why = self.status().withdrawn_for.unwrap_or_default();
                log.write(Level::Warn, format!("withdrew {}: {why}", self.list()));
            }
        } else if self.renewed_at.is_none_or(|at| now - at >= RENEW_EVERY) {
            // The device may have been removed, so after a failure try once more with a new one.
            let outcome = self.hold().or_else(|_| {
                LeasedAddresses::new().map(|new| self.lease = new).and_then(|()| self.hold())
            });
            self.failure = outcome.err();
            match self.failure.clone() {
                Some(error) => self.follow(Err(error.cause()), log),
                None if self.renewed_at.replace(now).is_some() => {}
                None => log.write(
                    Level::Info,
                    format!("holding {} on {}", self.list(), self.lease.name()),
                ),
            }
        }
    }

    fn hold(&self) -> Result<()> {
        self.addresses.iter().try_for_each(|address| self.lease.hold(*address))
    }

    pub fn status(&self) -> AnycastStatus {
        AnycastStatus {
            addresses: self.addresses.clone(),
            announced: self.renewed_at.is_some(),
            withdrawn_for: self.policy.withdrawal.as_ref().map(|(_, why)| why.clone()),
        }
    }

    fn list(&self) -> String {
        Vec::from_iter(self.addresses.iter().map(Address::to_string)).join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PortStatus;

    #[test]
    fn a_full_node_is_announced_again_only_when_half_empty_and_after_the_hold_down() {
        let (mut policy, start) = (Policy::default(), Instant::now());
        let mut allows = |seconds, state: &str, free| {
            let ports = vec![PortStatus { carrier: true, ..PortStatus::default() }];
            let mut status = Status { state: state.into(), ports, ..Status::default() };
            (status.pool.frames, status.frames) = (100, [("free".into(), free)].into());
            policy.allows(start + Duration::from_secs(seconds), Ok(&status))
        };
        let history = [(0, 30), (1, 24), (2, 90), (2, 10), (9, 45), (9, 50), (10, 30)];
        assert_eq!(
            history.map(|(at, free)| allows(at, "running", free)),
            [true, false, false, false, false, true, true]
        );
        assert!(
            !allows(11, "paused", 90) && !allows(12, "running", 90) && allows(13, "running", 90)
        );
    }
}
