//! Chooses among the simulated remedies, and presents the choice as text and as JSON.

use super::configs;
use super::remedy::Remedy;
use super::search::Outcome;
use crate::model::plan::{Plan, Requirement};
use crate::model::scenario::{Kind, Place};
use crate::model::trial::Figures;
use crate::report::results::time;
use crate::report::verdict::gain_percent;
use crate::report::{Table, assumptions};
use serde::Serialize;
use spillway::units::ByteCount;
use std::collections::BTreeMap;
use std::fmt;

/// A change must shorten the time by this many percent to be worth making.
const LEAST_GAIN: f64 = 3.0;
/// A cheaper remedy wins if it gains at most this many percentage points less than the best.
const TOLERANCE: f64 = 2.0;
/// A remedy that makes other flows take more than this many times as long only moves the delay.
const MOST_HARM: f64 = 1.1;
/// The ports that one server is taken to have room for, if the scenario does not say.
const PORTS_PER_SERVER: usize = 4;

#[derive(Serialize)]
pub(super) struct Advice {
    version: u32,
    pub scenario: String,
    pub verdict: String,
    /// The name of the advised option.
    advised: String,
    /// The figure of `sim` that the times are.
    measure: &'static str,
    baseline_ms: Option<f64>,
    best_ms: Option<f64>,
    gain_percent: Option<f64>,
    #[serde(flatten)]
    hardware: Hardware,
    node_config: Option<String>,
    switch_config: Option<String>,
    assumptions: Vec<String>,
    options: Vec<Choice>,
}

#[derive(Serialize)]
struct Choice {
    name: String,
    kind: &'static str,
    time_ms: Option<f64>,
    mean_fct_ms: Option<f64>,
    gain_percent: Option<f64>,
    lost: u64,
    retransmitted: u64,
    #[serde(flatten)]
    hardware: Hardware,
    #[serde(flatten)]
    requirement: Requirement,
    /// Why it cannot be advised, however fast it is.
    ruled_out: Option<String>,
    /// What `--set` takes to simulate it again.
    settings: Vec<String>,
    warnings: Vec<String>,
}

/// What all the nodes together take.
#[derive(Clone, Copy, Default, Serialize)]
struct Hardware {
    servers: usize,
    ports: usize,
    port_gbps: f64,
    cores: usize,
    memory_bytes: u64,
}

/// The index of the cheapest remedy that gains about as much as any. It is 0, for doing nothing,
/// if none gains enough.
pub(super) fn choose(outcomes: &[Outcome]) -> usize {
    let eligible =
        || (1..outcomes.len()).filter(|&i| ruled_out(&outcomes[i], &outcomes[0]).is_none());
    // Where the baseline does not finish, gains count from the slowest remedy that does.
    let time = |i: usize| outcomes[i].run.median.time_ms();
    let Some(from) = time(0).or(eligible().filter_map(time).reduce(f64::max)) else { return 0 };
    let gain = |i: usize| time(i).map_or(0.0, |time| 100.0 * (1.0 - time / from));
    let least = if time(0).is_some() { LEAST_GAIN } else { 0.0 };
    let best = eligible().map(gain).fold(0.0, f64::max);
    let good = || eligible().filter(|&i| gain(i) >= least.max(best - TOLERANCE));
    good().min_by_key(|&i| Hardware::of(&outcomes[i]).ports).unwrap_or(0)
}

/// The index of the fastest remedy that has nodes and could be advised.
pub(super) fn best_with_nodes(outcomes: &[Outcome]) -> Option<usize> {
    let is_eligible = |it: &Outcome| it.run.servers > 0 && ruled_out(it, &outcomes[0]).is_none();
    let key = |&i: &usize| outcomes[i].run.median.time_ms().map(|ms| (ms * 100.0) as u64);
    (0..outcomes.len()).filter(|&i| is_eligible(&outcomes[i])).min_by_key(key)
}

/// The index of the remedy whose fabric and assumptions are shown. It has the baseline's QoS, and
/// nodes if any could be advised.
pub(super) fn described(outcomes: &[Outcome], chosen: usize) -> usize {
    if outcomes[chosen].run.servers > 0 { chosen } else { best_with_nodes(outcomes).unwrap_or(0) }
}

fn ruled_out(Outcome { run, .. }: &Outcome, baseline: &Outcome) -> Option<String> {
    // An iteration already includes the time of the local traffic.
    let others =
        |it: &Figures| [it.local_fct_ms.filter(|_| it.iteration_ms.is_none()), it.bystander_fct_ms];
    let slowdowns = others(&run.median).into_iter().zip(others(&baseline.run.median));
    let harm = slowdowns.filter_map(|(own, before)| Some(own? / before?)).fold(0.0, f64::max);
    if run.median.time_ms().is_none() {
        let is_stopped = baseline.run.median.time_ms().is_some();
        Some(if is_stopped { "over twice as slow" } else { "does not finish" }.into())
    } else if run.warnings.iter().any(|it| it.starts_with("an invariant is broken")) {
        Some("its simulation broke an invariant".into())
    } else if !run.requirement.switch_exists {
        Some("no such hardware switch".into())
    } else {
        (harm > MOST_HARM).then(|| format!("other flows take {:.0}% longer", 100.0 * (harm - 1.0)))
    }
}

impl Hardware {
    fn of(Outcome { variant, .. }: &Outcome) -> Self {
        let (plan, settings) = (Plan::new(variant), &variant.settings);
        let Some(node) = plan.busiest_node() else { return Self::default() };
        let mut by_switch = BTreeMap::<_, usize>::new();
        plan.all(Kind::Node)
            .for_each(|it| *by_switch.entry(plan.own_port(it).peer).or_default() += 1);
        let each =
            settings.span_of("node_ports").map_or(PORTS_PER_SERVER, |_| settings.node_ports.into());
        let ports = by_switch.values().sum();
        Self {
            servers: by_switch.values().map(|ports| ports.div_ceil(each)).sum(),
            ports,
            port_gbps: plan.line_rate(node).bps() as f64 / 1e9,
            cores: ports * settings.workers(),
            memory_bytes: ports as u64 * plan.pool(node).0,
        }
    }
}

impl Advice {
    pub fn new(scenario: &str, outcomes: &[Outcome], chosen: usize) -> Self {
        let choice = |outcome @ Outcome { remedy, variant, run, .. }: &Outcome| Choice {
            name: remedy.name(),
            kind: remedy.kind(),
            time_ms: run.median.time_ms(),
            mean_fct_ms: run.median.mean_fct_ms,
            gain_percent: run.gain_percent,
            lost: run.median.lost,
            retransmitted: run.median.retransmitted,
            hardware: Hardware::of(outcome),
            requirement: run.requirement,
            ruled_out: ruled_out(outcome, &outcomes[0]),
            settings: remedy.changes(&variant.settings),
            warnings: run.warnings.clone(),
        };
        let options = Vec::from_iter(outcomes.iter().map(choice));
        let plan = Plan { is_simulated: true, ..Plan::new(&outcomes[chosen].variant) };
        Self {
            version: 1,
            scenario: scenario.into(),
            verdict: verdict(&outcomes[chosen], &outcomes[0], options[chosen].hardware.servers),
            advised: options[chosen].name.clone(),
            measure: match &outcomes[0].variant.scenario {
                it if it.jobs.is_empty() && it.waits.is_empty() => "fct_ms",
                _ => "iteration_ms",
            },
            baseline_ms: options[0].time_ms,
            best_ms: options[chosen].time_ms,
            gain_percent: options[chosen].gain_percent,
            hardware: options[chosen].hardware,
            node_config: plan.busiest_node().map(|node| plan.node_config(node)),
            switch_config: configs::for_switch(&outcomes[chosen]),
            assumptions: assumptions(&Plan {
                is_simulated: true,
                ..Plan::new(&outcomes[described(outcomes, chosen)].variant)
            }),
            options,
        }
    }

    /// Sentences about the gain, and about the hardware if any is advised.
    pub fn summary(&self) -> Vec<String> {
        let what =
            if self.measure == "fct_ms" { "The slowest long-haul flow" } else { "The iteration" };
        let gain = match (time(self.baseline_ms), time(self.best_ms), self.gain_percent) {
            (Some(before), _, Some(0.0)) => Some(format!("{what} takes {before} ms.")),
            (Some(before), Some(after), Some(gain)) => Some(format!(
                "{what} then takes {after} ms in place of {before} ms, a gain of {gain}%."
            )),
            (None, Some(after), _) => {
                Some(format!("{what} then takes {after} ms. As it is, it does not finish."))
            }
            _ => None,
        };
        let Hardware { servers, ports, port_gbps, cores, memory_bytes } = self.hardware;
        let hardware = (servers > 0).then(|| {
            format!(
                "Servers: {servers}. Ports of {port_gbps} Gbit/s: {ports}. Cores for workers: {cores}. Memory for pools: {}.",
                ByteCount(memory_bytes)
            )
        });
        [gain, hardware, self.faster_at_a_price(), self.better_on_average()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Names a weight that gains more than the advised option, and was ruled out for its harm.
    fn faster_at_a_price(&self) -> Option<String> {
        let weights = self.options.iter().filter(|it| it.kind == "qos");
        let harmful =
            weights.filter_map(|it| Some((it.gain_percent?, &it.name, it.ruled_out.as_ref()?)));
        let (gain, name, harm) = harmful.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (gain > self.gain_percent? + LEAST_GAIN)
            .then(|| format!("`{name}` gains {gain}% with no server, but {harm}."))
    }

    /// Where flows are independent, names an option that does clearly better for the average flow.
    fn better_on_average(&self) -> Option<String> {
        let own = self.options.iter().find(|it| it.name == self.advised)?.mean_fct_ms?;
        let eligible = self.options.iter().filter(|it| it.ruled_out.is_none());
        let (mean, name) = eligible
            .filter_map(|it| Some((it.mean_fct_ms?, &it.name)))
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        let gain = gain_percent(Some(own), Some(mean))
            .filter(|it| *it >= LEAST_GAIN && self.measure == "fct_ms")?;
        Some(format!(
            "For the average long-haul flow, `{name}` is {gain}% faster than `{}`.",
            self.advised
        ))
    }

    pub fn table(&self) -> Table {
        let headings =
            ["option", "ruled out", "ms", "gain %", "lost", "servers", "ports", "cores", "memory"];
        let mut table = Table::new(2, headings);
        for option in &self.options {
            let Hardware { servers, ports, cores, memory_bytes, .. } = option.hardware;
            let hardware = [servers, ports, cores].map(|it| it.to_string());
            let hardware = hardware.into_iter().chain([ByteCount(memory_bytes).to_string()]);
            let cells = [
                Some(option.name.clone()),
                option.ruled_out.clone(),
                time(option.time_ms),
                option.gain_percent.map(|it| format!("{it:.1}")),
                Some(option.lost.to_string()),
            ];
            let cells = cells.into_iter().chain(hardware.map(|it| (servers > 0).then_some(it)));
            table.add(cells.map(|cell| cell.unwrap_or("-".into())));
        }
        table
    }

    /// The configs that the advice needs, each with its heading.
    pub fn configs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("The busiest node's config", &self.node_config),
            ("The switch's config", &self.switch_config),
        ]
        .into_iter()
        .filter_map(|(heading, config)| Some((heading, config.as_deref()?)))
    }
}

fn verdict(chosen: &Outcome, baseline: &Outcome, servers: usize) -> String {
    match chosen.remedy {
        Remedy::Weight(weight) => {
            format!("Do not deploy; give the long-haul class a weight of {weight}%.")
        }
        Remedy::Trim => "Do not deploy; have the switches trim, if they and your NICs can.".into(),
        Remedy::Nodes(mode, place) => {
            let plural = if servers == 1 { "" } else { "s" };
            let at = match &chosen.variant.settings.node_place {
                Some(Place::Switches(names)) if names.len() <= 4 => names.join(" and "),
                Some(Place::Switches(names)) => format!("{} of the {}", names.len(), place.name()),
                _ => format!("the {}", place.name()),
            };
            format!("Deploy {servers} server{plural} at {at}, in {mode} mode.")
        }
        _ if baseline.run.median.time_ms().is_none() => {
            "Do not deploy; the traffic does not finish within its `time_limit`, whatever the remedy.".into()
        }
        _ if baseline.run.median.lost == 0 => "Do not deploy; the switches drop nothing.".into(),
        _ => format!("Do not deploy; nothing that today's switches can do gains {LEAST_GAIN}%."),
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.verdict)?;
        self.summary().iter().try_for_each(|line| writeln!(f, "{line}"))?;
        writeln!(f, "\n{}\nThis is a simulation, which assumes:", self.table())?;
        self.assumptions.iter().try_for_each(|it| writeln!(f, "- {it}"))?;
        let advised = self.options.iter().filter(|it| it.name == self.advised);
        advised.flat_map(|it| &it.warnings).try_for_each(|it| writeln!(f, "warning: {it}"))?;
        self.configs().try_for_each(|(heading, text)| write!(f, "\n{heading}:\n\n{text}"))
    }
}
