//! Lists the cores that a thread may run on, and pins a thread to one.

use crate::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that the calling thread may run on, in order.
pub fn allowed_cores() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
}

/// Pins the calling thread to `core`. Threads and processes that it starts afterwards inherit this.
pub fn pin_thread(core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    (core < CpuSet::MAX_CPU).then(|| set.set(core));
    sched_setaffinity(None, &set).context(format!("cannot run on core {core}"))
}
