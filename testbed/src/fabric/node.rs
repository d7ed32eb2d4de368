//! What a plan tells each node.

use super::{MTU, Plan};
use crate::scenario::{Feedback, Kind, Settings};
use forwarder::config::Steer;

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
        ];
        flags.extend(self.settings.node_ecn().map(|thresholds| format!("--ecn={thresholds}")));
        flags.extend((!self.settings.shed).then(|| "--no-shed".into()));
        match self.settings.mode() {
            Feedback::Echo => flags.extend(self.echo_flags(node)),
            Feedback::Steered => flags.extend(self.mark_flags(node)),
            Feedback::Credit | Feedback::Bounce | Feedback::None => {}
        }
        flags
    }

    /// The node's address and window. For each receiver that it serves, its part of that window, if
    /// it has not all of it, and of the `prefix_rate`.
    fn echo_flags(&self, node: usize) -> Vec<String> {
        let (Settings { window, prefix_rate, ipv6, .. }, own) =
            (self.settings, self.own_port(node));
        let mut flags = vec![
            format!("--marker-source={}", own.address(*ipv6)),
            format!("--window={}", window.0),
        ];
        for (host, share) in self.policies.get(&own.peer).into_iter().flat_map(|it| it.shares(node))
        {
            let network = self.own_port(host).prefix(*ipv6).network();
            let bytes = ((window.0 as f64 * share) as u64).max(MTU as u64);
            let rate = prefix_rate.map(|rate| rate.times(share).bps());
            flags.extend((share < 1.0).then(|| format!("--window={network}={bytes}")));
            flags.extend(rate.map(|bps| format!("--prefix-rate={network}={bps}")));
        }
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
