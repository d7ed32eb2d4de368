//! Adding up the workers' reports.

use super::{HoldTimes, PoolStatus, PortStatus, QueueStatus, Status, WorkerStatus};
use crate::daemon::Settings;
use crate::node::{Counters, DropReason};
use crate::worker::Report;
use reinjector::Feedback;
use spillway::host::Interface;
use spillway::pool::Pool;
use spillway::port::{self, Mode};
use spillway::units::Rate;
use std::collections::BTreeMap;
use std::time::Duration;

const VERSION: u32 = 1;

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
}

impl Status {
    pub(crate) fn gather(facts: &Facts<'_>, reports: &[Report]) -> Self {
        let mut total = Counters::new(facts.settings.max_hold);
        reports.iter().for_each(|report| total.add(&report.counters));
        let sum = |count: fn(&Report) -> usize| reports.iter().map(count).sum::<usize>() as u64;
        let went_back = reports.iter().map(|report| report.went_back).sum();
        let at = |quantile| total.hold_times.value_at_quantile(quantile);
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
            received: total.received,
            reinjected: total.reinjected,
            bounced: total.bounced,
            marked: total.marked,
            warnings: warnings(facts, &total, went_back),
            held: sum(|report| report.held),
            dropped: named(DropReason::ALL.iter().map(|(name, _)| *name).zip(total.dropped)),
            hold_time_us: HoldTimes {
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            },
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
        kernel_drops: named([
            ("rx_dropped", over_ports(reports, |port| port.rx_dropped)),
            ("rx_ring_full", over_ports(reports, |port| port.rx_ring_full)),
            ("invalid_descriptors", over_ports(reports, |port| port.invalid_descriptors)),
            ("interface_rx_dropped", interface.rx_dropped.saturating_sub(at_start.rx_dropped)),
            ("interface_tx_dropped", interface.tx_dropped.saturating_sub(at_start.tx_dropped)),
        ]),
    }
}

fn over_ports(reports: &[Report], count: fn(&port::Counters) -> u64) -> u64 {
    reports.iter().flat_map(|report| &report.ports).map(count).sum()
}

fn named<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}
