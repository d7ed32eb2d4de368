//! Simulates remedies seed by seed, and compares each with the baseline under the same seeds.

use super::remedy::Remedy;
use crate::model::plan::Plan;
use crate::model::scenario::Variant;
use crate::model::trial::{Figures, Trial};
use crate::report::Progress;
use crate::report::verdict::gain_percent;
use crate::sim;
use spillway::Result;
use std::collections::BTreeMap;

/// A change must shorten the median time by this many percent to be worth making.
pub(super) const LEAST_GAIN: f64 = 3.0;
/// It must also shorten the time under every seed, by this many percent.
const LEAST_GAIN_IN_EACH: f64 = 1.0;
/// A time counts as equal to another if it is at most this many times as long.
const TOLERANCE: f64 = 1.02;
/// A remedy that makes other flows take more than this many times as long only moves the delay.
const MOST_HARM: f64 = 1.1;

/// A remedy, and its runs so far.
pub(super) struct Attempt {
    pub remedy: Remedy,
    pub variant: Variant,
    /// Indexed by the seed's number among the variant's seeds.
    pub trials: BTreeMap<u32, Trial>,
}

/// Runs each of `attempts` under those of `seeds` that it has not had yet.
pub(super) fn simulate(attempts: &mut [Attempt], seeds: &[u32], bar: &Progress) -> Result<()> {
    let all = (0..attempts.len()).flat_map(|i| seeds.iter().map(move |&seed| (i, seed)));
    let jobs = Vec::from_iter(all.filter(|(i, seed)| !attempts[*i].trials.contains_key(seed)));
    let trials = sim::in_parallel(attempts.iter().map(|it| &it.variant), &jobs, |&(i, repeat)| {
        let plan = Plan { repeat, ..attempts[i].plan() };
        let nodes = Some(plan.servers()).filter(|it| *it > 0).map(|it| format!(" with {it} nodes"));
        let (name, seed) = (&plan.settings.name, plan.run_seed());
        bar.step(format!("{name}{}, seed {seed}", nodes.unwrap_or_default()));
        sim::run(&plan, &|_| {})
    })?;
    for ((i, seed), trial) in jobs.into_iter().zip(trials) {
        attempts[i].trials.insert(seed, trial);
    }
    Ok(())
}

/// Whether `time` is shorter than `other`, or longer by too little to matter.
pub(super) fn is_as_fast(time: f64, other: f64) -> bool {
    time <= TOLERANCE * other
}

impl Attempt {
    pub fn new(remedy: Remedy, variant: Variant) -> Self {
        Self { remedy, variant, trials: BTreeMap::new() }
    }

    pub fn plan(&self) -> Plan<'_> {
        Plan { is_simulated: true, ..Plan::new(&self.variant) }
    }

    /// The time in ms under one seed. A run that did not finish took for ever.
    pub fn time_in(&self, seed: u32) -> f64 {
        self.trials[&seed].figures.time_ms().unwrap_or(f64::INFINITY)
    }

    /// The seed with the median time, or of two middle ones the slower.
    pub fn typical_seed(&self) -> u32 {
        let mut seeds = Vec::from_iter(self.trials.keys().copied());
        seeds.sort_by(|a, b| self.time_in(*a).total_cmp(&self.time_in(*b)));
        seeds[seeds.len() / 2]
    }

    /// The median time in ms.
    pub fn time(&self) -> f64 {
        self.time_in(self.typical_seed())
    }

    /// The lowest and the highest gain under one seed, in percent, among the seeds in which both
    /// this and `baseline` finished.
    pub fn gain_range(&self, baseline: &Self) -> Option<[f64; 2]> {
        let gains = self.trials.iter().filter_map(|(seed, own)| {
            gain_percent(baseline.trials[seed].figures.time_ms(), own.figures.time_ms())
        });
        Some([gains.clone().reduce(f64::min)?, gains.reduce(f64::max)?])
    }

    /// Whether the runs so far allow it to be advised.
    pub fn is_worthwhile(&self, baseline: &Self) -> bool {
        gains(LEAST_GAIN, self.time(), baseline.time()) && self.ruled_out(baseline).is_none()
    }

    /// Why it cannot be advised, however good its median is.
    pub fn ruled_out(&self, baseline: &Self) -> Option<String> {
        let fails = |seed: &&u32| {
            !gains(LEAST_GAIN_IN_EACH, self.time_in(**seed), baseline.time_in(**seed))
        };
        let (failures, seeds) = (self.trials.keys().filter(fails).count(), self.trials.len());
        let harm = self.harm(baseline);
        if self.time().is_infinite() {
            let is_stopped = baseline.time().is_finite();
            Some(if is_stopped { "over twice as slow" } else { "does not finish" }.into())
        } else if self.trials.values().any(|it| !it.violations.is_empty()) {
            Some("its simulation broke an invariant".into())
        } else if !self.plan().requirement().switch_exists {
            Some("no such hardware switch".into())
        } else if harm > MOST_HARM {
            Some(format!("other flows take {:.0}% longer", 100.0 * (harm - 1.0)))
        } else {
            let is_fickle = failures > 0 && seeds > 1 && self.remedy != Remedy::Nothing;
            is_fickle.then(|| format!("no gain in {failures} of {seeds} seeds"))
        }
    }

    /// How many times as long the local flows or the bystanders take as in `baseline`.
    fn harm(&self, baseline: &Self) -> f64 {
        let others = |of: &Self| {
            let figures = self.trials.keys().map(|seed| of.trials[seed].figures.clone());
            let median = Figures::median(&Vec::from_iter(figures));
            // An iteration already includes the time of the local traffic.
            [median.local_fct_ms.filter(|_| median.iteration_ms.is_none()), median.bystander_fct_ms]
        };
        let pairs = others(self).into_iter().zip(others(baseline));
        pairs.filter_map(|(own, before)| Some(own? / before?)).fold(0.0, f64::max)
    }
}

/// Whether `time` is at least `percent` shorter than `baseline`.
fn gains(percent: f64, time: f64, baseline: f64) -> bool {
    time.is_finite() && time <= baseline * (1.0 - percent / 100.0)
}
