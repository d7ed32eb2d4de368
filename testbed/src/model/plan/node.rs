//! Derives each node's configuration from a plan.

use super::Plan;
use crate::model::scenario::Feedback;
use forwarder::config::Class;
use reinjector::{Config, MarkerSources};
use spillway::units::{ByteCount, Rate};

impl Plan<'_> {
    /// The settings of a node's engine. The simulator uses them as they are.
    pub fn engine_config(&self, node: usize) -> Config {
        let (settings, own, pool) = (self.settings, self.own_port(node), self.pool(node));
        let mut config = Config { feedback: settings.feedback.into(), ..Config::default() };
        config.max_hold = settings.max_hold.0;
        config.grant_timeout = settings.credit_timeout.0;
        let is_marked = |class: &Class| class.deflect && class.ecn != Some(false);
        config.ecn =
            settings.node_ecn(pool).filter(|_| self.scenario.classes.iter().any(is_marked));
        // A node refuses thresholds that no queue in its pool can reach.
        config.ecn.take_if(|it| it.min() >= pool);
        config.shed = settings.shed;
        config.seed = self.seed(node).into();
        config.window = settings.window.filter(|_| settings.steers());
        config.shard_rate =
            self.worker_rate(node).filter(|_| settings.feedback == Feedback::Credit);
        if config.feedback.routes() {
            config.marker_sources = MarkerSources::among([own.address(settings.ipv6)]);
        }
        config
    }

    /// The pool of one port of a node. The default is the daemon's, on a server with ample memory.
    pub fn pool(&self, node: usize) -> ByteCount {
        self.settings.port_pool().unwrap_or(spill_node::default_pool(self.line_rate(node), None))
    }

    /// The flags that give a real node the settings of `engine_config`, and its pool size and rate.
    pub fn node_flags(&self, node: usize) -> Vec<String> {
        let config = self.engine_config(node);
        let mut flags = vec![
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
        flags.extend(self.settings.port_pool().map(|pool| format!("--pool={}", pool.0)));
        flags.extend(config.window.map(|limit| format!("--window={}", limit.0)));
        let source = config.marker_sources.of_family(!self.settings.ipv6);
        flags.extend(source.map(|source| format!("--marker-source={source}")));
        flags
    }

    /// The rate of full packets that one core can carry. Each packet takes `node_cost`. A deflected
    /// one takes `handover_cost` too, if it arrives at another worker than its destination's.
    pub fn core_rate(&self) -> Rate {
        let workers = if self.settings.steers() { 1 } else { self.settings.workers() };
        let handed_over = 1.0 - 1.0 / workers as f64;
        let cost = self.settings.node_cost.0 + self.settings.handover_cost.0.mul_f64(handed_over);
        Rate::from_bps((8.0 * self.frame_len() as f64 / cost.as_secs_f64()) as u64)
    }

    /// The rate that `node` can carry, as limited by its link and its cores.
    pub fn node_capacity(&self, node: usize) -> Rate {
        self.core_rate().times(self.settings.workers() as f64).min(self.line_rate(node))
    }

    /// The node's `--worker-rate`, if its core carries less than its link.
    pub fn worker_rate(&self, node: usize) -> Option<Rate> {
        Some(self.core_rate()).filter(|core| *core < self.line_rate(node))
    }
}
