//! A node with no ports and no threads, for the lab's simulator.

use crate::daemon::report::WallClock;
use crate::node::{Node, Origin, Peers, ReturnPath};
use crate::protocol::Episode;
use crate::protocol::Status;
use crate::settings::Recipe;
use reinjector::{Feedback, Link};
use spillway::pool::{Cache, Packet, Pool};
use spillway::units::{Rate, Time};
use spillway::wire::Mac;
use spillway::{Error, Result};
use std::sync::Arc;

/// The daemon's own state machine, as one shard. Its caller is its port and its clock.
pub struct Simulated {
    node: Node,
    feedback: Feedback,
    /// When it was last polled.
    now: Time,
    /// Its pool, which the caller stores arrivals in and frees departures to.
    pub cache: Cache,
}

impl Simulated {
    /// `flags` are those of `spill-node run`, and must give `--rate`. `seed` keys its hash tables.
    pub fn new(flags: &[&str], own: Mac, pool: &Arc<Pool>, seed: u64) -> Result<Self> {
        let flags = ["--iface=simulated"].iter().chain(flags).copied();
        let settings = Recipe::from_flags(flags)?.settings()?;
        let speed: Rate =
            settings.rate.ok_or_else(|| Error::new("a simulated node needs --rate"))?;
        let mut tuning = settings.tuning();
        tuning.config.seed = seed;
        let (link, peers) =
            (Arc::new(Link::new(speed, speed)), Peers::all(pool, 1, seed).remove(0));
        let return_path = ReturnPath { own, gateway: None };
        let mut node = Node::new(tuning.config.clone(), &link, peers, return_path, pool.frames());
        node.set_rules(&tuning, 0);
        Ok(Self { node, feedback: settings.feedback, now: Time::ZERO, cache: Cache::new(pool) })
    }

    /// Empties `arrived`, which is one batch.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>) {
        self.node.handle_frames(now, Origin::Port, arrived, &mut self.cache);
    }

    /// Adds up to `room` packets and markers to `leaving`.
    pub fn poll_transmit(&mut self, now: Time, room: usize, leaving: &mut Vec<Packet>) {
        self.now = now;
        self.node.poll_transmit(now, room, leaving, &mut self.cache);
    }

    /// When it next has something to do.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        self.node.next_deadline(can_send)
    }

    /// How many packets it holds.
    pub fn held(&self) -> usize {
        self.node.held()
    }

    /// Its accounts. What only a daemon has, such as ports and workers, is left empty.
    pub fn status(&self) -> Status {
        let Self { node, feedback, .. } = self;
        let mut status =
            Status::of_accounts(&node.counters, *feedback, node.held() as u64, node.went_back());
        status.add_echo(&node.counters, node.echo_report(self.now).iter());
        status
    }

    /// What its flight recorder has, on a calendar that starts with the clock.
    pub fn episodes(&mut self, now: Time, iface: &str) -> Vec<Episode> {
        let mut episodes = Vec::new();
        self.node.reinjector.episodes(now, &mut episodes);
        episodes.sort_by_key(|episode| episode.start);
        episodes.iter().map(|it| Episode::new(it, iface, &WallClock::default())).collect()
    }
}
