//! The Spillway daemon: takes routed or deflected RoCEv2 in, holds it, and reinjects it.
//!
//! It is a library so that the lab can start nodes by running itself again.

#![forbid(unsafe_code)]

// Each of these modules imports only from the modules that are listed above it.
mod logging;

mod protocol;

mod settings;

mod daemon;

mod commands;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

pub use commands::main;
#[doc(hidden)]
pub use commands::{manual, write_manual};
pub use daemon::worker::InMemoryWorker;
pub use protocol::{
    AnycastStatus, Bursts, Command, ControlAddress, Destination, EchoStatus, Episode, Episodes,
    FlowShare, HoldTimes, Losses, Mirror, NetworkTraffic, PoolStatus, PortStatus, QueueStatus,
    Reloads, Reply, Report, ServedPrefix, Status, VerdictKind, WorkerStatus,
};
pub use settings::pool::default_pool;

/// The policy of `--serve`, which the simulator runs too.
pub mod serve {
    pub use crate::daemon::routes::{
        Limits, Policy, Reading, Reason, SAMPLE_EVERY, Sample, Sampler,
    };
    pub use crate::daemon::worker::PrefixLoad;
}
