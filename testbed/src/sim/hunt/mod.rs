//! Implements `spill-lab hunt`, which searches for broken invariants and for the cases in which
//! nodes do worst.
//!
//! The search has three phases. It tries random cases. It then climbs: it makes small changes to
//! the worst case, and keeps those that make it worse. Last it shrinks: it simplifies that case for
//! as long as the case stays nearly as bad.

mod genome;
mod report;

use crate::model::plan::Plan;
use crate::model::scenario::{Overrides, Scenario};
use crate::report::Meter;
use crate::sim;
use clap::{Args, ValueEnum};
use genome::{Dice, GENES, Genome, Mode};
use rayon::prelude::*;
use report::Report;
use serde::Serialize;
use spillway::document::Document;
use spillway::units::Span;
use spillway::{Context, Error, Result};
use std::cmp::Ordering;
use std::fs;
use std::path::PathBuf;

/// How many changes are tried at each step of a climb.
const NEIGHBOURS: usize = 8;
/// A simpler case must keep this share of the slowdown.
const KEPT: f64 = 0.95;
/// The modes that are tried when `--mode` is not given. A seed gives the same case only while this
/// list is unchanged, so echo mode is not in it. Echo mode reuses the seeds of steered mode.
const IN_TURN: [Mode; 5] =
    [Mode::Credit, Mode::PerFlow, Mode::Steered, Mode::Bounce, Mode::BounceGoBackN];

#[derive(Args)]
pub(crate) struct Flags {
    /// How many seeds to draw random cases from
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    seeds: u32,
    /// The first case's seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Try only this mode; may be repeated
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Leave out cuts, stalls and nodes that are too small, to test only the drain controllers
    #[arg(long)]
    no_faults: bool,
    /// How long a steered node stalls before it loses its routes [default: 300ms]
    #[arg(long, value_name = "TIME")]
    withdraw_after: Option<Span>,
    /// The variant to compare `spill` with. The worst case is the slowest relative to this variant
    #[arg(long, value_name = "VARIANT", default_value = "drop")]
    against: Rival,
    /// How many rounds of small changes to try, to make the worst random case worse
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=10_000))]
    climb: u32,
    /// Write the worst case here, as a scenario
    #[arg(long, value_name = "FILE", default_value = "worst.toml")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Flags {
    /// Lists each seed with the mode to try it in. Seeds are assigned to the modes round-robin.
    fn cases(&self) -> Vec<(u64, Mode)> {
        let modes = if self.mode.is_empty() { &IN_TURN[..] } else { &self.mode };
        let seeds = u64::from(self.seed)..u64::from(self.seed) + u64::from(self.seeds);
        let cases = seeds.map(|seed| (seed, modes[seed as usize % modes.len()]));
        let steered = cases.clone().filter(|it| self.mode.is_empty() && it.1 == Mode::Steered);
        cases.chain(steered.map(|(seed, _)| (seed, Mode::Echo))).collect()
    }
}

/// The variant that `spill` is compared with.
#[derive(Debug, Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Rival {
    Drop,
    Ideal,
}

/// A case, and how it went.
#[derive(Clone)]
struct Outcome {
    genome: Genome,
    /// The seed of the random case that this one is, or was derived from.
    seed: u64,
    /// The time of the slowest long-haul flow under `drop`, `spill` and `ideal`. A flow that did
    /// not finish counts as the time limit.
    times_ms: [f64; 3],
    violations: Vec<String>,
}

impl Outcome {
    fn of(genome: Genome, seed: u64) -> Result<Self> {
        let scenario = Scenario::read(Document::new(&format!("seed {seed}"), &genome.scenario()))?;
        let mut outcome = Self { genome, seed, times_ms: [0.0; 3], violations: Vec::new() };
        for (variant, time) in
            scenario.variants(&Overrides::default(), &[])?.iter().zip(&mut outcome.times_ms)
        {
            let settings = &variant.settings;
            let trial = sim::run(&Plan { is_simulated: true, ..Plan::new(variant) }, &|_| {});
            let trial = trial.map_err(|error| error.within(format!("seed {seed}")))?;
            *time = trial.figures.fct_ms.unwrap_or(settings.time_limit.0.as_secs_f64() * 1e3);
            outcome
                .violations
                .extend(trial.violations.iter().map(|it| format!("{}: {it}", settings.name)));
        }
        Ok(outcome)
    }

    /// The time under `spill`, as a multiple of the baseline's time.
    fn gap(&self, rival: Rival) -> f64 {
        let [drop, spill, ideal] = self.times_ms;
        spill / if let Rival::Drop = rival { drop } else { ideal }
    }

    /// How bad the case is. A broken invariant is worse than any slowdown.
    fn badness(&self, rival: Rival) -> f64 {
        if self.violations.is_empty() { self.gap(rival) } else { f64::INFINITY }
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let cannot_write = || format!("cannot write {}", flags.out.display());
    // Open the file first, so that a bad path fails before the search and not after it.
    fs::create_dir_all(flags.out.parent().unwrap_or(&flags.out)).context(cannot_write())?;
    fs::File::options().append(true).create(true).open(&flags.out).context(cannot_write())?;

    let cases = flags.cases();
    let meter = Meter::new(cases.len() + flags.climb as usize + GENES);
    let try_case = |(seed, mode)| {
        let genome = Genome::random(mode, !flags.no_faults, &mut Dice(seed, 0));
        let genome = Genome { withdraw_after: flags.withdraw_after, ..genome };
        meter.piece("random cases", |_| Outcome::of(genome, seed))
    };
    let outcomes: Vec<_> = cases.into_par_iter().map(try_case).collect::<Result<_>>()?;
    let worst =
        outcomes.iter().max_by(|a, b| compare(flags, a, b)).expect("there is a seed").clone();
    let worst = shrink(flags, climb(flags, worst, &meter)?, &meter)?;
    drop(meter);

    let report = Report::new(flags, &outcomes, &worst);
    fs::write(&flags.out, format!("# {}\n{}", report.worst, worst.genome.scenario()))
        .context(cannot_write())?;
    spillway::report(&report, flags.json)?;
    match worst.violations.first() {
        Some(violation) => Err(Error::new(format!("an invariant is broken under {violation}"))
            .fix(format!("see it again with `spill-lab sim {}`", flags.out.display()))),
        None => Ok(()),
    }
}

fn compare(flags: &Flags, a: &Outcome, b: &Outcome) -> Ordering {
    a.badness(flags.against).total_cmp(&b.badness(flags.against))
}

/// Makes a case worse. Each step tries a few random mutations, and keeps the worst case so far.
fn climb(flags: &Flags, mut worst: Outcome, meter: &Meter) -> Result<Outcome> {
    let mut dice = Dice(worst.seed, GENES as u64);
    for _ in 0..flags.climb {
        let neighbours = [worst.genome; NEIGHBOURS].map(|mut genome| {
            (0..=dice.below(4)).for_each(|_| genome.genes[dice.below(GENES)] = dice.gene());
            genome
        });
        let try_all = || neighbours.into_par_iter().map(|it| Outcome::of(it, worst.seed)).collect();
        let tried: Result<Vec<_>> = meter.piece("climbing", |_| try_all());
        worst = tried?
            .into_iter()
            .fold(worst, |a, b| std::cmp::max_by(a, b, |a, b| compare(flags, a, b)));
    }
    Ok(worst)
}

/// Simplifies a case, by lowering each choice as far as possible while the case stays nearly as
/// bad.
fn shrink(flags: &Flags, mut case: Outcome, meter: &Meter) -> Result<Outcome> {
    let bad_enough = 1.0 + (case.badness(flags.against) - 1.0) * KEPT;
    for gene in 0..GENES {
        meter.piece("shrinking", |_| {
            for value in case.genome.simpler(gene) {
                let mut genome = case.genome;
                genome.genes[gene] = value;
                let simpler = Outcome::of(genome, case.seed)?;
                if simpler.badness(flags.against) >= bad_enough {
                    case = simpler;
                    break;
                }
            }
            Ok::<_, Error>(())
        })?;
    }
    Ok(case)
}
