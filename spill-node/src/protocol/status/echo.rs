//! What a node reports about its markers, which are the pings that follow its data.

use crate::protocol::HoldTimes;
use crate::protocol::status::text::time;
use serde::{Deserialize, Serialize};
use spillway::units::ByteCount;
use std::fmt;

/// Counts of markers and their replies since start-up. Neither counts as received or reinjected.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EchoStatus {
    /// The `--window` for hosts whose network has no limit of its own, or 0 if there is none.
    pub window_bytes: u64,
    /// Markers sent.
    pub markers: u64,
    /// Probes sent. A probe is a ping in DSCP 48, which distinguishes a blocked port from a host
    /// that does not answer.
    pub probes: u64,
    /// Markers and probes that could not be sent, for lack of a source address or a free frame.
    pub unsent: u64,
    /// Replies to markers and probes that the node acted on.
    pub replies: u64,
    /// Replies that carried no new information, such as duplicates.
    pub stale_replies: u64,
    /// Replies whose cookie was not this node's.
    pub forged_replies: u64,
    /// Markers that were still unanswered when a later marker was answered.
    pub markers_lost: u64,
    /// The round trips of markers.
    pub round_trip_us: HoldTimes,
    /// Seconds for which packets waited because a window was full, summed over the destinations.
    pub blocked_s: f64,
    /// The part of that time in which the path had no queue, so that a higher limit would have
    /// helped.
    pub window_limited_s: f64,
    /// Routed packets that were not RoCEv2. They count as received too.
    pub other_packets: u64,
    /// Packets that left although their window was full, because `--max-hold` or the pool ran out.
    pub sent_beyond_window: u64,
    /// How many destinations are silent now: they answer no ping, none in the data's class, or only
    /// some.
    pub silent_count: u64,
    /// Up to eight silent destinations. Their packets are passed on with no window.
    pub silent: Vec<String>,
    /// Up to eight destinations that answer probes, but have answered no marker for 100 ms or more.
    pub blocked: Vec<String>,
    /// Up to eight destinations whose rate was limited by `--window` in the last minute.
    pub window_limited: Vec<String>,
}

/// Writes the lines about markers in `spill-node status`.
impl fmt::Display for EchoStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { markers, markers_lost, probes, replies, stale_replies, forged_replies, .. } =
            self;
        let [blocked, limited] =
            [self.blocked_s, self.window_limited_s].map(|it| time((it * 1e6).round() as u64));
        let limit = match self.window_bytes {
            0 => String::new(),
            bytes => format!(", of which {limited} by the limit of {}", ByteCount(bytes)),
        };
        let beyond = self.sent_beyond_window;
        writeln!(f, "  window      full for {blocked}{limit}; packets sent beyond it: {beyond}")?;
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
