//! `spill-node top`: polls one node or several, and shows their rates in the terminal.

mod nodes;
mod screen;

use crate::commands::remote::NodeAddress;
use crate::protocol::{Command, Reply};
use crate::protocol::{Destination, Status};
use async_signal::{Signal, Signals};
use clap::Args;
use futures_lite::{StreamExt, future};
use nodes::Nodes;
use ratatui::DefaultTerminal;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Rect;
use ratatui::widgets::Widget;
use rustix::event::{PollFd, PollFlags, poll};
use screen::Screen;
use spillway::units::parse_duration;
use spillway::{Context, Error, Result};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// The size of the screen when it is printed as plain text.
const PAGE: Rect = Rect::new(0, 0, 100, 32);
/// How many rates are kept for the plots: enough for the widest terminal.
const REMEMBERED: usize = 512;

#[derive(Args)]
pub(crate) struct Flags {
    /// The time between two refreshes
    #[arg(short = 'd', long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Print one screen as plain text, and exit. This is also the default if the output is not a
    /// terminal
    #[arg(long)]
    once: bool,
}

/// The last two snapshots of a node, and its earlier rates.
#[derive(Default)]
struct NodeHistory {
    before: Status,
    now: Status,
    destinations: Vec<Destination>,
    /// Bits a second, in and out, the latest first.
    rates: VecDeque<[u64; 2]>,
    /// Why the last poll failed, if it did.
    error: Option<Error>,
}

/// The result of polling a node once.
type Snapshot = (Status, Vec<Destination>);

fn snapshot(node: &NodeAddress) -> Result<Snapshot> {
    let status = node.status()?;
    match node.request(Command::Destinations)? {
        Reply::Destinations(destinations) => Ok((status, destinations)),
        _ => Ok((status, Vec::new())),
    }
}

/// What can fill the screen: one node, or several.
trait View {
    fn draw(&self, area: Rect, buffer: &mut Buffer);

    fn page(&self, area: Rect) -> String {
        let mut buffer = Buffer::empty(area);
        self.draw(area, &mut buffer);
        let line = |cells: &[ratatui::buffer::Cell]| {
            String::from_iter(cells.iter().map(|cell| cell.symbol())).trim_end().to_string() + "\n"
        };
        buffer.content.chunks(area.width.into()).map(line).collect()
    }
}

impl View for NodeHistory {
    fn draw(&self, area: Rect, buffer: &mut Buffer) {
        Screen(self).render(area, buffer);
    }
}

impl NodeHistory {
    fn take(&mut self, snapshot: Result<Snapshot>) {
        let push_status = |(status, destinations)| {
            self.destinations = destinations;
            self.push_status(status);
        };
        self.error = snapshot.map(push_status).err();
    }

    fn push_status(&mut self, status: Status) {
        // A rate needs an earlier snapshot from the same run of the node. Without one, show 0.
        let is_same_run = !self.now.state.is_empty() && status.uptime_s >= self.now.uptime_s;
        self.before = if is_same_run { std::mem::take(&mut self.now) } else { status.clone() };
        self.now = status;
        let bytes = [self.rate(|it| it.received_bytes), self.rate(|it| it.reinjected_bytes)];
        self.rates.truncate(REMEMBERED);
        self.rates.push_front(bytes.map(|rate| (8.0 * rate) as u64));
    }

    /// How much a count has grown each second between the last two snapshots.
    fn rate(&self, count: impl Fn(&Status) -> u64) -> f64 {
        let seconds = (self.now.uptime_s - self.before.uptime_s).max(1e-3);
        count(&self.now).saturating_sub(count(&self.before)) as f64 / seconds
    }
}

pub(crate) fn run(flags: &Flags, nodes: &[NodeAddress]) -> Result<()> {
    let is_once = flags.once || !io::stdout().is_terminal();
    let [node] = nodes else { return Nodes::run(nodes, flags.interval, is_once) };
    let mut history = NodeHistory::default();
    history.take(Ok(snapshot(node)?));
    if is_once {
        std::thread::sleep(flags.interval);
        history.take(Ok(snapshot(node)?));
        return spillway::print(history.page(PAGE));
    }
    on_terminal(history, flags.interval, |history| history.take(snapshot(node)))
}

/// Shows `view` until the operator quits, and calls `update` once in each `interval`.
fn on_terminal<V: View>(view: V, interval: Duration, update: impl FnMut(&mut V)) -> Result<()> {
    let signals = Signals::new([Signal::Term, Signal::Int]).context("cannot handle signals")?;
    let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
    let outcome = show(&mut terminal, view, update, interval, signals);
    // `restore` prints its error, which panics if the terminal has gone.
    let _ = ratatui::try_restore();
    let _ = terminal.show_cursor();
    std::mem::forget(terminal);
    outcome.context("the terminal failed")
}

/// Runs the display loop. It goes on when a node stops answering, so that a restart can be watched.
fn show<V: View>(
    terminal: &mut DefaultTerminal,
    mut view: V,
    mut update: impl FnMut(&mut V),
    interval: Duration,
    mut signals: Signals,
) -> io::Result<()> {
    let keyboard = File::open("/dev/tty")?;
    let mut due = Instant::now() + interval;
    while future::block_on(future::poll_once(signals.next())).is_none() {
        terminal.draw(|frame| view.draw(frame.area(), frame.buffer_mut()))?;
        let wait = due.saturating_duration_since(Instant::now()).min(Duration::from_millis(250));
        if has_hung_up(&keyboard, wait) || event::poll(Duration::ZERO)? && is_quit(&event::read()?)
        {
            break;
        }
        if Instant::now() >= due {
            update(&mut view);
            due = Instant::now() + interval;
        }
    }
    Ok(())
}

/// Waits up to `wait` for a key, and returns whether the terminal has gone. Crossterm's own wait
/// would spin for ever on such a terminal.
fn has_hung_up(keyboard: &File, wait: Duration) -> bool {
    let mut polled = [PollFd::new(keyboard, PollFlags::IN)];
    // A signal or a resize interrupts the wait. The caller's loop then handles it.
    let _ = poll(&mut polled, wait.try_into().ok().as_ref());
    polled[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}

fn is_quit(event: &Event) -> bool {
    event.as_key_press_event().is_some_and(|key| match key.code {
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc),
    })
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval =
        parse_duration(text).or_else(|error| parse_duration(&format!("{text}s")).or(Err(error)))?;
    match interval >= Duration::from_millis(100) {
        true => Ok(interval),
        false => Err(Error::new("refreshing that often would slow the workers down")
            .fix("give 100ms or more")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn history() -> NodeHistory {
        let mut history = NodeHistory::default();
        for seconds in [10, 12] {
            let mut status =
                Status { state: "running".into(), uptime_s: seconds as f64, ..Status::default() };
            (status.received, status.received_bytes) = (250_000 * seconds, 1_250_000_000 * seconds);
            status.dropped.insert("expired".into(), 30 * seconds);
            (status.pool.frames, status.frames) = (1000, [("held".into(), 250)].into());
            history.push_status(status);
        }
        let (destination, state) = ("198.18.2.2".into(), "ramping".into());
        let rate_bps = Some(2_000_000_000);
        history.destinations.push(Destination {
            destination,
            state,
            rate_bps,
            ..Destination::default()
        });
        history
    }

    #[test]
    fn a_small_terminal_has_rates_fill_drops_and_destinations() {
        let page = history().page(Rect::new(0, 0, 80, 24));
        for expected in
            ["10 Gbit/s", "250 k", "25%", "expired", "360", "198.18.2.2", "ramping at 2 Gbit/s"]
        {
            assert!(page.contains(expected), "{expected} in\n{page}");
        }
    }

    #[test]
    fn the_screen_fills_any_terminal_size_and_a_restart_shows_no_rate() {
        let mut history = history();
        for (width, height) in [(1, 1), (7, 40), (300, 3), (400, 120)] {
            assert_eq!(
                history.page(Rect::new(0, 0, width, height)).lines().count(),
                usize::from(height)
            );
        }
        history.push_status(Status { state: "running".into(), received: 9, ..Status::default() });
        assert_eq!(history.rate(|it| it.received), 0.0);
    }
}
