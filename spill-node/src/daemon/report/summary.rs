//! Puts together the answer to `spill-node report`.

use super::sizing::worker_rate;
use super::traffic::TrafficLog;
use crate::protocol::status::text::{counted, percent};
use crate::protocol::{Episodes, Mirror, NetworkTraffic, Report, Sizing, Status, Verdict};
use spillway::port::Mode;
use spillway::units::Rate;
use std::cmp::Reverse;

const LISTED_BURSTS: usize = 100;
/// A mirror that misses more than this share of the packets gets a note.
const NOTABLY_MISSED: f64 = 0.001;

impl Report {
    /// `start` is the date on which the node started.
    pub(crate) fn gather(status: Status, log: &TrafficLog, all: Episodes, start: String) -> Self {
        let (total, mut episodes) = (log.total(), all.episodes);
        episodes.sort_by_key(|it| Reverse(it.peak_bytes));
        episodes.truncate(LISTED_BURSTS);
        episodes.sort_by(|a, b| a.start.cmp(&b.start));
        let (len, dropped) = (mean_len(&status, &total), status.drops().values().sum());
        let mut notes = status.mirror.map_or_else(Vec::new, |it| mirror_notes(&it, len, dropped));
        if status.mirror.is_none() && !all.recording {
            notes.push("Bursts are not being recorded, since `--episodes` is 0.".into());
        }
        if status.mirror.is_none() && status.networks.is_empty() && status.received > 0 {
            notes.push(
                "The node sees senders' losses only in routed traffic, and has had none.".into(),
            );
        }
        notes.extend(status.warnings.iter().map(|it| format!("Warning: {it}.")));
        Self {
            version: Self::VERSION,
            ifaces: status.ports.iter().map(|port| port.iface.clone()).collect(),
            start,
            duration_s: status.uptime_s,
            verdict: Verdict::of(&status),
            sizing: sizing(&status, &total, len),
            total,
            mirror: status.mirror,
            dropped,
            bursts: status.bursts,
            networks: status.networks,
            episodes,
            timeline: log.timeline.clone(),
            notes,
            comparison: None,
        }
    }
}

/// The mean length of a packet, since a worker's cost is for each packet.
fn mean_len(status: &Status, total: &NetworkTraffic) -> usize {
    let (bytes, packets) = match status.mirror {
        Some(mirror) => (total.bytes, mirror.packets),
        None => (status.received_bytes, status.received),
    };
    (bytes / packets.max(1)) as usize
}

fn sizing(status: &Status, total: &NetworkTraffic, len: usize) -> Option<Sizing> {
    let losing = NetworkTraffic::sum("", status.networks.iter().filter(|it| it.loses_after()));
    let peak = match status.mirror {
        Some(mirror) => {
            losing.peak_bps?.min(total.peak_bps?) as f64 / (1.0 - mirror.missed_share())
        }
        None => total.peak_bps.filter(|bps| *bps > 0)? as f64,
    };
    let port = Rate::from_bps(status.ports.first()?.rate_bps);
    Some(Sizing::new(Rate::from_bps(peak as u64), len, port))
}

fn mirror_notes(mirror: &Mirror, len: usize, dropped: u64) -> Vec<String> {
    let (fastest, copying) =
        (Rate::from_bps(mirror.fastest_flow_bps), worker_rate(Mode::XdpNative, len));
    let notes = [
        (mirror.missed_share() > NOTABLY_MISSED).then(|| {
            format!(
                "The mirror missed {} of the packets. They do not count as lost, and the traffic and the resent bytes are that much too low.",
                percent(mirror.missed_share())
            )
        }),
        (mirror.late > 0).then(|| {
            format!(
                "{} came late, either reordered or resent after a loss before this point. With selective repeat, such losses show only here.",
                counted(mirror.late, "packet")
            )
        }),
        (dropped > 0).then(|| {
            format!(
                "This server dropped {} before the node saw them; `spill-node status` says why. A truncated mirror is less work.",
                counted(dropped, "frame")
            )
        }),
        (mirror.unreadable > 0).then(|| {
            format!(
                "The mirror cut off {} before the sequence number. Have it keep at least 128 bytes of each packet.",
                counted(mirror.unreadable, "frame")
            )
        }),
        (mirror.forgotten_flows > 0).then(|| {
            "There were more flows at once than the workers can follow, so some losses were missed. Add workers.".into()
        }),
        (mirror.packets > 0 && fastest > copying).then(|| {
            format!(
                "One queue pair reached {fastest}, and stays on one worker. A worker carries about {copying} if the kernel copies, and {} if not.",
                worker_rate(Mode::XdpZeroCopy, len)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Bursts, Losses, PortStatus, VerdictKind};

    /// A terabyte in 100 seconds, of which `resent` were sent again for losses before and after.
    fn network(name: &str, resent: [u64; 2], time_lost_after_s: f64) -> NetworkTraffic {
        let losses = Losses {
            before_node: resent[0].min(1),
            after_node: resent[1].min(1),
            resent_bytes: resent[0] + resent[1],
            resent_bytes_after: resent[1],
            time_lost_s: time_lost_after_s,
            time_lost_after_s,
            ..Losses::default()
        };
        let (bytes, peak_bps) = (1_000_000_000_000, Some(300_000_000_000));
        NetworkTraffic { network: name.into(), bytes, peak_bps, active_s: 100, losses }
    }

    fn observed(networks: Vec<NetworkTraffic>) -> Status {
        let ports = vec![PortStatus { rate_bps: 400_000_000_000, ..PortStatus::default() }];
        Status { networks, ports, mirror: Some(Mirror::default()), ..Status::default() }
    }

    #[test]
    fn nodes_would_help_only_where_losses_after_this_point_cost_a_thousandth() {
        for (resent, time, kind) in [
            ([0, 0], 0.0, VerdictKind::NoNeed),
            ([0, 999_000_000], 0.099, VerdictKind::NoNeed),
            ([0, 1_001_000_000], 0.0, VerdictKind::WouldHelp),
            ([0, 4096], 0.101, VerdictKind::WouldHelp),
            ([9_000_000_000, 4096], 0.0, VerdictKind::LossIsBefore),
        ] {
            let status = observed(vec![network("a", resent, time), network("b", [0, 0], 0.0)]);
            let Verdict { kind: found, networks, .. } = Verdict::of(&status);
            let named = if kind == VerdictKind::WouldHelp { "a" } else { "" };
            assert_eq!((found, &*networks.concat()), (kind, named), "{resent:?}, {time}");
        }
        assert_eq!(Verdict::of(&observed(Vec::new())).kind, VerdictKind::NoTraffic);
    }

    #[test]
    fn late_packets_are_reported_since_they_may_have_been_resent() {
        let mirror = Mirror { late: 7, ..Mirror::default() };
        let status = Status { mirror: Some(mirror), ..observed(vec![network("a", [0, 0], 0.0)]) };
        for text in [Verdict::of(&status).summary, mirror_notes(&mirror, 1000, 0).concat()] {
            assert!(text.contains("7 packets came late"), "{text}");
        }
    }

    #[test]
    fn a_node_in_service_claims_no_gain_without_bursts_or_with_losses() {
        for (count, absorbed, resent, kind) in [
            (0, 0, 0, VerdictKind::NoBursts),
            (3, 3, 0, VerdictKind::Absorbing),
            (3, 2, 0, VerdictKind::StillLosing),
            (3, 3, 2_000_000_000, VerdictKind::StillLosing),
        ] {
            let bursts = Bursts { count, absorbed, ..Bursts::default() };
            let networks = vec![network("a", [0, resent], 0.0)];
            let status = Status { received: 1, bursts, networks, ..Status::default() };
            assert_eq!(Verdict::of(&status).kind, kind);
        }
    }

    #[test]
    fn sizes_are_for_the_networks_that_lose_and_allow_for_what_the_mirror_missed() {
        let mut status = observed(vec![network("a", [0, 1 << 32], 0.0), network("b", [0, 0], 0.0)]);
        let total = NetworkTraffic::sum("all", &status.networks);
        let sizes = |status: &Status| {
            sizing(status, &total, 4154)
                .map(|it| [it.ports, it.cores, it.cores_copying, it.memory_bytes >> 20])
        };
        // At 80%, a port carries 320 Gbit/s, and a worker 106 Gbit/s, or 13.3 with copies.
        assert_eq!(sizes(&status), Some([1, 3, 23, 1789]));
        status.mirror = Some(Mirror { packets: 3, missed: 1, ..Mirror::default() });
        assert_eq!(sizes(&status), Some([2, 4, 31, 2385]));
        status.networks.remove(0);
        assert_eq!(sizes(&status), None);
    }
}
