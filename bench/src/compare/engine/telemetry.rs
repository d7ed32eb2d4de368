//! Measures how much telemetry slows the engine.
//!
//! The cost is a few percent, which is less than the machine's speed drifts between two runs. So
//! telemetry is switched on and off many times in one engine, and both sides of the comparison
//! share the same memory, core and background load.

use super::fabric::ROUND;
use super::worker::{Measurement, Worker};
use super::{Bench, Workload};
use spillway::Result;
use spillway::units::Time;
use spillway::wire::Prefix;
use std::time::Duration;

/// The fewest rounds to discard after telemetry is switched on or off. Twice as many rounds as were
/// discarded are then counted.
const SETTLING: usize = 64;
/// The time between scrapes. They come ten times as often as those of `top`, and 150 times as often
/// as is usual for Prometheus.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(100);
const HEADERS: u32 = 160;

#[derive(Clone, Copy)]
pub(in crate::compare) enum Telemetry {
    /// The flight recorder, scrapes and `top`.
    AlwaysOn,
    /// The same, and also a capture of the headers of packets toward this network.
    Capturing(&'static str),
}

impl Telemetry {
    /// For each pair, returns millions of packets a second with this telemetry and without it.
    pub fn pairs(self, workload: Workload, bench: &Bench) -> Result<Vec<[f64; 2]>> {
        let mut worker = workload.build_workers(workload.config())?.remove(0);
        for _ in 0..worker.warm_up() {
            worker.round(Worker::steps);
        }
        let mut pair = || {
            let (mut sides, end) =
                ([Side::default(), Side::default()], Time::now() + 4 * bench.length);
            while Time::now() < end {
                sides[0].run_interval(&mut worker, Some(self))?;
                sides[1].run_interval(&mut worker, None)?;
            }
            worker.check().map(|()| sides.map(|it| it.total.mpps()))
        };
        (0..bench.pairs).map(|_| pair()).collect()
    }
}

#[derive(Default)]
struct Side {
    total: Measurement,
    scrapes: u32,
}

impl Side {
    fn run_interval(&mut self, worker: &mut Worker, telemetry: Option<Telemetry>) -> Result<()> {
        let mut config = worker.workload.config();
        if telemetry.is_none() {
            config.episodes = 0;
        }
        worker.shard.reconfigure(Time::now(), config);
        let mut capture = match telemetry {
            Some(Telemetry::Capturing(network)) => {
                Some(worker.shard.capture(network.parse::<Prefix>()?, HEADERS))
            }
            _ => None,
        };
        // Reconfiguring restarts every episode, and the recorder then identifies each flow once
        // more.
        let settling = SETTLING.max(2 * worker.workload.flows as usize / ROUND);
        for round in 0..3 * settling {
            let measured = worker.round(Worker::steps);
            // In a real node the control thread does this on another core, so it is not timed.
            capture.iter_mut().for_each(|discard| discard());
            if round >= settling {
                self.total = self.total.then(measured);
            }
        }
        while telemetry.is_some() && self.total.time > SCRAPE_INTERVAL * self.scrapes {
            let start = Time::now();
            worker.shard.report(start);
            self.total.time += Time::now() - start;
            self.scrapes += 1;
        }
        Ok(())
    }
}
