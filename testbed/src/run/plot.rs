//! The plot: a column for each variant and a row for each measure, all on the same axes.

use super::page::Text;
use super::results::{Results, Run};
use std::fmt::{self, Formatter};

const LEFT: f64 = 64.0;
const TOP: f64 = 84.0;
const PANEL: (f64, f64) = (270.0, 100.0);
const GAP: (f64, f64) = (24.0, 40.0);
/// Goodput comes a packet at a time, so it is averaged over about this many steps.
const GOODPUT_STEPS: usize = 48;

const LONG_HAUL: &str = "#2b6cb0";
const LOCAL: &str = "#f0a04b";

/// One area of a panel.
struct Layer {
    colour: &'static str,
    /// Each lasts `step` milliseconds.
    values: Vec<f64>,
    step: usize,
}

pub(super) struct Plot<'a>(pub &'a Results);

impl Plot<'_> {
    fn span_ms(&self) -> usize {
        self.0.runs.iter().map(|run| run.series.goodput.len()).max().unwrap_or(1)
    }

    /// The layers of each row, back to front.
    fn rows(&self, run: &Run) -> [Vec<Layer>; 3] {
        let series = &run.series;
        let rate = |colour, values: &[f64]| {
            let step = self.span_ms().div_ceil(GOODPUT_STEPS);
            Layer {
                colour,
                values: values
                    .chunks(step)
                    .map(|it| it.iter().sum::<f64>() / step as f64)
                    .collect(),
                step,
            }
        };
        let level = |colour, values: &[f64], unit: f64| {
            let step = self.span_ms().div_ceil(PANEL.0 as usize);
            Layer {
                colour,
                values: values
                    .chunks(step)
                    .map(|it| it.iter().copied().fold(0.0, f64::max) / unit)
                    .collect(),
                step,
            }
        };
        let both: Vec<f64> =
            series.goodput.iter().zip(&series.local_goodput).map(|(a, b)| a + b).collect();
        [
            vec![rate(LOCAL, &both), rate(LONG_HAUL, &series.goodput)],
            vec![level("#8793a3", &series.queued, 1000.0)],
            vec![level("#2f9e77", &series.held, 1.0)],
        ]
    }

    fn panel(
        &self,
        f: &mut Formatter<'_>,
        layers: &[Layer],
        highest: f64,
        (column, row): (usize, usize),
    ) -> fmt::Result {
        let (width, height) = PANEL;
        let (x, y) = (LEFT + column as f64 * (width + GAP.0), TOP + row as f64 * (height + GAP.1));
        let span = self.span_ms() as f64 * 1.03;
        let (to_x, to_y) =
            (|ms: f64| ms / span * width, |value: f64| height * (1.0 - value / highest));
        write!(f, r#"<g transform="translate({x},{y})">"#)?;
        for value in ticks(highest, 3.0) {
            write!(f, r##"<path d="M0 {:.1}h{width}" stroke="#dde1e6"/>"##, to_y(value))?;
            if column == 0 {
                write!(
                    f,
                    r#"<text x="-6" y="{:.1}" text-anchor="end">{value}</text>"#,
                    to_y(value) + 4.0
                )?;
            }
        }
        for Layer { colour, values, step } in layers {
            write!(f, r#"<path fill="{colour}" d="M0 {height}"#)?;
            (1..).zip(values).try_for_each(|(i, &value)| {
                write!(f, "V{:.1}H{:.1}", to_y(value), to_x((i * step) as f64).min(width))
            })?;
            write!(f, r#"V{height}Z"/>"#)?;
        }
        if let Some(ms) = self.0.runs[column].median.fct_ms {
            write!(
                f,
                r##"<path d="M{:.1} 0v{height}" stroke="#1a202c" stroke-dasharray="3 3"/>"##,
                to_x(self.span_of(column).max(ms))
            )?;
        }
        if row == 2 {
            ticks(span, 5.0).try_for_each(|ms| {
                write!(
                    f,
                    r#"<text x="{:.1}" y="{}" text-anchor="middle">{ms}</text>"#,
                    to_x(ms),
                    height + 16.0
                )
            })?;
            write!(
                f,
                r#"<text x="{}" y="{}" text-anchor="middle">time, ms</text>"#,
                width / 2.0,
                height + 32.0
            )?;
        }
        writeln!(f, "</g>")
    }

    /// When the last flow of a variant finished.
    fn span_of(&self, column: usize) -> f64 {
        self.0.runs[column].series.goodput.len() as f64 - 1.0
    }

    fn heading(f: &mut Formatter<'_>, column: usize, run: &Run) -> fmt::Result {
        let x = LEFT + column as f64 * (PANEL.0 + GAP.0);
        let time = run
            .median
            .fct_ms
            .or(run.median.local_fct_ms)
            .map_or("unfinished".into(), |ms| format!("{ms:.0} ms"));
        writeln!(
            f,
            r#"<text x="{x}" y="24" font-size="16" font-weight="bold">{}: {time}</text>"#,
            Text(&run.variant)
        )?;
        writeln!(
            f,
            r#"<text x="{x}" y="42">{} packets lost, {} resent</text>"#,
            run.median.lost, run.median.retransmitted
        )
    }
}

impl fmt::Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let runs = &self.0.runs;
        let width = LEFT + runs.len().max(2) as f64 * (PANEL.0 + GAP.0);
        let height = TOP + 3.0 * (PANEL.1 + GAP.1) + 4.0;
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" "#
        )?;
        writeln!(f, r##"role="img" font-family="sans-serif" font-size="12" fill="#1a202c">"##)?;
        writeln!(
            f,
            r#"<title>{}</title><rect width="100%" height="100%" fill="white"/>"#,
            Text(&self.0.method())
        )?;
        runs.iter().enumerate().try_for_each(|(column, run)| Self::heading(f, column, run))?;

        let legend = format!(
            r#"<tspan fill="{LONG_HAUL}">■</tspan> long-haul <tspan fill="{LOCAL}">■</tspan> local; the dashed line is the last ACK"#
        );
        let labels = [
            ("Receiver goodput, Mbit/s", legend.as_str()),
            ("Switch queue, kB", ""),
            ("Packets held by nodes", ""),
        ];
        let columns: Vec<_> = runs.iter().map(|run| self.rows(run)).collect();
        for (row, (label, note)) in labels.into_iter().enumerate() {
            let y = TOP + row as f64 * (PANEL.1 + GAP.1) - 10.0;
            writeln!(
                f,
                r#"<text x="{LEFT}" y="{y}"><tspan font-weight="bold">{label}</tspan><tspan dx="16">{note}</tspan></text>"#
            )?;
            let values = columns.iter().flat_map(|rows| &rows[row]).flat_map(|layer| &layer.values);
            let highest = values.copied().fold(3.0, f64::max);
            columns
                .iter()
                .enumerate()
                .try_for_each(|(column, rows)| self.panel(f, &rows[row], highest, (column, row)))?;
        }
        writeln!(f, "</svg>")
    }
}

/// About `count` round, whole values from 0 to `highest`.
fn ticks(highest: f64, count: f64) -> impl Iterator<Item = f64> {
    let rough = (highest / count).max(1.0);
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|it| it * power >= rough).unwrap_or(10.0) * power;
    (0..).map(move |i| f64::from(i) * step).take_while(move |value| *value <= highest)
}
