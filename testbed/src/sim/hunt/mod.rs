//! Implements `spill-lab hunt`, which searches for broken invariants and for the cases in which
//! nodes do worst.
//!
//! The search has three phases. It tries random cases. It then climbs: it makes small changes to
//! the worst case, and keeps those that make it worse. Last it shrinks: it simplifies that case for
//! as long as the case stays nearly as bad.

mod case_spec;
mod choices;
mod fabric;
mod report;
mod traffic;

use crate::model::plan::Plan;
use crate::model::scenario::{Overrides, Scenario};
use crate::report::ParallelProgress;
use crate::sim;
use case_spec::{CaseSpec, Mode};
use choices::{CHOICES, Rng};
use clap::{Args, ValueEnum};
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
const KEPT_SLOWDOWN: f64 = 0.95;
/// Where `drop` loses nothing, nodes may take this many times as long, plus `HARMLESS_MS`.
const HARMLESS_RATIO: f64 = 1.05;
const HARMLESS_MS: f64 = 1.0;
/// The modes that are tried when `--mode` is not given. A seed gives the same case only while this
/// list is unchanged.
const DEFAULT_MODES: [Mode; 5] =
    [Mode::Credit, Mode::PerFlow, Mode::Echo, Mode::Bounce, Mode::BounceGoBackN];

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
    /// Leave out cuts, stalls, limits on ping and nodes that are too small, to test only the drain controllers
    #[arg(long)]
    no_faults: bool,
    /// How long a node in echo mode stalls before it loses its routes [default: 300ms]
    #[arg(long, value_name = "TIME")]
    withdraw_after: Option<Span>,
    /// The variant to compare `spill` with. The worst case is the slowest relative to this variant
    #[arg(long, value_name = "VARIANT", default_value = "drop")]
    against: Baseline,
    /// How many rounds of small changes to try, to make the worst random case worse
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=10_000))]
    climb: u32,
    /// Write the worst case here, as a scenario
    #[arg(long, value_name = "FILE", default_value = "worst.toml")]
    out: PathBuf,
    /// Print the scenario of this seed, and run nothing. Give the same --mode and --no-faults as in
    /// the search
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seed", "seeds", "json", "out"])]
    print: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Flags {
    /// The random case of `seed`. Seeds are assigned to the modes round-robin.
    fn case(&self, seed: u64) -> CaseSpec {
        let modes = if self.mode.is_empty() { &DEFAULT_MODES[..] } else { &self.mode };
        let mode = modes[seed as usize % modes.len()];
        let spec = CaseSpec::random(mode, !self.no_faults, &mut Rng(seed, 0));
        CaseSpec { withdraw_after: self.withdraw_after, ..spec }
    }
}

/// The variant that `spill` is compared with.
#[derive(Debug, Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Baseline {
    Drop,
    Ideal,
}

/// A case, and how it went.
#[derive(Clone)]
struct Outcome {
    spec: CaseSpec,
    /// The seed of the random case that this one is, or was derived from.
    seed: u64,
    /// The time of the slowest long-haul flow under `drop`, `spill` and `ideal`. A flow that did
    /// not finish counts as the time limit.
    times_ms: [f64; 3],
    /// The packets lost under the same three variants.
    lost: [u64; 3],
    /// Whether any packet passed a node.
    uses_nodes: bool,
    violations: Vec<String>,
}

impl Outcome {
    fn of(spec: CaseSpec, seed: u64) -> Result<Self> {
        let scenario = Scenario::read(Document::new(&format!("seed {seed}"), &spec.scenario()))?;
        let (times_ms, lost, uses_nodes, violations) = Default::default();
        let mut outcome = Self { spec, seed, times_ms, lost, uses_nodes, violations };
        for (i, variant) in scenario.variants(&Overrides::default(), &[])?.iter().enumerate() {
            let settings = &variant.settings;
            let trial = sim::run(&Plan { is_simulated: true, ..Plan::new(variant) }, &|_| {});
            let trial = trial.map_err(|error| error.within(format!("seed {seed}")))?;
            outcome.lost[i] = trial.figures.lost;
            outcome.uses_nodes |= trial.figures.deflected > 0;
            outcome.times_ms[i] =
                trial.figures.fct_ms.unwrap_or(settings.time_limit.0.as_secs_f64() * 1e3);
            outcome
                .violations
                .extend(trial.violations.iter().map(|it| format!("{}: {it}", settings.name)));
        }
        Ok(outcome)
    }

    /// The time under `spill`, as a multiple of the baseline's time.
    fn slowdown(&self, baseline: Baseline) -> f64 {
        let [drop, spill, ideal] = self.times_ms;
        spill / if let Baseline::Drop = baseline { drop } else { ideal }
    }

    /// Whether `drop` loses nothing, and nodes lose packets or take clearly longer.
    fn is_harmed(&self) -> bool {
        let ([drop, spill, _], [lost_by_drop, lost, _]) = (self.times_ms, self.lost);
        lost_by_drop == 0 && (lost > 0 || spill > HARMLESS_RATIO * drop + HARMLESS_MS)
    }

    /// How bad the case is. A broken invariant is worse than any slowdown, and idle nodes cause none.
    fn severity(&self, baseline: Baseline) -> f64 {
        match (self.violations.is_empty(), self.uses_nodes) {
            (false, _) => f64::INFINITY,
            (true, true) => self.slowdown(baseline),
            (true, false) => 0.0,
        }
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if let Some(seed) = flags.print {
        return spillway::report(&flags.case(seed.into()).scenario().trim_end(), false);
    }
    let cannot_write = || format!("cannot write {}", flags.out.display());
    // Open the file first, so that a bad path fails before the search and not after it.
    fs::create_dir_all(flags.out.parent().unwrap_or(&flags.out)).context(cannot_write())?;
    fs::File::options().append(true).create(true).open(&flags.out).context(cannot_write())?;

    let seeds = u64::from(flags.seed)..u64::from(flags.seed) + u64::from(flags.seeds);
    let progress = ParallelProgress::new((flags.seeds + flags.climb) as usize + CHOICES);
    let try_case = |seed| progress.run_job("random cases", |_| Outcome::of(flags.case(seed), seed));
    let outcomes: Vec<_> = seeds.into_par_iter().map(try_case).collect::<Result<_>>()?;
    let worst =
        outcomes.iter().max_by(|a, b| compare(flags, a, b)).expect("there is a seed").clone();
    let worst = shrink(flags, climb(flags, worst, &progress)?, &progress)?;
    drop(progress);

    let report = Report::new(flags, &outcomes, &worst);
    fs::write(&flags.out, format!("# {}\n{}", report.worst, worst.spec.scenario()))
        .context(cannot_write())?;
    spillway::report(&report, flags.json)?;
    match worst.violations.first() {
        Some(violation) => Err(Error::new(format!("an invariant is broken under {violation}"))
            .fix(format!("see it again with `spill-lab sim {}`", flags.out.display()))),
        None => Ok(()),
    }
}

fn compare(flags: &Flags, a: &Outcome, b: &Outcome) -> Ordering {
    a.severity(flags.against).total_cmp(&b.severity(flags.against))
}

/// Makes a case worse. Each step tries a few random mutations, and keeps the worst case so far.
fn climb(flags: &Flags, mut worst: Outcome, progress: &ParallelProgress) -> Result<Outcome> {
    let mut rng = Rng(worst.seed, CHOICES as u64);
    for _ in 0..flags.climb {
        let neighbours = [worst.spec; NEIGHBOURS].map(|mut spec| {
            (0..=rng.below(4)).for_each(|_| spec.choices[rng.below(CHOICES)] = rng.choice());
            spec
        });
        let try_all = || neighbours.into_par_iter().map(|it| Outcome::of(it, worst.seed)).collect();
        let tried: Result<Vec<_>> = progress.run_job("climbing", |_| try_all());
        worst = tried?
            .into_iter()
            .fold(worst, |a, b| std::cmp::max_by(a, b, |a, b| compare(flags, a, b)));
    }
    Ok(worst)
}

/// Simplifies a case, by lowering each choice as far as possible while the case stays nearly as
/// bad.
fn shrink(flags: &Flags, mut case: Outcome, progress: &ParallelProgress) -> Result<Outcome> {
    let bad_enough = 1.0 + (case.severity(flags.against) - 1.0) * KEPT_SLOWDOWN;
    for choice in 0..CHOICES {
        progress.run_job("shrinking", |_| {
            for value in case.spec.simpler(choice) {
                let mut spec = case.spec;
                spec.choices[choice] = value;
                let simpler = Outcome::of(spec, case.seed)?;
                if simpler.severity(flags.against) >= bad_enough {
                    case = simpler;
                    break;
                }
            }
            Ok::<_, Error>(())
        })?;
    }
    Ok(case)
}
