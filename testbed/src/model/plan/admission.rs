//! Decides whether a switch's nodes can carry a receiver's traffic. A real node measures this, and
//! the lab calculates it from the scenario.

use super::Plan;
use crate::model::scenario::Port;
use crate::model::scenario::Settings;
use std::time::Duration;

/// The most markers that a node sends for each window of data. Data sent after the latest marker is
/// confirmed only by the next one, so a round trip carries 7/8 of a window.
const MARKERS_PER_WINDOW: f64 = 8.0;
/// The fraction of a host's jitter that counts toward a round trip. It is above a half because
/// replies leave in order, so a slow reply delays those behind it.
const JITTER_COUNTED: f64 = 0.75;

/// Why a receiver's traffic goes direct, and not through a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DirectReason {
    Capacity,
    Window,
}

impl DirectReason {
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

/// The path to one receiver through the nodes of one switch. Round trips are calculated for the
/// farthest of those nodes.
pub(super) struct SteeredPath<'a> {
    pub plan: &'a Plan<'a>,
    pub switch: usize,
    pub nodes: &'a [usize],
    pub to: usize,
    /// The number of links from each device to the receiver.
    pub distances: &'a [Option<usize>],
}

impl SteeredPath<'_> {
    /// The least window that carries `bps`, or the receiver's link rate if that is lower.
    pub fn window_for(&self, bps: f64) -> u64 {
        let bps = bps.min(self.plan.line_rate(self.to).bps() as f64);
        let in_flight = bps / 8.0 * self.ping_time().as_secs_f64();
        let needed = in_flight * MARKERS_PER_WINDOW / (MARKERS_PER_WINDOW - 1.0)
            + self.plan.frame_len() as f64;
        needed.ceil() as u64
    }

    /// A marker's round trip when every queue on its path is empty.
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

/// The rate that the slowest of `nodes` can carry, in bit/s, as limited by its link and its cores.
/// A marker and its reply together cost the core as much as one packet.
pub(super) fn capacity(plan: &Plan<'_>, nodes: &[usize]) -> f64 {
    let packets = plan.settings.window.0 as f64 / plan.frame_len() as f64;
    let cores = plan.core_rate().bps() as f64 * plan.settings.workers() as f64;
    let core = cores * packets / (packets + MARKERS_PER_WINDOW);
    nodes.iter().map(|&node| plan.line_rate(node).bps() as f64).fold(core, f64::min)
}
