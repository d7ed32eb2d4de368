//! Real nodes on real interfaces. Every test has namespaces of its own, with no route out.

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
mod steering;
mod tunnels;
