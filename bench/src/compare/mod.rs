//! Implements `spill-bench compare`, which measures Spillway beside other programs, called its
//! peers. `docs/results.md` gives the method.

mod catalogue;
mod cost;
mod engine;
mod frames;
mod memif;
mod peers;
mod results;
mod wire;

pub(crate) use engine::instructions::Counted;
pub(crate) use memif::Role;

use crate::parse;
use catalogue::Benchmark;
use clap::Args;
use clap::builder::PossibleValuesParser;
use peers::Peer;
use results::Results;
use spill_lab::Progress;
use spillway::host::{allowed_cores, pin_thread};
use spillway::{Context, Error, Result};
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only these benchmarks
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(catalogue::ALL.map(|it| it.name)))]
    only: Vec<String>,
    /// How many pairs of runs to make, each with one run of Spillway and one of its peer
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=100))]
    pairs: u16,
    /// The length of each run, in seconds or with a unit
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse::seconds)]
    duration: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The settings that all benchmarks share.
struct Bench {
    /// The core of the traffic producer, and the core of the program that is measured.
    cores: [usize; 2],
    pairs: usize,
    length: Duration,
    /// The path of this executable.
    program: PathBuf,
    scratch: TempDir,
}

impl Bench {
    /// Measures Spillway and its peer alternately, and returns each pair of rates. The peer uses
    /// whichever of `settings` did best in a pilot run.
    fn pairs<S: Copy>(
        &self,
        ours: impl Fn() -> Result<f64>,
        settings: &[S],
        peer: impl Fn(S) -> Result<f64>,
    ) -> Result<Vec<[f64; 2]>> {
        let mut best = (0.0, settings[0]);
        for &setting in settings.iter().filter(|_| settings.len() > 1) {
            best = std::cmp::max_by(best, (peer(setting)?, setting), |a, b| a.0.total_cmp(&b.0));
        }
        // Each goes first in every other pair, so that a drift of the machine favours neither.
        let pair = |number| match number % 2 {
            0 => Ok([ours()?, peer(best.1)?]),
            _ => peer(best.1).and_then(|theirs| Ok([ours()?, theirs])),
        };
        (0..self.pairs).map(pair).collect()
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let Some(&cores) = allowed_cores().last_chunk() else {
        return Err(Error::new("the comparison needs two cores")
            .fix("allow it two, as with `taskset -c 2,3`"));
    };
    if !(0.01..=60.0).contains(&flags.duration.as_secs_f64()) {
        return Err(Error::new("that --duration is out of range").fix("give from 10ms to 60s"));
    }
    spill_lab::leave_host_network_as_root("the comparison")?;
    if cfg!(debug_assertions) {
        eprintln!("note: this is a debug build, so the figures mean little; build with --release");
    }
    let mut results = Results { version: 1, pairs: flags.pairs.into(), ..Results::default() };
    let benchmarks = runnable(flags, &mut results.missing)?;
    let program = spill_lab::this_program()?;
    let scratch = TempDir::with_prefix("spill-bench-").context("cannot make a directory")?;
    let bench = Bench { cores, pairs: results.pairs, length: flags.duration, program, scratch };
    pin_thread(cores[0])?;

    let (progress, mut failures) = (Progress::new(benchmarks.len()), Vec::new());
    for benchmark in benchmarks {
        progress.step(benchmark.name);
        // A benchmark that fails must not discard the results of the others.
        let outcome = benchmark.run(&bench, &mut results);
        failures.extend(outcome.err().map(|error| error.within(benchmark.name).to_string()));
    }
    drop(progress);
    spillway::report(&results, flags.json)?;
    if failures.is_empty() { Ok(()) } else { Err(Error::new(failures.join("\n"))) }
}

/// The benchmarks that are wanted and whose peers are installed.
fn runnable(flags: &Flags, missing: &mut Vec<String>) -> Result<Vec<&'static Benchmark>> {
    let mut wanted = Vec::from_iter(
        catalogue::ALL
            .iter()
            .filter(|it| flags.only.is_empty() || flags.only.iter().any(|name| name == it.name)),
    );
    if let Err(error) = spillway::port::dpdk::check_linked()
        && wanted.iter().any(|it| it.needs_dpdk())
    {
        wanted.retain(|it| !it.needs_dpdk());
        let (cause, fix) = (error.cause(), error.remedy().unwrap_or_default());
        missing.push(format!("{cause}, so those benchmarks are left out: {fix}"));
    }
    for peer in [Peer::Testpmd, Peer::Mempool, Peer::Scheduler, Peer::Tcpreplay, Peer::Valgrind] {
        if wanted.iter().any(|it| it.peer() == Some(peer))
            && let Some(command) = peer.missing()
        {
            wanted.retain(|it| it.peer() != Some(peer));
            missing.push(format!(
                "{} is missing, so its benchmarks are left out: {command}",
                peer.name()
            ));
        }
    }
    match wanted.is_empty() {
        true => Err(Error::new(missing.join("\n"))),
        false => {
            missing.iter().for_each(|text| eprintln!("note: {text}"));
            Ok(wanted)
        }
    }
}
