//! Plots a sweep as SVG, with a panel for each figure and a line for each variant.

use super::results::Results;
use super::svg::{self, Escaped};
use crate::model::trial::Figures;
use std::fmt::{self, Formatter};

const LEFT: f64 = 52.0;
const TOP: f64 = 60.0;
const PANEL: (f64, f64) = (300.0, 170.0);
const COLOURS: [&str; 8] =
    ["#c53030", "#2f9e77", "#1a365d", "#dd8b20", "#805ad5", "#718096", "#d53f8c", "#744210"];

/// A label, its units, and the figure.
type Measure = (&'static str, &'static [&'static str], fn(&Figures) -> Option<f64>);

/// The first four that any run has are shown.
const MEASURES: [Measure; 7] = [
    ("Iteration", &[", ms", ", s"], |it| it.iteration_ms),
    ("Slowest flow", &[", ms", ", s"], |it| it.fct_ms),
    ("Slowest bystander", &[", ms", ", s"], |it| it.bystander_fct_ms),
    ("Outage", &[", ms", ", s"], |it| it.outage_ms),
    ("Packets resent", &["", ", thousands", ", millions"], |it| Some(it.retransmitted as f64)),
    ("Most held by nodes", &[", bytes", ", kB", ", MB", ", GB"], |it| {
        Some(it.peak_held_bytes as f64)
    }),
    ("Packets out of order", &["", ", thousands", ", millions"], |it| Some(it.out_of_order as f64)),
];

fn colour(variant: usize) -> &'static str {
    COLOURS[variant % COLOURS.len()]
}

pub(super) struct SweepPlot<'a>(pub &'a Results);

impl SweepPlot<'_> {
    /// The number of variants. The runs are sorted by swept value, and then by variant.
    fn variants(&self) -> usize {
        self.0.runs.iter().take_while(|run| run.value == self.0.runs[0].value).count()
    }

    fn highest(&self, (.., figure): &Measure) -> f64 {
        self.0.runs.iter().filter_map(|run| figure(&run.median)).fold(0.0, f64::max)
    }

    /// Variants often coincide, so each has a smaller ring than the one before, and shorter dashes.
    /// Returns the attributes of its strokes, and its rings' radius.
    fn pen(&self, variant: usize) -> (String, f64) {
        let left = (self.variants() - 1 - variant) as f64 / self.variants().max(4) as f64;
        (format!(r#"stroke="{}" stroke-width="1.8""#, colour(variant)), 1.5 + 9.0 * left)
    }

    /// Draws one measure's panel at the origin.
    fn panel(&self, f: &mut Formatter<'_>, measure: &Measure) -> fmt::Result {
        let ((label, units, figure), (width, height)) = (measure, PANEL);
        let (highest, runs) = (self.highest(measure) * 1.05, &self.0.runs);
        let (unit_name, unit) = svg::unit_for(highest, units);
        write!(f, r#"<text y="-10" font-weight="bold">{label}{unit_name}</text>"#)?;
        svg::grid(f, PANEL, highest / unit, true)?;
        let values = runs.len() / self.variants();
        let to_x = |value: usize| (value as f64 + 0.5) / values as f64 * width;
        for variant in 0..self.variants() {
            let ((stroke, radius), mut last) = (self.pen(variant), None);
            let dashes = format!("{} {}", 12.0 / (1 + variant * variant) as f64, 3 * variant);
            for (i, run) in runs.iter().skip(variant).step_by(self.variants()).enumerate() {
                let point = figure(&run.median).map(|it| (to_x(i), height * (1.0 - it / highest)));
                if let Some(((x0, y0), (x, y))) = last.zip(point) {
                    let line = format!("M{x0:.1} {y0:.1}L{x:.1} {y:.1}");
                    write!(f, r#"<path d="{line}" {stroke} stroke-dasharray="{dashes}"/>"#)?;
                }
                if let Some((x, y)) = point {
                    let centre = format!(r#"cx="{x:.1}" cy="{y:.1}""#);
                    write!(f, r#"<circle {centre} r="{radius:.1}" {stroke} fill="white"/>"#)?;
                }
                last = point;
            }
        }
        for (i, run) in runs.iter().step_by(self.variants()).enumerate().step_by(values.div_ceil(6))
        {
            svg::centred(f, (to_x(i), height + 18.0), run.value.as_deref().unwrap_or_default())?;
        }
        svg::centred(f, (width / 2.0, height + 36.0), self.0.sweep.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for SweepPlot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let measures = Vec::from_iter(MEASURES.iter().filter(|it| self.highest(it) > 0.0).take(4));
        let x_of = |column: usize| LEFT + column as f64 * (PANEL.0 + LEFT);
        svg::begin(
            f,
            (x_of(measures.len().max(2)) - LEFT / 2.0, TOP + PANEL.1 + 66.0),
            &self.0.method(),
        )?;
        svg::footnote(f, (LEFT, TOP + PANEL.1 + 58.0), self.0)?;
        write!(f, r#"<text x="{LEFT}" y="22" font-size="14">"#)?;
        for (variant, run) in self.0.runs[..self.variants()].iter().enumerate() {
            let gap = if variant == 0 { 0 } else { 16 };
            write!(
                f,
                r#"<tspan dx="{gap}" fill="{}">●</tspan> {}"#,
                colour(variant),
                Escaped(&run.marked_name())
            )?;
        }
        writeln!(f, "</text>")?;
        for (column, measure) in measures.into_iter().enumerate() {
            write!(f, r#"<g transform="translate({},{TOP})">"#, x_of(column))?;
            self.panel(f, measure)?;
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}
