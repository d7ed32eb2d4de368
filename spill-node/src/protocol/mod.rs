//! What crosses the control socket, as plain data. A request is one line of JSON in, one line out.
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
pub(crate) mod status;

pub use address::ControlAddress;
pub use episodes::{Episode, Episodes, FlowShare};
pub use status::{
    AnycastStatus, Destination, EchoStatus, HoldTimes, PoolStatus, PortStatus, QueueStatus,
    Reloads, ServedPrefix, Status, WorkerStatus,
};

use capture::CaptureOptions;
use forwarder::plan;
use serde::{Deserialize, Serialize};
use spillway::history::Sample;

/// What a running node can be asked. The answer comes once it has taken effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Only report.
    Status,
    /// Stop reinjecting.
    Pause,
    /// Reinject again, and end a drain.
    Resume,
    /// Give the history of what was held or queued, where `--history` has kept one.
    History,
    /// Read the config file again.
    Reload,
    /// List the busiest destinations.
    Destinations,
    /// Give the episodes that it remembers.
    Episodes,
    /// Ask switches to send no more, and go on reinjecting. The answer does not wait for it to empty.
    Drain,
}

/// What a request's line asks for.
#[derive(Debug)]
pub(crate) enum ClientRequest {
    Command(Command),
    Capture(CaptureOptions),
    Plan(plan::Order),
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
#[non_exhaustive]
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
    /// The flight recorder's contents.
    Episodes(Box<Episodes>),
    /// A forwarder's answer to its controller.
    Survey(plan::Survey),
    /// Why the command failed.
    Error(String),
}
