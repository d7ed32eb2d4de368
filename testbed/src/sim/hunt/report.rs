//! Presents the findings of `spill-lab hunt` as JSON and as text.

use super::case_spec::Mode;
use super::{Baseline, Flags, Outcome};
use crate::report::Table;
use clap::ValueEnum;
use serde::Serialize;
use std::fmt;

/// How many seeds with a broken invariant are listed.
const LISTED: usize = 20;

#[derive(Serialize)]
pub(super) struct Report {
    version: u32,
    seeds: u32,
    modes: Vec<Summary>,
    broken: Vec<Case>,
    pub worst: Case,
    file: String,
}

/// Summarises the random cases of one mode. Each array has the median, the 90th percentile and the
/// worst of the slowdowns.
#[derive(Serialize)]
struct Summary {
    mode: Mode,
    seeds: usize,
    broken: usize,
    against_ideal: [f64; 3],
    against_drop: [f64; 3],
}

#[derive(Serialize)]
pub(super) struct Case {
    seed: u64,
    mode: Mode,
    against: Baseline,
    gap: f64,
    drop_ms: f64,
    spill_ms: f64,
    ideal_ms: f64,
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
                violations,
            }
        };
        Self {
            version: 1,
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
        let last = own.len().checked_sub(1)?;
        let slowdowns = |baseline| {
            let mut slowdowns = Vec::from_iter(own.iter().map(|it| it.slowdown(baseline)));
            slowdowns.sort_by(f64::total_cmp);
            [50, 90, 100].map(|percent| slowdowns[(last * percent).div_ceil(100)])
        };
        let broken = own.iter().filter(|it| !it.violations.is_empty()).count();
        Some(Self {
            mode,
            seeds: own.len(),
            broken,
            against_ideal: slowdowns(Baseline::Ideal),
            against_drop: slowdowns(Baseline::Drop),
        })
    }
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, gap, drop_ms, spill_ms, ideal_ms, .. } = self;
        write!(f, "From seed {seed}, in mode {}: ", name(self.mode))?;
        match self.violations.is_empty() {
            true => write!(
                f,
                "spill takes {gap:.2} times as long as {} (spill {spill_ms} ms, drop {drop_ms}, ideal {ideal_ms}).",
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
            "÷ ideal: median",
            "p90",
            "worst",
            "÷ drop: median",
            "p90",
            "worst",
        ];
        let mut table = Table::new(1, headings);
        for Summary { mode, seeds, broken, against_ideal, against_drop } in &self.modes {
            let slowdowns = against_ideal.iter().chain(against_drop).map(|gap| format!("{gap:.2}"));
            table.add(
                [name(*mode), seeds.to_string(), broken.to_string()].into_iter().chain(slowdowns),
            );
        }
        writeln!(f, "The slowest long-haul flow under spill, in random cases:\n\n{table}")?;
        self.broken.iter().try_for_each(|case| writeln!(f, "{case}"))?;
        writeln!(
            f,
            "The worst case, after climbing and shrinking, is in {}.\n{}",
            self.file, self.worst
        )
    }
}
