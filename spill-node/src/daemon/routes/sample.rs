//! Measures the traffic that arrived at the node in one sampling period, and how much was lost.

use crate::daemon::worker::PrefixLoad;
use reinjector::{Counters, DropReason};
use spillway::units::{Rate, Time};
use std::time::Duration;

/// How often the loads are sampled.
pub const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// The drop reasons that show that the node cannot carry its traffic. The others are caused by one
/// destination's backlog, by the packet itself, or by a setting that refuses it.
const OF_CAPACITY: [DropReason; 3] =
    [DropReason::TooManyQueues, DropReason::SendFailed, DropReason::SendTimeout];

/// The extra bytes that each frame takes on the wire: preamble, checksum and inter-frame gap.
const FRAMING: u64 = 24;

/// What a node reads from its workers for each sample.
pub struct Reading {
    /// For each prefix of `--serve`, the load since the last reading.
    pub loads: Vec<PrefixLoad>,
    /// Each port's running totals, and its rate.
    pub ports: Vec<(Counters, Rate)>,
    /// The running total of the packets that were lost before a worker saw them.
    pub missed: u64,
    /// The verdict of [`reinjector::is_nearly_full`].
    pub is_pool_nearly_full: bool,
}

/// What happened between two readings.
pub struct Sample {
    pub(super) seconds: f64,
    /// One for each prefix of `--serve`.
    pub(super) loads: Vec<PrefixLoad>,
    /// The traffic that arrived for the busiest port, as a share of that port's rate.
    pub(super) port_use: f64,
    pub(super) packets: Packets,
    pub(super) is_pool_nearly_full: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Packets {
    /// Packets that reached a worker.
    pub received: u64,
    /// Packets that were lost before a worker saw them, as when a receive ring was full.
    pub missed: u64,
    /// Packets that reached a worker and were dropped, for a reason in `OF_CAPACITY`.
    pub refused: u64,
}

/// Turns the node's running totals into samples.
pub struct Sampler {
    taken_at: Time,
    totals: Packets,
    /// The bytes that each port has received, including `FRAMING`.
    wire_bytes: Vec<u64>,
}

impl Sampler {
    /// The first sample begins at `now`.
    pub fn new(now: Time) -> Self {
        Self { taken_at: now, totals: Packets::default(), wire_bytes: Vec::new() }
    }

    /// When the next sample should be taken.
    pub fn due_at(&self) -> Time {
        self.taken_at + SAMPLE_EVERY
    }

    /// Ends a sample, and begins the next.
    pub fn take(&mut self, now: Time, reading: Reading) -> Sample {
        let seconds = (now - std::mem::replace(&mut self.taken_at, now)).as_secs_f64();
        self.wire_bytes.resize(reading.ports.len(), 0);
        let use_of = |((port, rate), before): (&(Counters, Rate), &mut u64)| {
            let total = port.received_bytes + FRAMING * port.received;
            8.0 * (total - std::mem::replace(before, total)) as f64 / seconds / rate.bps() as f64
        };
        let uses = reading.ports.iter().zip(&mut self.wire_bytes).map(use_of);
        let earlier = std::mem::replace(&mut self.totals, Packets::of(&reading));
        Sample {
            seconds,
            loads: reading.loads,
            port_use: uses.fold(0.0, f64::max),
            packets: self.totals.since(earlier),
            is_pool_nearly_full: reading.is_pool_nearly_full,
        }
    }
}

impl Packets {
    fn of(reading: &Reading) -> Self {
        let ports = || reading.ports.iter().map(|(port, _)| port);
        let refused = ports().flat_map(|port| OF_CAPACITY.map(|it| port.dropped[it as usize]));
        Self {
            received: ports().map(|port| port.received).sum(),
            missed: reading.missed,
            refused: refused.sum(),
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
