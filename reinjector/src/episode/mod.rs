//! A flight recorder of congestion episodes.
//!
//! An episode begins when a packet comes to a queue, and ends once the queue has stayed empty for
//! [`Config::episode_gap`](crate::Config::episode_gap).

mod pauses;
mod recorder;
mod sketch;

pub(crate) use recorder::{Loss, Recorder, Slot};

use crate::CongestionPoint;
use spillway::units::Time;
use spillway::wire::Flow;
use std::time::Duration;

/// How many flows an episode names.
const LISTED: usize = 8;

/// What happened to one queue while it was in use. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Episode {
    /// Whose queue it was.
    pub point: CongestionPoint,
    /// When its first packet came.
    pub start: Time,
    /// When its last packet left, or else now.
    pub end: Time,
    /// Whether it has ended.
    pub is_over: bool,
    /// Whether it had begun before the recorder took it up, so that all its figures are too low.
    pub is_partial: bool,
    /// The packets that were taken in, without bounces.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The most that was held at once.
    pub peak_bytes: u64,
    /// The longest from a packet's first arrival to its leaving the queue, sent or not.
    pub longest_hold: Duration,
    /// The packets that came back.
    pub bounces: u64,
    /// For how long its priority was paused, or the caller offered no room.
    pub paused: Duration,
    /// For how long its packets waited for a full window.
    pub blocked: Duration,
    /// The longest round trip of a marker that was answered.
    pub longest_round_trip: Duration,
    /// The markers that had no reply by the time that a later one had.
    pub markers_lost: u64,
    /// The packets that were refused or given up.
    pub losses: Losses,
    /// The flows that are known to have brought the most, largest first.
    pub flows: [Option<Share>; LISTED],
    /// No flow that is not among those brought more bytes than this.
    pub unlisted_at_most: u64,
}

/// An episode's lost packets, by reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// [`Refusal::PoolFull`](crate::Refusal::PoolFull).
    pub pool_full: u64,
    /// [`Refusal::OverShare`](crate::Refusal::OverShare).
    pub over_share: u64,
    /// [`Departure::Expired`](crate::Departure::Expired).
    pub expired: u64,
    /// [`Departure::Superseded`](crate::Departure::Superseded).
    pub superseded: u64,
}

/// One flow's part in an episode: from `bytes` to `bytes + error`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// The flow.
    pub flow: Flow,
    /// What it was seen to bring.
    pub bytes: u64,
    /// How much more it may have brought while others had its counter.
    pub error: u64,
}

/// What a shard's recorder does not have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gaps {
    /// Episodes that have made way for later ones.
    pub overwritten: u64,
    /// When the last of those ended, or when recording was last off if that is later.
    pub complete_since: Time,
    /// Packets that came while too many episodes were under way, and so are in none.
    pub unrecorded_packets: u64,
}
