//! Saying how far a long job has got.

use indicatif::{ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::time::Duration;

/// A bar on a terminal, and a line for each step elsewhere. Both go to standard error.
pub struct Progress {
    bar: ProgressBar,
    step: Cell<u64>,
}

impl Progress {
    /// For a job of this many steps.
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
        Self { bar, step: Cell::new(0) }
    }

    /// Starts the next step.
    pub fn step(&self, doing: impl ToString) {
        self.bar.set_position(self.step.replace(self.step.get() + 1));
        self.bar.enable_steady_tick(Duration::from_secs(1));
        self.bar.set_message(doing.to_string());
        if self.bar.is_hidden() {
            eprintln!(
                "[{}/{}] {}",
                self.step.get(),
                self.bar.length().unwrap_or(0),
                self.bar.message()
            );
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
