//! Tests the reinjector through its public interface, in virtual time.

mod bounce;
mod credit;
mod echo;
mod episodes;
mod failover;
mod limits;
mod model;
mod order;
mod pacing;
mod reconfigure;
mod rig;
mod steered;
