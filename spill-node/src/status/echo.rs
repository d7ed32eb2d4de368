//! What a node under `--feedback echo` reports of its markers, and the warnings that follow.

use super::HoldTimes;
use crate::node::{Counters, EchoReport, Troubled};
use crate::status::text::time;
use serde::{Deserialize, Serialize};
use spillway::units::ByteCount;
use std::fmt;

/// Markers and their replies, since the start. Neither counts as received or as reinjected.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EchoStatus {
    /// Each port's share of the plain `--window` in force.
    pub window_bytes: u64,
    /// Markers sent.
    pub markers: u64,
    /// Probes sent: pings in the control class, which tell a blocked port from a silent host.
    pub probes: u64,
    /// Markers and probes that were due, but had no source address or no frame.
    pub unsent: u64,
    /// Replies to either that were heeded.
    pub replies: u64,
    /// Replies that said nothing new, such as copies.
    pub stale_replies: u64,
    /// Replies whose cookie was not this node's.
    pub forged_replies: u64,
    /// Markers that had no reply by the time that a later one had.
    pub markers_lost: u64,
    /// The round trips of markers.
    pub round_trip_us: HoldTimes,
    /// Seconds for which packets have waited for a window, added up over the destinations.
    pub blocked_s: f64,
    /// The part of that time in which the path had no queue, so that a larger window would have helped.
    pub window_limited_s: f64,
    /// Steered packets that were not RoCEv2. They count as received too.
    pub other_packets: u64,
    /// How many destinations are silent now.
    pub silent_count: u64,
    /// Up to eight destinations that answer no ping, and so are passed on with no window.
    pub silent: Vec<String>,
    /// Up to eight that answer probes, but have answered no marker for 100 ms or more.
    pub blocked: Vec<String>,
    /// Up to eight whose rate the window has limited in the last minute.
    pub window_limited: Vec<String>,
}

impl EchoStatus {
    /// Adds up the shards' reports. Returns the warnings too.
    pub(crate) fn gather<'a>(
        total: &Counters,
        reports: impl Iterator<Item = &'a EchoReport>,
    ) -> (Self, Vec<String>) {
        let mut all = EchoReport::default();
        reports.for_each(|report| all.add(report));
        let (totals, counters) = (all.totals, &total.echo);
        let status = Self {
            window_bytes: all.window.0,
            markers: counters.markers,
            probes: counters.probes,
            unsent: counters.unsent,
            replies: totals.replies,
            stale_replies: totals.stale_replies,
            forged_replies: counters.forged_replies,
            markers_lost: totals.markers_lost,
            round_trip_us: HoldTimes::of(&counters.round_trips, counters.round_trip_sum),
            blocked_s: totals.blocked.as_micros() as f64 / 1e6,
            window_limited_s: totals.window_limited.as_micros() as f64 / 1e6,
            other_packets: counters.other_packets,
            silent_count: all.silent.count,
            silent: names(&all.silent),
            blocked: names(&all.blocked),
            window_limited: names(&all.window_limited),
        };
        (status, warnings(&all))
    }
}

fn names(troubled: &Troubled) -> Vec<String> {
    let mut names = Vec::from_iter(troubled.named.iter().flatten().map(ToString::to_string));
    names.sort();
    names.dedup();
    names
}

fn warnings(report: &EchoReport) -> Vec<String> {
    let list = |troubled: &Troubled| {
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

/// Its lines in `spill-node status`.
impl fmt::Display for EchoStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { markers, markers_lost, probes, replies, stale_replies, forged_replies, .. } =
            self;
        let [blocked, limited] =
            [self.blocked_s, self.window_limited_s].map(|it| time((it * 1e6).round() as u64));
        let window = ByteCount(self.window_bytes);
        writeln!(
            f,
            "  window      {window}; blocked for {blocked}, of which with no queue on the path {limited}"
        )?;
        writeln!(f, "  markers     {markers:>12}  lost: {markers_lost}; probes: {probes}")?;
        writeln!(
            f,
            "  replies     {replies:>12}  stale: {stale_replies}; forged: {forged_replies}"
        )?;
        let HoldTimes { p50, p99, max, count, .. } = self.round_trip_us;
        if count > 0 {
            let [p50, p99, max] = [p50, p99, max].map(time);
            writeln!(f, "  round trip  p50 {p50}, p99 {p99}, max {max}")?;
        }
        Ok(())
    }
}
