//! What a node reports about the traffic toward each network, about bursts, and about a mirror.

use super::losses::Losses;
use super::text::{percent, seconds};
use serde::{Deserialize, Serialize};
use spillway::markup::Table;
use spillway::units::ByteCount;
use std::fmt;

/// The routed or mirrored traffic toward one network, since the start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkTraffic {
    /// The receivers' /24, or in IPv6 their /64. Networks beyond the first 256 count as `other`.
    pub network: String,
    /// The frame bytes, resent ones included. A truncated packet counts at its whole length.
    pub bytes: u64,
    /// The rate in the busiest 10 ms, in bits a second. A node in service has it only for all
    /// networks together.
    pub peak_bps: Option<u64>,
    /// In how many seconds there was any traffic.
    pub active_s: u64,
    /// What its senders have lost and resent.
    pub losses: Losses,
}

/// Sums up the episodes since the start, including those that the node no longer remembers.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bursts {
    /// How many there have been.
    pub count: u64,
    /// Those in which the node dropped no packet.
    pub absorbed: u64,
    /// The bytes that arrived in them, counted from the IP header on.
    pub bytes: u64,
    /// The most bytes that one queue has held.
    pub peak_bytes: u64,
    /// The longest that a packet has been held, in milliseconds.
    pub longest_hold_ms: f64,
}

/// What the mirror of an observing node has shown. Each received frame is in one of the first four
/// counts.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mirror {
    /// RoCEv2 packets, each counted once.
    pub packets: u64,
    /// Further copies of those packets.
    pub duplicates: u64,
    /// Frames that were cut off before their sequence number.
    pub unreadable: u64,
    /// Frames that hold no RoCEv2.
    pub other: u64,
    /// The packets of which the mirror had only the start. They count like whole ones.
    pub truncated: u64,
    /// Packets that their flow skipped and that never came. The mirror or this server missed them.
    pub missed: u64,
    /// Packets that came after later ones of their flow. They were reordered, or resent after a loss
    /// before this point.
    pub late: u64,
    /// Flows in use that were forgotten, because a worker had about 65,536 at once.
    pub forgotten_flows: u64,
    /// The rate of the fastest queue pair in its busiest 10 ms, in bits a second.
    pub fastest_flow_bps: u64,
}

impl NetworkTraffic {
    /// Adds up `networks` under a new name. Their peaks are taken to have come together.
    pub(crate) fn sum<'a>(name: &str, networks: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self { network: name.into(), ..Self::default() };
        for it in networks {
            sum.bytes = sum.bytes.saturating_add(it.bytes);
            sum.peak_bps = it.peak_bps.map(|bps| bps.saturating_add(sum.peak_bps.unwrap_or(0)));
            sum.active_s = sum.active_s.max(it.active_s);
            sum.losses.add(&it.losses);
        }
        sum
    }

    /// The share of the bytes that were sent again.
    pub(crate) fn resent_share(&self) -> f64 {
        self.losses.resent_bytes as f64 / self.bytes.max(1) as f64
    }

    /// A table with a row for each of `networks`.
    pub(crate) fn table<'a>(networks: impl IntoIterator<Item = &'a Self>) -> Table {
        let headings =
            ["network", "traffic", "lost before", "lost after", "resent", "share", "time lost"];
        let mut table = Table::new(1, headings);
        for it @ Self { losses, .. } in networks {
            table.add([
                it.network.clone(),
                ByteCount(it.bytes).to_string(),
                losses.before_node.to_string(),
                losses.after_node.to_string(),
                ByteCount(losses.resent_bytes).to_string(),
                percent(it.resent_share()),
                seconds(losses.time_lost_s),
            ]);
        }
        table
    }
}

impl Mirror {
    /// The share of the packets that the mirror did not show.
    pub(crate) fn missed_share(&self) -> f64 {
        self.missed as f64 / self.packets.saturating_add(self.missed).max(1) as f64
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} packets", self.packets)?;
        let faults = [
            (self.truncated, "truncated"),
            (self.missed, "missed"),
            (self.duplicates, "duplicates"),
            (self.unreadable, "unreadable"),
            (self.other, "not RoCEv2"),
        ];
        faults
            .iter()
            .filter(|it| it.0 > 0)
            .try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

impl fmt::Display for Bursts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peak, hold) = (ByteCount(self.peak_bytes), seconds(self.longest_hold_ms / 1e3));
        write!(f, "{} absorbed of {}; peak {peak}; longest hold {hold}", self.absorbed, self.count)
    }
}
