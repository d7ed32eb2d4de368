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

/// What a running node can be asked. Each is answered with its status, once it has taken effect.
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
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Status(Box<Status>),
    Error(String),
}
