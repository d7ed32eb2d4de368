//! Plots a report's timeline as SVG, with a panel for each measure.

use crate::protocol::{Report, Step};
use spillway::markup::svg;
use std::fmt::{self, Formatter};
use std::time::Duration;

const LEFT: f64 = 56.0;
const PANEL: (f64, f64) = (1000.0, 100.0);
/// The room above each panel, for its label.
const GAP: f64 = 40.0;
/// The seconds between two dates on the time axis. The first that gives few enough dates is used.
const TICKS: [u64; 14] =
    [1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 604_800];
const MOST_TICKS: u64 = 10;

/// A label, a colour, and a step's value.
type Layer = (&'static str, &'static str, fn(&Step) -> u64);

const TRAFFIC: &[Layer] =
    &[("all", "#2b6cb0", |it| it.bytes), ("resent", "#c53030", |it| it.resent_bytes)];
const LOSSES: &[Layer] = &[
    ("before this point", "#8793a3", |it| it.before_node.saturating_add(it.after_node)),
    ("after it", "#c53030", |it| it.after_node),
];
const BURSTS: &[Layer] = &[("", "#2f9e77", |it| it.bursts)];

pub(super) struct Plot<'a>(pub &'a Report);

impl Plot<'_> {
    fn step_s(&self) -> u64 {
        self.0.timeline.step_s.max(1)
    }

    fn span_s(&self) -> f64 {
        // No node runs for longer, and the last date must be one that can be written.
        self.0.duration_s.clamp(1.0, u32::MAX.into())
    }

    /// Each step's end in seconds, and its value in `layer`. A rate is in bits a second.
    fn values(&self, layer: &Layer, is_rate: bool) -> Vec<(f64, f64)> {
        let step_s = self.step_s() as f64;
        let value = |(index, step): (u32, &Step)| {
            let start = f64::from(index) * step_s;
            let end = self.span_s().min(start + step_s);
            (end, layer.2(step) as f64 * if is_rate { 8.0 / (end - start).max(1e-3) } else { 1.0 })
        };
        (0..).zip(&self.0.timeline.steps).map(value).collect()
    }

    /// Draws `layers` from back to front at the origin.
    fn panel(
        &self,
        f: &mut Formatter<'_>,
        label: &str,
        layers: &[Layer],
        (is_rate, units): (bool, &[&str]),
    ) -> fmt::Result {
        let ((width, height), values) = (PANEL, |layer| self.values(layer, is_rate));
        let highest = layers.iter().flat_map(values).map(|it| it.1).fold(3.0, f64::max);
        let (unit, size) = svg::unit_for(highest, units);
        svg::grid(f, PANEL, highest / size, true)?;
        write!(f, r#"<text y="-10"><tspan font-weight="bold">{label}{unit}</tspan>"#)?;
        for (name, colour, _) in layers.iter().filter(|_| layers.len() > 1) {
            write!(f, r#"<tspan dx="16" fill="{colour}">■</tspan> {name}"#)?;
        }
        f.write_str("</text>")?;
        for layer in layers {
            write!(f, r#"<path fill="{}" d="M0 {height}"#, layer.1)?;
            for (end, value) in values(layer) {
                let x = width * end / self.span_s();
                write!(f, "V{:.1}H{x:.1}", height * (1.0 - value / highest))?;
            }
            writeln!(f, r#"V{height}Z"/>"#)?;
        }
        Ok(())
    }

    /// Writes round dates below the panels, at the height `y`.
    fn time_axis(&self, f: &mut Formatter<'_>, y: f64) -> fmt::Result {
        let Ok(start) = humantime::parse_rfc3339(&self.0.start) else { return Ok(()) };
        let first = start.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let span = self.span_s() as u64;
        let tick =
            TICKS.into_iter().find(|it| span / it <= MOST_TICKS).unwrap_or(span / MOST_TICKS);
        let dates = ((first as u64 + 1).next_multiple_of(tick)..=first as u64 + span)
            .step_by(tick as usize);
        for unix in dates {
            let date = humantime::format_rfc3339_seconds(
                std::time::UNIX_EPOCH + Duration::from_secs(unix),
            );
            let part = match tick {
                ..60 => 11..19,
                60..86_400 => 11..16,
                _ => 0..10,
            };
            let x = LEFT + PANEL.0 * (unix as f64 - first) / self.span_s();
            write!(f, r##"<path d="M{x:.1} {y}v4" stroke="#1a202c"/>"##)?;
            svg::centred(f, (x, y + 17.0), &date.to_string()[part])?;
        }
        let step = humantime::format_duration(Duration::from_secs(self.step_s()));
        svg::centred(
            f,
            (LEFT + PANEL.0 / 2.0, y + 35.0),
            &format!("time in UTC, in steps of {step}"),
        )
    }
}

impl fmt::Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rates = [", bit/s", ", kbit/s", ", Mbit/s", ", Gbit/s", ", Tbit/s"];
        let counts = (false, &["", ", thousands", ", millions"][..]);
        let mut panels = vec![("Traffic", TRAFFIC, (true, &rates[..])), ("Losses", LOSSES, counts)];
        panels.extend(self.0.mirror.is_none().then_some(("Bursts", BURSTS, counts)));
        let bottom = panels.len() as f64 * (GAP + PANEL.1);
        svg::begin(f, (2.0 * LEFT + PANEL.0, bottom + 44.0), "Traffic and losses over time")?;
        for (row, (label, layers, scale)) in panels.into_iter().enumerate() {
            write!(
                f,
                r#"<g transform="translate({LEFT},{})">"#,
                GAP + row as f64 * (GAP + PANEL.1)
            )?;
            self.panel(f, label, layers, scale)?;
            writeln!(f, "</g>")?;
        }
        self.time_axis(f, bottom)?;
        writeln!(f, "</svg>")
    }
}
