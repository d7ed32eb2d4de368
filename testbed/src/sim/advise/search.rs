//! Finds the cheapest remedy that gains about as much as any.
//!
//! The baseline runs under every seed. Each remedy then runs under the baseline's median seed, and
//! only the leader runs under the others. If it fails there, the next one leads.
//!
//! A remedy that cannot win is not run. Nodes are not tried if no long-haul queue overflows after
//! the long haul.

use super::attempt::{self, Attempt, is_as_fast};
use super::losses::Losses;
use super::remedy::{Remedy, RemedyKind};
use super::sizing::Sizing;
use crate::model::plan::Plan;
use crate::model::scenario::{Scenario, Settings, Variant};
use crate::report::Progress;
use crate::report::results::Run;
use crate::report::verdict::gain_percent;
use spillway::Result;
use spillway::units::Span;
use std::time::Duration;

/// A remedy is stopped once it has taken this many times as long as the slowest baseline.
const PATIENCE: u32 = 2;

pub(super) struct Findings {
    /// The baseline is first, and the unlimited buffer last.
    pub outcomes: Vec<Outcome>,
    /// The index of the advised outcome. It is 0, for doing nothing, if none gains enough.
    pub chosen: usize,
    /// The remedies that were not simulated, each with the reason that it could not win.
    pub skipped: Vec<(Remedy, &'static str)>,
    pub losses: Losses,
}

pub(super) struct Outcome {
    pub remedy: Remedy,
    pub variant: Variant,
    pub run: Run,
    pub gain_percent_range: Option<[f64; 2]>,
    pub ruled_out: Option<String>,
}

struct Search<'a> {
    scenario: &'a Scenario,
    base: Settings,
    baseline: Attempt,
    losses: Losses,
    /// The unlimited buffer is last.
    attempts: Vec<Attempt>,
    /// The indexes of the attempts that have run under all seeds.
    confirmed: Vec<usize>,
    /// How the nodes of each remedy that has any can be sized.
    sizings: Vec<Sizing<'a>>,
    skipped: Vec<(Remedy, &'static str)>,
    bar: Progress,
}

/// Considers the remedies of `kinds`, or all if that is empty.
pub(super) fn search(
    scenario: &Scenario,
    base: Settings,
    kinds: &[RemedyKind],
) -> Result<Findings> {
    let mut search = Search::from_baseline(scenario, base)?;
    let mut remedies = Remedy::all(&search.baseline.variant.scenario, &search.base);
    remedies.retain(|remedy| kinds.is_empty() || kinds.iter().any(|kind| remedy.is_of(*kind)));
    for remedy in search.screen(remedies)? {
        search.screen_nodes(remedy)?;
        search.confirm_leader()?;
    }
    search.confirm_leader()?;
    Ok(search.into_findings())
}

impl<'a> Search<'a> {
    fn from_baseline(scenario: &'a Scenario, mut base: Settings) -> Result<Self> {
        let (bar, variant) =
            (Progress::open_ended(), scenario.variant(Remedy::Nothing.apply(&base))?);
        let mut baseline = [Attempt::new(Remedy::Nothing, variant)];
        attempt::simulate(&mut baseline, &Vec::from_iter(0..base.seeds.into()), &bar)?;
        let [baseline] = baseline;
        let times = baseline.trials.values().map(|it| it.series.step * it.series.len as u32);
        let limit = PATIENCE * times.max().unwrap_or_default() + Duration::from_millis(1);
        base.time_limit = Span(limit.min(base.time_limit.0));
        let (losses, (attempts, confirmed, sizings, skipped)) =
            (Losses::of(&baseline), Default::default());
        Ok(Self { scenario, base, baseline, losses, attempts, confirmed, sizings, skipped, bar })
    }

    /// Runs each remedy that could win under the baseline's median seed, except for those with
    /// nodes, which it returns.
    fn screen(&mut self, remedies: Vec<Remedy>) -> Result<Vec<Remedy>> {
        let mut with_nodes = Vec::new();
        for remedy in remedies.into_iter().chain([Remedy::Ideal]) {
            match (self.losses.rules_out(remedy), remedy) {
                (Some(reason), _) => self.skipped.push((remedy, reason)),
                (None, Remedy::Nodes(_)) => with_nodes.push(remedy),
                (None, _) => {
                    let variant = self.scenario.variant(remedy.apply(&self.base))?;
                    self.attempts.push(Attempt::new(remedy, variant));
                }
            }
        }
        attempt::simulate(&mut self.attempts, &[self.baseline.typical_seed()], &self.bar)?;
        Ok(with_nodes)
    }

    /// The first place that suits nodes is always tried, so that the user sees what they would gain.
    fn screen_nodes(&mut self, remedy: Remedy) -> Result<()> {
        let ideal = self.attempts.len() - 1;
        let is_ideal = |i: usize| is_as_fast(self.attempts[i].time(), self.attempts[ideal].time());
        if !self.sizings.is_empty() && self.leader().is_some_and(is_ideal) {
            self.skipped.push((remedy, "another is as fast as ideal"));
            return Ok(());
        }
        match Sizing::new(self.scenario, remedy, &self.base, &self.losses) {
            Ok(sizing) => {
                self.attempts.insert(ideal, sizing.screen(&self.baseline, &self.bar)?);
                self.sizings.push(sizing);
            }
            Err(reason) => self.skipped.push((remedy, reason)),
        }
        Ok(())
    }

    /// Runs each leader in turn under all seeds, until one keeps its lead.
    fn confirm_leader(&mut self) -> Result<()> {
        let seeds = Vec::from_iter(self.baseline.trials.keys().copied());
        while let Some(leader) = self.leader().filter(|it| !self.confirmed.contains(it)) {
            let attempt = &mut self.attempts[leader];
            match self.sizings.iter().find(|it| it.remedy == attempt.remedy) {
                Some(sizing) => *attempt = sizing.fit(&self.baseline, &self.bar)?,
                None => attempt::simulate(std::slice::from_mut(attempt), &seeds, &self.bar)?,
            }
            self.confirmed.push(leader);
        }
        Ok(())
    }

    /// Of the remedies that are as fast as any, the first with the fewest nodes. Selective repeat
    /// may mean new NICs in every host, so it leads only if nothing else is worthwhile.
    fn leader(&self) -> Option<usize> {
        let all = self.attempts.iter().enumerate();
        let mut good = Vec::from_iter(all.filter(|(_, it)| it.is_worthwhile(&self.baseline)));
        if good.len() > 1 {
            good.retain(|(_, it)| it.remedy != Remedy::SelectiveRepeat);
        }
        let best = good.iter().map(|(_, it)| it.time()).reduce(f64::min)?;
        good.retain(|(_, it)| is_as_fast(it.time(), best));
        good.into_iter().min_by_key(|(_, it)| it.plan().servers()).map(|(i, _)| i)
    }

    fn into_findings(self) -> Findings {
        let chosen = self.leader();
        let Self { baseline, attempts, skipped, losses, .. } = self;
        let all = Vec::from_iter([baseline].into_iter().chain(attempts));
        let judge = |it: &Attempt| (it.gain_range(&all[0]), it.ruled_out(&all[0]));
        let judgements = Vec::from_iter(all.iter().map(judge));
        let outcome = |(attempt, (gain_percent_range, ruled_out))| {
            let Attempt { remedy, mut variant, trials } = attempt;
            // Its settings then describe the runs that it had.
            let first = trials.keys().next().map_or(0, |seed| *seed as u16);
            variant.settings.seed = variant.settings.seed.saturating_add(first);
            variant.settings.seeds = trials.len() as u16;
            let run = Run::new(&Plan::new(&variant), trials.into_values().collect());
            Outcome { remedy, variant, run, gain_percent_range, ruled_out }
        };
        let mut outcomes = Vec::from_iter(all.into_iter().zip(judgements).map(outcome));
        let before = outcomes[0].run.median.time_ms();
        for Outcome { run, .. } in &mut outcomes {
            run.gain_percent = gain_percent(before, run.median.time_ms());
        }
        Findings { outcomes, chosen: chosen.map_or(0, |it| it + 1), skipped, losses }
    }
}
