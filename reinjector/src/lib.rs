//! Spillway's packet path, without I/O: it decides which packets are held, and when each leaves.
//!
//! The daemon enters at `engine`: frames go in by `Engine::handle_frames`, and come out of
//! `Engine::poll_transmit`. The engine reads and rewrites frames, and keeps them in a
//! [`Reinjector`], which has the queues.
//!
//! Other programs can use a [`Reinjector`] alone. It does no I/O, reads no clock, and allocates
//! nothing for a packet. Packets and feedback go in through `hold` and the `handle_*` methods;
//! packets come out of [`Reinjector::poll`]; [`Reinjector::next_deadline`] says when to ask again.

#![forbid(unsafe_code)]

mod config;
mod control;
// The daemon, the benchmarks and the simulator share `engine`. It is not a stable interface.
#[doc(hidden)]
pub mod engine;
mod episode;
mod flow_hash;
mod link;
mod list;
mod order;
mod pacer;
mod packet;
mod prefix_limit;
mod queue;
mod receive_rate;
mod reinjector;
mod scheduler;
mod sent;
mod table;
mod view;

pub use config::{Config, Feedback};
pub use episode::{Episode, Gaps, Losses, Share};
pub use link::Link;
pub use packet::{Arrival, Departure, Egress, Holdable, Output, Refusal};
pub use reinjector::{Located, Reinjector};
pub use sent::Bounce;
pub use view::{CongestionPoint, Drain, EchoTotals, QueueLoad, QueueView, Trouble, WindowView};
