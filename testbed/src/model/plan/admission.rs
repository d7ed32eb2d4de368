//! Decides whether a switch's nodes can carry a receiver's traffic. A real node measures this, and
//! the lab calculates it from the scenario.

use super::Plan;

/// Why a receiver's traffic goes direct, and not through a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DirectReason {
    Capacity,
}

impl DirectReason {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Capacity => "no node has the link and the core left for so much",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Capacity => "add nodes, or give them faster links or a lower `node_cost`",
        }
    }
}

/// The rate that the slowest of `nodes` can carry, in bit/s, as limited by its link and its cores.
pub(super) fn capacity(plan: &Plan<'_>, nodes: &[usize]) -> f64 {
    let core = plan.core_rate().bps() as f64 * plan.settings.workers() as f64;
    nodes.iter().map(|&node| plan.line_rate(node).bps() as f64).fold(core, f64::min)
}
