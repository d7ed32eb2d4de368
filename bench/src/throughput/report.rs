//! Reports the result of a throughput search.

use super::search::Limit;
use super::trial::{Speed, Trial, Verdict};
use crate::latency::{Bucket, Percentiles};
use crate::playlist::Skipped;
use serde::Serialize;
use std::fmt;

/// What `spill-bench throughput --json` prints. Its rate is that of the fastest trial that passed.
#[derive(Serialize)]
pub(super) struct Report {
    /// The version of this format.
    version: u32,
    /// The sender's I/O mode.
    io: String,
    /// The offered rate of the fastest trial that passed.
    #[serde(flatten)]
    speed: Speed,
    /// What kept the rate from being higher.
    limit: Limit,
    /// The round trips, in microseconds.
    latency_us: Percentiles,
    /// The round trips in buckets.
    histogram: Vec<Bucket>,
    /// Each trial of the search.
    trials: Vec<Trial>,
    /// Records of the captures that were not sent, by reason.
    skipped: Skipped,
}

impl Report {
    pub fn new(io: String, best: &Trial, limit: Limit, trials: &[Trial], skipped: Skipped) -> Self {
        let (latency_us, histogram) = (best.latencies.percentiles(), best.latencies.buckets());
        Self {
            version: 1,
            io,
            speed: best.offered,
            limit,
            latency_us,
            histogram,
            trials: trials.into(),
            skipped,
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10.1} Mbit/s {:>10.0} packets/s  ", self.offered.mbps, self.offered.pps)?;
        match self.verdict {
            Verdict::Passed => write!(f, "passed"),
            Verdict::SenderBehind => write!(f, "the sender fell behind"),
            Verdict::Lost => write!(f, "lost {} of {}", self.lost, self.sent),
            Verdict::BacklogGrew => write!(f, "the backlog grew by {}", self.backlog_growth),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Speed { pps, mbps }, Percentiles { p50, p99, p999, max }) =
            (self.speed, self.latency_us);
        writeln!(f, "throughput  {mbps:.1} Mbit/s, {pps:.0} packets/s, sent on {}", self.io)?;
        let limit = match self.limit {
            Limit::MaxRate => "--max-rate: the node may carry more",
            Limit::Sender => "the sender: the node may carry more",
            Limit::Pacer => "the pacer: the node's --rate or --prefix-rate, or its link",
            Limit::Node => "the node: its cores or its receive rings",
        };
        writeln!(f, "limited by  {limit}")?;
        if self.skipped != Skipped::default() {
            writeln!(f, "skipped     {}", self.skipped)?;
        }
        writeln!(
            f,
            "round trip  p50 {p50:.1} µs, p99 {p99:.1} µs, p99.9 {p999:.1} µs, max {max:.1} µs"
        )?;
        let most = self.histogram.iter().map(|bucket| bucket.packets).max().unwrap_or(1);
        self.histogram.iter().try_for_each(|Bucket { up_to_us, packets }| {
            let bar = "#".repeat((packets * 40).div_ceil(most) as usize);
            writeln!(f, "  up to {up_to_us:>8} µs {packets:>9} {bar}")
        })
    }
}
