//! Whether a switch's nodes can carry a receiver's traffic, and with what window.

use super::topology::Port;
use super::{MTU, Plan};
use crate::scenario::{Feedback, Settings};
use std::time::Duration;

/// The way through a node may lengthen a long-haul round trip by one part in this many.
const ADDED_DELAY: u32 = 10;
/// The most markers that a node sends for each window. The data after the last is confirmed late,
/// so a window carries only the rest in a round trip.
const MARKERS: f64 = 8.0;
/// Replies leave a host in order, so they tend toward the slow end of its jitter.
const JITTER_COUNTED: f64 = 0.75;

/// Why a receiver's traffic goes direct.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit {
    Capacity,
    Window,
    Queue,
    Distance,
}

impl Misfit {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Capacity => "no node has the link and the core left for so much",
            Self::Window => "the window cannot carry that rate over a ping's round trip",
            Self::Queue => "the last hop's queue has no room for what a node must have under way",
            Self::Distance => "the way through a node adds over a tenth to the round trip",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Capacity => "add nodes, or give them faster links or a lower `node_cost`",
            Self::Window => "raise `window`",
            Self::Queue => "enlarge the buffer, or move the nodes closer",
            Self::Distance => "move the nodes closer to their switch",
        }
    }
}

/// The way to one receiver through the nodes of one switch. It goes by the worst of those nodes.
pub(super) struct Way<'a> {
    pub plan: &'a Plan<'a>,
    pub switch: usize,
    pub nodes: &'a [usize],
    pub to: usize,
    /// The number of links from each device to the receiver.
    pub distances: &'a [Option<usize>],
}

impl Way<'_> {
    /// The window for `bps` from these `senders`: the scenario's, or as much of it as fits a queue
    /// of `room` bytes.
    pub fn window(
        &self,
        bps: f64,
        senders: impl Iterator<Item = usize>,
        room: u64,
    ) -> Result<u64, Misfit> {
        let Settings { window, mark_above, .. } = *self.plan.settings;
        let port_rate = self.plan.line_rate(self.to);
        // A frame's length is left for the pings that gather at a blocked port.
        let room = room.saturating_sub(self.plan.frame_len() as u64);
        let is_echo = self.plan.settings.mode() == Feedback::Echo;
        let needed = match is_echo {
            true => self.least_window(bps.min(port_rate.bps() as f64)),
            // A node sends at the port's rate until a mark has come back.
            false => mark_above.0 + port_rate.bytes_in(self.round_trip_to_node()),
        };
        match needed {
            _ if self.is_too_long_for(senders) => Err(Misfit::Distance),
            _ if needed > room => Err(Misfit::Queue),
            _ if is_echo && needed > window.0 => Err(Misfit::Window),
            _ => Ok(window.0.min(room)),
        }
    }

    fn least_window(&self, bps: f64) -> u64 {
        let Settings { echo_delay, echo_jitter, .. } = *self.plan.settings;
        let to_host: Duration = self.path(self.switch).map(|port| self.round_trip(port)).sum();
        let answer = echo_delay.0 + echo_jitter.0.mul_f64(JITTER_COUNTED);
        let under_way = bps / 8.0 * (self.round_trip_to_node() + to_host + answer).as_secs_f64();
        let window = (under_way * MARKERS / (MARKERS - 1.0)) as usize + self.plan.frame_len();
        window.max(2 * MTU) as u64
    }

    fn is_too_long_for(&self, senders: impl Iterator<Item = usize>) -> bool {
        let delay = |port: Port| self.plan.scenario.links[port.link].delay.0;
        let to_node = self.node_ports().map(delay).max().unwrap_or_default();
        let long_haul = self.plan.settings.long_haul_threshold.0;
        let mut paths = senders.map(|sender| self.path(sender).map(delay).sum::<Duration>());
        paths.any(|path| {
            path >= long_haul
                && to_node * std::env::var("AD").map_or(ADDED_DELAY, |it| it.parse().unwrap())
                    > path
        })
    }

    fn node_ports(&self) -> impl Iterator<Item = Port> {
        self.nodes.iter().map(|&node| self.plan.own_port(node))
    }

    fn round_trip_to_node(&self) -> Duration {
        self.node_ports().map(|port| self.round_trip(port)).max().unwrap_or_default()
    }

    /// The time for a full frame to cross a link, and for a short one to come back.
    fn round_trip(&self, port: Port) -> Duration {
        let link = &self.plan.scenario.links[port.link];
        2 * (link.delay.0 + self.plan.settings.tick.0)
            + link.rate.time_for(self.plan.frame_len() as u64)
    }

    /// The links of a shortest path from the device `from` to the receiver.
    fn path(&self, from: usize) -> impl Iterator<Item = Port> {
        let next = |device: usize| {
            self.plan.ports(device).find(|it| self.distances[it.peer] < self.distances[device])
        };
        std::iter::successors(next(from), move |port| next(port.peer))
    }
}

/// What the weakest of `nodes` carries, by its link and by its core, in bits a second. Under echo
/// each marker and its reply cost the core as much as a packet.
pub(super) fn capacity(plan: &Plan<'_>, nodes: &[usize], window: u64) -> f64 {
    let packets = window as f64 / plan.frame_len() as f64;
    let markers = if plan.settings.mode() == Feedback::Echo { MARKERS } else { 0.0 };
    let core = plan.core_rate().bps() as f64 * packets / (packets + markers);
    nodes.iter().map(|&node| plan.line_rate(node).bps() as f64).fold(core, f64::min)
}
