//! Adds up the workers' statistics on markers, and derives warnings from them.

use super::histogram;
use crate::protocol::EchoStatus;
use reinjector::{Counters, EchoReport, TroubledQueues};
use std::collections::BTreeSet;

impl EchoStatus {
    /// Adds up the shards' reports. Returns the totals, and any warnings.
    pub(crate) fn gather<'a>(
        total: &Counters,
        reports: impl Iterator<Item = &'a EchoReport>,
    ) -> (Self, Vec<String>) {
        let mut all = EchoReport::default();
        reports.for_each(|report| all.add(report));
        let (counters, untrusted) = (&total.echo, [all.silent, all.filtered, all.rationed]);
        let status = Self {
            window_bytes: all.window.map_or(0, |it| it.0),
            markers: counters.markers,
            probes: counters.probes,
            unsent: counters.unsent,
            replies: counters.replies,
            stale_replies: counters.stale_replies,
            forged_replies: counters.forged_replies,
            markers_lost: counters.markers_lost,
            round_trip_us: histogram(&counters.round_trips),
            blocked_s: counters.blocked.as_micros() as f64 / 1e6,
            window_limited_s: counters.window_limited.as_micros() as f64 / 1e6,
            other_packets: counters.other_packets,
            sent_beyond_window: total.sent_beyond_window,
            silent_count: untrusted.iter().map(|it| it.count).sum(),
            silent: names(&untrusted),
            blocked: names(&[all.blocked]),
            window_limited: names(&[all.window_limited]),
        };
        (status, warnings(&all))
    }
}

/// The first eight names among `troubled`.
fn names(troubled: &[TroubledQueues]) -> Vec<String> {
    let points = troubled.iter().flat_map(|it| it.named).flatten();
    BTreeSet::from_iter(points.map(|it| it.to_string())).into_iter().take(8).collect()
}

fn warnings(report: &EchoReport) -> Vec<String> {
    let list = |troubled: &TroubledQueues| {
        let more = if troubled.count > troubled.named.len() as u64 { " and others" } else { "" };
        (troubled.count > 0).then(|| names(&[*troubled]).join(", ") + more)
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
            "pings to {hosts} get no reply, so packets pass with no window: allow ICMP echo, and \
             check the route back to this node"
        )
    });
    let filtered = list(&report.filtered).map(|hosts| {
        format!(
            "pings to {hosts} are answered in DSCP 48 but not in the data's class, so packets pass \
             with no window: remove the filter or the steering rule that takes ICMP in that class"
        )
    });
    let rationed = list(&report.rationed).map(|hosts| {
        format!(
            "only some pings to {hosts} get a reply, so packets pass with no window: lift the limit \
             on the rate of ICMP, at the host or on the way"
        )
    });
    let blocked = list(&report.blocked).map(|hosts| {
        format!(
            "markers to {hosts} get no reply, though pings in DSCP 48 do: the port is blocked, or \
             something drops ICMP in the data's class. The packets are held until a sender resends, \
             or for up to --max-hold"
        )
    });
    let limited = list(&report.window_limited).map(|hosts| {
        format!(
            "--window limits the rate to {hosts}, though the path has no queue: raise that limit, \
             or remove it"
        )
    });
    lacking.chain([silent, filtered, rationed, blocked, limited].into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use reinjector::CongestionPoint;

    #[test]
    fn each_untrusted_clock_has_its_own_warning_and_all_count_as_silent() {
        let [silent, filtered, rationed] = [1, 2, 3].map(|host| {
            let mut troubled = TroubledQueues { count: 1, ..TroubledQueues::default() };
            troubled.named[0] = Some(CongestionPoint::Host([198, 18, 2, host].into(), 26));
            troubled
        });
        let report = EchoReport { silent, filtered, rationed, ..EchoReport::default() };
        let (status, warnings) = EchoStatus::gather(&Counters::default(), [report].iter());
        assert_eq!(status.silent, ["198.18.2.1", "198.18.2.2", "198.18.2.3"]);
        assert_eq!((status.silent_count, warnings.len()), (3, 3));
        let fixes = ["allow ICMP echo", "remove the filter", "lift the limit"];
        for ((warning, host), fix) in warnings.iter().zip(&status.silent).zip(fixes) {
            assert!(warning.contains(host) && warning.contains(fix), "{warning}");
        }
    }
}
