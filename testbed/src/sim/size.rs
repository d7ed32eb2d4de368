//! Implements `spill-lab size`, which finds the fewest nodes, and then the least memory, with which
//! a scenario loses nothing.

use crate::model::plan::Plan;
use crate::model::scenario::{
    self, Changes, Edit, Feedback, Kind, MAX_PORTS, Scenario, Settings, Variant,
};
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
    /// The nodes at each switch that has any in the scenario. If it is 0, no node is needed, and
    /// the fields below are empty except for `time_ms`.
    nodes_per_switch: u64,
    nodes: usize,
    lost_with_one_fewer: u64,
    least_pool_bytes: u64,
    margin_percent: u64,
    pool_bytes: u64,
    /// The most that all nodes together hold, with the recommended nodes and pool.
    peak_held_bytes: u64,
    time_ms: Option<f64>,
    node_config: String,
}

/// Simulates one variant with different numbers of nodes and pool sizes.
struct Search<'a> {
    flags: &'a Flags,
    scenario: Scenario,
    variant: String,
    progress: Progress,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let scenario = flags.changes.load(&flags.scenario)?;
    scenario.check_has_traffic()?;
    let variants = scenario.variants(&flags.changes.overrides(), flags.variant.as_slice())?;
    let has_nodes = |variant: &&Variant| Plan::new(variant).all(Kind::Node).count() > 0;
    let variant =
        variants.iter().find(has_nodes).map(|it| it.settings.name.clone()).ok_or_else(|| {
            let has_any = scenario.devices().any(|(_, kind)| kind == Kind::Node);
            Error::new("there is no node to size").fix(match has_any {
                true => "name a variant that does not have `use_nodes = false`",
                false => "link one to each switch that is to have some",
            })
        })?;
    let sizing = Search { flags, scenario, variant, progress: Progress::open_ended() }.run()?;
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
        if is_clean(&last_failure) {
            return Ok(Sizing { time_ms: last_failure.figures.time_ms(), ..sizing });
        }
        let (mut peak, most) = (0, self.room_for_nodes()?);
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
            return Err(explain_failure(
                most,
                &Plan::new(&self.with(most, AMPLE_MIB)?),
                &last_failure,
            ));
        };

        let variant = self.with(nodes, AMPLE_MIB)?;
        let plan = Plan::new(&variant);
        sizing.nodes = plan.all(Kind::Node).count();
        let guess = ((peak / sizing.nodes as u64) >> 20).max(1);
        let least_mib =
            smallest_sufficient(guess, AMPLE_MIB, |mib| Ok(is_clean(&self.worst(nodes, mib)?)))?
                .unwrap_or(AMPLE_MIB);
        // More memory nearly always loses less, but not always, so the recommended size is
        // simulated too.
        let mut mib = (least_mib * (100 + self.flags.margin)).div_ceil(100);
        let mut trial = self.worst(nodes, mib)?;
        while !is_clean(&trial) && mib < AMPLE_MIB {
            mib = (mib + mib.div_ceil(8)).min(AMPLE_MIB);
            trial = self.worst(nodes, mib)?;
        }
        Ok(Sizing {
            nodes_per_switch: nodes,
            lost_with_one_fewer: last_failure.figures.lost,
            least_pool_bytes: least_mib << 20,
            margin_percent: 100 * mib / least_mib - 100,
            pool_bytes: mib << 20,
            peak_held_bytes: trial.figures.peak_held_bytes,
            time_ms: trial.figures.time_ms(),
            node_config: node_config(&plan, mib),
            ..sizing
        })
    }

    /// The most nodes per switch for which every switch that has nodes has enough ports.
    fn room_for_nodes(&self) -> Result<u64> {
        let variant = self.with(1, AMPLE_MIB)?;
        let plan = Plan::new(&variant);
        let devices = &plan.topology.devices;
        let room = |node: usize| MAX_PORTS + 1 - devices[devices[node].ports[0].peer].ports.len();
        Ok(plan.all(Kind::Node).map(|node| room(node) as u64).fold(MAX_NODES, u64::min))
    }

    fn with(&self, nodes: u64, mib: u64) -> Result<Variant> {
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

fn is_clean(trial: &Trial) -> bool {
    trial.figures.lost == 0 && trial.figures.unfinished == 0
}

/// Finds the smallest number from 1 to `most` for which `is_enough` is true, to within 1/32. It
/// doubles from `guess`, and then bisects. The last number that fails is also the highest that
/// fails, which the caller relies on.
fn smallest_sufficient(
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
    if let Some((cause, fix)) = plan.direct_traffic().pop() {
        return error(cause).fix(fix);
    }
    let mode = plan.settings.mode();
    let reason = trial.lost_by_reason.iter().max_by_key(|(_, count)| **count);
    let (cause, fix) = match reason
        .map(|(reason, count)| (format!("{count} packets are lost to {reason}"), reason.as_str()))
    {
        None => ("flows do not finish".into(), "raise `time_limit`"),
        Some((cause, "node_expired")) => (cause, "raise `max_hold`, and `ack_timeout` with it"),
        Some((cause, "switch_buffer_full")) if mode == Feedback::Echo => (
            cause,
            "lower `window` until it fits the queue, and link a node to a switch on their way",
        ),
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

/// The config file that gives a real node the flags of the simulated ones.
fn node_config(plan: &Plan<'_>, mib: u64) -> String {
    let Settings { max_hold, shed, window, .. } = plan.settings;
    let mode = plan.settings.mode();
    let node = plan.all(Kind::Node).next().expect("there are nodes");
    let rate = plan.line_rate(node);
    let lines = [
        Some("version = 1".into()),
        Some(format!("pool = \"{mib}MiB\"")),
        Some(format!("rate = \"{}Mbit\"", rate.bps() as f64 / 1e6)),
        Some(format!("feedback = \"{}\"", mode)),
        Some(format!("max_hold = \"{}ms\"", max_hold.0.as_micros() as f64 / 1e3)),
        plan.worker_rate(node)
            .filter(|_| mode == Feedback::Credit)
            .map(|rate| format!("worker_rate = \"{}Mbit\"", rate.bps().div_ceil(1_000_000))),
        plan.settings.node_ecn().map(|thresholds| format!("ecn = \"{thresholds}\"")),
        (!shed).then(|| "no_shed = true".into()),
        (mode == Feedback::Echo).then(|| format!("# Nodes that share a receiver must divide this between them.\nwindow = \"{}KB\"", window.0 as f64 / 1e3)),
        (mode == Feedback::Steered).then(|| "# The switch's key for mirrored marks. Add a prefix_rate for each host.\nmark_tunnel = 1".into()),
    ];
    lines.into_iter().flatten().map(|line| line + "\n").collect()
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
        if *nodes == 0 {
            return write!(f, "# `{variant}` of {scenario:?} loses nothing without a node.");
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
