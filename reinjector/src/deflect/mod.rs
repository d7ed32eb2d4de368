//! The branch for deflected packets. The node sees only a part of each flow, possibly out of order, and
//! the switch may deflect a reinjected packet again, which is a bounce. Routed packets need none of this.

mod hold;
mod order;
mod reports;
mod sent;

pub(crate) use hold::Deflected;
pub(crate) use reports::Reports;
pub(crate) use sent::SentLog;
