//! A node's workers without the daemon around them.

use crate::daemon::{self, Settings};
use crate::worker::Worker;
use clap::{Args, FromArgMatches};
use spillway::pool::Pool;
use spillway::port::Port;
use spillway::units::{Rate, Time};
use spillway::wire::Mac;
use spillway::{Context, Result};
use std::sync::Arc;

/// One worker of a node, which its caller drives. It is the daemon's own packet path, for
/// benchmarks and tests on [in-memory ports](spillway::port::InMemory).
pub struct Shard(Worker);

impl Shard {
    /// A shard for each port. `flags` are those of `spill-node run`; the ones that choose an
    /// interface or shape its ports have no effect.
    pub fn all(
        flags: &[&str],
        own: Mac,
        pool: &Arc<Pool>,
        ports: Vec<Box<dyn Port>>,
    ) -> Result<Vec<Self>> {
        let command = Settings::augment_args(clap::Command::new("run"));
        let matches = command.try_get_matches_from(["run", "--iface=memory"].iter().chain(flags));
        let settings =
            matches.and_then(|it| Settings::from_arg_matches(&it)).context("bad flags")?;
        settings.steering.check()?;
        let (speed, count) = (settings.rate.unwrap_or(Rate::from_mbps(400_000)), ports.len());
        let workers = daemon::assemble(&settings, own, speed, pool, ports.into_iter(), count)?;
        Ok(workers.into_iter().map(Self).collect())
    }

    /// Moves one batch through each stage. Returns whether any packet came in.
    pub fn step(&mut self, now: Time) -> bool {
        self.0.step(now).arrived > 0
    }

    /// Stops or resumes sending.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.0.may_send = !is_paused;
    }

    /// How many packets it holds.
    pub fn held(&self) -> usize {
        self.0.node.held()
    }

    /// How many packets it has dropped, for any reason.
    pub fn dropped(&self) -> u64 {
        self.0.node.counters.dropped.iter().sum()
    }
}
