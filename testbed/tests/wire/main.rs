//! Real nodes on real interfaces. Every test has namespaces of its own, with no route out.
//!
//! They assert what a stall of the machine cannot change, such as accounts and order. What depends
//! on time is asserted in virtual time, in `tests/sim` and in the reinjector's tests.

mod agreement;
mod capture;
mod doctor;
mod echo;
mod episodes;
mod faults;
mod feedback;
mod guests;
mod holding;
mod host;
mod interfaces;
mod lab;
mod lifecycle;
mod losses;
mod machine;
mod metrics;
mod plan;
mod pool;
mod reload;
mod rig;
mod scenarios;
mod serve;
mod steering;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tunnels;
mod verify;
mod view;
