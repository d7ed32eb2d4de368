//! Adding up the workers' reports.

use super::{HoldTimes, PoolStatus, PortStatus, QueueStatus, Reloads, Status, WorkerStatus};
use crate::node::{Counters, DropReason};
use crate::settings::Settings;
use crate::worker::Report;
use reinjector::Feedback;
use spillway::host::Interface;
use spillway::pool::Pool;
use spillway::port::{self, Mode};
use spillway::units::Rate;
use std::collections::BTreeMap;
use std::time::Duration;

const VERSION: u32 = 1;
/// Each counter of what is lost before the node sees it, and its meaning.
pub(crate) const KERNEL_DROPS: [(&str, &str); 6] = [
    (
        "rx_dropped",
        "a worker fell behind, and the kernel had no frame for it. A larger --pool has larger rings",
    ),
    ("rx_ring_full", "a worker fell behind, and its ring was full"),
    ("invalid_descriptors", "a fault in the node or the driver"),
    ("not_allowed", "its source is not in --allow-from"),
    (
        "interface_rx_dropped",
        "the interface's own counter. It covers the host's traffic too, and some drivers repeat the others in it",
    ),
    ("interface_tx_dropped", "the same, on the way out"),
];

/// What the control thread knows without asking the workers.
pub(crate) struct Facts<'a> {
    pub state: &'static str,
    pub uptime: Duration,
    pub settings: &'a Settings,
    pub rate: Rate,
    pub mode: Mode,
    pub pool: &'a Pool,
    pub at_start: &'a Interface,
    pub interface: &'a Interface,
    pub reloads: &'a Reloads,
    /// By the XDP program, for their source.
    pub refused: u64,
}

impl Status {
    pub(crate) fn gather(facts: &Facts<'_>, reports: &[Report]) -> Self {
        let mut total = Counters::default();
        reports.iter().for_each(|report| total.add(&report.counters));
        let sum = |count: fn(&Report) -> usize| reports.iter().map(count).sum::<usize>() as u64;
        let went_back = reports.iter().map(|report| report.went_back).sum();
        Self {
            version: VERSION,
            state: facts.state.into(),
            io: facts.mode.to_string(),
            uptime_s: facts.uptime.as_millis() as f64 / 1e3,
            workers: reports.len(),
            per_worker: reports
                .iter()
                .enumerate()
                .map(|(shard, report)| worker_status(facts, shard, report))
                .collect(),
            feedback_mode: facts.settings.feedback.to_string(),
            rate_bps: facts.rate.bps(),
            max_hold_s: facts.settings.max_hold.as_secs_f64(),
            allow_from: facts
                .settings
                .allow_from
                .iter()
                .map(|it| it.network().to_string())
                .collect(),
            reloads: facts.reloads.clone(),
            received: total.received,
            received_bytes: total.received_bytes,
            reinjected: total.reinjected,
            reinjected_bytes: total.reinjected_bytes,
            bounced: total.bounced,
            marked: total.marked,
            warnings: warnings(facts, &total, went_back),
            held: sum(|report| report.held),
            dropped: named(DropReason::ALL.iter().map(|(name, _)| *name).zip(total.dropped)),
            hold_time_us: hold_times(&total),
            feedback: named([
                ("bounce", total.bounced),
                ("cnp", total.cnp),
                ("grant", total.grants),
                ("mark", total.marks),
                ("pfc", total.pfc),
                ("resend", went_back),
            ]),
            pool: PoolStatus {
                bytes: facts.settings.pool.0,
                frames: facts.pool.frames() as u64,
                frame_bytes: facts.pool.frame_len() as u64,
            },
            frames: named([
                ("free", facts.pool.in_stock() as u64 + sum(|report| report.frames_cached)),
                ("receiving", over_ports(reports, |port| port.frames_receiving as u64)),
                ("handover", sum(|report| report.frames_in_mail)),
                ("held", sum(|report| report.frames_held)),
                ("sending", over_ports(reports, |port| port.frames_sending as u64)),
            ]),
            ports: vec![port_status(facts, reports)],
        }
    }
}

fn hold_times(total: &Counters) -> HoldTimes {
    let times = &total.hold_times;
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|it| times.value_at_quantile(it));
    // From 10 µs to 5 s.
    let bounds = (1..7).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let buckets = bounds.map(|bound| (bound, times.count_between(0, bound))).collect();
    HoldTimes { p50, p90, p99, p999, max, sum: total.hold_time_sum, count: times.len(), buckets }
}

fn worker_status(facts: &Facts<'_>, shard: usize, report: &Report) -> WorkerStatus {
    let [busy_s, idle_s] =
        [report.time.busy, report.time.idle].map(|time| time.as_micros() as f64 / 1e6);
    WorkerStatus {
        core: facts.settings.machine.core(shard),
        busy_s,
        idle_s,
        held: report.held as u64,
    }
}

fn warnings(facts: &Facts<'_>, total: &Counters, went_back: u64) -> Vec<String> {
    let Facts { interface: Interface { name, rx_queues, .. }, at_start, .. } = facts;
    let mut warnings = Vec::new();
    if went_back > 0 {
        warnings.push(String::from(
            "senders have resent packets that were held here, so their receivers are go-back-N \
             or ask for gaps at once. Bounce feedback cannot help those: use credit and a detour, or do not deflect their traffic"
        ));
    }
    if total.routed_back > 0 && facts.settings.feedback == Feedback::Steered {
        warnings.push(String::from(
            "the switch steers the node's own packets back to it: exempt the node's port from the \
             steering rule, or give them another DSCP with --remark",
        ));
    }
    if *rx_queues > at_start.rx_queues && facts.mode != Mode::Packet {
        warnings.push(format!(
            "{name} has gained RX queues, and the node misses their packets: restart it"
        ));
    }
    if let Some(error) = &facts.reloads.error {
        warnings.push(format!(
            "the last reload failed, so the settings before it are in force: {error}"
        ));
    }
    if !facts.reloads.needs_restart.is_empty() {
        let keys = facts.reloads.needs_restart.join(", ");
        warnings.push(format!("the config file has changes that need a restart: {keys}"));
    }
    warnings
}

fn port_status(facts: &Facts<'_>, reports: &[Report]) -> PortStatus {
    let Facts { interface, at_start, .. } = facts;
    let mut rx_queues = Vec::new();
    for (worker, report) in reports.iter().enumerate() {
        let status = |port: &port::Counters| QueueStatus {
            queue: port.queue,
            worker,
            packets: port.received,
        };
        rx_queues.extend(report.ports.iter().map(status));
    }
    rx_queues.sort_by_key(|status| status.queue);
    PortStatus {
        iface: interface.name.clone(),
        carrier: interface.has_carrier,
        rx_queues,
        kernel_drops: named(KERNEL_DROPS.map(|(name, _)| name).into_iter().zip([
            over_ports(reports, |port| port.rx_dropped),
            over_ports(reports, |port| port.rx_ring_full),
            over_ports(reports, |port| port.invalid_descriptors),
            over_ports(reports, |port| port.refused) + facts.refused,
            interface.rx_dropped.saturating_sub(at_start.rx_dropped),
            interface.tx_dropped.saturating_sub(at_start.tx_dropped),
        ])),
    }
}

fn over_ports(reports: &[Report], count: fn(&port::Counters) -> u64) -> u64 {
    reports.iter().flat_map(|report| &report.ports).map(count).sum()
}

fn named<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}
