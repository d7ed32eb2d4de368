//! Adds up the workers' statistics on markers in echo mode, and derives warnings from them.

use super::histogram;
use crate::protocol::EchoStatus;
use reinjector::{Counters, EchoReport, TroubledQueues};

impl EchoStatus {
    /// Adds up the shards' reports. Returns the totals, and any warnings.
    pub(crate) fn gather<'a>(
        total: &Counters,
        reports: impl Iterator<Item = &'a EchoReport>,
    ) -> (Self, Vec<String>) {
        let mut all = EchoReport::default();
        reports.for_each(|report| all.add(report));
        let counters = &total.echo;
        let status = Self {
            window_bytes: all.window.map_or(0, |it| it.0),
            markers: counters.markers,
            probes: counters.probes,
            unsent: counters.unsent,
            replies: counters.replies,
            stale_replies: counters.stale_replies,
            forged_replies: counters.forged_replies,
            markers_lost: counters.markers_lost,
            round_trip_us: histogram(&counters.round_trips, counters.round_trip_sum),
            blocked_s: counters.blocked.as_micros() as f64 / 1e6,
            window_limited_s: counters.window_limited.as_micros() as f64 / 1e6,
            other_packets: counters.other_packets,
            silent_count: all.silent.count,
            silent: names(&all.silent),
            blocked: names(&all.blocked),
            window_limited: names(&all.window_limited),
        };
        (status, warnings(&all))
    }
}

fn names(troubled: &TroubledQueues) -> Vec<String> {
    let mut names = Vec::from_iter(troubled.named.iter().flatten().map(ToString::to_string));
    names.sort();
    names.dedup();
    names
}

fn warnings(report: &EchoReport) -> Vec<String> {
    let list = |troubled: &TroubledQueues| {
        let more = if troubled.count > troubled.named.len() as u64 { " and others" } else { "" };
        (troubled.count > 0).then(|| names(troubled).join(", ") + more)
    };
    let lacking = ["IPv6", "IPv4"].into_iter().zip(report.lacks_source).filter(|it| it.1);
    let lacking = lacking.map(|(family, _)| {
        format!(
            "there is no {family} address to send markers from, so {family} packets get no window: \
             give the interface one, or pass --marker-source"
        )
    });
    let silent = list(&report.silent).map(|hosts| {
        format!(
            "pings to {hosts} get no reply, so packets pass with no window, at --prefix-rate or the \
             link's rate: allow ICMP echo, and check the route back to this node"
        )
    });
    let blocked = list(&report.blocked).map(|hosts| {
        format!(
            "markers to {hosts} get no reply, though pings in DSCP 48 do: the port is blocked, or \
             something drops ICMP in the data's class. The packets are held"
        )
    });
    let limited = list(&report.window_limited).map(|hosts| {
        format!(
            "the window limits the rate to {hosts}, though the path has no queue: raise --window \
             if the switch's queue has room"
        )
    });
    lacking.chain(silent).chain(blocked).chain(limited).collect()
}
