//! The released ways to make a node from command-line flags. New code passes an `EngineConfig`.

#![allow(deprecated)]

use crate::daemon::worker::Shard;
use crate::protocol::{Episode, Status};
use crate::settings::{ConfigSources, Settings};
use reinjector::Link;
use reinjector::engine::Engine;
use spillway::pool::{Cache, Packet, Pool};
use spillway::port::Port;
use spillway::units::{Rate, Time};
use spillway::wire::Mac;
use spillway::{Error, Result};
use std::sync::Arc;

fn settings(flags: &[&str]) -> Result<Settings> {
    ConfigSources::from_flags(["--iface=memory"].iter().chain(flags).copied())?.settings()
}

impl Shard {
    /// A shard for each port. `flags` are those of `spill-node run`; the ones that choose an
    /// interface or shape its ports have no effect.
    pub fn all(
        flags: &[&str],
        own: Mac,
        pool: &Arc<Pool>,
        ports: Vec<Box<dyn Port>>,
    ) -> Result<Vec<Self>> {
        let settings = settings(flags)?;
        let rate = settings.rate.unwrap_or(Rate::from_mbps(400_000));
        Self::of_workers(settings.worker_config(), rate, own, pool, ports)
    }

    /// Takes on other flags, as on a reload, but for the link's rate.
    pub fn retune(&mut self, now: Time, flags: &[&str]) -> Result<()> {
        settings(flags).map(|settings| self.reconfigure(now, settings.worker_config().engine))
    }
}

/// One engine and its share of a pool. Its caller is its port and its clock.
#[deprecated = "use reinjector::engine::Engine"]
pub struct Simulated {
    engine: Engine,
    /// When it was last polled.
    now: Time,
    /// Its pool, which the caller stores arrivals in and frees departures to.
    pub cache: Cache,
}

impl Simulated {
    /// `flags` are those of `spill-node run`, and must give `--rate`. `seed` keys its hash tables.
    pub fn new(flags: &[&str], own: Mac, pool: &Arc<Pool>, seed: u64) -> Result<Self> {
        let settings = settings(flags)?;
        let rate = settings.rate.ok_or_else(|| Error::new("a simulated node needs --rate"))?;
        let (mut config, link) = (settings.worker_config().engine, Arc::new(Link::new(rate, rate)));
        config.queues.seed = seed;
        let engine = Engine::shards(&config, (0, own), &link, pool, 1).remove(0);
        Ok(Self { engine, now: Time::ZERO, cache: Cache::new(pool) })
    }

    /// Empties `arrived`, which is one batch.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>) {
        self.engine.handle_frames(now, arrived, &mut self.cache);
    }

    /// Adds up to `room` packets and markers to `leaving`.
    pub fn poll_transmit(&mut self, now: Time, room: usize, leaving: &mut Vec<Packet>) {
        self.now = now;
        self.engine.poll_transmit(now, room, leaving, &mut self.cache);
    }

    /// When it next has something to do.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        self.engine.next_deadline(can_send)
    }

    /// How many packets it holds.
    pub fn held(&self) -> usize {
        self.engine.held()
    }

    /// Its counters. What only a daemon has, such as ports and workers, is left empty.
    pub fn status(&self) -> Status {
        Status::of_engine(&self.engine, self.now)
    }

    /// Its episodes, on a calendar that starts with the clock.
    pub fn episodes(&mut self, now: Time, iface: &str) -> Vec<Episode> {
        Episode::all_of_engine(&mut self.engine, now, iface)
    }
}
