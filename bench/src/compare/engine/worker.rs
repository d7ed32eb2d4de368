//! Drives one shard through rounds of a benchmark. A round first produces packets and then passes
//! them through the engine, and only the passing is timed.

use super::barrier::Barrier;
use super::fabric::{Fabric, ROUND};
use super::workload::Workload;
use reinjector::Feedback;
use spill_node::InMemoryWorker;
use spillway::port::BATCH;
use spillway::units::Time;
use spillway::{Error, Result};
use std::time::Duration;

/// In virtual time, each step takes as long as a batch of full packets does at 400 Gbit/s.
const VIRTUAL_STEP: Duration = Duration::from_nanos(83 * BATCH as u64);

#[derive(Clone, Copy, Default)]
pub(super) struct Measurement {
    /// The RoCEv2 packets that left.
    pub packets: u64,
    pub time: Duration,
    pub longest_step: Duration,
}

impl Measurement {
    /// Millions of packets a second.
    pub fn mpps(self) -> f64 {
        self.packets as f64 / self.time.as_secs_f64() / 1e6
    }

    /// The sum of this and a `later` measurement.
    pub fn then(self, later: Self) -> Self {
        Self { time: self.time + later.time, ..self.beside(later) }
    }

    /// The sum of this and a measurement of another worker. It takes the slower worker's time.
    pub fn beside(self, other: Self) -> Self {
        Self {
            packets: self.packets + other.packets,
            time: self.time.max(other.time),
            longest_step: self.longest_step.max(other.longest_step),
        }
    }
}

pub(super) struct Worker {
    pub workload: Workload,
    pub shard: InMemoryWorker,
    fabric: Fabric,
    /// With `None`, the worker reads the machine's clock.
    pub virtual_time: Option<Time>,
}

impl Worker {
    pub fn new(workload: Workload, shard: InMemoryWorker, fabric: Fabric) -> Self {
        Self { workload, shard, fabric, virtual_time: None }
    }

    /// Runs rounds for `length` after the warm-up.
    pub fn measure(&mut self, barrier: &Barrier, length: Duration) -> Result<Measurement> {
        let (mut total, mut end) = (Measurement::default(), Time::NEVER);
        for round in 0.. {
            let frames = self.fabric.produce();
            if barrier.wait(round, Time::now() > end) {
                break;
            }
            total = total.then(self.pass(frames, Self::steps));
            if round == self.warm_up() {
                (total, end) = (Measurement::default(), Time::now() + length);
            }
        }
        self.check().map(|()| total)
    }

    /// Runs one round of a lone worker. `steps` must call [`Worker::steps`].
    pub fn round(&mut self, steps: fn(&mut Self, usize) -> Measurement) -> Measurement {
        let frames = self.fabric.produce();
        self.pass(frames, steps)
    }

    fn depth(&self) -> usize {
        self.workload.depth / self.workload.workers
    }

    /// The rounds that fill the queues, turn them over twice, and let their controllers ramp up.
    pub fn warm_up(&self) -> usize {
        3 * (self.depth() / ROUND + 1) + 2000
    }

    fn now(&mut self) -> Time {
        self.virtual_time = self.virtual_time.map(|time| time + VIRTUAL_STEP);
        self.virtual_time.unwrap_or_else(Time::now)
    }

    /// The timed part of a round: as many steps as it takes to receive `frames`.
    pub fn steps(&mut self, frames: usize) -> Measurement {
        let (depth, start) = (self.depth(), self.now());
        let (mut now, mut longest_step) = (start, Duration::ZERO);
        for _ in 0..frames.div_ceil(BATCH) {
            self.shard.set_paused(self.shard.held() < depth);
            self.shard.step(now);
            let before = std::mem::replace(&mut now, self.now());
            longest_step = longest_step.max(now - before);
        }
        Measurement { packets: 0, time: now - start, longest_step }
    }

    fn pass(&mut self, frames: usize, steps: fn(&mut Self, usize) -> Measurement) -> Measurement {
        let (depth, timed) = (self.depth(), steps(self, frames));
        let packets = self.fabric.collect();
        // A bounce controller that is still ramping up keeps packets back. These leave untimed and
        // uncounted.
        while self.workload.feedback == Feedback::Bounce
            && self.shard.held() > depth + depth / 100 + BATCH
        {
            let now = self.now();
            self.shard.set_paused(false);
            self.shard.step(now);
            self.fabric.collect();
        }
        Measurement { packets, ..timed }
    }

    pub fn check(&self) -> Result<()> {
        let depth = self.depth();
        match (self.shard.dropped(), self.shard.held()) {
            (0, held) if held + ROUND >= depth * 9 / 10 => Ok(()),
            (dropped, held) => Err(Error::new(format!(
                "the engine dropped {dropped} packets, and held {held} in place of {depth}"
            ))),
        }
    }
}
