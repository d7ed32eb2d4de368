//! Stops a simulation with an error before it runs out of memory.
//!
//! A simulation touches its tables and pools only as packets need them, and other simulations may
//! run beside it, so its memory cannot be estimated in advance. It checks the free memory as it
//! runs instead.

use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use spillway::Result;
use spillway::host::MemoryBudget;
use spillway::units::ByteCount;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// The memory to keep free. It is more than a node's tables take, and more than a simulation
/// touches between two checks.
const RESERVE: ByteCount = ByteCount(32 << 20);
/// The wall-clock time between checks. A check takes about 0.1 ms.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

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
