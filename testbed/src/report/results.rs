//! Collects the results of all variants, and presents them as JSON and as a table.

use super::columns::{COLUMNS, Column};
use super::plot::Plot;
use super::sweep::SweepPlot;
use super::verdict;
use crate::model::plan::{Plan, Requirement};
use crate::model::trial::{Figures, LINK_LOSS, LONG_HAUL_LOSS, PortLoss, Series, Trial};
use crate::report::Table;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The tables name this many of the ports at which a run lost the most.
const WORST_PORTS: usize = 3;

/// What `spill-lab sim --json` and `spill-lab run --json` print.
#[derive(Serialize)]
pub(crate) struct Results {
    /// The version of this format.
    pub version: u32,
    /// The scenario's name or path.
    pub scenario: String,
    /// Its title.
    pub title: String,
    /// What the command line changed.
    pub flags: Vec<String>,
    /// The key that was swept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<String>,
    /// The I/O mode of the switches and nodes.
    pub io: String,
    /// How often each variant ran.
    pub repeat: u32,
    /// A line for each value of the sweep, or else one.
    pub verdict: String,
    /// The results of each variant. Each figure is the median of its repeats.
    pub runs: Vec<Run>,
}

/// The results of one variant, over all its repeats.
#[derive(Serialize)]
pub(crate) struct Run {
    /// The variant's name.
    pub variant: String,
    /// The value of the swept key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(flatten)]
    pub requirement: Requirement,
    /// The number of nodes.
    pub servers: usize,
    #[serde(flatten)]
    pub median: Figures,
    /// How much shorter its time is than the baseline's.
    pub gain_percent: Option<f64>,
    /// The slowest bystander's time in a run with no other traffic.
    pub bystander_alone_ms: Option<f64>,
    /// Whether the machine lost a packet in any of the repeats.
    pub flagged: bool,
    /// Sentences about anything that could make the figures misleading, and the nodes' own
    /// warnings.
    pub warnings: Vec<String>,
    /// The drops of the repeat with the median time, by reason, such as `switch_buffer_full`.
    pub lost_by_reason: BTreeMap<String, u64>,
    /// That repeat's drops at each switch port, the most first.
    pub lost_by_port: Vec<PortLoss>,
    /// What the nodes recorded in that repeat.
    pub episodes: Vec<spill_node::Episode>,
    /// The figures of each repeat.
    pub repeats: Vec<Figures>,
    /// Of the repeat with the median time.
    #[serde(skip)]
    pub series: Series,
}

impl Run {
    pub fn new(plan: &Plan<'_>, mut trials: Vec<Trial>) -> Self {
        let repeats: Vec<Figures> = trials.iter().map(|trial| trial.figures.clone()).collect();
        let median = Figures::median(&repeats);
        let broken = trials
            .iter()
            .flat_map(|it| &it.violations)
            .map(|it| format!("an invariant is broken: {it}"));
        let from_trials: BTreeSet<_> =
            trials.iter().flat_map(|it| it.warnings.clone()).chain(broken).collect();
        let typical = trials
            .swap_remove(repeats.iter().position(|it| it.fct_ms == median.fct_ms).unwrap_or(0));
        let (mut warnings, mut flagged) = (Vec::from_iter(from_trials), false);
        let Trial { lost_by_reason, lost_by_port, episodes, series, .. } = typical;
        // Losses to a full buffer or on a link are what a scenario studies, and a node warns about its
        // own shedding, so these need no warning here.
        let is_expected = |reason: &str| match reason {
            "switch_no_route" => median.detection_ms.is_some(),
            LINK_LOSS | LONG_HAUL_LOSS => true,
            _ => matches!(reason, "switch_buffer_full" | "cut_link" | "node_superseded"),
        };
        let others = lost_by_reason.iter().filter(|(reason, _)| !is_expected(reason));
        warnings.extend(others.map(|(reason, count)| format!("packets lost to {reason}: {count}")));
        for (i, Figures { unplanned_drops, unfinished, .. }) in (1..).zip(&repeats) {
            if *unplanned_drops > 0 {
                flagged = true;
                warnings.push(format!("in repeat {i} the machine lost {unplanned_drops} packets outside the model; lower the rates or free the CPUs"));
            }
            if *unfinished > 0 {
                warnings.push(format!("flows that did not finish in repeat {i}: {unfinished}"));
            }
        }
        Self {
            variant: plan.settings.name.clone(),
            requirement: plan.requirement(),
            servers: plan.servers(),
            gain_percent: None,
            lost_by_port,
            value: None,
            bystander_alone_ms: None,
            median,
            flagged,
            warnings,
            lost_by_reason,
            episodes,
            repeats,
            series,
        }
    }

    /// The variant's name, with a star if it needs a switch that does not exist.
    pub fn marked_name(&self) -> String {
        format!("{}{}", self.variant, if self.requirement.switch_exists { "" } else { "*" })
    }

    /// The variant's name, followed by the swept value if there is one.
    pub fn label(&self) -> String {
        self.value
            .as_ref()
            .map_or(self.variant.clone(), |value| format!("{} {value}", self.variant))
    }
}

/// A time in milliseconds, to three or four figures.
pub(crate) fn time(ms: Option<f64>) -> Option<String> {
    ms.map(|ms| {
        format!(
            "{ms:.*}",
            if ms < 1.0 {
                3
            } else if ms < 100.0 {
                2
            } else {
                1
            }
        )
    })
}

impl Results {
    /// Compares each run with its baseline, and writes the verdict.
    pub fn compared(mut self) -> Self {
        let mut lines = Vec::new();
        for runs in self.runs.chunk_by_mut(|a, b| a.value == b.value) {
            let baseline = verdict::baseline(runs).median.time_ms();
            for run in &mut *runs {
                run.gain_percent = verdict::gain_percent(baseline, run.median.time_ms());
            }
            let at = self.sweep.as_ref().zip(runs[0].value.as_ref());
            let at = at.map(|(key, value)| format!("At {key}={value}: ")).unwrap_or_default();
            lines.push(at + &verdict::verdict(runs));
        }
        Self { verdict: lines.join("\n"), ..self }
    }

    /// The index of the run that best shows the fabric: the fastest with nodes, if any has them.
    pub fn featured(&self) -> usize {
        let run = verdict::fastest(&self.runs, |it| it.servers > 0 && it.requirement.switch_exists)
            .or(verdict::fastest(&self.runs, |it| it.servers > 0));
        self.runs.iter().position(|it| run.is_some_and(|run| std::ptr::eq(it, run))).unwrap_or(0)
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        COLUMNS.iter().filter(|(.., cell)| self.runs.iter().any(|run| cell(run).is_some()))
    }

    /// The heading and the meaning of each column that the table has.
    pub fn legend(&self) -> impl Iterator<Item = (&str, &str)> {
        self.columns().map(|&(heading, meaning, _)| (heading, meaning))
    }

    /// What each variant that has a star needs.
    pub fn footnotes(&self) -> BTreeSet<String> {
        let marked = self.runs.iter().filter(|run| !run.requirement.switch_exists);
        let note = |run: &Run| {
            let needs = run.requirement.needs?;
            Some(format!("* `{}` needs {needs}. We know of no such hardware.", run.variant))
        };
        marked.filter_map(note).collect()
    }

    /// The switch ports at which each run lost the most.
    pub fn loss_table(&self) -> Table {
        let mut table = Table::new(3, ["variant", "switch", "toward", "lost"]);
        for run in &self.runs {
            let (worst, rest) = run.lost_by_port.split_at(WORST_PORTS.min(run.lost_by_port.len()));
            for PortLoss { switch, toward, lost, .. } in worst {
                table.add([&run.label(), switch, toward, &lost.to_string()]);
            }
            if !rest.is_empty() {
                let lost: u64 = rest.iter().map(|it| it.lost).sum();
                table.add([
                    run.label(),
                    "others".into(),
                    format!("{} more", rest.len()),
                    lost.to_string(),
                ]);
            }
        }
        table
    }

    pub fn table(&self) -> Table {
        let columns = Vec::from_iter(self.columns());
        let words = Vec::from_iter(self.sweep.as_deref().into_iter().chain(["variant"]));
        let mut table = Table::new(words.len(), words.iter().chain(columns.iter().map(|it| &it.0)));
        for run in &self.runs {
            let name = run.marked_name() + if run.flagged { " (!)" } else { "" };
            let cells = columns.iter().map(|(.., cell)| cell(run).unwrap_or("-".into()));
            table.add(run.value.clone().into_iter().chain([name]).chain(cells));
        }
        table
    }

    /// Draws the results as SVG.
    pub fn plot(&self) -> String {
        if self.sweep.is_some() { SweepPlot(self).to_string() } else { Plot(self).to_string() }
    }

    /// Describes how the figures were measured: the command, the repeats and the I/O.
    pub fn method(&self) -> String {
        let command = [std::slice::from_ref(&self.scenario), &self.flags[..]].concat().join(" ");
        match (self.io.as_str(), self.repeat) {
            ("sim", 1) => format!("{command}: simulated"),
            ("sim", repeat) => format!("{command}: the median of {repeat}, simulated"),
            (io, repeat) => format!("{command}: the median of {repeat} on {io}"),
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.runs.iter().flat_map(|run| {
            let at = self.sweep.as_ref().zip(run.value.as_ref());
            let at = at.map(|(key, value)| format!(" at {key}={value}")).unwrap_or_default();
            run.warnings.iter().map(move |warning| format!("{}{at}: {warning}", run.variant))
        })
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title: String = self.title.chars().filter(|c| !c.is_control()).collect();
        writeln!(f, "{}\n", [title, self.method()].join("\n").trim_start())?;
        writeln!(f, "{}\n\n{}", self.verdict, self.table())?;
        self.footnotes().iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let losses = self.loss_table();
        if !losses.is_empty() && self.sweep.is_none() {
            write!(f, "\n{losses}")?;
        }
        self.warnings().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}
