//! Tests the engine through its public interface, with real frames and in virtual time.

mod frames;
mod path;
mod rig;

mod bounce;
mod credit;
mod episodes;
mod failover;
mod headers;
mod imports;
mod limits;
mod markers;
mod model;
mod moves;
mod observe;
mod order;
mod pacing;
mod prefix_rates;
mod routed;
mod shedding;
mod templates;
mod tenants;
mod trust;
mod window;
