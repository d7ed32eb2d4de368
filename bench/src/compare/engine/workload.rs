//! Describes the traffic of an engine benchmark, and runs workers on it.

use super::barrier::Barrier;
use super::fabric::{Fabric, ROUND, Replies};
use super::worker::{Measurement, Worker};
use crate::compare::frames;
use reinjector::Feedback;
use reinjector::{Config, MarkerSources};
use spill_lab::Pair;
use spill_node::InMemoryWorker;
use spillway::Result;
use spillway::host::pin_thread;
use spillway::pool::HugePages;
use spillway::port::{InMemory, Intake, MemoryNic, Options};
use spillway::units::{ByteCount, Rate};
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

/// A link so fast that the pacer does its work and yet never waits.
const LINK_RATE: Rate = Rate::from_mbps(100_000_000);

#[derive(Clone, Copy)]
pub(in crate::compare) struct Workload {
    /// Packets held, by all workers together.
    pub depth: usize,
    pub destinations: u32,
    pub flows: u32,
    pub workers: usize,
    /// Whether arriving headers are flushed from the CPU caches, so that they are read from memory.
    pub is_cold: bool,
    pub on_huge_pages: bool,
    pub headers: Headers,
    pub feedback: Feedback,
}

/// The kinds of frame that arrive.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::compare) enum Headers {
    Ipv4,
    /// IPv4 with a VLAN tag.
    Tagged,
    Ipv6,
    /// Both IP versions, with and without tags. Messages have first and last packets, and there are
    /// ACKs and bounces among them.
    Mixed,
}

impl Workload {
    pub const DEEP: Self = Self {
        depth: 400_000,
        destinations: 16,
        flows: 16,
        workers: 1,
        is_cold: true,
        on_huge_pages: true,
        headers: Headers::Ipv4,
        feedback: Feedback::Bounce,
    };
    pub const HOT: Self = Self { depth: 64, is_cold: false, ..Self::DEEP };
    pub const CREDIT: Self = Self { feedback: Feedback::Credit, ..Self::DEEP };
    pub const ECHO: Self = Self { feedback: Feedback::Echo, ..Self::DEEP };
    /// One queue may not fill the pool, so it holds fewer packets.
    pub const ONE_HOST: Self = Self { destinations: 1, depth: 20_000, ..Self::ECHO };
    /// This runs in credit mode, because in bounce mode its bounces would slow the queues.
    pub const MIXED: Self = Self { headers: Headers::Mixed, ..Self::CREDIT };

    /// The daemon's default settings, but no packet expires and no grant is overdue.
    pub(super) fn config(self) -> Config {
        Config {
            feedback: self.feedback,
            max_hold: Duration::from_secs(60),
            grant_timeout: Duration::from_secs(60),
            seed: RandomState::new().hash_one(()),
            marker_sources: MarkerSources::among([Pair::endpoints(false).1]),
            ..Config::default()
        }
    }

    pub(super) fn build_workers(self, config: Config) -> Result<Vec<Worker>> {
        let mut options =
            Options::new(Intake::Deflected, ByteCount(self.depth as u64 * 5000 + (32 << 20)));
        options.placement.huge_pages =
            if self.on_huge_pages { HugePages::Auto } else { HugePages::Off };
        options.rx_ring = Some(4 * ROUND);
        options.tx_ring = 8 * ROUND;
        let InMemory { pool, ports, nics, .. } =
            InMemory::open(&options, self.workers, Fabric::longest_frame(self))?;
        let replies = Replies::default();
        let worker = |(number, (shard, mut nic)): (u32, (InMemoryWorker, MemoryNic))| {
            nic.leaves_cold = self.is_cold;
            Worker::new(self, shard, Fabric::new(self, number, nic, Replies::clone(&replies)))
        };
        let shards = InMemoryWorker::all(config, LINK_RATE, frames::NODE, &pool, ports)?;
        Ok((0..).zip(shards.into_iter().zip(nics)).map(worker).collect())
    }

    /// Runs the workload for `length` after its warm-up. The first worker has the last of `cores`.
    pub(super) fn measure(self, cores: [usize; 2], length: Duration) -> Result<Measurement> {
        let (barrier, workers) = (&Barrier::new(self.workers), self.build_workers(self.config())?);
        thread::scope(|scope| {
            let start = |(mut worker, core): (Worker, usize)| {
                scope.spawn(move || {
                    // The core is an allowed one, so pinning should succeed. Returning an error
                    // here would leave the other worker waiting at the barrier.
                    let _ = pin_thread(core);
                    worker.measure(barrier, length)
                })
            };
            let threads =
                Vec::from_iter(workers.into_iter().zip(cores.into_iter().rev()).map(start));
            threads.into_iter().try_fold(Measurement::default(), |total, thread| {
                Ok(total.beside(thread.join().expect("a worker does not panic")?))
            })
        })
    }
}
