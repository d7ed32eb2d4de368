//! Presents the findings of `spill-lab hunt` as JSON and as text.

use super::case_spec::Mode;
use super::{Baseline, Flags, HARMLESS_MS, HARMLESS_RATIO, Outcome};
use crate::report::Table;
use clap::ValueEnum;
use serde::Serialize;
use std::fmt;

/// How many seeds with a broken invariant are listed, and how many harmed ones the text lists.
const LISTED: usize = 20;

/// What `spill-lab hunt --json` prints.
#[derive(Serialize)]
pub(super) struct Report {
    /// The version of this format.
    version: u32,
    /// The number of seeds.
    seeds: u32,
    /// The results in each mode.
    modes: Vec<Summary>,
    /// The first 20 cases that broke an invariant.
    broken: Vec<Case>,
    /// Every case in which `drop` loses nothing and nodes do harm, the worst first.
    harmed: Vec<Case>,
    /// The case with the worst gap.
    pub worst: Case,
    /// The path of `--out`.
    file: String,
}

/// Summarises the random cases of one mode. Each array has the median, the 90th percentile and the
/// worst of the slowdowns, over the seeds in which a packet passed a node.
#[derive(Serialize)]
struct Summary {
    /// The mode.
    mode: Mode,
    /// The seeds that ran in it.
    seeds: usize,
    /// Those that broke an invariant.
    broken: usize,
    /// The seeds in which no packet passed a node.
    unused: usize,
    /// Those in which `drop` loses nothing.
    lossless: usize,
    /// Those of them in which nodes do harm.
    harmed: usize,
    /// The median, the 90th percentile and the worst of the gaps against `ideal`, over the seeds
    /// that used a node.
    against_ideal: Option<[f64; 3]>,
    /// The same against `drop`.
    against_drop: Option<[f64; 3]>,
    /// The seed of the worst slowdown against `ideal`.
    worst_seed: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Case {
    /// The case's seed.
    seed: u64,
    /// Its mode.
    mode: Mode,
    /// The variant that `gap` compares with.
    against: Baseline,
    /// The time with nodes, divided by that variant's.
    gap: f64,
    /// The time with no nodes.
    drop_ms: f64,
    /// The time with nodes.
    spill_ms: f64,
    /// The time with unlimited buffers.
    ideal_ms: f64,
    /// The packets lost with nodes.
    spill_lost: u64,
    /// The invariants that it broke.
    violations: Vec<String>,
}

impl Report {
    pub fn new(flags: &Flags, outcomes: &[Outcome], worst: &Outcome) -> Self {
        let case = |outcome: &Outcome| {
            let (Outcome { spec, seed, violations, .. }, against) =
                (outcome.clone(), flags.against);
            let [drop_ms, spill_ms, ideal_ms] = outcome.times_ms;
            Case {
                seed,
                mode: spec.mode,
                against,
                gap: outcome.slowdown(against),
                drop_ms,
                spill_ms,
                ideal_ms,
                spill_lost: outcome.lost[1],
                violations,
            }
        };
        let mut harmed = Vec::from_iter(outcomes.iter().filter(|it| it.is_harmed()).map(case));
        harmed.sort_by(|a, b| (b.spill_ms / b.drop_ms).total_cmp(&(a.spill_ms / a.drop_ms)));
        Self {
            version: 1,
            harmed,
            seeds: flags.seeds,
            modes: Mode::value_variants()
                .iter()
                .filter_map(|&mode| Summary::new(mode, outcomes))
                .collect(),
            broken: outcomes
                .iter()
                .filter(|it| !it.violations.is_empty())
                .take(LISTED)
                .map(case)
                .collect(),
            worst: case(worst),
            file: flags.out.display().to_string(),
        }
    }
}

impl Summary {
    fn new(mode: Mode, outcomes: &[Outcome]) -> Option<Self> {
        let own = Vec::from_iter(outcomes.iter().filter(|it| it.spec.mode == mode));
        let used = || own.iter().filter(|it| it.uses_nodes);
        let slowdowns = |baseline| {
            let mut slowdowns = Vec::from_iter(used().map(|it| it.slowdown(baseline)));
            slowdowns.sort_by(f64::total_cmp);
            let last = slowdowns.len().checked_sub(1)?;
            Some([50, 90, 100].map(|percent| slowdowns[(last * percent).div_ceil(100)]))
        };
        let count = |applies: fn(&Outcome) -> bool| own.iter().filter(|it| applies(it)).count();
        let gap = |outcome: &Outcome| outcome.slowdown(Baseline::Ideal);
        (!own.is_empty()).then(|| Self {
            mode,
            seeds: own.len(),
            broken: count(|it| !it.violations.is_empty()),
            unused: count(|it| !it.uses_nodes),
            lossless: count(|it| it.lost[0] == 0),
            harmed: count(Outcome::is_harmed),
            against_ideal: slowdowns(Baseline::Ideal),
            against_drop: slowdowns(Baseline::Drop),
            worst_seed: used().max_by(|a, b| gap(a).total_cmp(&gap(b))).map(|it| it.seed),
        })
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let counts = [self.seeds, self.broken, self.unused, self.lossless, self.harmed];
        let ratios = |all: Option<[f64; 3]>| [0, 1, 2].map(|i| Some(format!("{:.2}", all?[i])));
        let seed = self.worst_seed.map(|it| it.to_string());
        let ratios =
            ratios(self.against_ideal).into_iter().chain([seed]).chain(ratios(self.against_drop));
        let counts = [name(self.mode)].into_iter().chain(counts.map(|it| it.to_string()));
        counts.chain(ratios.map(|cell| cell.unwrap_or("-".into())))
    }
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, gap, drop_ms, spill_ms, ideal_ms, spill_lost, .. } = self;
        write!(f, "From seed {seed}, in mode {}: ", name(self.mode))?;
        match self.violations.is_empty() {
            true => write!(
                f,
                "spill takes {gap:.2} times as long as {} (spill {spill_ms} ms, drop {drop_ms}, ideal {ideal_ms}), and loses {spill_lost} packets.",
                name(self.against)
            ),
            false => write!(f, "{}.", self.violations.join("; ")),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = [
            "mode",
            "seeds",
            "broken",
            "unused",
            "lossless",
            "harmed",
            "÷ ideal: median",
            "p90",
            "worst",
            "its seed",
            "÷ drop: median",
            "p90",
            "worst",
        ];
        let mut table = Table::new(1, headings);
        self.modes.iter().for_each(|summary| table.add(summary.cells()));
        writeln!(f, "The slowest long-haul flow under spill, in random cases:\n\n{table}")?;
        writeln!(
            f,
            "unused: no packet passed a node, so the ratios leave the seed out.\n\
             lossless: drop loses nothing.\n\
             harmed: drop loses nothing, but spill loses packets, or takes over {HARMLESS_RATIO} times as long plus {HARMLESS_MS} ms.\n"
        )?;
        if !self.harmed.is_empty() {
            let count = self.harmed.len();
            writeln!(
                f,
                "Harmed seeds: {count}. --json lists all, and --print SEED shows one's scenario."
            )?;
            self.harmed.iter().take(LISTED).try_for_each(|case| writeln!(f, "{case}"))?;
            writeln!(f)?;
        }
        self.broken.iter().try_for_each(|case| writeln!(f, "{case}"))?;
        writeln!(
            f,
            "The worst case, after climbing and shrinking, is in {}.\n{}",
            self.file, self.worst
        )
    }
}
