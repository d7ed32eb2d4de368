//! A node's summary of all that it has seen. The field names are the keys of its JSON, which users
//! store for `--compare`.

use super::episodes::Episode;
use super::status::{Bursts, Mirror, NetworkTraffic};
use serde::{Deserialize, Serialize};

/// What `spill-node report --json` prints.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// The node's interfaces.
    pub ifaces: Vec<String>,
    /// When the node started, in UTC.
    pub start: String,
    /// The seconds since then.
    pub duration_s: f64,
    /// Whether nodes would help, or whether this one has.
    pub verdict: Verdict,
    /// What nodes would need for the networks in the verdict, if it names any. A node in service
    /// gives it for all of its routed traffic.
    pub sizing: Option<Sizing>,
    /// All the networks together.
    pub total: NetworkTraffic,
    /// Each network, those with the costliest losses first.
    pub networks: Vec<NetworkTraffic>,
    /// What the mirror has shown, under `--observe`. It is null for a node in service.
    pub mirror: Option<Mirror>,
    /// The packets that the node, its kernel and its interfaces have dropped.
    pub dropped: u64,
    /// The bursts that a node in service has held packets through.
    pub bursts: Bursts,
    /// Of the bursts that the node remembers, the 100 with the highest peaks, in the order of their
    /// starts.
    pub episodes: Vec<Episode>,
    /// The figures over time.
    pub timeline: Timeline,
    /// What limits the figures' meaning, in sentences.
    pub notes: Vec<String>,
    /// Under `--compare`, how this report differs from the earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

impl Report {
    /// The version of the format that this release writes and reads.
    pub(crate) const VERSION: u32 = 1;
}

/// The conclusion of a report.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Under `--observe`: `would_help`, `loss_is_before` or `no_need`. In service: `absorbing`,
    /// `still_losing` or `no_bursts`. In both: `no_traffic`.
    pub kind: VerdictKind,
    /// The networks whose losses after this point matter.
    pub networks: Vec<String>,
    /// The conclusion in sentences.
    pub summary: String,
}

/// The conclusions that a report can come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerdictKind {
    /// The node has seen nothing to judge.
    #[default]
    NoTraffic,
    /// Losses after this point matter, and nodes here could prevent them.
    WouldHelp,
    /// Only losses on the way to this point matter.
    LossIsBefore,
    /// No losses matter.
    NoNeed,
    /// The node has absorbed bursts, and neither its drops nor losses after it matter.
    Absorbing,
    /// The node's drops or losses after it matter.
    StillLosing,
    /// The node has had no burst to absorb.
    NoBursts,
}

/// What nodes need to carry some traffic, all together and with no spare.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizing {
    /// The rate to carry, in bits a second: the peak, raised by the share that the mirror missed.
    pub peak_bps: u64,
    /// How many ports it takes.
    pub ports: u64,
    /// The rate of each, in bits a second, which is that of the reporting node's first port.
    pub port_bps: u64,
    /// The cores for workers, with DPDK or zero-copy AF_XDP.
    pub cores: u64,
    /// The cores for workers if the kernel copies each packet.
    pub cores_copying: u64,
    /// The memory for the pools, in bytes. It holds 50 ms of the peak.
    pub memory_bytes: u64,
}

/// A node's figures over time. The steps grow as it runs, so that there are at most 512.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// The length of a step, in seconds.
    pub step_s: u64,
    /// The steps since the start. The last is not over yet.
    pub steps: Vec<Step>,
}

/// What happened in one step of a timeline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The frame bytes that came.
    pub bytes: u64,
    /// The losses before this point.
    pub before_node: u64,
    /// The losses after it.
    pub after_node: u64,
    /// The frame bytes that were sent again.
    pub resent_bytes: u64,
    /// The bursts that began.
    pub bursts: u64,
}

/// Two reports side by side, for the networks that both have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Comparison {
    /// When the earlier report's node started, in UTC.
    pub earlier_start: String,
    /// The difference in sentences.
    pub summary: String,
    /// Each shared network, and last their sum under the name `all`.
    pub networks: Vec<Change>,
}

/// One network in two reports.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Change {
    /// Its figures in the earlier report.
    pub earlier: NetworkTraffic,
    /// Its figures in this one.
    pub now: NetworkTraffic,
}
