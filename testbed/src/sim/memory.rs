//! Stopping a simulation before it runs out of memory.
//!
//! Its tables and pools are touched only as packets need them, and other simulations may run beside
//! it, so no estimate would be close. It looks at what is free as it grows instead.

use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use spillway::Result;
use spillway::host::MemoryBudget;
use spillway::units::ByteCount;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// More than a node's tables take, and than a simulation touches from one look to the next.
const RESERVE: ByteCount = ByteCount(32 << 20);
/// In real time. A look takes about 0.1 ms.
const LOOK_EVERY: Duration = Duration::from_millis(10);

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

/// The same, unless this thread has looked a moment ago.
pub(super) fn check_now_and_then(plan: &Plan<'_>) -> Result<()> {
    thread_local!(static LOOKED_AT: Cell<Instant> = Cell::new(Instant::now()));
    if LOOKED_AT.get().elapsed() < LOOK_EVERY {
        return Ok(());
    }
    LOOKED_AT.set(Instant::now());
    check(plan)
}
