//! Makes the engines of a node.

use super::shard::{Admission, Engine};
use crate::accounts::Accounts;
use crate::classify::{Classifier, Rules, Senders, Sorted};
use crate::config::Config;
use crate::control::MarkerBudget;
use crate::deflect::{Deflected, Reports};
use crate::link::Link;
use crate::peers::Peers;
use crate::queue::Queues;
use crate::route::Routed;
use crate::schedule::{Markers, Scheduler};
use spillway::pool::Pool;
use spillway::port::MAX_BATCH;
use spillway::units::Time;
use spillway::wire::Mac;
use spillway::wire::marker::Signer;
use std::collections::VecDeque;
use std::sync::Arc;

/// What all the engines of a node share. Each worker runs one engine, called a shard, for each port.
pub struct Node {
    pool: Arc<Pool>,
    workers: usize,
    ports: usize,
    marker_budget: MarkerBudget,
}

impl Node {
    /// A node with no port yet.
    pub fn new(pool: &Arc<Pool>, workers: usize) -> Self {
        let marker_budget = MarkerBudget::new();
        Self { pool: Arc::clone(pool), workers, ports: 0, marker_budget }
    }

    /// Adds a port that has this `mac` and sends on `link`. Returns its shards, one for each worker.
    pub fn add_port(&mut self, config: &Config, mac: Mac, link: &Arc<Link>) -> Vec<Engine> {
        assert!(self.ports < Config::MAX_PORTS, "the settings allow no more ports");
        let (port, frames) = (self.ports, self.pool.frames());
        self.ports += 1;
        let senders = Arc::new(Senders::new());
        let shard = |peers: Peers| Engine {
            admission: Admission::Open,
            classifier: Classifier::new(Rules {
                config: config.clone(),
                port,
                own: mac,
                host: Arc::default(),
                senders: Arc::clone(&senders),
                granting: VecDeque::with_capacity(Rules::MAX_GRANTING),
            }),
            sorted: Sorted::new(),
            routed: Routed::new(config, frames),
            deflected: Deflected::new(config, frames),
            queues: Queues::new(config, frames),
            scheduler: Scheduler::new(config, link),
            markers: Markers::new(Signer {
                key: config.seed,
                port: port as u8,
                shard: peers.own() as u8,
            }),
            marker_budget: self.marker_budget.for_shard(port * self.workers + peers.own()),
            reports: Reports::new(),
            accounts: Accounts::new(),
            link: Arc::clone(link),
            peers,
            stray_replies: VecDeque::with_capacity(MAX_BATCH),
            evacuating: 0,
            stranded_until: [Time::ZERO; Config::MAX_PORTS],
            scratch: Vec::with_capacity(u16::MAX.into()),
        };
        Peers::all(&self.pool, self.workers, config.seed).into_iter().map(shard).collect()
    }
}
