//! Checks that every missing packet appears in a drop counter.

use super::tracker::DeliveryTracker;
use crate::live::Namespace;
use serde::Serialize;
use spill_node::Status;
use spillway::{Context, Result};
use std::collections::BTreeMap;
use std::time::Duration;

/// One variant's outcome.
#[derive(Serialize)]
pub(super) struct Run {
    /// The variant's name.
    pub variant: &'static str,
    /// Whether it passed.
    pub passed: bool,
    /// The packets that are missing but not counted, counted but not missing, or delivered wrongly.
    pub unaccounted: u64,
    /// The frames that a stopped node could not find.
    pub leaked_frames: u64,
    /// The packets sent.
    pub sent: u64,
    /// The packets that arrived.
    pub delivered: u64,
    /// The packets that drop counters account for, by reason.
    pub counted: BTreeMap<String, u64>,
    /// What the script saw, or why it failed.
    pub found: String,
    /// In the steered variants, the time from the fault until the load sent the last packet that
    /// the fault lost or delayed.
    pub outage_ms: Option<f64>,
    /// In an upgrade, the largest number of times that one flow was reordered as a node left, or as
    /// it returned.
    pub most_reorders: Option<u64>,
}

/// The losses that the nodes, the forwarder, the kernels and the switch have counted in one
/// variant.
#[derive(Clone, Default)]
pub(super) struct LossCounts {
    counted: BTreeMap<String, u64>,
    /// An upper bound on the packets that were inside processes when they were killed. No counter
    /// records those.
    pub killed_at_most: u64,
    leaked_frames: u64,
    pub outage: Option<Duration>,
    pub most_reorders: Option<u64>,
}

impl LossCounts {
    pub fn count(&mut self, reason: impl ToString, packets: u64) {
        if packets > 0 {
            *self.counted.entry(reason.to_string()).or_default() += packets;
        }
    }

    pub fn total(&self) -> u64 {
        self.counted.values().sum()
    }

    pub fn add_drops(&mut self, node: &Status) {
        let of_kernel = node.ports.iter().flat_map(|port| &port.kernel_drops);
        // Two kinds of counter are left out. An interface's own counters repeat the others, and
        // `no_socket` packets go to the server's network stack, which counts them itself.
        let of_kernel =
            of_kernel.filter(|it| !it.0.starts_with("interface_") && it.0 != "no_socket");
        let sent_late: u64 = node.ports.iter().map(|port| port.sent_late).sum();
        for (reason, count) in node.dropped.iter().chain(of_kernel) {
            self.count(
                reason,
                count.saturating_sub(if reason == "send_timeout" { sent_late } else { 0 }),
            );
        }
    }

    /// Adds the drops in the last status of a node that has stopped. Any frame that still holds a
    /// packet in that status counts as leaked.
    pub fn close_node(&mut self, last: &Status) {
        self.add_drops(last);
        let idle_frames = ["free", "receiving", "sending"].map(|owner| last.frames[owner]);
        self.leaked_frames += last.pool.frames.abs_diff(idle_frames.iter().sum());
    }

    pub fn into_run(
        mut self,
        variant: &'static str,
        tracker: &DeliveryTracker,
        outcome: Result<String>,
    ) -> Run {
        self.count(
            "killed",
            tracker.missing().saturating_sub(self.total()).min(self.killed_at_most),
        );
        let unaccounted = tracker.missing().abs_diff(self.total()) + tracker.wrong;
        Run {
            variant,
            passed: outcome.is_ok() && unaccounted == 0 && self.leaked_frames == 0,
            unaccounted,
            leaked_frames: self.leaked_frames,
            sent: tracker.sent,
            delivered: tracker.delivered,
            counted: self.counted,
            found: outcome.unwrap_or_else(|error| error.to_string()),
            outage_ms: self.outage.map(|it| it.as_micros() as f64 / 1e3),
            most_reorders: self.most_reorders,
        }
    }
}

/// The packets that a namespace's own network stack has discarded, because they had no listener,
/// address or route. The load ends up there while no node takes it.
pub(super) fn refused_by_host(namespace: &Namespace) -> Result<u64> {
    let read = |file| {
        std::fs::read_to_string(format!("/proc/thread-self/net/{file}"))
            .context("cannot read the kernel's counters")
    };
    let text = namespace.enter(|| Ok(read("snmp")? + &read("netstat")?))?;
    let lines = Vec::from_iter(text.lines());
    let pairs =
        lines.as_chunks().0.iter().flat_map(|[names, counts]| {
            names.split(' ').zip(counts.split(' ')).map(|it| (*names, it))
        });
    let is_wanted = |(line, (name, _)): &(&str, (&str, &str))| {
        matches!(
            (line.split(':').next(), *name),
            (Some("Udp"), "NoPorts") | (Some("Ip"), "InAddrErrors") | (Some("IpExt"), "InNoRoutes")
        )
    };
    Ok(pairs.filter(is_wanted).flat_map(|(_, (_, count))| count.parse::<u64>()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_excuses_an_uncounted_loss_and_only_up_to_what_was_held() {
        let mut tracker = DeliveryTracker::default();
        (tracker.sent, tracker.delivered) = (100, 90);
        let unaccounted = |expired, killed_at_most| {
            let mut losses = LossCounts { killed_at_most, ..LossCounts::default() };
            losses.count("expired", expired);
            let run = losses.into_run("", &tracker, Ok(String::new()));
            assert_eq!(run.passed, run.unaccounted == 0);
            run.unaccounted
        };
        assert_eq!(
            [(10, 0), (9, 0), (11, 5), (4, 6), (4, 9), (4, 5)].map(|(a, b)| unaccounted(a, b)),
            [0, 1, 1, 0, 0, 1]
        );
    }
}
