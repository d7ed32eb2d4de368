//! The Spillway lab: real nodes in network namespaces of their own.
//!
//! Namespaces here have no names and control sockets have no files, so whatever ends the lab's
//! process also ends all that it made.

#![forbid(unsafe_code)]

// Each of these imports only from those that stand above it.
mod model;

mod report;

mod live;
mod sim;

mod guest;

mod checks;
mod run;

mod cli;

pub use checks::skip::{skip_without, skip_without_root};
pub use cli::main;
pub use live::privilege::leave_host_network_as_root;
pub use live::process::be_node;
pub use live::{End, Namespace, NodeProcess, Pair, output, this_program};
pub use report::{Progress, Table};
