//! Converts the settings into the typed configuration that the workers use.

use super::Settings;
use reinjector::{Config, PrefixRates};
use spillway::port::BATCH;
use spillway::units::Rate;
use spillway::wire::PrefixMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

/// The configuration that all workers share. A running worker applies changes to `engine` and
/// `served` only.
pub(crate) struct WorkerConfig {
    pub engine: Config,
    /// The index of each prefix in `--serve`.
    pub served: PrefixMap<usize>,
    /// The most packets that one call to a port moves.
    pub batch: usize,
    pub busy_poll: bool,
    pub poll_after: Duration,
    /// Whether to record the number of held packets over time.
    pub history: bool,
}

impl WorkerConfig {
    /// A configuration for a worker that its caller drives, and that therefore never has to be
    /// woken.
    pub fn never_sleeping(engine: Config) -> Self {
        let served = PrefixMap::from_iter([]);
        Self {
            engine,
            served,
            batch: BATCH,
            busy_poll: true,
            poll_after: Duration::ZERO,
            history: false,
        }
    }
}

impl Settings {
    pub fn worker_config(&self) -> WorkerConfig {
        WorkerConfig {
            engine: self.engine_config(),
            served: self.routes.serve.iter().zip(0..).map(|(it, index)| (it.0, index)).collect(),
            batch: self.machine.batch.into(),
            busy_poll: self.machine.busy_poll,
            poll_after: self.machine.poll_after,
            history: self.history,
        }
    }

    pub(super) fn engine_config(&self) -> Config {
        let ports = self.interfaces().count().max(1);
        let mut config = Config {
            feedback: self.feedback,
            max_hold: self.max_hold,
            quiet: self.quiet,
            max_quiet: self.max_quiet,
            bounce_window: self.bounce_window,
            grant_timeout: self.grant_timeout,
            shard_rate: self.routes.worker_rate.map(|it| Rate::from_bps(it.bps() / ports as u64)),
            shed: !self.no_shed,
            ecn: self.ecn,
            prefix_rates: PrefixRates::new(self.steering.prefix_rate.iter().copied()),
            marker_sources: self.echo.sources(),
            remarks: self.steering.remark.clone(),
            gateways: (0..ports).map(|port| self.gateway(port)).collect(),
            allow_to: (!self.allow_to.is_empty())
                .then(|| Arc::new(self.allow_to.iter().map(|it| (*it, ())).collect())),
            episodes: self.telemetry.episodes.into(),
            episode_gap: self.telemetry.episode_gap,
            seed: RandomState::new().hash_one(()),
            ..Config::default()
        };
        self.echo.apply(&mut config);
        config
    }
}
