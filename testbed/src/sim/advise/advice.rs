//! Presents the findings of a search as text and as JSON.

use super::attempt::LEAST_GAIN;
use super::hardware::Hardware;
use super::losses::LossPlace;
use super::remedy::Remedy;
use super::search::{Findings, Outcome};
use super::{Flags, configs};
use crate::model::plan::{Plan, Requirement};
use crate::model::scenario::{Captured, Kind, Place, Settings};
use crate::report::results::time;
use crate::report::verdict::gain_percent;
use crate::report::{Table, assumptions};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// A simulation has reproduced a capture's loss if it resends at least this share as much.
const REPRODUCED: f64 = 0.1;

/// What `spill-lab advise --json` prints.
#[derive(Serialize)]
pub(super) struct Advice {
    /// The version of this format, which is 1.
    version: u32,
    /// The scenario's name or path.
    pub scenario: String,
    /// The advice in one sentence.
    pub verdict: String,
    /// The sentences that follow the verdict.
    pub summary: Vec<String>,
    /// The name of the advised option.
    advised: String,
    /// The figure of `sim` that the times are: `iteration_ms` or `fct_ms`.
    measure: &'static str,
    /// How many seeds the baseline and the advised option ran under.
    seeds: u16,
    /// The median time with no remedy, in ms. It is null if the traffic did not finish.
    baseline_ms: Option<f64>,
    /// The median time with the advised option, in ms.
    best_ms: Option<f64>,
    /// By how many percent `best_ms` is shorter than `baseline_ms`.
    gain_percent: Option<f64>,
    /// The lowest and the highest gain under one seed, in percent.
    gain_percent_range: Option<[f64; 2]>,
    /// The packets that the baseline lost under all seeds together, in `sending_site`, `long_haul`,
    /// `receiving_site`, `local_link` and `local_class`.
    lost_by_place: BTreeMap<LossPlace, u64>,
    /// Whether the baseline resends at least a tenth as much as the imported capture did. It is
    /// null if no capture showed resends.
    capture_reproduced: Option<bool>,
    #[serde(flatten)]
    hardware: Hardware,
    /// The driver of the servers' NICs.
    nic: String,
    /// The I/O path on which that NIC avoids copies.
    io: String,
    /// The days in which the advised option pays for its servers. It is null without the prices.
    payback_days: Option<f64>,
    /// The config of the busiest server, if nodes are advised.
    node_config: Option<String>,
    /// The switch's commands, if it needs any.
    switch_config: Option<String>,
    /// The assumptions, as sentences.
    assumptions: Vec<String>,
    /// Each option that was considered.
    options: Vec<Choice>,
}

/// One option of `spill-lab advise`.
#[derive(Default, Serialize)]
struct Choice {
    /// Its name, such as `weight-50`.
    name: String,
    /// `nothing`, `qos`, `trim`, `nic`, `nodes` or `ideal`.
    kind: &'static str,
    /// How many seeds it ran under. It is 0 if it could not win, and so was not simulated.
    seeds: u16,
    /// Its median time, in ms.
    time_ms: Option<f64>,
    /// The mean time of its long-haul flows, in ms.
    mean_fct_ms: Option<f64>,
    /// By how many percent `time_ms` is shorter than the baseline's.
    gain_percent: Option<f64>,
    /// The lowest and the highest gain under one of its seeds, in percent.
    gain_percent_range: Option<[f64; 2]>,
    /// The packets that it lost.
    lost: u64,
    /// The packets that senders sent again.
    retransmitted: u64,
    #[serde(flatten)]
    hardware: Hardware,
    #[serde(flatten)]
    requirement: Option<Requirement>,
    /// Why it cannot be advised, however fast it is.
    ruled_out: Option<String>,
    /// What `--set` takes to simulate it again.
    settings: Vec<String>,
    /// The warnings of its runs.
    warnings: Vec<String>,
}

impl Choice {
    fn new(Outcome { remedy, variant, run, gain_percent_range, ruled_out }: &Outcome) -> Self {
        let Settings { seed, seeds, vary, .. } = variant.settings;
        let of_seeds = [format!("seed={seed}"), format!("seeds={seeds}"), format!("vary={vary}")];
        Self {
            name: remedy.name(),
            kind: remedy.kind(),
            seeds,
            time_ms: run.median.time_ms(),
            mean_fct_ms: run.median.mean_fct_ms,
            gain_percent: run.gain_percent,
            gain_percent_range: *gain_percent_range,
            lost: run.median.lost,
            retransmitted: run.median.retransmitted,
            hardware: Hardware::of(&Plan::new(variant)),
            requirement: Some(run.requirement),
            ruled_out: ruled_out.clone(),
            settings: remedy.changes(&variant.settings).into_iter().chain(of_seeds).collect(),
            warnings: run.warnings.clone(),
        }
    }

    fn skipped(&(remedy, reason): &(Remedy, &str)) -> Self {
        let (name, kind, ruled_out) = (remedy.name(), remedy.kind(), Some(reason.into()));
        Self { name, kind, ruled_out, ..Self::default() }
    }
}

impl Advice {
    pub fn new(flags: &Flags, findings: &Findings) -> Self {
        let Findings { outcomes, chosen, skipped, losses } = findings;
        let mut options = Vec::from_iter(outcomes.iter().map(Choice::new));
        options.extend(skipped.iter().map(Choice::skipped));
        let (plan, advised) = (Plan::new(&outcomes[*chosen].variant), &options[*chosen]);
        let (servers, gpus) = (advised.hardware.servers, plan.all(Kind::Host).count());
        let mut advice = Self {
            version: 1,
            scenario: flags.scenario.display().to_string(),
            verdict: verdict(findings, servers),
            summary: Vec::new(),
            advised: advised.name.clone(),
            measure: match plan.scenario {
                it if it.jobs.is_empty() && it.waits.is_empty() => "fct_ms",
                _ => "iteration_ms",
            },
            seeds: advised.seeds,
            baseline_ms: options[0].time_ms,
            best_ms: advised.time_ms,
            gain_percent: advised.gain_percent,
            gain_percent_range: advised.gain_percent_range,
            lost_by_place: losses.by_place.clone(),
            capture_reproduced: lossy_capture(&outcomes[0]).map(|(_, is_reproduced)| is_reproduced),
            hardware: advised.hardware,
            nic: flags.nic.to_string(),
            io: flags.nic.mode(plan.frame_len()).to_string(),
            payback_days: advised
                .gain_percent
                .and_then(|it| flags.prices.payback_days(servers, gpus, it)),
            node_config: configs::for_server(&outcomes[*chosen]),
            switch_config: configs::for_switch(&outcomes[*chosen]),
            assumptions: Vec::new(),
            options,
        };
        advice.assumptions = advice.assumptions_of(findings);
        let own = [
            advice.gain(),
            (servers > 0).then(|| advice.hardware.to_string()),
            advice.payback(gpus),
        ];
        let notes = [
            unreproduced(&outcomes[0]),
            advice.faster_at_a_price(),
            advice.with_other_nics(),
            advice.unsized_nodes(),
            advice.better_on_average(),
        ];
        let own = own.into_iter().flatten().chain(losses.sentences());
        advice.summary = own.chain(notes.into_iter().flatten()).collect();
        advice
    }

    /// Those of the fabric as it is, with the nodes that are advised or else were tried.
    fn assumptions_of(&self, Findings { outcomes, chosen, .. }: &Findings) -> Vec<String> {
        let with_nodes =
            [&outcomes[*chosen]].into_iter().chain(outcomes).find(|it| it.run.servers > 0);
        let plan = Plan::new(&with_nodes.unwrap_or(&outcomes[0]).variant);
        let mut all = assumptions(&Plan { is_simulated: true, ..plan });
        let Self { nic, io, .. } = self;
        all.extend(with_nodes.map(|_| {
            format!("The nodes' NICs are {nic}, on the I/O path {io}. No physical NIC has been measured.")
        }));
        if outcomes[0].variant.settings.vary && self.seeds > 1 {
            all.push("The seeds vary the hashes, and start times and rates by up to 2%.".into());
        }
        all
    }

    fn gain(&self) -> Option<String> {
        let what =
            if self.measure == "fct_ms" { "The slowest long-haul flow" } else { "The iteration" };
        let range = self.gain_percent_range.filter(|_| self.seeds > 1).map(|[least, most]| {
            format!(" Over {} seeds the gain is from {least}% to {most}%.", self.seeds)
        });
        let range = range.unwrap_or_default();
        match (time(self.baseline_ms), time(self.best_ms), self.gain_percent) {
            (Some(before), _, Some(0.0)) => Some(format!("{what} takes {before} ms.")),
            (Some(before), Some(after), Some(gain)) => Some(format!(
                "{what} then takes {after} ms in place of {before} ms, a gain of {gain}%.{range}"
            )),
            (None, Some(after), _) => {
                Some(format!("{what} then takes {after} ms. As it is, it does not finish."))
            }
            _ => None,
        }
    }

    fn payback(&self, gpus: usize) -> Option<String> {
        let days = self.payback_days?;
        Some(match self.hardware.servers {
            0 => "It needs no server, so there is nothing to pay back.".into(),
            _ => format!(
                "That pays back in {days} days, if {gpus} GPUs, one for each host, do such work all day."
            ),
        })
    }

    /// Names a weight that gains more than the advised option, and was ruled out.
    fn faster_at_a_price(&self) -> Option<String> {
        let weights = self.options.iter().filter(|it| it.kind == "qos");
        let harmful =
            weights.filter_map(|it| Some((it.gain_percent?, &it.name, it.ruled_out.as_ref()?)));
        let (gain, name, harm) = harmful.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (gain > self.gain_percent? + LEAST_GAIN)
            .then(|| format!("`{name}` gains {gain}% with no server, but is ruled out: {harm}."))
    }

    /// Mentions selective repeat, if it comes near the gain of the advised servers.
    fn with_other_nics(&self) -> Option<String> {
        let nic = self.options.iter().find(|it| it.kind == "nic" && it.ruled_out.is_none())?;
        let gain = nic.gain_percent.filter(|_| self.hardware.servers > 0)?;
        (gain >= (self.gain_percent? - LEAST_GAIN).max(LEAST_GAIN)).then(|| {
            format!(
                "If your NICs have selective repeat, try that first: it gains {gain}% in one seed. \
                 `--remedy nic` checks the others."
            )
        })
    }

    /// Mentions nodes that gain, where something cheaper is advised.
    fn unsized_nodes(&self) -> Option<String> {
        let gains = |it: &&Choice| it.ruled_out.is_none() && it.gain_percent >= Some(LEAST_GAIN);
        let nodes = self.options.iter().filter(|it| it.kind == "nodes").find(gains)?;
        (self.hardware.servers == 0).then(|| {
            format!(
                "`{}` gains too, perhaps with fewer ports than the table has. `--remedy nodes` \
                 finds the fewest.",
                nodes.name
            )
        })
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
        let words = ["option", "ruled out"];
        let numbers = ["seeds", "ms", "gain %", "range %", "lost", "servers", "ports", "cores"];
        let mut table = Table::new(words.len(), words.into_iter().chain(numbers));
        for option in &self.options {
            let range =
                option.gain_percent_range.filter(|_| option.seeds > 1 && option.kind != "nothing");
            let cells = [
                Some(option.name.clone()),
                option.ruled_out.clone(),
                Some(option.seeds.to_string()),
                time(option.time_ms),
                option.gain_percent.map(|it| format!("{it:.1}")),
                range.map(|[least, most]| format!("{least:.1} to {most:.1}")),
                (option.seeds > 0).then(|| option.lost.to_string()),
            ];
            let cells = cells.into_iter().chain(option.hardware.cells());
            table.add(cells.map(|cell| cell.unwrap_or("-".into())));
        }
        table
    }

    /// The configs that the advice needs, each with its heading.
    pub fn configs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("The busiest server's config", &self.node_config),
            ("The switch's config", &self.switch_config),
        ]
        .into_iter()
        .filter_map(|(heading, config)| Some((heading, config.as_deref()?)))
    }
}

/// The scenario's capture, if it had resends, and whether `baseline` has reproduced them.
fn lossy_capture(baseline: &Outcome) -> Option<(Captured, bool)> {
    let captured = baseline.variant.scenario.captured.filter(|it| it.resent > 0)?;
    let simulated = baseline.run.median.retransmitted;
    Some((captured, simulated as f64 >= REPRODUCED * captured.resent as f64))
}

fn unreproduced(baseline: &Outcome) -> Option<String> {
    let (Captured { packets, resent }, false) = lossy_capture(baseline)? else { return None };
    Some(format!(
        "In the capture, {resent} of {packets} packets were resent, and the simulation resent {}. \
         It has not reproduced that loss, so this advice does not cover it. A capture does not show \
         the traffic that competed with it: add that traffic, or give your own fabric with \
         `spill-lab import --fabric`.",
        baseline.run.median.retransmitted
    ))
}

fn verdict(Findings { outcomes, chosen, losses, .. }: &Findings, servers: usize) -> String {
    let (baseline, chosen) = (&outcomes[0], &outcomes[*chosen]);
    let instead = match chosen.remedy {
        Remedy::Nodes(place) => {
            let plural = if servers == 1 { "" } else { "s" };
            let at = match &chosen.variant.settings.node_place {
                Some(Place::Switches(names)) if names.len() <= 4 => names.join(" and "),
                Some(Place::Switches(names)) => format!("{} of the {}", names.len(), place.name()),
                _ => format!("the {}", place.name()),
            };
            return format!("Deploy {servers} server{plural} at {at}, in echo mode.");
        }
        Remedy::Weight(weight) => format!("give the long-haul class a weight of {weight}%"),
        Remedy::Trim => "have the switches trim, if they and your NICs can".into(),
        Remedy::SelectiveRepeat => "have the NICs use selective repeat, if they can".into(),
        _ if unreproduced(baseline).is_some() => {
            return "No advice yet; the simulation has not reproduced the capture's loss.".into();
        }
        _ if baseline.run.median.time_ms().is_none() => {
            "the traffic does not finish within its `time_limit`, whatever the remedy".into()
        }
        _ => losses.excuse().unwrap_or(format!(
            "no option gains {LEAST_GAIN}%, with some gain in every seed and no harm to other flows"
        )),
    };
    format!("Do not deploy; {instead}.")
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.verdict)?;
        self.summary.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        writeln!(f, "\n{}\nThis is a simulation, which assumes:", self.table())?;
        self.assumptions.iter().try_for_each(|it| writeln!(f, "- {it}"))?;
        let advised = self.options.iter().filter(|it| it.name == self.advised);
        advised.flat_map(|it| &it.warnings).try_for_each(|it| writeln!(f, "warning: {it}"))?;
        self.configs().try_for_each(|(heading, text)| write!(f, "\n{heading}:\n\n{text}"))
    }
}
