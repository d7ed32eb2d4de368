//! The Spillway daemon: takes deflected RoCEv2 in, holds it, and reinjects it.
//!
//! It is a library so that the lab can start nodes by running itself again.

#![forbid(unsafe_code)]

#[macro_use]
mod log;

mod capture;
mod cli;
mod control;
mod daemon;
mod doctor;
mod drain;
mod episodes;
mod finding;
mod forward;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod manual;
mod metrics;
mod node;
mod remote;
mod settings;
mod shard;
mod simulated;
mod status;
mod top;
mod verify;
mod worker;

pub use cli::main;
pub use control::{Command, ControlAddress, Reply};
pub use episodes::{Episode, Episodes, FlowShare};
#[doc(hidden)]
pub use manual::write_manual;
pub use shard::Shard;
#[doc(hidden)]
pub use simulated::Simulated;
pub use status::{
    AnycastStatus, Destination, EchoStatus, HoldTimes, PoolStatus, PortStatus, QueueStatus,
    Reloads, ServedPrefix, Status, WorkerStatus,
};
