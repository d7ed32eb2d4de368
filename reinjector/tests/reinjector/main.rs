//! The reinjector in virtual time.

mod bounce;
mod credit;
mod limits;
mod model;
mod order;
mod pacing;
mod rig;
mod steered;
