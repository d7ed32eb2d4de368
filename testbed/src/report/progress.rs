//! Shows the progress of long jobs on standard error.

use indicatif::{ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The progress of a job with sequential steps, on standard error. It draws a bar on a terminal,
/// and otherwise prints a line for each step.
pub struct Progress {
    bar: ProgressBar,
    step: AtomicU64,
}

impl Progress {
    /// Creates a bar for a job of this many steps.
    pub fn new(steps: usize) -> Self {
        Self::styled(ProgressBar::new(steps as u64), "{bar:30} {pos}/{len}")
    }

    /// Creates a spinner for a search, whose number of steps is not known in advance.
    pub(crate) fn open_ended() -> Self {
        Self::styled(ProgressBar::no_length(), "{spinner}")
    }

    fn styled(bar: ProgressBar, start: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("{start} {{elapsed}} {{wide_msg}}"));
        Self { bar: bar.with_style(style.expect("the template is valid")), step: AtomicU64::new(0) }
    }

    /// Starts the next step.
    pub fn step(&self, doing: impl ToString) {
        let (done, doing) = (self.step.fetch_add(1, Relaxed), doing.to_string());
        self.bar.set_position(done);
        self.bar.enable_steady_tick(Duration::from_secs(1));
        self.bar.set_message(doing.clone());
        if self.bar.is_hidden() {
            let of = self.bar.length().map(|steps| format!("/{steps}")).unwrap_or_default();
            eprintln!("[{}{of}] {doing}", done + 1);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The progress of jobs that may run in parallel, and that report the fraction they have done. It
/// draws a bar on a terminal, and otherwise prints a line every ten seconds.
pub(crate) struct ParallelProgress {
    progress: Progress,
    printed_at: Mutex<Duration>,
}

impl ParallelProgress {
    /// The steps of the bar for each job.
    const STEPS: u64 = 1000;
    const PRINT_INTERVAL: Duration = Duration::from_secs(10);

    /// Creates a bar for this many jobs.
    pub fn new(jobs: usize) -> Self {
        let bar = ProgressBar::new(jobs as u64 * Self::STEPS);
        Self {
            progress: Progress::styled(bar, "{bar:30} {percent}%"),
            printed_at: Mutex::default(),
        }
    }

    /// Runs one job. `work` may call its argument with the fraction of the job that is done.
    pub fn run_job<T>(&self, name: &str, work: impl FnOnce(&dyn Fn(f64)) -> T) -> T {
        let counted = Cell::new(0);
        let report = |share: f64| {
            let steps = (share.min(1.0) * Self::STEPS as f64) as u64;
            if steps > counted.get() {
                self.advance(name, steps - counted.replace(steps));
            }
        };
        self.advance(name, 0);
        let outcome = work(&report);
        report(1.0);
        outcome
    }

    fn advance(&self, name: &str, steps: u64) {
        let bar = &self.progress.bar;
        bar.set_message(name.to_owned());
        bar.inc(steps);
        if let Ok(mut printed_at) = self.printed_at.try_lock()
            && bar.is_hidden()
            && bar.elapsed() > *printed_at + Self::PRINT_INTERVAL
        {
            *printed_at = bar.elapsed();
            let percent = 100 * bar.position() / bar.length().unwrap_or(1);
            eprintln!("{percent}% after {} s: {name}", printed_at.as_secs());
        }
    }
}
