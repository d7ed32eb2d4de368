//! Measures the node's whole packet path on in-memory ports, without the kernel.

mod peer;
mod telemetry;

pub(super) use peer::Mempool;
pub(super) use telemetry::Telemetry;

use super::Bench;
use super::frames::{self, Template};
use reinjector::engine::EngineConfig;
use spill_node::Shard;
use spillway::host::pin_thread;
use spillway::pool::HugePages;
use spillway::port::{BATCH, InMemory, Intake, MemoryNic, Options};
use spillway::units::{ByteCount, Rate, Time};
use spillway::{Error, Result};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst, fence};
use std::thread;
use std::time::Duration;

/// The packets in one round. A round first produces them and then passes them through the engine,
/// and only the passing is timed.
const ROUND: usize = 256;
const HEAD_LEN: usize = 128;
const FULL_FRAME: usize = 4170;
/// A link so fast that the pacer does its work and yet never waits.
const LINK_RATE: Rate = Rate::from_mbps(100_000_000);

/// The daemon's default settings, but no packet expires.
fn config() -> EngineConfig {
    let mut config = EngineConfig::default();
    config.queues.max_hold = Duration::from_secs(60);
    config.queues.seed = RandomState::new().hash_one(());
    config
}

#[derive(Clone, Copy)]
pub(super) struct Workload {
    /// Packets held, by all workers together.
    pub depth: usize,
    pub destinations: u32,
    pub flows: u32,
    pub workers: usize,
    /// Whether arriving headers are flushed from the CPU caches, so that they are read from memory.
    pub is_cold: bool,
    pub on_huge_pages: bool,
    /// Whether frames have a VLAN tag, which takes them off the parser's fast path, as IPv6 would.
    pub is_tagged: bool,
}

impl Workload {
    pub const DEEP: Self = Self {
        depth: 400_000,
        destinations: 16,
        flows: 16,
        workers: 1,
        is_cold: true,
        on_huge_pages: true,
        is_tagged: false,
    };
    pub const HOT: Self = Self { depth: 64, is_cold: false, ..Self::DEEP };

    fn build_workers(self) -> Result<Vec<Worker>> {
        let template = Template::tunnelled(FULL_FRAME, self.is_tagged);
        let mut options =
            Options::new(Intake::Deflected, ByteCount(self.depth as u64 * 5000 + (32 << 20)));
        options.placement.huge_pages =
            if self.on_huge_pages { HugePages::Auto } else { HugePages::Off };
        options.rx_ring = Some(4 * ROUND);
        options.tx_ring = 8 * ROUND;
        let InMemory { pool, ports, nics, .. } =
            InMemory::open(&options, self.workers, template.len())?;
        let worker = |(number, (shard, mut nic)): (usize, (Shard, MemoryNic))| {
            nic.leaves_cold = self.is_cold;
            let (template, psns) = (template.clone(), vec![0; self.flows as usize]);
            Worker { workload: self, number, shard, nic, template, psns, random: 1 + number as u64 }
        };
        Ok(Shard::with_config(config(), LINK_RATE, frames::NODE, &pool, ports)?
            .into_iter()
            .zip(nics)
            .enumerate()
            .map(worker)
            .collect())
    }

    /// Runs the workload, and returns millions of packets a second.
    pub fn run(self, bench: &Bench) -> Result<f64> {
        let barrier = &Barrier {
            threads: self.workers,
            arrivals: AtomicUsize::new(0),
            stop_at: AtomicUsize::new(usize::MAX),
        };
        thread::scope(|scope| {
            let start = |mut worker: Worker| {
                scope.spawn(move || {
                    // The core is an allowed one, so pinning should succeed. Returning an error
                    // here would leave the other worker waiting at the barrier.
                    let _ = pin_thread(bench.cores[1 - worker.number]);
                    worker.measure(barrier, bench.length)
                })
            };
            let workers = Vec::from_iter(self.build_workers()?.into_iter().map(start));
            // The rate is all workers' packets, divided by the time of the slowest worker.
            let add =
                |(packets, time): (u64, Duration),
                 worker: thread::ScopedJoinHandle<'_, Result<(u64, Duration)>>| {
                    worker
                        .join()
                        .expect("a worker does not panic")
                        .map(|it| (packets + it.0, time.max(it.1)))
                };
            let (packets, time) = workers.into_iter().try_fold((0, Duration::ZERO), add)?;
            Ok(packets as f64 / time.as_secs_f64() / 1e6)
        })
    }
}

/// One worker, and the NIC queue that feeds it.
struct Worker {
    workload: Workload,
    number: usize,
    shard: Shard,
    nic: MemoryNic,
    template: Template,
    psns: Vec<u32>,
    random: u64,
}

impl Worker {
    /// Runs rounds for `length` after the warm-up. Returns the packets that left, and their time.
    fn measure(&mut self, barrier: &Barrier, length: Duration) -> Result<(u64, Duration)> {
        let (mut packets, mut time, mut end) = (0, Duration::ZERO, Time::NEVER);
        for round in 0.. {
            self.produce();
            if barrier.wait(round, Time::now() > end) {
                break;
            }
            let passed = self.pass();
            (packets, time) = (packets + passed.0, time + passed.1);
            if round == self.warm_up() {
                (packets, time, end) = (0, Duration::ZERO, Time::now() + length);
            }
        }
        self.check().map(|()| (packets, time))
    }

    fn depth(&self) -> usize {
        self.workload.depth / self.workload.workers
    }

    /// The rounds that fill the queues, turn them over twice, and let their controllers ramp up.
    fn warm_up(&self) -> usize {
        3 * (self.depth() / ROUND + 1) + 2000
    }

    /// The timed half of a round. Returns the packets that left, and the time that they took.
    fn pass(&mut self) -> (u64, Duration) {
        let (depth, start, mut packets) = (self.depth(), Time::now(), 0);
        for _ in 0..ROUND / BATCH {
            self.shard.set_paused(self.shard.held() < depth);
            self.shard.step(Time::now());
        }
        let time = Time::now() - start;
        self.nic.complete(|_, ends_frame| packets += u64::from(ends_frame));
        // A controller that is still ramping up keeps packets back. These leave untimed and
        // uncounted.
        while self.shard.held() > depth + depth / 100 + BATCH {
            self.shard.set_paused(false);
            self.shard.step(Time::now());
            self.nic.complete(|_, _| {});
        }
        (packets, time)
    }

    fn check(&self) -> Result<()> {
        let depth = self.depth();
        match (self.shard.dropped(), self.shard.held()) {
            (0, held) if held + ROUND >= depth * 9 / 10 => Ok(()),
            (dropped, held) => Err(Error::new(format!(
                "the engine dropped {dropped} packets, and held {held} in place of {depth}"
            ))),
        }
    }

    /// Delivers a round of packets from random flows. As under RSS, each flow stays on one RX
    /// queue, whichever worker owns its destination.
    fn produce(&mut self) {
        for _ in 0..ROUND {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let flow = (((self.random >> 32) * u64::from(self.workload.flows)) >> 32) as u32;
            let psn = &mut self.psns[flow as usize];
            let (len, qp) = (self.template.len(), flow * 2 + self.number as u32);
            let head = &self.template.set(flow % self.workload.destinations, qp, *psn)[..HEAD_LEN];
            *psn += u32::from(self.nic.deliver(head, &(self.random as u32).to_le_bytes(), len));
        }
        fence(SeqCst);
    }
}

/// Starts the timed half of a round on all workers together. It spins, since waking a thread takes
/// longer than a round.
struct Barrier {
    threads: usize,
    arrivals: AtomicUsize,
    stop_at: AtomicUsize,
}

impl Barrier {
    /// Waits for all workers. Returns whether to stop, which is the same for all of them.
    fn wait(&self, round: usize, wants_to_stop: bool) -> bool {
        if wants_to_stop {
            self.stop_at.fetch_min(round, SeqCst);
        }
        self.arrivals.fetch_add(1, SeqCst);
        while self.arrivals.load(SeqCst) < (round + 1) * self.threads {
            std::hint::spin_loop();
        }
        self.stop_at.load(SeqCst) <= round
    }
}
