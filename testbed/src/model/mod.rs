//! What the lab runs, apart from how it is run: a scenario, the plan for one of its variants, the
//! hosts' traffic, and the figures of a finished run. Nothing here does I/O on a network.

pub(crate) mod host;
pub(crate) mod plan;
pub(crate) mod scenario;
pub(crate) mod trial;
pub(crate) mod workload;
