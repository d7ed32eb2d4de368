//! Describes an episode to an operator.

use crate::view::CongestionPoint;
use spillway::units::Time;
use spillway::wire::{Flow, Tenant};
use std::time::Duration;

/// How many flows an episode names.
pub(super) const LISTED: usize = 8;

/// What happened to one queue while it was in use. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Copy)]
pub struct Episode {
    /// The congestion point that the queue waited for.
    pub point: CongestionPoint,
    /// The tenant of the queue's packets, or the default if all tenants share the queue.
    pub tenant: Tenant,
    /// When the episode's first packet arrived.
    pub start: Time,
    /// When its last packet left, or the present time if the queue still has packets.
    pub end: Time,
    /// Whether this is no burst, but a period in which routed packets passed without waiting. Its
    /// counts then cover only its last 256 KiB or so.
    pub is_calm: bool,
    /// Whether it has ended.
    pub is_over: bool,
    /// Whether the episode began before the recorder followed it, so that its figures are too low.
    pub is_partial: bool,
    /// The packets that were taken in, without bounces.
    pub packets: u64,
    /// The bytes of those packets.
    pub bytes: u64,
    /// The most bytes that were held at once.
    pub peak_bytes: u64,
    /// The longest time from a packet's first arrival until it left the queue, sent or dropped.
    pub longest_hold: Duration,
    /// The reinjected packets that the switch deflected again.
    pub bounces: u64,
    /// For how long PFC paused the queue's priority, or the port had no room to send.
    pub paused: Duration,
    /// For how long its packets waited for a full window.
    pub blocked: Duration,
    /// The longest round trip of a marker that was answered.
    pub longest_round_trip: Duration,
    /// The markers that were still unanswered when a later marker was answered.
    pub markers_lost: u64,
    /// The packets that were refused or given up.
    pub losses: Losses,
    /// The flows that are known to have brought the most bytes, largest first.
    pub flows: [Option<Share>; LISTED],
    /// An upper bound on the bytes of any flow that is not in `flows`.
    pub unlisted_at_most: u64,
}

/// Sums up a shard's bursts since the start, including those that it no longer remembers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bursts {
    /// How many there have been.
    pub count: u64,
    /// Those in which the node dropped a packet.
    pub with_drops: u64,
    /// The bytes that they brought.
    pub bytes: u64,
    /// The most bytes that one queue has held.
    pub peak_bytes: u64,
    /// The longest that a packet has waited.
    pub longest_hold: Duration,
}

impl Bursts {
    /// Adds other bursts.
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.with_drops += other.with_drops;
        self.bytes += other.bytes;
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.longest_hold = self.longest_hold.max(other.longest_hold);
    }
}

/// An episode's lost packets, by reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Losses {
    /// [`DropReason::PoolFull`](crate::DropReason::PoolFull).
    pub pool_full: u64,
    /// [`DropReason::OverShare`](crate::DropReason::OverShare).
    pub over_share: u64,
    /// [`DropReason::Expired`](crate::DropReason::Expired).
    pub expired: u64,
    /// [`DropReason::Superseded`](crate::DropReason::Superseded).
    pub superseded: u64,
}

/// One flow's part in an episode. Its true byte count lies between `bytes` and `bytes + error`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// The flow.
    pub flow: Flow,
    /// The bytes that the flow is known to have brought.
    pub bytes: u64,
    /// How many more bytes it may have brought while its counter was in use for other flows.
    pub error: u64,
}

/// What is missing from a shard's record of episodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gaps {
    /// How many ended episodes were forgotten to make room for later ones.
    pub overwritten: u64,
    /// The time since which no episode is missing: when the last forgotten episode ended, or when
    /// recording was last off if that is later.
    pub complete_since: Time,
    /// Packets that belong to no episode, because too many episodes were under way when they came.
    pub unrecorded_packets: u64,
}
