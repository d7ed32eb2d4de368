//! Writes the config file that gives a real node the settings of a simulated one.

use super::Plan;
use crate::model::scenario::Settings;
use spillway::document::VERSION;
use spillway::units::Rate;

impl Plan<'_> {
    /// The config of the daemon on the port `node`. It names the lab's own networks.
    pub fn node_config(&self, node: usize) -> String {
        let Settings { max_hold, shed, .. } = *self.settings;
        let queues = self.engine_config(node);
        let mbit = |rate: Rate| format!("{}Mbit", rate.bps() as f64 / 1e6);
        let mut lines = vec![
            format!("version = {VERSION}"),
            format!("pool = \"{}MiB\"", self.pool(node).0.div_ceil(1 << 20)),
            format!("rate = \"{}\"", mbit(self.line_rate(node))),
            format!("feedback = \"{}\"", queues.feedback),
            format!("max_hold = \"{}ms\"", max_hold.0.as_micros() as f64 / 1e3),
            format!("workers = {}", self.settings.workers()),
        ];
        let worker_rate = self.worker_rate(node).map(|it| it.bps().div_ceil(1_000_000));
        lines.extend(worker_rate.map(|mbps| format!("worker_rate = \"{mbps}Mbit\"")));
        lines.extend(queues.ecn.map(|thresholds| format!("ecn = \"{thresholds}\"")));
        lines.extend((!shed).then(|| "no_shed = true".into()));
        lines.extend(queues.window.map(|it| format!("window = \"{}KB\"", it.0 as f64 / 1e3)));
        if let Some(policy) = self.steering_of(node) {
            let serve = |(host, rate): (usize, Option<Rate>)| {
                Some(format!("{}={}Mbit", self.network(host), rate?.bps().div_ceil(1_000_000)))
            };
            let served = Vec::from_iter(policy.served_by(node).into_iter().filter_map(serve));
            lines.push("# These are the lab's networks. Put in those of your receivers.".into());
            lines.push(format!("serve = {served:?}"));
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}
