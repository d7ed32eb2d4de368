//! Estimates how much traffic a node can carry, given its links and its workers.

use super::ServedInterface;
use crate::settings::Settings;
use spillway::port::cost;
use spillway::units::Rate;
use std::time::Duration;

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    /// The total rate of the ports that have a carrier, or of the workers, whichever is less.
    pub total: Rate,
    /// The most that one worker carries, on all ports together.
    pub of_worker: Rate,
}

impl Capacity {
    /// `packet_time` is what each of the `workers` spends on a packet. `--worker-rate` overrides it.
    pub fn of(
        settings: &Settings,
        ports: &[ServedInterface],
        packet_time: Duration,
        workers: usize,
    ) -> Self {
        let live = ports.iter().filter(|port| port.current.has_carrier);
        let links = live.map(|port| port.rate(settings).bps()).sum();
        let mtu = ports.iter().map(|port| port.current.mtu).min().unwrap_or_default();
        let estimate = cost::worker_rate(packet_time, cost::full_packet_len(mtu));
        let of_worker = settings.routes.worker_rate.unwrap_or(estimate);
        let total = Rate::from_bps(of_worker.bps().saturating_mul(workers as u64).min(links));
        Self { total, of_worker }
    }
}
