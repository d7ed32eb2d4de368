//! Measures the node's whole packet path on in-memory ports, without the kernel.
//!
//! For the node and its peer alike, a producer writes the headers of 256 packets at a time, and
//! that is not timed. In the deep workloads it then flushes them from the CPU's caches, which is
//! how a NIC's DMA leaves them. The mempool peer touches each header once on the way in and once on
//! the way out, and does not prefetch. The node prefetches, and touches no packet on the way out.

mod barrier;
mod fabric;
pub(crate) mod instructions;
mod peer;
mod telemetry;
mod worker;
mod workload;

pub(super) use peer::DpdkPeer;
pub(super) use telemetry::Telemetry;
pub(super) use workload::{Headers, Workload};

use super::Bench;
use super::results::{Figure, spread};
use spillway::Result;
use worker::Measurement;

impl Workload {
    /// Runs the workload, and returns millions of packets a second.
    pub fn run(self, bench: &Bench) -> Result<f64> {
        self.measure(bench.cores, bench.length).map(Measurement::mpps)
    }

    /// The longest step of a run, as the median of several runs. A step moves one batch. Its time
    /// includes any stall of the machine.
    pub fn longest_step(self, bench: &Bench) -> Result<Figure> {
        let run = |_| Ok(self.measure(bench.cores, bench.length)?.longest_step.as_secs_f64() * 1e6);
        let times = (0..bench.pairs).map(run).collect::<Result<Vec<_>>>()?;
        Ok(Figure::new("longest-step", spread(times.into_iter()).0, "µs"))
    }
}
