//! Defines a forwarder's status. The field names are the keys of `spill-node status --json`.

use serde::{Deserialize, Serialize};
use spillway::units::ByteCount;
use std::collections::BTreeMap;
use std::fmt;

/// Why the forwarder dropped a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DropReason {
    BufferFull,
    NodeLinkFull,
    PoolFull,
    NoRoute,
    NoNeighbour,
    TtlExpired,
    TooBig,
    Malformed,
    NotForUs,
    SendFailed,
    LinkDown,
    HeadroomFull,
    Watchdog,
}

impl DropReason {
    /// Each reason's name, in the order of the variants.
    pub const NAMES: [&str; 13] = [
        "buffer_full",
        "node_link_full",
        "pool_full",
        "no_route",
        "no_neighbour",
        "ttl_expired",
        "too_big",
        "malformed",
        "not_for_us",
        "send_failed",
        "link_down",
        "headroom_full",
        "pfc_watchdog",
    ];
}

/// What `spill-node status --json` prints for a forwarder.
///
/// A forwarder's state and counters.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The version of this format.
    pub version: u32,
    /// The I/O mode.
    pub io: String,
    /// Packets in queues and delay lines.
    pub in_transit: u64,
    /// Frames dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Flows that have packets at a node.
    pub detours: u64,
    /// Detours that ended because their node was silent, or their packets did not return.
    pub detours_timed_out: u64,
    /// Packets that started no detour, because no node had the spare capacity for their flow.
    pub refused_for_capacity: u64,
    /// Packets that started no detour, because every node was too far away for their queue.
    pub refused_for_distance: u64,
    /// The ports.
    pub ports: Vec<PortStatus>,
    /// The nodes that it deflects to.
    pub nodes: Vec<NodeStatus>,
    /// The latest 64 changes to its routes, oldest first.
    pub reroutes: Vec<Reroute>,
}

/// A change to the routes. Times are on the monotonic clock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reroute {
    /// The port whose link changed, or by which a neighbour's notice came.
    pub iface: String,
    /// `carrier`, `heartbeat`, `recovery`, or a neighbour's `notice`.
    pub cause: String,
    /// When the link's change was detected. For a notice, this is by the clock of the switch that
    /// detected it.
    pub detected_ns: u64,
    /// When the routes followed.
    pub rerouted_ns: u64,
}

/// One port.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortStatus {
    /// Its interface.
    pub iface: String,
    /// Frames received.
    pub received: u64,
    /// Frames sent.
    pub sent: u64,
    /// Frames that the kernel lost before the forwarder saw them.
    pub kernel_drops: u64,
    /// Of those received, the packets that were to be routed.
    pub routed_in: u64,
    /// The packets put on its line, not counting the switch's own messages to the link's other end.
    pub routed_out: u64,
    /// Its queues, by priority.
    pub queues: Vec<QueueStatus>,
}

/// One egress queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    /// Packets sent.
    pub sent: u64,
    /// Packets that found no room, and were lost.
    pub dropped: u64,
    /// Packets that were sent to a node instead.
    pub deflected: u64,
    /// Packets marked with ECN.
    pub marked: u64,
    /// IP bytes queued now.
    pub queued_bytes: u64,
    /// The most IP bytes that were ever queued.
    pub peak_bytes: u64,
    /// Room granted to nodes and not yet used.
    pub granted_bytes: u64,
    /// Packets that were sent to a neighbouring switch instead.
    pub diverted: u64,
    /// CNPs that the switch has sent because of this queue.
    pub cnps: u64,
    /// Of the packets dropped, those whose headers went back to their senders.
    pub trimmed: u64,
    /// Its lower ECN threshold, as last tuned.
    pub marks_above_bytes: u64,
    /// How long the port's peer has paused it.
    pub paused_ms: f64,
    /// Pause frames sent to that peer, for this priority.
    pub pauses_sent: u64,
    /// How often the PFC watchdog has emptied it.
    pub watchdog_fired: u64,
}

/// One node, as the switch sees it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// Its address.
    pub address: String,
    /// Whether it answers heartbeats. With credit off, no heartbeats are sent, and this is false.
    pub answers: bool,
    /// Whether its last report said that it is nearly full, or is being emptied.
    pub closed: bool,
    /// Packets sent to it.
    pub deflected: u64,
    /// Packets that came back.
    pub returned: u64,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { io, in_transit, detours, detours_timed_out, .. } = self;
        writeln!(
            f,
            "forwarder on {io}: {in_transit} packets in transit; detours: {detours}, timed out: {detours_timed_out}"
        )?;
        let refusals = [
            (self.refused_for_capacity, "no node had the spare capacity"),
            (self.refused_for_distance, "the nodes are too far away"),
        ];
        for (count, cause) in refusals.into_iter().filter(|(count, _)| *count > 0) {
            writeln!(f, "  started no detour for {count} packets: {cause}")?;
        }
        for (reason, count) in self.dropped.iter().filter(|(_, count)| **count > 0) {
            writeln!(f, "  dropped {count}: {reason}")?;
        }
        for PortStatus { iface, received, sent, kernel_drops, queues, .. } in &self.ports {
            writeln!(
                f,
                "  {iface}: received {received}, sent {sent}, kernel drops {kernel_drops}"
            )?;
            for (priority, it) in queues
                .iter()
                .enumerate()
                .filter(|(_, it)| it.peak_bytes + it.dropped + it.deflected + it.pauses_sent > 0)
            {
                write!(
                    f,
                    "    queue {priority}: sent {}, dropped {}, deflected {}, marked {}; ",
                    it.sent, it.dropped, it.deflected, it.marked
                )?;
                if it.paused_ms > 0.0 || it.pauses_sent > 0 {
                    write!(
                        f,
                        "paused for {:.1} ms, sent {} pauses; ",
                        it.paused_ms, it.pauses_sent
                    )?;
                }
                writeln!(
                    f,
                    "holds {}, peak {}",
                    ByteCount(it.queued_bytes),
                    ByteCount(it.peak_bytes)
                )?;
            }
        }
        for NodeStatus { address, answers, closed, deflected, returned } in &self.nodes {
            let state = match (answers, closed) {
                (true, true) => "wants no further flows",
                (true, false) => "answers heartbeats",
                (false, _) => "no credit",
            };
            writeln!(f, "  node {address}: deflected {deflected}, returned {returned}; {state}")?;
        }
        self.reroutes.last().map_or(Ok(()), |Reroute { iface, cause, .. }| {
            writeln!(f, "  last rerouted for {iface}: {cause}")
        })
    }
}
