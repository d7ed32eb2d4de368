//! Stops a node in order: sends the held packets, detaches from the interfaces, and makes the final
//! counts.

use super::state::State;
use super::supervisor::Supervisor;
use super::{anycast, routes, systemd};
use crate::protocol::Status;
use spillway::{Error, Result};
use std::time::{Duration, Instant};

pub(super) const DRAIN_POLL: Duration = Duration::from_millis(5);
/// How long a node that has emptied waits for its last packets to bounce.
const LINGER: Duration = Duration::from_millis(25);

/// How long routed packets have to leave without their window, once the drain has run out of time.
const RELEASE: Duration = Duration::from_secs(1);

impl Supervisor {
    /// The first signal starts the drain; a second ends it.
    pub(super) async fn begin_stop(&mut self) -> Result<()> {
        if self.state.is_stopping() {
            self.state = State::Stopped;
            return Ok(());
        }
        let for_routing = if self.routes.as_ref().is_some_and(routes::Routes::is_in_use) {
            routes::WITHDRAWAL_GRACE
        } else {
            Duration::ZERO
        };
        let timeout = self.settings.drain_timeout + for_routing;
        systemd::stopping(timeout + Duration::from_secs(10));
        // Let every worker hand over the packets that it has received, before any worker stops
        // accepting them.
        let held = self.update_status().await?.held;
        log::info!("stopping: {held} packets held, and up to {timeout:?} to reinject them");
        self.state =
            State::Stopping { deadline: Instant::now() + timeout, last_busy: (Instant::now(), 0) };
        self.update_status().await.map(drop)
    }

    pub(super) fn check_drain(&mut self, status: &Status) {
        let now = Instant::now();
        let linger = if self.is_routed_to() { anycast::ROUTES_SETTLE } else { LINGER };
        let State::Stopping { deadline, last_busy } = &mut self.state else { return };
        if !status.is_empty() || status.reinjected != last_busy.1 {
            *last_busy = (now, status.reinjected);
        }
        let is_releasing = self.workers.is_releasing;
        if now >= *deadline && self.has_had_routed && !is_releasing {
            (*deadline, self.workers.is_releasing) = (now + RELEASE, true);
            self.workers.reconfigure(&self.settings, &self.served);
        } else if now >= (*deadline).min(last_busy.0 + linger) || is_releasing && status.is_empty()
        {
            self.state = State::Stopped;
        }
    }

    /// Returns an error if an interface has been removed and created again. The node should then
    /// stop, so that its service restarts it on the new interface.
    pub(super) fn cause_to_restart(&self) -> Option<Error> {
        let port =
            self.served.iter().find(|port| !self.state.is_stopping() && port.was_recreated())?;
        let cause = format!(
            "{} was removed and created again, and this process cannot serve the new one",
            port.current.name
        );
        Some(Error::new(cause).fix("start the node again; its service does that by itself"))
    }

    pub(super) async fn stop(&mut self) -> Result<Status> {
        self.state = State::Stopped;
        self.anycast.iter_mut().for_each(|it| it.follow(Err("stopped"), &mut self.throttle));
        self.follow_with_routes(Err("stopped"));
        // The last status should have the interfaces' final counters, if the interfaces still
        // exist.
        let _ = self.refresh_ports();
        self.attachment.detach();
        self.sync_workers().await?;
        let reports = self.workers.join_all();
        Ok(self.status(&reports))
    }
}
