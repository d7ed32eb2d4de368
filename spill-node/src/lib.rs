//! The Spillway daemon: takes deflected RoCEv2 in, holds it, and reinjects it.
//!
//! It is a library so that the lab can start nodes by running itself again.

#![forbid(unsafe_code)]

/// Writes a line to the log, which is standard error. A log that has gone away stops nothing.
macro_rules! log {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod cli;
mod control;
mod daemon;
mod forward;
mod node;
mod shard;
mod status;
mod worker;

pub use cli::main;
pub use control::{Command, ControlAddress, Reply};
pub use shard::Shard;
pub use status::{HoldTimes, PoolStatus, PortStatus, QueueStatus, Status, WorkerStatus};
