//! The controllers. Each queue has one, which says how many bytes may leave now and when to ask
//! again, and is told what left. `limits.rs` caps that allowance for CNPs and for a network's rate.
//!
//! To add a controller, implement [`Controller`] in a file of its own and list it in `choice.rs`.

mod bounce;
mod choice;
mod controller;
mod credit;
mod limits;
mod marker_budget;
mod none;
mod window;

pub(crate) use choice::Control;
pub(crate) use controller::{Allowance, Backlog, Burst, Context, Permit, Ping, Sample};
pub(crate) use limits::Limits;
pub(crate) use marker_budget::MarkerBudget;
