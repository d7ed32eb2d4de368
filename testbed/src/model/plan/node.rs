//! Derives each node's configuration from a plan.

use super::Plan;
use crate::model::scenario::MTU;
use crate::model::scenario::{Feedback, Settings};
use forwarder::config::Class;
use reinjector::{Config, MarkerSources};
use spillway::units::{ByteCount, Rate};
use spillway::wire::Prefix;

impl Plan<'_> {
    /// The settings of a node's engine. The simulator uses them as they are.
    pub fn engine_config(&self, node: usize) -> Config {
        let (settings, own) = (self.settings, self.own_port(node));
        let mut config = Config { feedback: settings.feedback.into(), ..Config::default() };
        config.max_hold = settings.max_hold.0;
        config.grant_timeout = settings.credit_timeout.0;
        let is_marked = |class: &Class| class.deflect && class.ecn != Some(false);
        config.ecn = settings.node_ecn().filter(|_| self.scenario.classes.iter().any(is_marked));
        // A node refuses thresholds that no queue in its pool can reach.
        config.ecn.take_if(|it| it.min() >= settings.port_pool());
        config.shed = settings.shed;
        config.seed = self.seed(node).into();
        match settings.feedback {
            Feedback::Echo => {
                config.window = Some(settings.window);
                config.prefix_windows =
                    std::sync::Arc::new(self.shared_windows(node).into_iter().collect());
                config.marker_sources = MarkerSources::among([own.address(settings.ipv6)]);
            }
            Feedback::Credit => config.shard_rate = self.worker_rate(node),
            Feedback::Bounce | Feedback::None => {}
        }
        config
    }

    /// The flags that give a real node the settings of `engine_config`, and its pool size and rate.
    pub fn node_flags(&self, node: usize) -> Vec<String> {
        let config = self.engine_config(node);
        let mut flags = vec![
            format!("--pool={}", self.settings.port_pool().0),
            format!("--rate={}", self.line_rate(node).bps()),
            format!("--max-hold={}ns", config.max_hold.as_nanos()),
            format!("--io={}", self.settings.io),
            format!("--feedback={}", config.feedback),
            "--history".into(),
            format!("--grant-timeout={}ns", config.grant_timeout.as_nanos()),
        ];
        flags.extend(
            self.settings.node_cores.map(|_| format!("--workers={}", self.settings.workers())),
        );
        flags.extend(config.ecn.map(|thresholds| format!("--ecn={thresholds}")));
        flags.extend((!config.shed).then(|| "--no-shed".into()));
        flags.extend(config.shard_rate.map(|rate| format!("--worker-rate={}", rate.bps())));
        if let Some(source) = config.marker_sources.of_family(!self.settings.ipv6) {
            flags.extend([
                format!("--marker-source={source}"),
                format!("--window={}", self.settings.window.0),
            ]);
        }
        let window =
            |(network, size): &(Prefix, ByteCount)| format!("--window={network}={}", size.0);
        flags.extend(self.shared_windows(node).iter().map(window));
        flags
    }

    /// The rate of full packets that one core can carry. Each packet takes `node_cost`, and
    /// `handover_cost` too if it arrives at another worker than its destination's.
    pub fn core_rate(&self) -> Rate {
        let handed_over = 1.0 - 1.0 / self.settings.workers() as f64;
        let cost = self.settings.node_cost.0 + self.settings.handover_cost.0.mul_f64(handed_over);
        Rate::from_bps((8.0 * self.frame_len() as f64 / cost.as_secs_f64()) as u64)
    }

    /// The node's `--worker-rate`, if its core carries less than its link.
    pub fn worker_rate(&self, node: usize) -> Option<Rate> {
        Some(self.core_rate()).filter(|core| *core < self.line_rate(node))
    }

    /// For each receiver that the node shares with other nodes, the node's part of the window.
    pub(super) fn shared_windows(&self, node: usize) -> Vec<(Prefix, ByteCount)> {
        let Settings { window, ipv6, .. } = *self.settings;
        let policy = self.policies.get(&self.own_port(node).peer);
        let shares = policy.into_iter().flat_map(|it| it.shares(node));
        let part = |(host, share): (usize, f64)| {
            let bytes = ((window.0 as f64 * share) as u64).max(MTU as u64);
            (self.own_port(host).prefix(ipv6).network(), ByteCount(bytes))
        };
        shares.filter(|(_, share)| *share < 1.0).map(part).collect()
    }
}
