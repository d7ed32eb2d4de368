//! Counts the instructions that the engine runs for each packet, with Valgrind's callgrind. The
//! workload runs in virtual time and with a fixed seed, so the count is the same in every run.

use super::fabric::ROUND;
use super::worker::{Measurement, Worker};
use super::workload::Workload;
use crate::compare::Bench;
use crate::compare::results::Figure;
use clap::ValueEnum;
use spill_lab::output;
use spillway::units::Time;
use spillway::{Context, Error, Result};
use std::process::Command;

const TARGET: f64 = 400.0;
const RAMP_ROUNDS: usize = 900;
const ROUNDS: usize = 400;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Counted {
    Deep,
    Credit,
    Echo,
}

impl Counted {
    /// Runs `spill-bench count` under callgrind.
    pub(in crate::compare) fn figure(self, bench: &Bench) -> Result<Figure> {
        let value = self.to_possible_value().expect("no variant is skipped");
        let profile = bench.scratch.path().join("callgrind.out");
        let packets = output(
            Command::new("valgrind")
                .args(["--quiet", "--tool=callgrind", "--toggle-collect=*counted_steps*"])
                .arg(format!("--callgrind-out-file={}", profile.display()))
                .arg(&bench.program)
                .args(["count", value.get_name()]),
        )?;
        let profile = std::fs::read_to_string(profile).context("callgrind left no profile")?;
        let total = profile.lines().find_map(|line| line.strip_prefix("totals:"));
        let number = |text: &str| text.trim().parse::<f64>().ok().filter(|it| *it > 0.0);
        let (total, packets) = total.and_then(number).zip(number(&packets)).ok_or_else(|| {
            Error::new("callgrind counted nothing").fix("run a spill-bench that is not stripped")
        })?;
        let name = format!("instructions-{}", value.get_name());
        Ok(Figure::new(name, total / packets, "a packet").at_most(TARGET))
    }

    /// Runs the workload, and prints how many packets left in the steps that callgrind counts.
    pub fn run(self) -> Result<()> {
        let workload = match self {
            Self::Deep => Workload::DEEP,
            Self::Credit => Workload::CREDIT,
            Self::Echo => Workload::ECHO,
        };
        let workload = Workload { is_cold: false, ..workload };
        let mut config = workload.config();
        config.seed = 1;
        let mut worker = workload.build_workers(config)?.remove(0);
        worker.virtual_time = Some(Time::ZERO);
        // Callgrind is slow, so this only fills the queues and lets their controllers ramp up.
        for _ in 0..workload.depth / ROUND + RAMP_ROUNDS {
            worker.round(Worker::steps);
        }
        println!("{}", (0..ROUNDS).map(|_| worker.round(counted_steps).packets).sum::<u64>());
        worker.check()
    }
}

/// Callgrind counts only within this function, which it finds by name.
#[inline(never)]
fn counted_steps(worker: &mut Worker, frames: usize) -> Measurement {
    std::hint::black_box(worker.steps(frames))
}
