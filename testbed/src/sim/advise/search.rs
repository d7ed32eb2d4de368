//! Sizes the nodes of each remedy, and simulates it.

use super::remedy::Remedy;
use crate::model::plan::Plan;
use crate::model::scenario::{Feedback, Place, Scenario, Settings, Variant};
use crate::report::ParallelProgress;
use crate::report::results::Run;
use crate::report::verdict::gain_percent;
use crate::sim::{self, size::smallest_sufficient};
use spillway::Result;
use spillway::units::{ByteCount, Span};
use std::time::Duration;

/// A remedy is stopped once it has taken this many times as long as the baseline.
const PATIENCE: u32 = 2;
/// The pool of each port while its backlog is being measured.
const AMPLE_POOL: u64 = 4 << 30;
/// The pool for each byte of backlog: see `docs/sizing.md`.
const POOL_FACTOR: u64 = 4;
const LEAST_POOL: u64 = 64 << 20;

pub(super) struct Search<'a> {
    pub scenario: &'a Scenario,
    pub base: Settings,
}

pub(super) struct Outcome {
    pub remedy: Remedy,
    pub variant: Variant,
    pub run: Run,
    /// The most bytes that one port of a node held.
    backlog: u64,
}

impl Search<'_> {
    /// Returns the outcome of each remedy. The baseline is first, and the unlimited buffer last.
    pub fn run(mut self) -> Result<Vec<Outcome>> {
        let nothing = self.scenario.variant(Remedy::Nothing.apply(&self.base))?;
        let remedies = Remedy::all(&nothing.scenario, &self.base);
        let mut candidates = Vec::new();
        for &remedy in &remedies {
            candidates.extend(self.candidate(remedy)?.map(|it| (remedy, it)));
        }
        let with_nodes = remedies.iter().filter(|it| matches!(it, Remedy::Nodes(..))).count();
        let progress = ParallelProgress::new(1 + candidates.len() + with_nodes);
        let mut outcomes = self.simulate(&[(Remedy::Nothing, nothing.settings)], &progress)?;
        let (baseline, series) = (outcomes[0].run.median.time_ms(), &outcomes[0].run.series);
        let limit = PATIENCE * series.step * series.len as u32 + Duration::from_millis(1);
        self.base.time_limit = Span(limit.min(self.base.time_limit.0));
        candidates.iter_mut().for_each(|(_, settings)| settings.time_limit = self.base.time_limit);

        outcomes.extend(self.simulate(&candidates, &progress)?);
        self.fit_pools(&mut outcomes, &progress)?;
        for Outcome { run, .. } in &mut outcomes {
            run.gain_percent = gain_percent(baseline, run.median.time_ms());
        }
        Ok(outcomes)
    }

    /// The settings to try for `remedy`, if the scenario allows it.
    fn candidate(&self, remedy: Remedy) -> Result<Option<Settings>> {
        let mut settings = remedy.apply(&self.base);
        let Remedy::Nodes(..) = remedy else { return Ok(Some(settings)) };
        settings.node_pool = Some(ByteCount(AMPLE_POOL * u64::from(settings.node_ports)));
        // Nodes that are deflected to may get as much as those that are steered through.
        let mut steered = settings.clone();
        steered.feedback = Feedback::Echo;
        steered.unlimited_buffer = true;
        // A switch with no port to spare cannot have nodes.
        let Ok(with_one) = self.scenario.variant(steered.clone()) else { return Ok(None) };
        let plan = Plan::new(&with_one);
        settings.node_place = loaded_switches(&plan).or(settings.node_place);
        steered.node_place.clone_from(&settings.node_place);
        settings.nodes_per_switch =
            Some(self.fewest_nodes(&steered, plan.room_for_nodes().min(100))?);
        // The scenario's other settings may rule the mode out, as a tunnel with no key does.
        Ok(self.scenario.variant(settings).ok().map(|it| it.settings))
    }

    /// The fewest nodes for each switch that carry as many receivers as `most` nodes do.
    fn fewest_nodes(&self, settings: &Settings, most: usize) -> Result<usize> {
        let left_out = |nodes| {
            let mut settings = settings.clone();
            settings.nodes_per_switch = Some(nodes);
            Ok(Plan::new(&self.scenario.variant(settings)?).receivers_left_out())
        };
        // So many nodes may be more devices than a simulation takes.
        let least = left_out(most).unwrap_or(0);
        let is_enough = |nodes| left_out(nodes as usize).map(|it| it <= least);
        Ok(smallest_sufficient(1, most as u64, is_enough)?.map_or(most, |nodes| nodes as usize))
    }

    /// Gives each remedy with nodes the pool that its backlog needs. Those that gain anything are
    /// simulated again with that pool, since it also sets the nodes' ECN thresholds.
    fn fit_pools(&self, outcomes: &mut [Outcome], progress: &ParallelProgress) -> Result<()> {
        let (baseline, mut again) = (outcomes[0].run.median.time_ms(), Vec::new());
        for outcome in outcomes.iter_mut().filter(|it| it.run.servers > 0) {
            let settings = &mut outcome.variant.settings;
            let pool = (POOL_FACTOR * outcome.backlog).max(LEAST_POOL).next_multiple_of(1 << 20);
            settings.node_pool = Some(ByteCount(pool * u64::from(settings.node_ports)));
            match outcome.run.median.time_ms() {
                Some(time) if baseline.is_none_or(|it| time < it) => {
                    again.push((outcome.remedy, settings.clone()));
                }
                _ => progress.run_job(&settings.name, |_| {}),
            }
        }
        for checked in self.simulate(&again, progress)? {
            if let Some(outcome) = outcomes.iter_mut().find(|it| it.remedy == checked.remedy) {
                *outcome = checked;
            }
        }
        Ok(())
    }

    fn simulate(&self, all: &[(Remedy, Settings)], bar: &ParallelProgress) -> Result<Vec<Outcome>> {
        let variant = |settings: &Settings| self.scenario.variant(settings.clone());
        let like = variant(&self.base)?;
        sim::in_parallel([&like].into_iter(), all, |(remedy, settings)| {
            let (variant, seeds) = (variant(settings)?, u32::from(settings.seeds));
            let trials = bar.run_job(&settings.name, |progress| {
                let run = |repeat| {
                    let plan = Plan { is_simulated: true, repeat, ..Plan::new(&variant) };
                    sim::run(&plan, &|done| progress((f64::from(repeat) + done) / f64::from(seeds)))
                };
                (0..seeds).map(run).collect::<Result<Vec<_>>>()
            })?;
            let plan = Plan::new(&variant);
            let packets = trials.iter().map(|it| it.peak_held_by_one).max().unwrap_or(0);
            let (backlog, run) = (packets * plan.frame_len() as u64, Run::new(&plan, trials));
            Ok(Outcome { remedy: *remedy, variant, run, backlog })
        })
    }
}

/// The switches whose nodes would have data to carry, if only some of them would.
fn loaded_switches(plan: &Plan<'_>) -> Option<Place> {
    let loaded = plan.policies.iter().filter(|(_, policy)| policy.has_load());
    let names =
        Vec::from_iter(loaded.map(|(&switch, _)| plan.topology.devices[switch].name.clone()));
    (1..plan.servers()).contains(&names.len()).then_some(Place::Switches(names))
}
