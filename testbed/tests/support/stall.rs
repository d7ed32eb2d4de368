//! Measures stalls of the machine, which are the only reason to run a test again.

use spillway::host::pin_thread;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const MOST_RUNS: usize = 3;

/// Returns what `run` gives. A run that fails is repeated only if a core stood still meanwhile for
/// longer than `timeout`, which is the shortest of the rig's own timeouts.
#[track_caller]
pub fn unless_stalled<T>(timeout: Duration, mut run: impl FnMut() -> Result<T, String>) -> T {
    for _ in 0..MOST_RUNS {
        match with_longest_stall(&mut run) {
            (Ok(it), _) => return it,
            (Err(failure), stall) if stall > timeout => {
                eprintln!("the machine stalled for {stall:?}, so this does not count: {failure}")
            }
            (Err(failure), stall) => panic!("{failure}\nThe longest stall was only {stall:?}."),
        }
    }
    panic!("the machine stalled for over {timeout:?} in each of {MOST_RUNS} runs");
}

/// Runs `work`, and gives the longest time by which a thread on any core woke late meanwhile.
fn with_longest_stall<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    const NAP: Duration = Duration::from_millis(5);
    struct EndsWatch<'a>(&'a AtomicBool);
    impl Drop for EndsWatch<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = &AtomicBool::new(false);
    let watch = move |core| {
        // If this process may not use the core, the thread watches whichever it is given.
        let _ = pin_thread(core);
        let (mut longest, mut woke) = (Duration::ZERO, Instant::now());
        while !is_over.load(Relaxed) {
            thread::sleep(NAP);
            let slept = std::mem::replace(&mut woke, Instant::now()).elapsed();
            longest = longest.max(slept.saturating_sub(NAP));
        }
        longest
    };
    thread::scope(|scope| {
        let cores = 0..thread::available_parallelism().map_or(1, usize::from);
        let watchers = Vec::from_iter(cores.map(|core| scope.spawn(move || watch(core))));
        let outcome = {
            let _even_on_a_panic = EndsWatch(is_over);
            work()
        };
        (outcome, watchers.into_iter().map(|it| it.join().unwrap()).max().unwrap_or_default())
    })
}
