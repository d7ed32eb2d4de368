//! Spillway's packet path, without I/O. Frames and the time go in by [`Engine::handle_frames`], and
//! frames come out of [`Engine::poll_transmit`]. Nothing here reads a clock, locks, or allocates for
//! a packet, so the daemon, the benchmarks and the simulator all run this same code.
//!
//! ```text
//!              ┌─ routed ────> route ───┐
//! ──> classify ┼─ deflected ─> deflect ─┴─> queue ──> schedule ──>
//!              └─ feedback ───────────────> control ─────┘
//! ```
//!
//! A *routed* packet is one that the switch steered to the node. A *deflected* packet is one that the
//! switch would have dropped.

#![forbid(unsafe_code)]

// Each of these modules imports only from the modules that are listed above it.
mod config;
mod link;
mod times;
mod traffic;
mod view;

mod counters;

mod accounts;
mod control;

mod queue;

mod peers;

mod classify;

mod deflect;
mod observe;
mod route;

mod schedule;

mod engine;

pub use accounts::{Tap, TapPoint};
pub use config::{Config, Feedback, MarkerSources, PrefixRates, is_routable};
pub use counters::{Counters, DropReason, EchoCounters, MirrorCounters};
pub use engine::{Admission, Engine, Node, is_nearly_full};
pub use link::Link;
pub use observe::Observer;
pub use queue::{Bursts, Episode, Gaps, Losses, Share};
pub use times::Times;
pub use traffic::{Cost, MAX_NETWORKS, Traffic, network_of};
pub use view::{
    CongestionPoint, Drain, EchoReport, Egress, QueueLoad, QueueView, TroubledQueues, WindowView,
};
