//! A node's record of congestion episodes. The field names are the keys of `spill-node episodes
//! --json`.

use serde::{Deserialize, Serialize};
use spillway::wire::Address;
use std::collections::BTreeMap;

/// The episodes that a node remembers. Dates are in RFC 3339, in UTC.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Episodes {
    /// The version of this format.
    pub version: u32,
    /// False under `--episodes 0`.
    pub recording: bool,
    /// The episodes, sorted by their start.
    pub episodes: Vec<Episode>,
    /// The latest periods in which routed packets passed without waiting, which show where there was
    /// no congestion. Their counts cover only their last 256 KiB. `spill-node episodes` leaves them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calm: Vec<Episode>,
    /// How many earlier episodes the node remembers, but are left out here.
    pub omitted: u64,
    /// How many episodes have been overwritten by later ones.
    pub overwritten: u64,
    /// The record is complete from this date: no episode that ended later has been overwritten, or
    /// happened while recording was off.
    pub complete_since: String,
    /// Packets that are in no episode, because their worker already had 1,024 episodes in progress.
    pub unrecorded_packets: u64,
}

/// An episode is one burst, during which one destination's queue held packets. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Episode {
    /// The interface that the packets left by.
    pub iface: String,
    /// What the queue is for: a host, a network, or in credit mode a switch and one of its queues.
    pub destination: String,
    /// The VLANs and the VNI of the queue's packets, like `VLAN 30`, if they have any.
    pub tenant: Option<String>,
    /// The packets' DSCP, unless the queue is one that a switch names.
    pub dscp: Option<u8>,
    /// When the first packet arrived.
    pub start: String,
    /// The time from the start until the last packet left, or until now.
    pub length_ms: f64,
    /// Whether the episode has not ended yet.
    pub ongoing: bool,
    /// Whether the episode began before recording did, so that its figures are too low.
    pub partial: bool,
    /// The packets taken in, without bounces.
    pub packets: u64,
    /// The bytes of those packets.
    pub bytes: u64,
    /// The most bytes held at once.
    pub peak_bytes: u64,
    /// The longest that a packet was held, whether it was then sent or dropped.
    pub longest_hold_ms: f64,
    /// The reinjected packets that the switch deflected again.
    pub bounces: u64,
    /// How long the queue could not send because of PFC, `pause`, no carrier or a full transmit
    /// ring.
    pub paused_ms: f64,
    /// For routed packets, how long packets waited because the window was full.
    pub blocked_ms: f64,
    /// For routed packets, the longest round trip of a marker that was answered.
    pub longest_round_trip_ms: f64,
    /// For routed packets, the markers that were still unanswered when a later marker was answered.
    pub markers_lost: u64,
    /// The packets dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Up to eight flows that sent the most bytes, the largest first.
    pub flows: Vec<FlowShare>,
    /// No flow that is missing from `flows` sent more bytes than this.
    pub unlisted_flow_max_bytes: u64,
}

/// One flow's part in an episode. It sent between `bytes` and `bytes + error_bytes`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlowShare {
    /// The flow's sender.
    pub source: Address,
    /// The flow's receiver.
    pub destination: Address,
    /// The flow's destination queue pair.
    pub qp: u32,
    /// The bytes that were counted for the flow.
    pub bytes: u64,
    /// How many more bytes the flow may have sent.
    pub error_bytes: u64,
}

impl Episodes {
    /// The version of the format that this release writes.
    pub(crate) const VERSION: u32 = 1;

    pub(crate) fn keep_last(&mut self, count: usize) {
        self.omitted +=
            self.episodes.drain(..self.episodes.len().saturating_sub(count)).len() as u64;
        self.calm.drain(..self.calm.len().saturating_sub(count));
    }
}
