//! Keeps the workers of a benchmark in step.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Starts the timed half of a round on all workers together. It spins, since waking a thread takes
/// longer than a round.
pub(super) struct Barrier {
    threads: usize,
    arrivals: AtomicUsize,
    stop_at: AtomicUsize,
}

impl Barrier {
    pub fn new(threads: usize) -> Self {
        Self { threads, arrivals: AtomicUsize::new(0), stop_at: AtomicUsize::new(usize::MAX) }
    }

    /// Waits for all workers. Returns whether to stop, which is the same for all of them.
    pub fn wait(&self, round: usize, wants_to_stop: bool) -> bool {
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
