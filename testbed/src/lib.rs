//! The Spillway lab runs real nodes in network namespaces of their own, or simulates them in
//! virtual time.
//!
//! The namespaces have no names and the control sockets have no files, so everything that the lab
//! creates disappears with its process, however that ends.

#![forbid(unsafe_code)]

// Each module imports only from the modules listed above it.
mod model;

mod report;

mod import;
mod live;
mod sim;

mod guest;

mod checks;
mod run;

mod cli;

pub use checks::skip::{skip_without, skip_without_root};
pub use cli::{GROUPS, command, main};
pub use live::privilege::leave_host_network_as_root;
pub use live::process::be_node;
pub use live::{End, KillOnDrop, Namespace, NodeProcess, Pair, output, this_program};
pub use report::{Progress, Table};
