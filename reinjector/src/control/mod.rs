//! The drain controllers. Each is told of one queue's events, and says when the queue's next packet
//! may leave.

mod bounce;
mod catch_up;
mod cnp;
mod credit;
mod echo;
mod mark;
mod rate_limits;
mod shedding;
mod train;

pub(crate) use bounce::BounceControl;
pub(crate) use cnp::CnpControl;
pub(crate) use credit::CreditControl;
pub(crate) use echo::{EchoAction, EchoControl, EchoSample, MARKER_LEN};
pub(crate) use mark::MarkControl;
pub(crate) use rate_limits::{QueueSettings, RateLimits};
pub(crate) use shedding::Shedding;
pub(crate) use train::{Allowance, Train};
