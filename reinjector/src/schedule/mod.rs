//! Gives the queues their turns on the link, and drops the packets that have been held too long.

mod markers;
mod pacer;
mod scheduler;
mod timers;

pub(crate) use markers::Markers;
pub(crate) use scheduler::{Outlet, Scheduler};
