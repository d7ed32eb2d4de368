//! Runs the lab on a real kernel, with network namespaces, veth pairs, and the processes that run
//! in them.

mod bridge;
mod fabric;
pub(crate) mod memory_file;
mod namespace;
mod pair;
mod planner;
pub(crate) mod privilege;
pub(crate) mod process;
mod program;
pub(crate) mod raw_port;
pub(crate) mod replay;
pub(crate) mod standing;
mod traffic;
mod trial;
pub(crate) mod veth;
pub(crate) mod wait;

pub(crate) use fabric::Fabric;
pub use namespace::Namespace;
pub use pair::Pair;
pub use process::NodeProcess;
pub use program::{KillOnDrop, output, this_program};
pub(crate) use trial::run;
pub use veth::End;
