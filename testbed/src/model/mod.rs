//! The parts of the lab that live runs and simulations share: a scenario, the plan for one of its
//! variants, the hosts' traffic, and the figures of a finished run. Nothing here does network I/O.

pub(crate) mod host;
pub(crate) mod plan;
pub(crate) mod scenario;
mod sequence;
pub(crate) mod trial;
pub(crate) mod variation;
pub(crate) mod workload;
