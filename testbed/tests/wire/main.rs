//! Real nodes on real interfaces. Every test has namespaces of its own, with no route out.

mod feedback;
mod guests;
mod holding;
mod host;
mod lab;
mod lifecycle;
mod machine;
mod rig;
mod scenarios;
mod steering;
mod tunnels;
