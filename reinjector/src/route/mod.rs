//! The branch for routed packets. The node is on their path, so each flow comes whole and in order,
//! and its packets only have to join the end of their queue.

mod hold;
mod progress;
mod watch;

pub(crate) use hold::Routed;
