//! Keeps simulations within the machine's memory.
//!
//! A simulation touches its tables and pools only as packets need them, so an estimate is good only
//! for choosing how many to run at once. Each also checks the free memory as it runs, and stops with
//! an error before there is none.

use crate::model::plan::Plan;
use crate::model::scenario::{Kind, Settings, Variant};
use rayon::prelude::*;
use spillway::host::MemoryBudget;
use spillway::pool::Pool;
use spillway::units::ByteCount;
use spillway::wire::TunnelKind;
use spillway::{Context, Result};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The memory to keep free. It is more than a node's tables take, and more than a simulation
/// touches between two checks.
const RESERVE: ByteCount = ByteCount(32 << 20);
/// The wall-clock time between checks. A check takes about 0.1 ms.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Runs `simulate` for each of `jobs`, on as many cores as the memory has room for runs of
/// `variants`.
pub(crate) fn in_parallel<'a, J: Sync, T: Send>(
    variants: impl Iterator<Item = &'a Variant>,
    jobs: &[J],
    simulate: impl Fn(&J) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    let fitting = MemoryBudget::now().bytes.0 / variants.map(estimate).fold(RESERVE.0, u64::max);
    let run = || jobs.par_iter().with_max_len(1).map(simulate).collect();
    if fitting >= rayon::current_num_threads() as u64 {
        return run();
    }
    let threads = rayon::ThreadPoolBuilder::new().num_threads(fitting.max(1) as usize).build();
    threads.context("cannot start the simulations' threads")?.install(run)
}

/// The bytes that a run takes if a fifth of its packets are under way at once.
fn estimate(Variant { scenario, settings }: &Variant) -> u64 {
    const PACKET: u64 = 256;
    const WORKER: u64 = 2 << 20;
    let nodes = scenario.devices().filter(|(_, kind)| *kind == Kind::Node).count();
    scenario.packets(settings) / 5 * PACKET + (nodes * settings.workers()) as u64 * WORKER
}

/// A pool for the headers of this many packets. With IPv4 and GRE they fit smaller frames, unless
/// switches quote packets in their own messages, or workers need headroom to hand packets over.
pub(super) fn pool(plan: &Plan<'_>, packets: usize) -> Result<Arc<Pool>> {
    let Settings { ipv6, tunnel, trim, .. } = *plan.settings;
    match ipv6 || tunnel != TunnelKind::Gre || trim || plan.settings.workers() > 1 {
        true => Pool::abridged(packets),
        false => Pool::abridged_tightly(packets),
    }
}

/// Fails if memory is nearly used up.
pub(super) fn check(plan: &Plan<'_>) -> Result<()> {
    let [hosts, nodes] = [Kind::Host, Kind::Node].map(|kind| plan.all(kind).count());
    let budget = MemoryBudget::now();
    // Many nodes outgrow their thread's heap, and the allocator then maps 64 MiB more at once.
    if budget.bytes.0 >= RESERVE.0 * nodes.clamp(1, 3) as u64 {
        return Ok(());
    }
    Err(budget.refusal(
        format!("the rest of a simulation of {hosts} hosts and {nodes} nodes needs"),
        "simulate fewer nodes or a smaller `node_pool`, or one run at a time with RAYON_NUM_THREADS=1",
    ))
}

/// Calls `check`, unless this thread has done so within `CHECK_INTERVAL`.
pub(super) fn check_periodically(plan: &Plan<'_>) -> Result<()> {
    thread_local!(static CHECKED_AT: Cell<Instant> = Cell::new(Instant::now()));
    if CHECKED_AT.get().elapsed() < CHECK_INTERVAL {
        return Ok(());
    }
    CHECKED_AT.set(Instant::now());
    check(plan)
}
