//! Tests real nodes on real interfaces. Every test has namespaces of its own, with no route out.
//!
//! These tests assert only what a stall of the machine cannot change, such as packet counts and
//! order. Anything that depends on time is asserted in virtual time, in `tests/sim` and in the
//! reinjector's tests.

mod capture;
mod classifier;
mod clock;
mod doctor;
#[cfg(feature = "dpdk")]
mod dpdk;
mod echo;
mod episodes;
mod faults;
mod feedback;
mod group;
mod guests;
mod holding;
mod host;
mod interfaces;
mod lab;
mod lifecycle;
mod losses;
mod machine;
mod metrics;
mod monitoring;
mod observe;
mod plan;
mod released;
mod reload;
mod resends;
mod rig;
mod routers;
mod scenarios;
mod serve;
mod site;
mod steering;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod switch_socket;
mod tunnels;
mod verify;
