//! Runs the daemon's `--serve` policy for a simulated node.

use super::node::Server;
use crate::model::plan::Plan;
use spill_node::serve::{Limits, Policy, Reason, Sampler};
use spillway::units::{Rate, Time};
use spillway::wire::PrefixMap;
use std::time::Duration;

/// The default of `--serve-retry`.
const RETRY: Duration = Duration::from_secs(300);

pub(super) struct Serving {
    /// The receivers in the policy's order, and each one's index by its network.
    receivers: Vec<usize>,
    indices: PrefixMap<usize>,
    policy: Policy,
    sampler: Sampler,
    limits: Limits,
    capacity: Rate,
}

impl Serving {
    /// Returns `None` for a node that runs without `--serve`.
    pub fn new(plan: &Plan<'_>, node: usize, now: Time) -> Option<Self> {
        let steering = plan.steering_of(node).filter(|_| !plan.settings.serve_all)?;
        let receivers = Vec::from_iter(steering.served_by(node).into_iter().map(|(to, _)| to));
        Some(Self {
            indices: receivers.iter().map(|&to| plan.network(to)).zip(0..).collect(),
            receivers,
            policy: steering.of_daemon(plan, node),
            sampler: Sampler::new(now),
            limits: Limits { max_hold: plan.settings.max_hold.0, retry: RETRY },
            capacity: plan.node_capacity(node),
        })
    }

    /// Takes a sample. Returns each receiver that the node now gives up, with the reason, or serves
    /// again, with none.
    pub fn follow(&mut self, now: Time, server: &mut Server) -> Vec<(usize, Option<Reason>)> {
        let before = Vec::from_iter(self.policy.reasons());
        let reading = server.reading(now, &self.indices, self.receivers.len());
        self.policy.on_sample(now, &self.sampler.take(now, reading), &self.limits);
        self.policy.admit(now, self.capacity);
        let after = self.receivers.iter().copied().zip(self.policy.reasons());
        after.zip(before).filter(|((_, new), old)| new != old).map(|(change, _)| change).collect()
    }
}
