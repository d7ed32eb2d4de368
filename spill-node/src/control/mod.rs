//! The control socket: one line of JSON in, one line out.
//!
//! ```text
//! {"command":"pause"}
//! {"status":{...}}        or        {"error":"..."}
//! ```

mod address;
mod client;
mod server;

pub use address::ControlAddress;
pub(crate) use server::{Request, Server};

use crate::Status;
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
    /// Reinject again.
    Resume,
    /// Give the history of what was held or queued, where `--history` has kept one.
    History,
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
    /// Why the command failed.
    Error(String),
}
