//! Sorts arriving frames into routed packets, deflected packets and feedback. It gives each packet the
//! headers that it will leave with, while they are in the CPU's cache.

mod classifier;
mod decapsulation;
mod flow_hash;
mod moves;
mod parse;
mod rewrite;
mod rules;
mod senders;

pub(crate) use classifier::{Classifier, Origin, Sorted};
pub(crate) use flow_hash::FlowHasher;
pub(crate) use moves::Move;
pub(crate) use parse::Signal;
pub(crate) use rules::Rules;
pub(crate) use senders::Senders;
