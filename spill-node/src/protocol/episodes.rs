//! A node's record of congestion episodes. The field names are the keys of `spill-node episodes --json`.

use serde::{Deserialize, Serialize};
use spillway::wire::Address;
use std::collections::BTreeMap;

/// What a node's flight recorder has. Times of day are in RFC 3339, in UTC.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Episodes {
    /// The version of this format.
    pub version: u32,
    /// False under `--episodes 0`.
    pub recording: bool,
    /// In the order of their starts.
    pub episodes: Vec<Episode>,
    /// How many earlier ones the node remembers, that are left out here.
    pub omitted: u64,
    /// How many have made way for later ones.
    pub overwritten: u64,
    /// No episode that ended after this has been overwritten, or came while recording was off.
    pub complete_since: String,
    /// Packets that came while a worker had 1,024 episodes under way, and so are in none.
    pub unrecorded_packets: u64,
}

/// One destination's queue, from its first packet until it stayed empty. Bytes are counted from the
/// IP header on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Episode {
    /// The port that it left by.
    pub iface: String,
    /// A host, a network, or a switch and the queue that it names.
    pub destination: String,
    /// Its DSCP, unless the switch names the queue.
    pub dscp: Option<u8>,
    /// When its first packet came.
    pub start: String,
    /// From then until its last packet left, or until now.
    pub length_ms: f64,
    /// Whether it may yet go on.
    pub ongoing: bool,
    /// Whether it had begun before recording did, so that its figures are too low.
    pub partial: bool,
    /// The packets taken in, without bounces.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The most held at once.
    pub peak_bytes: u64,
    /// The longest that a packet was held, whether it was then sent or dropped.
    pub longest_hold_ms: f64,
    /// The packets that came back.
    pub bounces: u64,
    /// How long it could not send: for PFC, `pause`, no carrier or a full transmit ring.
    pub paused_ms: f64,
    /// Under echo, how long its packets waited for a full window.
    pub blocked_ms: f64,
    /// Under echo, the longest round trip of a marker that was answered.
    pub longest_round_trip_ms: f64,
    /// Under echo, the markers that had no reply by the time that a later one had.
    pub markers_lost: u64,
    /// Its drops, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Up to eight flows that brought the most, the largest first.
    pub flows: Vec<FlowShare>,
    /// No other flow brought more than this.
    pub unlisted_flow_max_bytes: u64,
}

/// A flow that brought from `bytes` to `bytes + error_bytes`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FlowShare {
    /// Its sender.
    pub source: Address,
    /// Its receiver.
    pub destination: Address,
    /// Its destination queue pair.
    pub qp: u32,
    /// What it was seen to bring.
    pub bytes: u64,
    /// How much more it may have brought.
    pub error_bytes: u64,
}

impl Episodes {
    /// The version of the format that this release writes.
    pub(crate) const VERSION: u32 = 1;

    pub(crate) fn keep_last(&mut self, count: usize) {
        self.omitted +=
            self.episodes.drain(..self.episodes.len().saturating_sub(count)).len() as u64;
    }
}
