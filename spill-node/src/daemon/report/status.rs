//! Adds up the workers' reports into the node's status.

use crate::daemon::ServedInterface;
use crate::daemon::report::histogram;
use crate::daemon::worker::Report;
use crate::protocol::status::KERNEL_DROPS;
use crate::protocol::{
    AnycastStatus, EchoStatus, Losses, PoolStatus, PortStatus, QueueStatus, Reloads, Status,
    WorkerStatus,
};
use crate::settings::Settings;
use reinjector::Feedback;
use reinjector::{Counters, DropReason, EchoReport, Engine};
use spillway::host::Interface;
use spillway::pool::Pool;
use spillway::port::{self, Attachment, Mode};
use spillway::units::Time;
use std::collections::BTreeMap;
use std::time::Duration;

const VERSION: u32 = 1;
/// What the control thread knows without asking the workers.
pub(crate) struct Facts<'a> {
    pub state: &'static str,
    pub uptime: Duration,
    pub settings: &'a Settings,
    pub reloads: &'a Reloads,
    pub anycast: Option<AnycastStatus>,
    pub anycast_failure: Option<&'a spillway::Error>,
    pub attachment: &'a Attachment,
    pub mode: Mode,
    pub pool: &'a Pool,
    pub served: &'a [ServedInterface],
}

impl Status {
    pub(crate) fn gather(facts: &Facts<'_>, reports: &[Report]) -> Self {
        let mut total = Counters::default();
        reports.iter().for_each(|report| total.add(&report.counters));
        let sum = |count: fn(&Report) -> usize| reports.iter().map(count).sum::<usize>() as u64;
        let by_worker = reports.chunk_by(|a, b| a.worker == b.worker);
        let ports =
            Vec::from_iter((0..facts.served.len()).map(|port| port_status(facts, port, reports)));
        let held = sum(|report| report.held);
        let mut counted = Self::of_counters(&total, facts.settings.feedback, held);
        counted.add_echo(&total, reports.iter().flat_map(|report| &report.echo));
        Self {
            state: facts.state.into(),
            io: facts.mode.to_string(),
            uptime_s: facts.uptime.as_millis() as f64 / 1e3,
            workers: by_worker.clone().count(),
            per_worker: by_worker.map(|reports| worker_status(facts, reports)).collect(),
            rate_bps: ports.iter().map(|port| port.rate_bps).sum(),
            anycast: facts.anycast.clone(),
            max_hold_s: facts.settings.max_hold.as_secs_f64(),
            allow_from: facts
                .settings
                .allow_from
                .iter()
                .map(|it| it.network().to_string())
                .collect(),
            reloads: facts.reloads.clone(),
            warnings: [std::mem::take(&mut counted.warnings), host_warnings(facts)].concat(),
            pool: PoolStatus {
                bytes: facts.settings.pool().0,
                frames: facts.pool.frames() as u64,
                frame_bytes: facts.pool.frame_len() as u64,
            },
            frames: named([
                ("free", facts.pool.free_frames() as u64 + sum(|report| report.frames_cached)),
                ("receiving", over_ports(reports, |port| port.frames_receiving as u64)),
                ("handover", sum(|report| report.frames_in_handover)),
                ("held", sum(|report| report.frames_held)),
                ("sending", over_ports(reports, |port| port.frames_sending as u64)),
            ]),
            ports,
            ..counted
        }
    }

    /// The status of an engine in a simulation. Fields that only a daemon has, such as ports, are
    /// empty.
    pub fn of_engine(engine: &Engine, now: Time) -> Self {
        let (counters, held) = (engine.counters(), engine.held() as u64);
        let mut status = Self::of_counters(counters, engine.feedback(), held);
        status.add_echo(counters, engine.echo_report(now).iter());
        status
    }

    /// The part of the status that follows from the packet counters alone.
    fn of_counters(total: &Counters, feedback: Feedback, held: u64) -> Self {
        Self {
            version: VERSION,
            feedback_mode: feedback.to_string(),
            received: total.received,
            received_bytes: total.received_bytes,
            reinjected: total.reinjected,
            reinjected_bytes: total.reinjected_bytes,
            bounced: total.bounced,
            marked: total.marked,
            losses: Losses {
                before_node: total.lost_before,
                after_node: total.lost_after,
                resent_packets: total.resent,
                ..Losses::default()
            },
            warnings: traffic_warnings(total),
            held,
            dropped: named(DropReason::ALL.iter().map(|(name, _)| *name).zip(total.dropped)),
            hold_time_us: histogram(&total.hold_times),
            feedback: named([
                ("bounce", total.bounced),
                ("cnp", total.cnp),
                ("grant", total.grants),
                ("pfc", total.pfc),
                ("resend", total.went_back),
                ("stale_grant", total.stale_grants),
            ]),
            ..Self::default()
        }
    }

    /// Adds the shards' statistics on markers, if the mode takes routed packets.
    fn add_echo<'a>(&mut self, total: &Counters, reports: impl Iterator<Item = &'a EchoReport>) {
        let mut reports = reports.peekable();
        if reports.peek().is_some() {
            let (echo, warnings) = EchoStatus::gather(total, reports);
            self.echo = Some(echo);
            self.warnings.extend(warnings);
        }
    }
}

fn worker_status(facts: &Facts<'_>, lanes: &[Report]) -> WorkerStatus {
    let Report { worker, time, packet_time, .. } = lanes[0];
    let [busy_s, idle_s] = [time.busy, time.idle].map(|time| time.as_micros() as f64 / 1e6);
    let held = lanes.iter().map(|lane| lane.held as u64).sum();
    let packet_ns = packet_time.map(|time| time.as_nanos() as u64);
    WorkerStatus { core: facts.settings.machine.core(worker), busy_s, idle_s, packet_ns, held }
}

fn traffic_warnings(total: &Counters) -> Vec<String> {
    let mut warnings = Vec::new();
    if total.went_back > 0 {
        warnings.push(String::from(
            "senders have resent packets that were held here, so their receivers are go-back-N \
             or ask for gaps at once. Bounce feedback cannot help those: route their traffic through the node, or use credit and a detour"
        ));
    }
    if total.routed_back > 0 {
        warnings.push(String::from(
            "the switch steers the node's own packets back to it: exempt the node's port from the \
             steering rule, or give them another DSCP with --remark",
        ));
    }
    warnings
}

fn host_warnings(facts: &Facts<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for port @ ServedInterface { current: Interface { name, .. }, .. } in facts.served {
        warnings.extend(port.restart_reason(facts.mode).map(|how| format!("{name} {how}")));
        warnings.extend(port.is_gone.then(|| {
            format!("{name} has been removed. When it is back, the node stops, to be started again")
        }));
    }
    warnings.extend(facts.anycast_failure.map(ToString::to_string));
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

fn port_status(facts: &Facts<'_>, index: usize, reports: &[Report]) -> PortStatus {
    let served @ ServedInterface { current, drops, .. } = &facts.served[index];
    let lanes = || reports.iter().filter(|report| report.interface == index);
    let mut rx_queues = Vec::new();
    for &Report { worker, ref ports, .. } in lanes() {
        rx_queues.extend(ports.iter().map(|it| QueueStatus {
            queue: it.queue,
            worker,
            packets: it.received,
        }));
    }
    rx_queues.sort_by_key(|status| status.queue);
    let of_nic = facts.attachment.nic_drops(index);
    let sum = |count: fn(&Counters) -> u64| lanes().map(|lane| count(&lane.counters)).sum();
    PortStatus {
        iface: current.name.clone(),
        carrier: current.has_carrier,
        needs_restart: served.restart_reason(facts.mode).is_some(),
        rate_bps: served.rate(facts.settings).bps(),
        received: sum(|it| it.received),
        reinjected: sum(|it| it.reinjected),
        held: lanes().map(|lane| lane.held as u64).sum(),
        dropped: sum(|it| it.dropped.iter().sum()),
        moved_in: sum(|it| it.moved_in),
        moved_out: sum(|it| it.moved_out),
        rx_queues,
        kernel_drops: named(KERNEL_DROPS.map(|(name, _)| name).into_iter().zip([
            over_ports(lanes(), |port| port.rx_dropped),
            over_ports(lanes(), |port| port.rx_ring_full) + of_nic.missed,
            over_ports(lanes(), |port| port.invalid_descriptors),
            over_ports(lanes(), |port| port.refused) + facts.attachment.refused(index),
            facts.attachment.without_socket(index),
            drops.rx_dropped,
            drops.rx_errors + of_nic.rx_errors,
            drops.tx_dropped,
            drops.tx_errors + of_nic.tx_errors,
        ])),
        interface_losses: BTreeMap::new(),
        sending: lanes().map(|lane| lane.sending as u64).sum(),
        overdue: lanes().map(|lane| lane.overdue).sum(),
        sent_late: lanes().map(|lane| lane.sent_late).sum(),
    }
}

fn over_ports<'a>(
    reports: impl IntoIterator<Item = &'a Report>,
    count: fn(&port::Counters) -> u64,
) -> u64 {
    reports.into_iter().flat_map(|report| &report.ports).map(count).sum()
}

fn named<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}
