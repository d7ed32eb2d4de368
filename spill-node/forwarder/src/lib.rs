//! The switch of the lab: a router whose ports have a rate, a delay and a bounded buffer, and that
//! can deflect to nodes what it would drop.
//!
//! Like the node, a [`Forwarder`] does no I/O and reads no clock.

#![forbid(unsafe_code)]

mod accounts;
mod admission;
mod balance;
mod buffers;
mod capacity;
mod check;
pub mod config;
mod deflect;
mod egress;
mod failover;
mod forwarder;
mod local;
mod marking;
mod migration;
mod neighbours;
mod pfc;
pub mod plan;
mod routes;
mod scheduler;
mod status;
mod steer;
mod transit;
mod trim;

pub use config::Config;
pub use forwarder::{Forwarder, Wiring};
pub use status::{NodeStatus, PortStatus, QueueStatus, Reroute, Status};
