//! Whether a switch's nodes can carry a receiver's traffic. A real node measures this, and the lab
//! works it out from the scenario.

use super::Plan;
use crate::model::scenario::Port;
use crate::model::scenario::{Feedback, Settings};
use std::time::Duration;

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
}

impl Misfit {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Capacity => "no node has the link and the core left for so much",
            Self::Window => "the window cannot carry that rate over a ping's round trip",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Capacity => "add nodes, or give them faster links or a lower `node_cost`",
            Self::Window => "raise `window` if the queue has room, or move the nodes closer",
        }
    }
}

/// The way to one receiver through the nodes of one switch. It goes by the farthest of those nodes.
pub(super) struct Way<'a> {
    pub plan: &'a Plan<'a>,
    pub switch: usize,
    pub nodes: &'a [usize],
    pub to: usize,
    /// The number of links from each device to the receiver.
    pub distances: &'a [Option<usize>],
}

impl Way<'_> {
    /// Whether the window carries `bps`, or as much of that as the receiver's port does.
    pub fn window_carries(&self, bps: f64) -> bool {
        let bps = bps.min(self.plan.line_rate(self.to).bps() as f64);
        let under_way = bps / 8.0 * self.ping_time().as_secs_f64();
        let needed = under_way * MARKERS / (MARKERS - 1.0) + self.plan.frame_len() as f64;
        needed <= self.plan.settings.window.0 as f64
    }

    /// A marker's round trip, when no queue on its way has anything else.
    fn ping_time(&self) -> Duration {
        let Settings { echo_delay, echo_jitter, .. } = *self.plan.settings;
        let to_nodes = self.nodes.iter().map(|&node| self.round_trip(self.plan.own_port(node)));
        let to_host: Duration = self.path().map(|port| self.round_trip(port)).sum();
        let answer = echo_delay.0 + echo_jitter.0.mul_f64(JITTER_COUNTED);
        to_nodes.max().unwrap_or_default() + to_host + answer
    }

    /// The time for a full frame to cross a link, and for a short one to come back.
    fn round_trip(&self, port: Port) -> Duration {
        let link = &self.plan.scenario.links[port.link];
        2 * (link.delay.0 + self.plan.settings.tick.0)
            + link.rate.time_for(self.plan.frame_len() as u64)
    }

    /// The links of a shortest path from the switch to the receiver.
    fn path(&self) -> impl Iterator<Item = Port> {
        let next = |device: usize| {
            self.plan.ports(device).find(|it| self.distances[it.peer] < self.distances[device])
        };
        std::iter::successors(next(self.switch), move |port| next(port.peer))
    }
}

/// What the weakest of `nodes` carries, by its link and by its core, in bits a second. Under echo
/// each marker and its reply cost the core as much as a packet.
pub(super) fn capacity(plan: &Plan<'_>, nodes: &[usize]) -> f64 {
    let packets = plan.settings.window.0 as f64 / plan.frame_len() as f64;
    let markers = if plan.settings.mode() == Feedback::Echo { MARKERS } else { 0.0 };
    let core = plan.core_rate().bps() as f64 * packets / (packets + markers);
    nodes.iter().map(|&node| plan.line_rate(node).bps() as f64).fold(core, f64::min)
}
