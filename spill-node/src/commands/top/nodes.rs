//! Draws `top` for several nodes. About eight nodes fit in 80 columns by 24 lines.

use super::screen::{destinations, in_and_out, right, scaled, section};
use super::{NodeHistory, PAGE, REMEMBERED, View, on_terminal, snapshot};
use crate::commands::remote::{NodeAddress, all_answered, ask_all};
use crate::protocol::{Status, WorkerStatus};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, Widget, Wrap};
use spillway::Result;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub(super) struct Nodes {
    members: Vec<(NodeAddress, NodeHistory)>,
    /// The total bits a second in and out of the nodes that answer, the latest first.
    rates: VecDeque<[u64; 2]>,
}

impl Nodes {
    pub fn run(sources: &[NodeAddress], interval: Duration, is_once: bool) -> Result<()> {
        let members = sources.iter().map(|it| (it.clone(), NodeHistory::default())).collect();
        let mut nodes = Self { members, rates: VecDeque::new() };
        nodes.poll_all(sources);
        if is_once {
            thread::sleep(interval);
            nodes.poll_all(sources);
            let page = Rect { height: PAGE.height + 2 * sources.len() as u16, ..PAGE };
            spillway::print(nodes.page(page))?;
            return all_answered(sources.len() - nodes.answering().count(), sources.len());
        }
        // Poll each node on its own thread, so that a hung node delays neither the others nor the
        // keyboard.
        let (sender, snapshots) = mpsc::channel();
        for (index, source) in sources.iter().cloned().enumerate() {
            let sender = sender.clone();
            thread::spawn(move || {
                thread::sleep(interval / 2);
                while sender.send((index, snapshot(&source))).is_ok() {
                    thread::sleep(interval);
                }
            });
        }
        on_terminal(nodes, interval, |nodes| {
            snapshots
                .try_iter()
                .for_each(|(index, snapshot)| nodes.members[index].1.take(snapshot));
            nodes.add_up();
        })
    }

    fn poll_all(&mut self, sources: &[NodeAddress]) {
        let snapshots = self.members.iter_mut().zip(ask_all(sources, snapshot));
        snapshots.for_each(|((_, history), snapshot)| history.take(snapshot));
        self.add_up();
    }

    fn add_up(&mut self) {
        let latest = || self.answering().filter_map(|(_, history)| history.rates.front());
        let sums = [0, 1].map(|i| latest().map(|both| both[i]).fold(0, u64::saturating_add));
        self.rates.truncate(REMEMBERED);
        self.rates.push_front(sums);
    }

    /// The nodes that answered their last poll, each with its number on the screen.
    fn answering(&self) -> impl Iterator<Item = (usize, &NodeHistory)> {
        (1..)
            .zip(self.members.iter().map(|it| &it.1))
            .filter(|(_, history)| history.error.is_none())
    }

    fn title(&self) -> Line<'static> {
        let (all, answering) = (self.members.len(), self.answering().count());
        let well =
            self.answering().filter(|(_, history)| history.now.health_problem().is_none()).count();
        let mut spans = vec![format!("{all} nodes  ").bold(), format!("{well} running").green()];
        spans.extend((answering > well).then(|| format!("  {} unwell", answering - well).yellow()));
        spans.extend(
            (all > answering).then(|| format!("  {} with no answer", all - answering).red()),
        );
        spans.push("  q quits".dim());
        spans.into()
    }

    /// The table of nodes. If they do not all fit in `room` rows, those that need attention come
    /// first.
    fn table(&self, room: usize) -> Table<'static> {
        let mut members = Vec::from_iter((1..).zip(&self.members));
        if members.len() > room {
            members.sort_by_key(|(_, (_, it))| {
                (it.error.is_none(), it.now.health_problem().is_none())
            });
        }
        let name = self.members.iter().map(|it| it.0.to_string().len()).fold(4, usize::max);
        let state = self.answering().map(|it| it.1.now.short_state().len()).fold(9, usize::max);
        let [name, state] = [name, state].map(|width| width.min(40) as u16);
        let widths = [Length(3), Max(name)].into_iter().chain([state, 9, 10, 4, 7, 4].map(Length));
        let figures = ["in Gbit/s", "out Gbit/s", "pool", "lost/s", "busy"].map(right);
        let header = [right("#"), "node".into(), "state".into()].into_iter().chain(figures);
        let rows =
            members.into_iter().map(|(number, (source, history))| row(number, source, history));
        Table::new(rows, widths).header(Row::new(header).dim())
    }

    fn destinations(&self) -> Table<'static> {
        let of_all = self.answering().flat_map(|(number, history)| {
            history.destinations.iter().map(move |it| (format!("#{number} {}", it.destination), it))
        });
        let mut all = Vec::from_iter(of_all);
        all.sort_by_key(|(_, it)| Reverse((it.held_bytes, it.episode_bytes)));
        destinations(all)
    }

    /// The errors of the nodes that do not answer, and then the other nodes' warnings.
    fn notes(&self) -> Vec<Line<'static>> {
        let errors = (1..).zip(&self.members).filter_map(|(number, (source, history))| {
            Some(
                Line::from(format!(
                    "#{number}: {}",
                    source.describe_failure(history.error.as_ref()?)
                ))
                .red(),
            )
        });
        let warnings = self.answering().flat_map(|(number, history)| {
            let all = history.now.losing.iter().chain(&history.now.warnings);
            all.map(move |it| Line::from(format!("#{number}: warning: {it}")).yellow())
        });
        errors.chain(warnings).collect()
    }
}

fn row(number: usize, source: &NodeAddress, history: &NodeHistory) -> Row<'static> {
    let (status, name) = (&history.now, [right(number), source.to_string().into()]);
    if history.error.is_some() {
        return Row::new(name.into_iter().chain(["no answer".into()])).red();
    }
    let colour = if status.health_problem().is_some() { Color::Yellow } else { Color::Green };
    let [arriving, leaving] = history
        .rates
        .front()
        .copied()
        .unwrap_or_default()
        .map(|bps| format!("{:.3}", bps as f64 / 1e9));
    let lost = history.rate(|it| it.drops().into_values().fold(0, u64::saturating_add));
    let busy = |i| {
        history
            .rate(|it| it.per_worker.get(i).map_or(0, |it: &WorkerStatus| (it.busy_s * 1e6) as u64))
    };
    let busiest = (0..status.per_worker.len()).map(busy).fold(0.0, f64::max) / 1e4;
    Row::new(name.into_iter().chain([
        Line::from(status.short_state().to_string()).fg(colour),
        right(arriving),
        right(leaving),
        right(format!("{:.0}%", 100.0 * status.pool_fill())),
        right(scaled(lost).trim()).fg(if lost > 0.0 { Color::Red } else { Color::Reset }),
        right(format!("{:.0}%", busiest.min(100.0))),
    ]))
}

impl View for Nodes {
    fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let lines = self.notes();
        let wrapped = lines.iter().map(|it| it.width() / usize::from(area.width.max(1)) + 1);
        let [title, traffic, nodes, busiest, notes] = Layout::vertical([
            Length(1),
            Length(3),
            Length((self.members.len() as u16 + 2).min(area.height / 2)),
            Fill(1),
            Length(wrapped.sum::<usize>().min(usize::from(area.height / 4)) as u16),
        ])
        .areas(area);
        self.title().render(title, buffer);
        let rows = Layout::vertical([Length(1); 2]).areas(section("Traffic", traffic, buffer));
        let sum = |count: fn(&Status) -> u64| {
            self.answering().map(|it| it.1.rate(count)).fold(0.0, |a, b| a + b)
        };
        in_and_out(&self.rates, [sum(|it| it.received), sum(|it| it.reinjected)], rows, buffer);
        let room = usize::from(nodes.height.saturating_sub(2));
        let heading = match self.members.len() > room {
            true => format!("Nodes: {room} of {}, the unwell first", self.members.len()),
            false => "Nodes".into(),
        };
        self.table(room).render(section(&heading, nodes, buffer), buffer);
        self.destinations().render(section("Busiest destinations", busiest, buffer), buffer);
        Paragraph::new(lines).wrap(Wrap { trim: true }).render(notes, buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::Error;

    /// Makes `count` nodes, the last of which has stopped answering.
    fn nodes(count: usize) -> Nodes {
        let member = |i| {
            (NodeAddress::Endpoint(format!("198.18.3.{i}:9791")), super::super::tests::history())
        };
        let mut nodes =
            Nodes { members: (1..=count).map(member).collect(), rates: VecDeque::new() };
        nodes.members[count - 1].1.take(Err(Error::new("no answer in 5s")));
        nodes.add_up();
        nodes
    }

    #[test]
    fn rates_add_up_over_the_nodes_that_answer() {
        let page = nodes(3).page(Rect::new(0, 0, 80, 24));
        for expected in [
            "20 Gbit/s",
            "500 kpps",
            "10.000",
            "198.18.3.3:9791",
            "#2 198.18.2.2",
            "#3: no answer in 5s",
        ] {
            assert!(page.contains(expected), "{expected} in\n{page}");
        }
        assert!(!page.contains("#3 198.18.2.2"), "{page}");
    }

    #[test]
    fn a_silent_node_is_shown_among_many_and_the_screen_fills_any_terminal_size() {
        let nodes = nodes(40);
        let page = nodes.page(Rect::new(0, 0, 80, 24));
        assert!(page.contains("198.18.3.40:9791") && page.contains("10 of 40"), "{page}");
        for (width, height) in [(1, 1), (7, 40), (300, 3)] {
            assert_eq!(
                nodes.page(Rect::new(0, 0, width, height)).lines().count(),
                usize::from(height)
            );
        }
    }
}
