//! What a node under `--feedback echo` reports of its markers.

use crate::protocol::HoldTimes;
use crate::protocol::status::text::time;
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
