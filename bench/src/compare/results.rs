//! Presents the results of `spill-bench compare` as JSON and as tables.

use crate::latency::Percentiles;
use serde::Serialize;
use spill_lab::Table;
use std::fmt;

/// What `spill-bench compare --json` prints.
#[derive(Default, Serialize)]
pub(super) struct Results {
    /// The version of this format.
    pub version: u32,
    /// How many turns each side had.
    pub pairs: usize,
    /// Spillway beside a peer.
    pub results: Vec<Comparison>,
    /// Spillway beside itself, under a heavier load or with more to work with.
    pub growth: Vec<Comparison>,
    /// Measurements that have no peer to compare with.
    pub figures: Vec<Figure>,
    /// The time that each device adds to a round trip.
    pub latency: Vec<Latency>,
    /// A sentence for each peer that is not installed.
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Comparison {
    /// What was compared.
    name: &'static str,
    /// Spillway's median.
    ours: f64,
    /// The peer's median.
    peer: f64,
    /// The unit of both.
    unit: &'static str,
    /// The ratio of the two medians.
    ratio: f64,
    /// The least ratio that counts as good enough, if there is one.
    target: Option<f64>,
    /// The peer.
    peer_name: String,
    /// The least and the greatest of Spillway's results.
    ours_range: [f64; 2],
    /// The same for the peer.
    peer_range: [f64; 2],
    /// The same for the ratios within pairs of turns.
    ratio_range: [f64; 2],
}

#[derive(Serialize)]
pub(super) struct Figure {
    /// What was measured.
    pub name: String,
    /// The result.
    pub value: f64,
    /// Its unit.
    pub unit: &'static str,
    /// Its target, if higher is better.
    pub at_least: Option<f64>,
    /// Its target, if lower is better.
    pub at_most: Option<f64>,
}

/// The latency that a device adds: its round trip, minus twice the median crossing of the bare
/// cable.
#[derive(Serialize)]
pub(super) struct Latency {
    /// The device.
    pub name: &'static str,
    /// The time that it adds, in microseconds.
    pub added_us: Percentiles,
}

impl Comparison {
    /// Each of `pairs` is Spillway's rate and the peer's, in millions of packets a second.
    pub fn new(
        name: &'static str,
        peer_name: String,
        target: Option<f64>,
        pairs: &[[f64; 2]],
    ) -> Self {
        let column = |pick: fn(&[f64; 2]) -> f64| spread(pairs.iter().map(pick));
        let [(ours, ours_range), (peer, peer_range), (_, ratio_range)] =
            [column(|it| it[0]), column(|it| it[1]), column(|it| it[0] / it[1])];
        Self {
            name,
            ours,
            peer,
            unit: "Mpps",
            ratio: ours / peer,
            target,
            peer_name,
            ours_range,
            peer_range,
            ratio_range,
        }
    }
}

impl Figure {
    pub fn new(name: impl ToString, value: f64, unit: &'static str) -> Self {
        Self { name: name.to_string(), value, unit, at_least: None, at_most: None }
    }

    pub fn at_least(self, least: f64) -> Self {
        Self { at_least: Some(least), ..self }
    }

    pub fn at_most(self, most: f64) -> Self {
        Self { at_most: Some(most), ..self }
    }
}

/// Returns the median, and the minimum and the maximum.
pub(super) fn spread(values: impl Iterator<Item = f64>) -> (f64, [f64; 2]) {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    (values[last / 2].midpoint(values[last.div_ceil(2)]), [values[0], values[last]])
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

fn comparisons(headings: [&str; 3], rows: &[Comparison]) -> Table {
    let [name, peer, theirs] = headings;
    let mut table =
        Table::new(2, [name, peer, "Mpps", "range", theirs, "range", "ratio", "range", "target"]);
    for it in rows {
        let figures =
            [(it.ours, it.ours_range), (it.peer, it.peer_range), (it.ratio, it.ratio_range)];
        let figures = figures.into_iter().flat_map(|(median, [least, most])| {
            [format!("{median:.2}"), format!("{least:.2}-{most:.2}")]
        });
        let target = it.target.map(|target| format!("{target} {}", verdict(it.ratio >= target)));
        table.add([it.name.into(), it.peer_name.clone()].into_iter().chain(figures).chain(target));
    }
    table
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut figures = Table::new(1, ["figure", "value", "target"]);
        for Figure { name, value, unit, at_least, at_most } in &self.figures {
            let target = match (at_least, at_most) {
                (Some(least), Some(most)) => {
                    format!("{least} to {most} {}", verdict((least..=most).contains(&value)))
                }
                (Some(least), None) => format!("at least {least} {}", verdict(value >= least)),
                (None, Some(most)) => format!("at most {most} {}", verdict(value <= most)),
                (None, None) => String::new(),
            };
            figures.add([name.clone(), format!("{value:.2} {unit}"), target]);
        }
        let mut latency = Table::new(1, ["added latency, µs", "p50", "p99", "p99.9"]);
        for Latency { name, added_us: it } in &self.latency {
            latency.add(
                [name.to_string()]
                    .into_iter()
                    .chain([it.p50, it.p99, it.p999].map(|micros| format!("{micros:.1}"))),
            );
        }
        writeln!(
            f,
            "Medians of {} pairs. A ratio above 1 means that the first rate is the higher.\n",
            self.pairs
        )?;
        let results = comparisons(["benchmark", "peer", "peer's"], &self.results);
        let tables =
            [results, comparisons(["growth", "against", "that"], &self.growth), figures, latency];
        tables
            .iter()
            .filter(|table| !table.is_empty())
            .try_for_each(|table| writeln!(f, "{table}"))?;
        self.missing.iter().try_for_each(|text| writeln!(f, "{text}"))
    }
}
