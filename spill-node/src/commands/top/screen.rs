//! Draws `top` for one node. The screen fits in 80 columns by 24 lines.

use super::NodeHistory;
use crate::protocol::status::text::time;
use crate::protocol::{Destination, EchoStatus, Losses, NetworkTraffic, Status};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{
    Block, Borders, Paragraph, RenderDirection, Row, Sparkline, Table, Widget, Wrap,
};
use spillway::units::{ByteCount, Rate};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

/// The upper bounds of the hold times' rows, in microseconds.
const DECADES: [u64; 5] = [100, 1000, 10_000, 100_000, 1_000_000];

pub(super) struct Screen<'a>(pub &'a NodeHistory);

impl Widget for Screen<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let warnings = self.warnings();
        let lines =
            warnings.iter().map(|it| it.width().div_ceil(area.width.max(1).into())).sum::<usize>();
        let status = &self.0.now;
        let networks = match status.networks.len() as u16 {
            0 => Length(0),
            _ if status.mirror.is_some() => Fill(1),
            count => Length((count + 2).min(area.height.saturating_sub(20))),
        };
        let in_service = |constraint| if status.mirror.is_some() { Length(0) } else { constraint };
        let [title, traffic, middle, of_networks, destinations, notes] = Layout::vertical([
            Length(1),
            Length(6 + u16::from(status.active_echo().is_some())),
            Length(if area.height < 20 || status.mirror.is_some() { 4 } else { 8 }),
            networks,
            in_service(Fill(1)),
            Length(lines.min(4) as u16),
        ])
        .areas(area);
        let [holds, drops] = Layout::horizontal([in_service(Fill(1)), Fill(1)])
            .spacing(2 * u16::from(status.mirror.is_none()))
            .areas(middle);
        self.title().render(title, buffer);
        self.traffic(section("Traffic", traffic, buffer), buffer);
        self.holds(section("Hold time", holds, buffer), buffer);
        self.drops().render(section("Drops", drops, buffer), buffer);
        self.networks().render(section("Networks", of_networks, buffer), buffer);
        self.destinations().render(section("Busiest destinations", destinations, buffer), buffer);
        Paragraph::new(warnings).wrap(Wrap { trim: true }).render(notes, buffer);
    }
}

impl Screen<'_> {
    fn title(&self) -> Line<'static> {
        let status @ Status { io, feedback_mode, .. } = &self.0.now;
        let mode = status.mirror.map_or(&**feedback_mode, |_| "observing");
        let names = Vec::from_iter(status.ports.iter().map(|port| &*port.iface)).join(", ");
        let state = match (&self.0.error, status.health_problem()) {
            (Some(_), _) => "no answer".red(),
            (None, Some(problem)) => problem.to_string().yellow(),
            (None, None) => "running".green(),
        };
        let up = humantime::format_duration(Duration::from_secs(status.uptime_s as u64));
        let rest = format!("  {io}, {mode}, up {up}");
        Line::from(vec![format!("{names}  ").bold(), state.bold(), rest.into(), "  q quits".dim()])
    }

    fn traffic(&self, area: Rect, buffer: &mut Buffer) {
        let (history, status) = (self.0, &self.0.now);
        let [line, rest] = [Length(1), Fill(1)];
        let [arriving, leaving, bounces, pool, workers, losses] =
            Layout::vertical([line, line, line, line, line, rest]).areas(area);
        let packets = [history.rate(|it| it.received), history.rate(|it| it.reinjected)];
        in_and_out(&history.rates, packets, [arriving, leaving], buffer);

        let count = |kind: &String| history.rate(|it| it.feedback.get(kind).copied().unwrap_or(0));
        let heard = status.feedback.keys().filter(|kind| count(kind) > 0.0);
        let heard = heard.map(|kind| format!("{kind} {}/s", scaled(count(kind)).trim()));
        let heard = Vec::from_iter(self.markers().into_iter().chain(heard));
        let heard = if heard.is_empty() { "none".into() } else { heard.join(", ") };
        let line =
            status.mirror.map_or(format!("feedback  {heard}"), |it| format!("mirror    {it}"));
        Line::from(line).render(bounces, buffer);

        let (fill, size) = (status.pool_fill(), ByteCount(status.pool.bytes));
        let [text, plot] = Layout::horizontal([Length(42), Fill(1)]).areas(pool);
        Line::from(format!("pool      {:.0}% of {size}, {} packets", 100.0 * fill, status.held))
            .render(text, buffer);
        bar(fill, plot.width, if fill < 0.75 { Color::Green } else { Color::Red })
            .render(plot, buffer);

        let busy = |i: usize| {
            history.rate(|it| it.per_worker.get(i).map_or(0, |it| (it.busy_s * 1e6) as u64)) / 1e4
        };
        let loads = Vec::from_iter(
            (0..status.per_worker.len()).map(|i| format!("{:.0}%", busy(i).min(100.0))),
        );
        Line::from(format!("workers   {} busy", loads.join(" "))).render(workers, buffer);

        if let Some(EchoStatus { sent_beyond_window, .. }) = status.active_echo() {
            let Losses { before_node, after_node, resent_packets, .. } = status.losses;
            Line::from(format!(
                "losses    {before_node} before node, {after_node} after, {resent_packets} resent; {sent_beyond_window} sent beyond window"
            ))
            .render(losses, buffer);
        }
    }

    /// Summarises the markers between the last two snapshots.
    fn markers(&self) -> Option<String> {
        self.0.now.active_echo()?;
        let rate =
            |count: fn(&EchoStatus) -> u64| self.0.rate(|it| it.echo.as_ref().map_or(0, count));
        let [sent, lost] = [rate(|it| it.markers), rate(|it| it.markers_lost)].map(scaled);
        let round_trip = match rate(|it| it.round_trip_us.count) {
            0.0 => String::new(),
            replies => {
                format!(", round trip {}", time((rate(|it| it.round_trip_us.sum) / replies) as u64))
            }
        };
        let blocked = time(rate(|it| (it.blocked_s * 1e6) as u64) as u64);
        Some(format!(
            "markers {}/s, lost {}/s{round_trip}, blocked {blocked}/s",
            sent.trim(),
            lost.trim()
        ))
    }

    /// Draws a histogram of the hold times of the packets sent between the last two snapshots.
    fn holds(&self, area: Rect, buffer: &mut Buffer) {
        let up_to = |bound: Option<u64>| {
            self.0.rate(|Status { hold_time_us: times, .. }| {
                times.buckets.iter().find(|it| Some(it.0) == bound).map_or(times.count, |it| it.1)
            })
        };
        let (total, mut below) = (up_to(None), 0.0);
        let row = |bound: Option<u64>| {
            let share = (up_to(bound) - std::mem::replace(&mut below, up_to(bound))).max(0.0)
                / total.max(1e-9);
            let label = bound.map_or("longer".into(), |bound| format!("to {}", time(bound)));
            let mut line = bar(share, area.width.saturating_sub(15), Color::Cyan);
            line.spans.insert(0, format!("{label:<9} {:>3.0}% ", 100.0 * share).into());
            line
        };
        let mut lines = Vec::from_iter(DECADES.map(Some).into_iter().chain([None]).map(row));
        let [p99, max] = [self.0.now.hold_time_us.p99, self.0.now.hold_time_us.max].map(time);
        lines.push(format!("since start: p99 {p99}, max {max}").into());
        // If the lines do not all fit, show only the last, which is the summary.
        Paragraph::new(if lines.len() > area.height.into() {
            lines.split_off(DECADES.len() + 1)
        } else {
            lines
        })
        .render(area, buffer);
    }

    /// The table of drops. Reasons that are rising now come first.
    fn drops(&self) -> Table<'static> {
        let rate = |name: &String| self.0.rate(|it| it.drops().get(name).copied().unwrap_or(0));
        let losses = self.0.now.drops().into_iter().filter(|(_, count)| *count > 0);
        let mut losses = Vec::from_iter(losses.map(|(name, count)| (rate(&name), count, name)));
        losses.sort_by_key(|(rate, count, _)| Reverse((rate.ceil() as u64, *count)));
        let row = |(rate, count, name): (f64, u64, String)| {
            let cells = [Line::from(name), right(scaled(rate).trim()), right(count)];
            Row::new(cells).style(if rate > 0.0 { Style::new().red() } else { Style::new() })
        };
        let rows = Vec::from_iter(losses.into_iter().map(row));
        let header = Row::new([Line::from("reason"), right("a second"), right("in all")]).dim();
        let rows = if rows.is_empty() { vec![Row::new(["none"])] } else { rows };
        Table::new(rows, [Fill(1), Length(8), Length(11)]).header(header)
    }

    /// Each network's present rate, and its figures since the start.
    fn networks(&self) -> Paragraph<'static> {
        let networks = &self.0.now.networks;
        let rate = |name: &String| {
            let bytes =
                |it: &Status| it.networks.iter().find(|it| it.network == *name).map(|it| it.bytes);
            bits(8 * self.0.rate(|it| bytes(it).unwrap_or(0)) as u64)
        };
        let mut table = NetworkTraffic::table(networks);
        // The present rate says more here than the bytes since the start.
        table.set_column(1, networks.iter().map(|it| rate(&it.network)));
        let mut lines =
            Vec::from_iter(table.to_string().lines().map(|it| Line::from(it.to_string())));
        lines[0].style = Style::new().dim();
        Paragraph::new(lines)
    }

    fn destinations(&self) -> Table<'static> {
        let name = |it: &Destination| match self.0.now.ports.len() {
            ..=1 => it.destination.clone(),
            _ => format!("{} {}", it.iface, it.destination),
        };
        destinations(self.0.destinations.iter().map(|it| (name(it), it)).collect())
    }

    fn warnings(&self) -> Vec<Line<'static>> {
        match &self.0.error {
            Some(error) => {
                vec![Line::from(format!("{}; these are its last figures", error.cause())).red()]
            }
            None => self
                .0
                .now
                .warnings
                .iter()
                .map(|it| Line::from(format!("warning: {it}")).yellow())
                .collect(),
        }
    }
}

/// Draws a row for each direction. `rates` are in bits a second, the latest first.
pub(super) fn in_and_out(
    rates: &VecDeque<[u64; 2]>,
    packets: [f64; 2],
    rows: [Rect; 2],
    buffer: &mut Buffer,
) {
    let peak = rates.iter().flatten().copied().max().unwrap_or(0).max(1);
    for (i, name) in ["in", "out"].into_iter().enumerate() {
        let [text, plot] = Layout::horizontal([Length(42), Fill(1)]).areas(rows[i]);
        let latest = bits(rates.front().map_or(0, |both| both[i]));
        Line::from(format!("{name:<8}{latest:>14} {:>11}pps", scaled(packets[i])))
            .render(text, buffer);
        let line = Sparkline::default()
            .data(rates.iter().map(|both| both[i].saturating_mul(8).div_ceil(peak)))
            .max(8)
            .direction(RenderDirection::RightToLeft);
        line.cyan().render(plot, buffer);
    }
}

/// Makes a table with a row for each destination, labelled with the name that it is paired with.
pub(super) fn destinations(mut all: Vec<(String, &Destination)>) -> Table<'static> {
    for (name, it) in &mut all {
        name.extend(it.tenant.iter().map(|tenant| format!(" on {tenant}")));
    }
    let row = |(name, it): (String, &Destination)| {
        let rate = it.rate_bps.map(|bps| format!(" at {}", bits(bps))).unwrap_or_default();
        let trip = it.round_trip_us.map(|us| format!(", RTT {}", time(us))).unwrap_or_default();
        let state = Line::from(format!(" {}{rate}{trip}", it.state.replace('_', " ")));
        Row::new([
            name.into(),
            right(it.dscp.map(|dscp| dscp.to_string()).unwrap_or_default()),
            right(ByteCount(it.held_bytes)),
            right(time(it.waited_us)),
            right(if it.episode_bytes > 0 {
                ByteCount(it.episode_bytes).to_string()
            } else {
                String::new()
            }),
            state,
        ])
    };
    let width = all.iter().map(|it| it.0.len()).fold(15, usize::max) as u16;
    let header = [
        "destination".into(),
        right("DSCP"),
        right("held"),
        right("waited"),
        right("episode"),
        " drain".into(),
    ];
    let widths = [Length(width), Length(4), Length(11), Length(8), Length(11), Fill(1)];
    Table::new(all.into_iter().map(row), widths).header(Row::new(header).dim())
}

/// Draws a heading, and returns the room under it.
pub(super) fn section(title: &str, area: Rect, buffer: &mut Buffer) -> Rect {
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    let inner = block.inner(area);
    block.title(format!("{title} ").bold().not_dim()).render(area, buffer);
    inner
}

/// Makes a bar of `width` cells. Any share above zero fills at least one cell.
fn bar(share: f64, width: u16, colour: Color) -> Line<'static> {
    let filled = (share.min(1.0) * f64::from(width)).ceil() as usize;
    Line::from(vec!["■".repeat(filled).fg(colour), "·".repeat(usize::from(width) - filled).dim()])
}

pub(super) fn right(text: impl ToString) -> Line<'static> {
    Line::from(text.to_string()).right_aligned()
}

pub(super) fn bits(bps: u64) -> String {
    if bps == 0 { "0 bit/s".into() } else { Rate::from_bps(bps).to_string() }
}

/// Formats a count with an SI prefix, such as `250 k`. The caller appends the unit.
pub(super) fn scaled(count: f64) -> String {
    match count {
        ..10_000.0 => format!("{} ", count.ceil()),
        ..1e6 => format!("{:.0} k", count / 1e3),
        _ => format!("{:.2} M", count / 1e6),
    }
}
