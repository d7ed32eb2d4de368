//! Collects the results of all variants, and presents them as JSON and as a table.

use super::plot::Plot;
use super::sweep::SweepPlot;
use crate::model::trial::{Figures, Series, Trial};
use crate::report::Table;
use serde::Serialize;
use spillway::units::ByteCount;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Serialize)]
pub(crate) struct Results {
    pub version: u32,
    pub scenario: String,
    pub title: String,
    /// What the command line changed.
    pub flags: Vec<String>,
    /// The key that was swept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<String>,
    pub io: String,
    pub repeat: u32,
    pub runs: Vec<Run>,
}

/// The results of one variant, over all its repeats.
#[derive(Serialize)]
pub(crate) struct Run {
    pub variant: String,
    /// The value of the swept key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(flatten)]
    pub median: Figures,
    /// The slowest bystander's time in a run with no other traffic.
    pub bystander_alone_ms: Option<f64>,
    /// Whether the machine lost a packet in any of the repeats.
    pub flagged: bool,
    pub warnings: Vec<String>,
    /// Of the repeat with the median time.
    pub lost_by_reason: BTreeMap<String, u64>,
    /// What the nodes recorded in that repeat.
    pub episodes: Vec<spill_node::Episode>,
    pub repeats: Vec<Figures>,
    /// Of the repeat with the median time.
    #[serde(skip)]
    pub series: Series,
}

impl Run {
    pub fn new(variant: &str, mut trials: Vec<Trial>) -> Self {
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
        let Trial { lost_by_reason, episodes, series, .. } = typical;
        // Losses to a full buffer or a cut are what a scenario studies, and a node warns about its
        // own shedding, so these need no warning here.
        let is_expected = |reason: &str| match reason {
            "switch_no_route" => median.detection_ms.is_some(),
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
            variant: variant.into(),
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

    /// The variant's name, followed by the swept value if there is one.
    pub fn label(&self) -> String {
        self.value
            .as_ref()
            .map_or(self.variant.clone(), |value| format!("{} {value}", self.variant))
    }
}

/// A heading, and a function that gives a run's cell. A column with no cells is left out.
type Column = (&'static str, fn(&Run) -> Option<String>);

const COLUMNS: [Column; 22] = [
    ("iteration ms", |run| time(run.median.iteration_ms)),
    ("efficiency", |run| run.median.efficiency.map(|it| format!("{it:.3}"))),
    ("fct ms", |run| time(run.median.fct_ms).or(Some("-".into()))),
    ("local ms", |run| time(run.median.local_fct_ms)),
    ("bystander ms", |run| time(run.median.bystander_fct_ms)),
    ("alone ms", |run| time(run.bystander_alone_ms)),
    ("p99 ms", |run| time(run.median.p99_latency_ms)),
    ("outage ms", |run| time(run.median.outage_ms)),
    ("detection ms", |run| time(run.median.detection_ms)),
    ("switchover ms", |run| time(run.median.switchover_ms)),
    ("paused ms", |run| time(run.median.paused_ms)),
    ("resent", |run| Some(run.median.retransmitted.to_string())),
    ("lost", |run| Some(run.median.lost.to_string())),
    ("out of order", |run| Some(run.median.out_of_order.to_string())),
    ("timeouts", |run| count(run.median.timeouts)),
    ("deflected", |run| count(run.median.deflected)),
    ("bounced", |run| count(run.median.bounced)),
    ("most held", |run| {
        count(run.median.peak_held).map(|_| ByteCount(run.median.peak_held_bytes).to_string())
    }),
    ("diverted", |run| count(run.median.diverted)),
    ("switch CNPs", |run| count(run.median.switch_cnps)),
    ("unfinished", |run| count(run.median.unfinished)),
    ("unplanned", |run| count(run.median.unplanned_drops)),
];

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

fn count(count: u64) -> Option<String> {
    (count > 0).then(|| count.to_string())
}

impl Results {
    pub fn table(&self) -> Table {
        let is_used = |(_, cell): &&Column| self.runs.iter().any(|run| cell(run).is_some());
        let columns = Vec::from_iter(COLUMNS.iter().filter(is_used));
        let words = Vec::from_iter(self.sweep.as_deref().into_iter().chain(["variant"]));
        let mut table = Table::new(words.len(), words.iter().chain(columns.iter().map(|it| &it.0)));
        for run in &self.runs {
            let name = format!("{}{}", run.variant, if run.flagged { " (!)" } else { "" });
            let cells = columns.iter().map(|(_, cell)| cell(run).unwrap_or("-".into()));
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
        write!(f, "{}", self.table())?;
        self.warnings().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}
