//! The controller that holds nothing back. It serves `--feedback none`, and routed ACKs and CNPs.

use super::controller::{Allowance, Backlog, Burst, Context, Controller, Permit};
use crate::view::Drain;
use spillway::units::Time;

pub(crate) struct NoControl;

impl Controller for NoControl {
    fn permit(&mut self, _: &Backlog, _: &Context) -> Permit {
        Permit::Send(Allowance::of(u64::MAX))
    }

    fn on_sent(&mut self, _: &Burst, _: &Backlog, _: &Context) {}

    fn drain(&self, _: Time, _: &Backlog) -> Drain {
        Drain::Open
    }
}
