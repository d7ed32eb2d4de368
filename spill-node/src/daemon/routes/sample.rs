//! Measures the traffic that arrived at the node in one sampling period, and how much was lost.

use crate::daemon::worker::{PrefixLoad, Report};
use crate::protocol::Status;
use reinjector::is_nearly_full;
use std::time::Instant;

/// The drop reasons that are caused by one destination's backlog or by the packet itself. They say
/// nothing about the node's capacity.
const NOT_OF_CAPACITY: [&str; 9] = [
    "expired",
    "over_share",
    "pool_full",
    "superseded",
    "truncated",
    "malformed",
    "fragmented",
    "not_roce",
    "not_ect",
];

/// The extra bytes that each frame takes on the wire: preamble, checksum and inter-frame gap.
const FRAMING: u64 = 24;

#[derive(Default)]
pub(super) struct Sample {
    pub seconds: f64,
    /// One for each prefix of `--serve`.
    pub loads: Vec<PrefixLoad>,
    /// The traffic that arrived for the busiest port, as a share of that port's rate.
    pub port_use: f64,
    pub packets: Packets,
    pub is_pool_nearly_full: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Packets {
    /// Packets that reached a worker.
    pub received: u64,
    /// Packets that were lost before a worker saw them, as when a receive ring was full.
    pub missed: u64,
    /// Packets that reached a worker and were dropped, for a reason not in `NOT_OF_CAPACITY`.
    pub refused: u64,
}

/// Turns the node's running totals into samples.
pub(super) struct Sampler {
    pub taken_at: Instant,
    totals: Packets,
    /// The bytes that each port has received, including `FRAMING`.
    wire_bytes: Vec<u64>,
}

impl Sampler {
    pub fn new(now: Instant) -> Self {
        Self { taken_at: now, totals: Packets::default(), wire_bytes: Vec::new() }
    }

    pub fn take(&mut self, now: Instant, status: &Status, reports: &[Report]) -> Sample {
        let seconds = (now - std::mem::replace(&mut self.taken_at, now)).as_secs_f64();
        let mut loads = vec![PrefixLoad::default(); reports[0].loads.len()];
        let mut by_port = vec![0; status.ports.len()];
        for report @ Report { counters, .. } in reports {
            loads.iter_mut().zip(&report.loads).for_each(|(sum, load)| sum.add(load));
            by_port[report.interface] += counters.received_bytes + FRAMING * counters.received;
        }
        self.wire_bytes.resize(by_port.len(), 0);
        let new_bytes = by_port.into_iter().zip(&mut self.wire_bytes);
        let new_bytes = new_bytes.map(|(now, before)| now - std::mem::replace(before, now));
        let uses = new_bytes
            .zip(&status.ports)
            .map(|(bytes, port)| 8.0 * bytes as f64 / seconds / port.rate_bps as f64);
        let earlier = std::mem::replace(&mut self.totals, Packets::of(status));
        Sample {
            seconds,
            loads,
            port_use: uses.fold(0.0, f64::max),
            packets: self.totals.since(earlier),
            is_pool_nearly_full: is_nearly_full(status.frames["free"], status.pool.frames),
        }
    }
}

impl Packets {
    fn of(status: &Status) -> Self {
        let refused =
            status.dropped.iter().filter(|(name, _)| !NOT_OF_CAPACITY.contains(&&***name));
        Self {
            received: status.received,
            missed: status.lost_on_arrival(),
            refused: refused.map(|(_, count)| count).sum(),
        }
    }

    pub fn lost(self) -> u64 {
        self.missed + self.refused
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            received: self.received + other.received,
            missed: self.missed + other.missed,
            refused: self.refused + other.refused,
        }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            received: self.received.saturating_sub(earlier.received),
            missed: self.missed.saturating_sub(earlier.missed),
            refused: self.refused.saturating_sub(earlier.refused),
        }
    }
}
