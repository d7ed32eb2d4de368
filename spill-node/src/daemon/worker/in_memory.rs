//! Runs a node's workers without the daemon around them, for benchmarks and tests.

use super::{Detail, InterfacePorts, Worker};
use crate::daemon::capture;
use crate::protocol::capture::CaptureOptions;
use crate::settings::WorkerConfig;
use reinjector::Config;
use reinjector::Link;
use spillway::Result;
use spillway::pool::Pool;
use spillway::port::Port;
use spillway::units::{Rate, Time};
use spillway::wire::{Mac, Prefix};
use std::sync::Arc;

/// One worker with one shard, driven by its caller. It runs the daemon's own packet path, for
/// benchmarks and tests on [in-memory ports](spillway::port::InMemory).
pub struct InMemoryWorker(Worker);

impl InMemoryWorker {
    /// Makes a shard for each of `ports`. The ports are queues of one interface, which has this
    /// `mac` and `rate`.
    pub fn all(
        config: Config,
        rate: Rate,
        mac: Mac,
        pool: &Arc<Pool>,
        ports: Vec<Box<dyn Port>>,
    ) -> Result<Vec<Self>> {
        let count = ports.len();
        let interface = InterfacePorts { mac, link: Arc::new(Link::new(rate, rate)), ports };
        let workers = Worker::all(
            &Arc::new(WorkerConfig::never_sleeping(config)),
            pool,
            vec![interface],
            count,
        )?;
        Ok(workers.into_iter().map(Self).collect())
    }

    /// Receives one batch, and sends what is due. Returns whether any packet came in.
    pub fn step(&mut self, now: Time) -> bool {
        self.0.step(now).arrived > 0
    }

    /// Applies new settings, as a reload does.
    pub fn reconfigure(&mut self, now: Time, config: Config) {
        self.0.reconfigure(now, &Arc::new(WorkerConfig::never_sleeping(config)));
    }

    /// Does the work that one metrics scrape and one refresh of `top` cost a worker.
    pub fn report(&mut self, now: Time) {
        for detail in [Detail::Nothing, Detail::Destinations] {
            let mut reports = self.0.blank_reports();
            self.0.report(now, detail, std::hint::black_box(&mut reports));
        }
    }

    /// Captures the first `snaplen` bytes of packets to or from `host`, until the returned closure
    /// is dropped. Calling the closure discards what has been captured so far.
    pub fn capture(&mut self, host: Prefix, snaplen: u32) -> impl FnMut() + use<> {
        let (mut taps, mut rings) = capture::taps(
            CaptureOptions { host: Some(host), snaplen, ..CaptureOptions::default() },
            1,
            1,
        );
        self.0.lanes[0].engine.exchange_tap(&mut taps.pop());
        move || rings.discard()
    }

    /// Makes the worker treat its frames as a mirror, as `--observe` does.
    pub fn observe(&mut self) {
        self.0.observe();
    }

    /// Stops or resumes sending.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.0.lanes[0].may_send = !is_paused;
    }

    /// How many packets the shard holds.
    pub fn held(&self) -> usize {
        self.0.lanes[0].engine.held()
    }

    /// How many packets the shard has dropped, for any reason.
    pub fn dropped(&self) -> u64 {
        self.0.lanes[0].engine.counters().dropped.iter().sum()
    }
}
