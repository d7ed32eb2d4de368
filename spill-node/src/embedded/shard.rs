//! A node's workers without the daemon around them.

use crate::daemon::capture::{self};
use crate::daemon::worker::{Detail, Worker};
use crate::daemon::{self, Wiring};
use crate::protocol::capture::Order;
use crate::settings::{Recipe, Settings};
use reinjector::Link;
use spillway::Result;
use spillway::pool::Pool;
use spillway::port::Port;
use spillway::units::{Rate, Time};
use spillway::wire::{Mac, Prefix};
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
        let settings = settings(flags)?;
        let (speed, count) = (settings.rate.unwrap_or(Rate::from_mbps(400_000)), ports.len());
        let wiring = Wiring { mac: own, link: Arc::new(Link::new(speed, speed)), ports };
        let workers =
            daemon::assemble(&settings, &Arc::new(settings.tuning()), pool, vec![wiring], count)?;
        Ok(workers.into_iter().map(Self).collect())
    }

    /// Moves one batch through each stage. Returns whether any packet came in.
    pub fn step(&mut self, now: Time) -> bool {
        self.0.step(now).arrived > 0
    }

    /// Takes on other flags, as on a reload, but for the link's rate.
    pub fn retune(&mut self, now: Time, flags: &[&str]) -> Result<()> {
        settings(flags).map(|settings| self.0.retune(now, &Arc::new(settings.tuning())))
    }

    /// Does a worker's part in one scrape and in one refresh of `top`.
    pub fn report(&mut self, now: Time) {
        for detail in [Detail::Nothing, Detail::Destinations] {
            let mut reports = self.0.blank_reports();
            self.0.report(now, detail, std::hint::black_box(&mut reports));
        }
    }

    /// Captures the first `snaplen` bytes of packets to or from `host`, until the result is dropped.
    /// Calling it discards what has been copied.
    pub fn capture(&mut self, host: Prefix, snaplen: u32) -> impl FnMut() + use<> {
        let (mut taps, mut rings) =
            capture::taps(Order { host: Some(host), snaplen, ..Order::default() }, 1, 1);
        self.0.lanes[0].node.tap.exchange(&mut taps[0]);
        move || rings.discard()
    }

    /// Stops or resumes sending.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.0.lanes[0].may_send = !is_paused;
    }

    /// How many packets it holds.
    pub fn held(&self) -> usize {
        self.0.lanes[0].node.held()
    }

    /// How many packets it has dropped, for any reason.
    pub fn dropped(&self) -> u64 {
        self.0.lanes[0].node.counters.dropped.iter().sum()
    }
}

fn settings(flags: &[&str]) -> Result<Settings> {
    Recipe::from_flags(["--iface=memory"].iter().chain(flags).copied())?.settings()
}
