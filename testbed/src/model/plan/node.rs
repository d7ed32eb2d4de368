//! What a plan tells each node.

use super::Plan;
use crate::model::scenario::MTU;
use crate::model::scenario::{Feedback, Kind, Settings};
use forwarder::config::Steer;
use spillway::units::Rate;

impl Plan<'_> {
    pub fn node_flags(&self, node: usize) -> Vec<String> {
        let Settings { node_pool, max_hold, io, .. } = self.settings;
        let mut flags = vec![
            format!("--pool={}", node_pool.0),
            format!("--rate={}", self.line_rate(node).bps()),
            format!("--max-hold={}ns", max_hold.0.as_nanos()),
            format!("--io={io}"),
            format!("--feedback={}", self.settings.mode()),
            "--history".into(),
            format!("--grant-timeout={}ns", self.settings.credit_timeout.0.as_nanos()),
        ];
        flags.extend(self.settings.node_ecn().map(|thresholds| format!("--ecn={thresholds}")));
        flags.extend((!self.settings.shed).then(|| "--no-shed".into()));
        match self.settings.mode() {
            Feedback::Echo => flags.extend(self.echo_flags(node)),
            Feedback::Steered => flags.extend(self.mark_flags(node)),
            Feedback::Credit => {
                flags.extend(self.worker_rate(node).map(|it| format!("--worker-rate={}", it.bps())))
            }
            Feedback::Bounce | Feedback::None => {}
        }
        flags
    }

    /// What a node's core carries in full packets, by `node_cost`.
    pub(super) fn core_rate(&self) -> Rate {
        let bits = 8.0 * self.frame_len() as f64;
        Rate::from_bps((bits / self.settings.node_cost.0.as_secs_f64()) as u64)
    }

    /// The node's `--worker-rate`, if its core carries less than its link.
    pub fn worker_rate(&self, node: usize) -> Option<Rate> {
        Some(self.core_rate()).filter(|core| *core < self.line_rate(node))
    }

    /// The node's address, the window, and its part of that for each receiver that it shares.
    fn echo_flags(&self, node: usize) -> Vec<String> {
        let (Settings { window, ipv6, .. }, own) = (self.settings, self.own_port(node));
        let mut flags = vec![
            format!("--marker-source={}", own.address(*ipv6)),
            format!("--window={}", window.0),
        ];
        let shares = self.policies.get(&own.peer).into_iter().flat_map(|it| it.shares(node));
        flags.extend(shares.filter(|(_, share)| *share < 1.0).map(|(host, share)| {
            let bytes = ((window.0 as f64 * share) as u64).max(MTU as u64);
            format!("--window={}={bytes}", self.own_port(host).prefix(*ipv6).network())
        }));
        flags
    }

    /// The tunnel of mirrored marks, and the rate of each host of the node's switch.
    fn mark_flags(&self, node: usize) -> impl Iterator<Item = String> {
        let ports = self.ports(self.own_port(node).peer);
        let rates = ports.filter(|port| self.kind(port.peer) == Kind::Host).map(|port| {
            let network = port.prefix(self.settings.ipv6).network();
            format!("--prefix-rate={network}={}", self.line_rate(port.peer).bps())
        });
        rates.chain([format!("--mark-tunnel={}", Steer::MARK_TUNNEL)])
    }
}
