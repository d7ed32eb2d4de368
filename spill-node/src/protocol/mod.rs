//! The messages on the control socket, as plain data. A client sends one line of JSON, and gets one
//! line back.
//!
//! ```text
//! {"command":"pause"}
//! {"status":{...}}        or        {"error":"..."}
//! ```

mod address;
pub(crate) mod capture;
mod client;
mod episodes;
pub(crate) mod finding;
mod report;
pub(crate) mod status;

pub use address::ControlAddress;
pub use episodes::{Episode, Episodes, FlowShare};
pub use report::{Change, Comparison, Report, Sizing, Step, Timeline, Verdict, VerdictKind};
pub use status::{
    AnycastStatus, Bursts, Destination, EchoStatus, HoldTimes, Losses, Mirror, NetworkTraffic,
    PoolStatus, PortStatus, QueueStatus, Reloads, ServedPrefix, Status, WorkerStatus,
};

use capture::CaptureOptions;
use forwarder::plan;
use serde::{Deserialize, Serialize};
use spillway::history::Sample;

/// A command for a running node. The answer comes once the command has taken effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// Return the status, and change nothing.
    Status,
    /// Stop reinjecting.
    Pause,
    /// Reinject again, and end a drain.
    Resume,
    /// Return the amount held or queued over time, if `--history` has recorded it.
    History,
    /// Read the config file again.
    Reload,
    /// List the busiest destinations.
    Destinations,
    /// Return the episodes that the node remembers.
    Episodes,
    /// Sum up what the node has seen since the start.
    Report,
    /// Ask switches to send no more, and go on reinjecting. The answer comes without waiting for
    /// the node to empty.
    Drain,
}

/// Any request that a client can send.
#[derive(Debug)]
pub(crate) enum ClientRequest {
    Command(Command),
    Capture(CaptureOptions),
    Plan(plan::PlanRequest),
}

impl ClientRequest {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let request: serde_json::Value = serde_json::from_slice(line)?;
        match request["command"].as_str() {
            Some("capture") => serde_json::from_value(request).map(Self::Capture),
            Some("plan") => serde_json::from_value(request["order"].clone()).map(Self::Plan),
            _ => serde_json::from_value(request).map(Self::Command),
        }
    }
}

/// The answer to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// A node's status.
    Status(Box<Status>),
    /// A forwarder's status.
    Forwarder(Box<forwarder::Status>),
    /// One history for each thread.
    History(Vec<Vec<Sample>>),
    /// What a reload did, in sentences.
    Reloaded(String),
    /// The busiest destinations, the fullest first.
    Destinations(Vec<Destination>),
    /// The episodes that the node remembers.
    Episodes(Box<Episodes>),
    /// What the node has seen since the start.
    Report(Box<Report>),
    /// A forwarder's answer to its controller.
    Survey(plan::PlanReply),
    /// Why the command failed.
    Error(String),
}
