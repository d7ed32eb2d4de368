//! Implements `spill-lab size`, which finds the fewest nodes, and then the least memory, with which
//! a scenario loses nothing. It recommends no nodes that would make the scenario slower.

use crate::model::plan::{Plan, Requirement};
use crate::model::scenario::{self, Changes, Edit, Feedback, Kind, Scenario, Variant};
use crate::model::trial::Trial;
use crate::report::Progress;
use crate::sim;
use clap::Args;
use rayon::prelude::*;
use serde::Serialize;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::fmt;
use std::path::PathBuf;

const MAX_NODES: u64 = 64;
/// The pool size used while searching for the number of nodes, so that memory is not the limit.
const AMPLE_MIB: u64 = 16 << 10;

#[derive(Args)]
pub(crate) struct Flags {
    #[arg(help = scenario::source_help())]
    scenario: PathBuf,
    /// The variant to size [default: the first that uses the nodes]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// How much memory to add to the smallest pool that loses nothing
    #[arg(long, value_name = "PERCENT", default_value_t = 25, value_parser = percent)]
    margin: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: Changes,
}

fn percent(text: &str) -> Result<u64> {
    let number = text.trim().trim_end_matches('%').trim().parse().ok();
    number
        .filter(|it| *it <= 1000)
        .ok_or_else(|| Error::new("that is no margin").fix("give a whole number from 0 to 1000"))
}

#[derive(Default, Serialize)]
struct Sizing {
    version: u32,
    scenario: String,
    variant: String,
    /// The nodes at each switch that has any in the scenario. If it is 0, nodes are not needed
    /// or do harm, and the fields below are empty except for the times.
    nodes_per_switch: u64,
    nodes: usize,
    lost_with_one_fewer: u64,
    least_pool_bytes: u64,
    margin_percent: u64,
    pool_bytes: u64,
    /// The most that all nodes together hold, with the recommended nodes and pool.
    peak_held_bytes: u64,
    time_ms: Option<f64>,
    /// The time with no nodes.
    baseline_ms: Option<f64>,
    /// The time with nodes that lose nothing, if that is longer than the baseline.
    slower_ms: Option<f64>,
    node_config: String,
    /// What the figures rest on that a user may not have.
    caveats: Vec<String>,
}

/// Simulates one variant with different numbers of nodes and pool sizes.
struct Search<'a> {
    flags: &'a Flags,
    scenario: Scenario,
    variant: String,
    /// The ports of each node.
    ports: u64,
    progress: Progress,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let scenario = flags.changes.load(&flags.scenario)?;
    scenario.check_has_traffic()?;
    let variants = scenario.variants(&flags.changes.overrides(), flags.variant.as_slice())?;
    let has_nodes = |variant: &&Variant| Plan::new(variant).all(Kind::Node).count() > 0;
    let Variant { settings, .. } = variants.iter().find(has_nodes).ok_or_else(|| {
        let has_any = scenario.devices().any(|(_, kind)| kind == Kind::Node);
        Error::new("there is no node to size").fix(match has_any {
            true => "name a variant that does not have `use_nodes = false`",
            false => "link one to each switch that is to have some",
        })
    })?;
    let (variant, ports) = (settings.name.clone(), settings.node_ports.into());
    let sizing =
        Search { flags, scenario, variant, ports, progress: Progress::open_ended() }.run()?;
    spillway::report(&sizing, flags.json)
}

impl Search<'_> {
    fn run(self) -> Result<Sizing> {
        let mut sizing = Sizing {
            version: 1,
            scenario: self.flags.scenario.display().to_string(),
            variant: self.variant.clone(),
            ..Sizing::default()
        };
        let mut last_failure = self.worst(0, AMPLE_MIB)?;
        let baseline_ms = last_failure.figures.time_ms();
        (sizing.time_ms, sizing.baseline_ms) = (baseline_ms, baseline_ms);
        if is_clean(&last_failure) {
            return Ok(sizing);
        }
        let is_slower =
            |trial: &Trial| baseline_ms.is_some() && trial.figures.time_ms() > baseline_ms;
        let most = MAX_NODES.min(Plan::new(&self.with(1, AMPLE_MIB)?).room_for_nodes() as u64);
        let mut peak = 0;
        let nodes = smallest_sufficient(1, most, |nodes| {
            let trial = self.worst(nodes, AMPLE_MIB)?;
            let is_enough = is_clean(&trial);
            if is_enough {
                peak = trial.figures.peak_held_bytes
            } else {
                last_failure = trial
            }
            Ok(is_enough)
        })?;
        let Some(nodes) = nodes else {
            let variant = self.with(most, AMPLE_MIB)?;
            let error = explain_failure(most, &Plan::new(&variant), &last_failure);
            let [without, with] = [baseline_ms, last_failure.figures.time_ms()].map(took);
            return Err(error.within(format!("it {without} without nodes, and {with} with them")));
        };

        let servers = Plan::new(&self.with(nodes, AMPLE_MIB)?).servers();
        let guess = ((peak / servers as u64) >> 20).max(1);
        let least_mib =
            smallest_sufficient(guess, AMPLE_MIB, |mib| Ok(is_clean(&self.worst(nodes, mib)?)))?
                .map_or(AMPLE_MIB, |mib| mib.max(self.ports));
        // More memory nearly always loses less, but not always, so the recommended size is
        // simulated too.
        let mut mib = (least_mib * (100 + self.flags.margin)).div_ceil(100);
        let mut trial = self.worst(nodes, mib)?;
        while !is_clean(&trial) && mib < AMPLE_MIB {
            mib = (mib + mib.div_ceil(8)).min(AMPLE_MIB);
            trial = self.worst(nodes, mib)?;
        }
        if is_slower(&trial) {
            return Ok(Sizing { slower_ms: trial.figures.time_ms(), ..sizing });
        }
        let variant = self.with(nodes, mib)?;
        let plan = Plan::new(&variant);
        Ok(Sizing {
            nodes_per_switch: nodes,
            nodes: servers,
            caveats: caveats(&plan),
            lost_with_one_fewer: last_failure.figures.lost,
            least_pool_bytes: least_mib << 20,
            margin_percent: 100 * mib / least_mib - 100,
            pool_bytes: mib << 20,
            peak_held_bytes: trial.figures.peak_held_bytes,
            time_ms: trial.figures.time_ms(),
            node_config: plan.node_config(plan.busiest_node().expect("there are nodes")),
            ..sizing
        })
    }

    fn with(&self, nodes: u64, mib: u64) -> Result<Variant> {
        // Each port needs the smallest pool.
        let mib = mib.max(self.ports);
        let edits = [
            Edit::new("nodes_per_switch", nodes.max(1)),
            Edit::new("use_nodes", nodes > 0),
            Edit::new("node_pool", format!("{mib}MiB")),
        ];
        let scenario = self.scenario.edited(&edits)?;
        let mut variants = scenario
            .variants(&self.flags.changes.overrides(), std::slice::from_ref(&self.variant))?;
        Ok(variants.remove(0))
    }

    /// Runs once for each seed, and returns the run that loses the most.
    fn worst(&self, nodes: u64, mib: u64) -> Result<Trial> {
        self.progress.step(format!("nodes a switch: {nodes}, of {mib} MiB"));
        let variant = self.with(nodes, mib)?;
        let run =
            |repeat| sim::run(&Plan { is_simulated: true, repeat, ..Plan::new(&variant) }, &|_| {});
        let trials: Vec<_> = (0..u32::from(variant.settings.seeds))
            .into_par_iter()
            .map(run)
            .collect::<Result<_>>()?;
        if let Some(broken) =
            trials.iter().filter(|it| is_clean(it)).find_map(|it| it.violations.first())
        {
            return Err(Error::new(format!(
                "an invariant is broken, so no size can be trusted: {broken}"
            ))
            .fix("report it, with the scenario"));
        }
        Ok(trials
            .into_iter()
            .max_by_key(|it| (it.figures.unfinished, it.figures.lost))
            .expect("there is a seed"))
    }
}

fn caveats(plan: &Plan<'_>) -> Vec<String> {
    let Requirement { needs, switch_exists } = plan.requirement();
    let switch = needs.filter(|_| !switch_exists);
    let switch = switch.map(|needs| format!("It needs {needs}. We know of no such hardware."));
    let cost = plan.settings.span_of("node_cost").is_none().then(|| {
        format!(
            "A packet takes {:?} here, with no driver. Set `node_cost` to your server's time.",
            plan.settings.node_cost.0
        )
    });
    switch.into_iter().chain(cost).collect()
}

fn took(ms: Option<f64>) -> String {
    ms.map_or("does not finish".into(), |ms| format!("takes {ms} ms"))
}

fn is_clean(trial: &Trial) -> bool {
    trial.figures.lost == 0 && trial.figures.unfinished == 0
}

/// Finds the smallest number from 1 to `most` for which `is_enough` is true, to within 1/32. It
/// doubles from `guess`, and then bisects. The last number that fails is also the highest that
/// fails, which the caller relies on.
pub(super) fn smallest_sufficient(
    guess: u64,
    most: u64,
    mut is_enough: impl FnMut(u64) -> Result<bool>,
) -> Result<Option<u64>> {
    let (mut too_few, mut enough) = (0, guess.min(most));
    while !is_enough(enough)? {
        if enough == most {
            return Ok(None);
        }
        (too_few, enough) = (enough, most.min(2 * enough));
    }
    while enough - too_few > (enough / 32).max(1) {
        let middle = too_few.midpoint(enough);
        *if is_enough(middle)? { &mut enough } else { &mut too_few } = middle;
    }
    Ok(Some(enough))
}

/// Explains why even `nodes` nodes per switch lose packets, and what to change.
fn explain_failure(nodes: u64, plan: &Plan<'_>, trial: &Trial) -> Error {
    let error = |cause| Error::new(format!("even with {nodes} nodes a switch, {cause}"));
    if let Some((cause, fix)) = trial.direct.last().cloned() {
        return error(cause).fix(fix);
    }
    let mode = plan.settings.feedback;
    let reason = trial.lost_by_reason.iter().max_by_key(|(_, count)| **count);
    let (cause, fix) = match reason
        .map(|(reason, count)| (format!("{count} packets are lost to {reason}"), reason.as_str()))
    {
        None => ("flows do not finish".into(), "raise `time_limit`"),
        Some((cause, "node_expired")) => (cause, "raise `max_hold`, and `ack_timeout` with it"),
        Some((cause, "switch_buffer_full")) if mode == Feedback::Echo => {
            (cause, "link a node to a switch on their way, before the queue that drops them")
        }
        Some((cause, "switch_buffer_full")) => (
            cause,
            "link a node to the switch that drops them, and deflect their class; the node must be \
             near, and carry a whole flow",
        ),
        Some((cause, "switch_node_link_full" | "node_rx_ring_full")) => {
            (cause, "one flow keeps to one node: give that a faster link, or a lower `node_cost`")
        }
        Some((cause, _)) => (cause, "nodes cannot prevent that; `spill-lab sim` shows more"),
    };
    error(cause).fix(fix)
}

impl fmt::Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            scenario,
            variant,
            nodes_per_switch,
            nodes,
            lost_with_one_fewer,
            margin_percent,
            ..
        } = self;
        let without = took(self.baseline_ms);
        if let Some(slower) = self.slower_ms {
            writeln!(
                f,
                "# Do not deploy `{variant}` of {scenario:?}. Without nodes it {without}."
            )?;
            return write!(
                f,
                "# With nodes that lose nothing it is slower, and takes {slower} ms."
            );
        }
        if *nodes == 0 {
            return write!(
                f,
                "# `{variant}` of {scenario:?} loses nothing without a node, and {without}."
            );
        }
        let [least, pool, peak] =
            [self.least_pool_bytes, self.pool_bytes, self.peak_held_bytes].map(ByteCount);
        writeln!(f, "# `{variant}` of {scenario:?} loses nothing in simulation with:")?;
        writeln!(
            f,
            "#   nodes   {nodes_per_switch} a switch, {nodes} in all. With one fewer it loses {lost_with_one_fewer} packets."
        )?;
        writeln!(
            f,
            "#   memory  {pool} a node: the least that will do is {least}, so the margin is {margin_percent}%."
        )?;
        writeln!(
            f,
            "# It then takes {} ms, and all nodes together hold at most {peak}.",
            self.time_ms.unwrap_or(0.0)
        )?;
        writeln!(f, "# Without nodes it {without}.")?;
        self.caveats.iter().try_for_each(|caveat| writeln!(f, "# {caveat}"))?;
        f.write_str(&self.node_config)
    }
}

#[cfg(test)]
mod tests {
    use super::smallest_sufficient;

    #[test]
    fn the_search_finds_the_smallest_sufficient_number_from_any_guess_or_none() {
        for (guess, needed) in [(1, 1), (1, 7), (40, 3), (5, 50)] {
            assert_eq!(smallest_sufficient(guess, 50, |it| Ok(it >= needed)), Ok(Some(needed)));
        }
        assert_eq!(smallest_sufficient(1, 50, |it| Ok(it > 50)), Ok(None));
    }
}
