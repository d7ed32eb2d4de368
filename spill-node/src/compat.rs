//! A released name, and released constructors that build a node from command-line flags.
//! New code passes an `EngineConfig` instead.

#![allow(deprecated)]

use crate::daemon::worker::InMemoryWorker;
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

/// The earlier name of [`InMemoryWorker`].
#[deprecated = "renamed to InMemoryWorker"]
pub type Shard = InMemoryWorker;

fn settings(flags: &[&str]) -> Result<Settings> {
    ConfigSources::from_flags(["--iface=memory"].iter().chain(flags).copied())?.settings()
}

impl InMemoryWorker {
    /// Makes a shard for each of `ports`. `flags` are the flags of `spill-node run`. Flags that
    /// choose an interface or configure its ports have no effect.
    #[deprecated = "use with_config"]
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

    /// Applies new flags, as a reload does. The link's rate does not change.
    #[deprecated = "use reconfigure"]
    pub fn retune(&mut self, now: Time, flags: &[&str]) -> Result<()> {
        settings(flags).map(|settings| self.reconfigure(now, settings.worker_config().engine))
    }
}

/// One engine with its share of a pool. The caller supplies the packets and the time.
#[deprecated = "use reinjector::engine::Engine"]
pub struct Simulated {
    engine: Engine,
    /// The time of the last call to `poll_transmit`.
    now: Time,
    /// The caller stores arriving packets in this cache, and frees departed packets to it.
    pub cache: Cache,
}

impl Simulated {
    /// `flags` are the flags of `spill-node run`, and must include `--rate`. `seed` is the key of
    /// the engine's hash tables.
    pub fn new(flags: &[&str], own: Mac, pool: &Arc<Pool>, seed: u64) -> Result<Self> {
        let settings = settings(flags)?;
        let rate = settings.rate.ok_or_else(|| Error::new("a simulated node needs --rate"))?;
        let (mut config, link) = (settings.worker_config().engine, Arc::new(Link::new(rate, rate)));
        config.queues.seed = seed;
        let engine = Engine::shards(&config, (0, own), &link, pool, 1).remove(0);
        Ok(Self { engine, now: Time::ZERO, cache: Cache::new(pool) })
    }

    /// Takes in one batch of packets, and leaves `arrived` empty.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>) {
        self.engine.handle_frames(now, arrived, &mut self.cache);
    }

    /// Adds up to `room` packets and markers to `leaving`.
    pub fn poll_transmit(&mut self, now: Time, room: usize, leaving: &mut Vec<Packet>) {
        self.now = now;
        self.engine.poll_transmit(now, room, leaving, &mut self.cache);
    }

    /// When the engine next has work to do.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        self.engine.next_deadline(can_send)
    }

    /// How many packets the engine holds.
    pub fn held(&self) -> usize {
        self.engine.held()
    }

    /// The engine's counters. Fields that only a daemon has, such as ports and workers, are empty.
    pub fn status(&self) -> Status {
        Status::of_engine(&self.engine, self.now)
    }

    /// The engine's episodes. Their dates count time zero as the start of 1970.
    pub fn episodes(&mut self, now: Time, iface: &str) -> Vec<Episode> {
        Episode::all_of_engine(&mut self.engine, now, iface)
    }
}
