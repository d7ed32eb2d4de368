//! Drain controllers. Each hears a queue's events, and says when its next packet may leave.

mod bounce;
mod catch_up;
mod cnp;
mod credit;
mod echo;
mod mark;
mod restraints;
mod shedding;

pub(crate) use bounce::BounceControl;
pub(crate) use cnp::CnpControl;
pub(crate) use credit::CreditControl;
pub(crate) use echo::{EchoControl, Findings, MARKER_LEN, Step};
pub(crate) use mark::MarkControl;
pub(crate) use restraints::{Bounds, Restraints};
pub(crate) use shedding::Shedding;
