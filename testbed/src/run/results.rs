//! The results of all variants, as JSON and as a table.

use super::figures::Figures;
use super::series::Series;
use super::trial::Trial;
use crate::table::Table;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Serialize)]
pub(super) struct Results {
    pub version: u32,
    pub scenario: String,
    pub title: String,
    /// What the command line changed.
    pub flags: Vec<String>,
    pub io: String,
    pub repeat: u32,
    pub runs: Vec<Run>,
}

/// One variant.
#[derive(Serialize)]
pub(super) struct Run {
    pub variant: String,
    #[serde(flatten)]
    pub median: Figures,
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
        let from_nodes: BTreeSet<_> = trials.iter().flat_map(|it| it.warnings.clone()).collect();
        let typical = trials
            .swap_remove(repeats.iter().position(|it| it.fct_ms == median.fct_ms).unwrap_or(0));
        let (mut warnings, mut flagged) = (Vec::from_iter(from_nodes), false);
        let Trial { lost_by_reason, episodes, series, .. } = typical;
        // A full buffer is what a scenario is about, and a node explains its own shedding.
        let is_expected = |reason: &str| matches!(reason, "switch_buffer_full" | "node_superseded");
        let others = lost_by_reason.iter().filter(|(reason, _)| !is_expected(reason));
        warnings.extend(others.map(|(reason, count)| format!("packets lost to {reason}: {count}")));
        for (i, Figures { unplanned_drops, unfinished, .. }) in (1..).zip(&repeats) {
            if *unplanned_drops > 0 {
                flagged = true;
                warnings.push(format!("in repeat {i} the machine lost {unplanned_drops} packets outside the model; lower the rates or free the CPUs"));
            }
            if *unfinished > 0 {
                warnings.push(format!(
                    "flows that gave up or reached the time limit in repeat {i}: {unfinished}"
                ));
            }
        }
        Self {
            variant: variant.into(),
            median,
            flagged,
            warnings,
            lost_by_reason,
            episodes,
            repeats,
            series,
        }
    }

    fn row(&self) -> Vec<String> {
        let it = &self.median;
        let time = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.1}"));
        let counts = [
            it.retransmitted,
            it.lost,
            it.out_of_order,
            it.timeouts,
            it.deflected,
            it.bounced,
            it.unplanned_drops,
        ];
        let name = format!("{}{}", self.variant, if self.flagged { " (!)" } else { "" });
        [name, time(it.fct_ms), time(it.local_fct_ms)]
            .into_iter()
            .chain(counts.map(|count| count.to_string()))
            .collect()
    }
}

impl Results {
    pub fn table(&self) -> Table {
        let headings = [
            "variant",
            "fct ms",
            "local ms",
            "resent",
            "lost",
            "out of order",
            "timeouts",
            "deflected",
            "bounced",
            "unplanned",
        ];
        let mut table = Table::new(1, headings);
        self.runs.iter().for_each(|run| table.add(run.row()));
        table
    }

    /// How the figures came about.
    pub fn method(&self) -> String {
        let command = [std::slice::from_ref(&self.scenario), &self.flags[..]].concat().join(" ");
        format!("{command}: the median of {} on {}", self.repeat, self.io)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.runs.iter().flat_map(|run| {
            run.warnings.iter().map(|warning| format!("{}: {warning}", run.variant))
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
