//! A node without the daemon around it, for programs that drive one themselves.

pub(crate) mod shard;
pub(crate) mod simulated;
