//! Plots runs over time as SVG, with a column for each variant and a row for each measure. All
//! variants share the same axes.

use super::results::{self, Results, Run};
use super::svg::{self, Escaped};
use crate::model::scenario::Role;
use crate::model::trial::Values;
use std::fmt::{self, Formatter};

const LEFT: f64 = 64.0;
const TOP: f64 = 84.0;
const PANEL: (f64, f64) = (270.0, 100.0);
const GAP: (f64, f64) = (24.0, 40.0);
/// Variants beyond this many wrap to a further band of panels below.
const MAX_COLUMNS: usize = 4;
/// Goodput comes a packet at a time, so it is averaged over about this many steps.
const GOODPUT_STEPS: usize = 48;

/// The roles with their labels and colours, in the order that they are stacked from the bottom.
const ROLES: [(Role, &str, &str); 3] = [
    (Role::Main, "long-haul", "#2b6cb0"),
    (Role::Local, "local", "#f0a04b"),
    (Role::Bystander, "bystander", "#b07cc6"),
];

/// One measure, in every variant.
struct Row {
    label: String,
    legend: String,
    /// For each variant, its layers from back to front.
    layers: Vec<Vec<Layer>>,
    highest: f64,
    unit: f64,
}

/// One filled area of a panel.
struct Layer {
    colour: &'static str,
    values: Vec<f64>,
    /// How long each value lasts.
    step_ms: f64,
}

pub(super) struct Plot<'a>(pub &'a Results);

impl Plot<'_> {
    /// How many values the longest series has.
    fn len(&self) -> usize {
        self.0.runs.iter().map(|run| run.series.len).max().unwrap_or(1)
    }

    fn rows(&self) -> Vec<Row> {
        const RATES: [&str; 3] = [", Mbit/s", ", Gbit/s", ", Tbit/s"];
        let is_used = |(role, ..): &(Role, _, _)| {
            self.0.runs.iter().any(|run| run.series.goodput[*role as usize].highest() > 0.0)
        };
        let roles = Vec::from_iter(ROLES.into_iter().filter(is_used));
        let keys = roles
            .iter()
            .filter(|_| roles.len() > 1)
            .map(|(_, name, colour)| format!(r#"<tspan fill="{colour}">■</tspan> {name} "#));
        let legend = String::from_iter(keys) + "┆ the end";
        let all =
            Row { legend, ..self.row("Receiver goodput", &RATES, |it| self.stack(it, &roles)) };
        let main = self.row("Long-haul goodput alone", &RATES, |it| self.stack(it, &ROLES[..1]));
        // Beside much faster local traffic, the long-haul flows are too thin to read.
        let is_dwarfed = is_used(&ROLES[0]) && main.highest < 0.75 * all.highest;
        let mut rows = Vec::from_iter([all].into_iter().chain(is_dwarfed.then_some(main)));
        rows.push(self.row("Switch queues", &[", bytes", ", kB", ", MB", ", GB"], |run| {
            self.level(run, "#8793a3", &run.series.queued)
        }));
        if self.0.runs.iter().any(|run| run.median.deflected > 0) {
            let held = |run: &Run| self.level(run, "#2f9e77", &run.series.held);
            rows.push(self.row("Packets held by nodes", &["", ", thousands", ", millions"], held));
        }
        rows
    }

    /// The goodput of each of `roles`, on top of those before it.
    fn stack(&self, run: &Run, roles: &[(Role, &str, &'static str)]) -> Vec<Layer> {
        let (steps, mut layers) = (self.len().div_ceil(GOODPUT_STEPS), Vec::<Layer>::new());
        for &(role, _, colour) in roles {
            let mut values = run.series.goodput[role as usize]
                .fold_every(steps, |sum, value| sum + value / steps as f64);
            let below = layers.first().into_iter().flat_map(|layer| &layer.values);
            values.iter_mut().zip(below).for_each(|(own, below)| *own += below);
            layers.insert(0, Layer { colour, values, step_ms: run.series.ms_at(steps) });
        }
        layers
    }

    fn level(&self, run: &Run, colour: &'static str, values: &Values) -> Vec<Layer> {
        let steps = self.len().div_ceil(PANEL.0 as usize);
        let values = values.fold_every(steps, f64::max);
        vec![Layer { colour, values, step_ms: run.series.ms_at(steps) }]
    }

    fn row(&self, label: &str, units: &[&str], layers: impl Fn(&Run) -> Vec<Layer>) -> Row {
        let layers = Vec::from_iter(self.0.runs.iter().map(layers));
        let highest =
            layers.iter().flatten().flat_map(|it| &it.values).copied().fold(3.0, f64::max);
        let (name, unit) = svg::unit_for(highest, units);
        Row { label: format!("{label}{name}"), legend: String::new(), layers, highest, unit }
    }

    /// Draws one measure of one variant at the origin.
    fn panel(
        &self,
        f: &mut Formatter<'_>,
        row: &Row,
        variant: usize,
        is_first: bool,
    ) -> fmt::Result {
        let ((width, height), run) = (PANEL, &self.0.runs[variant]);
        svg::grid(f, PANEL, row.highest / row.unit, is_first)?;
        if is_first {
            let Row { label, legend, .. } = row;
            write!(
                f,
                r#"<text y="-10"><tspan font-weight="bold">{label}</tspan><tspan dx="16">{legend}</tspan></text>"#
            )?;
        }
        for Layer { colour, values, step_ms } in &row.layers[variant] {
            write!(f, r#"<path fill="{colour}" d="M0 {height}"#)?;
            for (i, value) in (1..).zip(values) {
                let x = self.to_x(f64::from(i) * step_ms).min(width);
                write!(f, "V{:.1}H{x:.1}", height * (1.0 - value / row.highest))?;
            }
            write!(f, r#"V{height}Z"/>"#)?;
        }
        if run.median.unfinished == 0 {
            let x = self.to_x(run.series.ms_at(run.series.len - 1));
            write!(
                f,
                r##"<path d="M{x:.1} 0v{height}" stroke="#1a202c" stroke-dasharray="3 3"/>"##
            )?;
        }
        Ok(())
    }

    fn span_ms(&self) -> f64 {
        self.0.runs[0].series.ms_at(self.len()) * 1.03
    }

    fn to_x(&self, ms: f64) -> f64 {
        ms / self.span_ms() * PANEL.0
    }

    /// Draws at the origin: a variant's heading, its panels and its time axis.
    fn column(
        &self,
        f: &mut Formatter<'_>,
        rows: &[Row],
        variant: usize,
        is_first: bool,
    ) -> fmt::Result {
        let run @ Run { median, .. } = &self.0.runs[variant];
        let time = results::time(median.time_ms()).map_or("unfinished".into(), |ms| ms + " ms");
        writeln!(
            f,
            r#"<text y="24" font-size="16" font-weight="bold">{}: {time}</text>"#,
            Escaped(&run.marked_name())
        )?;
        writeln!(
            f,
            r#"<text y="42">{} packets lost, {} resent</text>"#,
            median.lost, median.retransmitted
        )?;
        let mut y = TOP;
        for row in rows {
            write!(f, r#"<g transform="translate(0,{y})">"#)?;
            self.panel(f, row, variant, is_first)?;
            writeln!(f, "</g>")?;
            y += PANEL.1 + GAP.1;
        }
        for ms in svg::ticks(self.span_ms(), 5.0) {
            svg::centred(f, (self.to_x(ms), y - GAP.1 + 16.0), &ms.to_string())?;
        }
        svg::centred(f, (PANEL.0 / 2.0, y - GAP.1 + 32.0), "time, ms")
    }
}

impl fmt::Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rows, variants) = (self.rows(), self.0.runs.len());
        let bands = variants.div_ceil(MAX_COLUMNS);
        let columns = variants.div_ceil(bands);
        let band_height = TOP + rows.len() as f64 * (PANEL.1 + GAP.1) + 4.0;
        let x_of = |column: usize| LEFT + column as f64 * (PANEL.0 + GAP.0);
        let height = bands as f64 * band_height + 20.0;
        svg::begin(f, (x_of(columns.max(2)), height), &self.0.method())?;
        svg::footnote(f, (LEFT, height - 6.0), self.0)?;
        for variant in 0..variants {
            let (band, column) = (variant / columns, variant % columns);
            write!(
                f,
                r#"<g transform="translate({},{})">"#,
                x_of(column),
                band as f64 * band_height
            )?;
            self.column(f, &rows, variant, column == 0)?;
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}
