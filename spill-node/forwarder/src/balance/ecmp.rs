//! Sends each flow by the next hop that its hash selects (equal-cost multipath, ECMP).

use super::{Balancer, Choice};
use crate::routes::Hop;

pub(super) struct Ecmp;

impl Balancer for Ecmp {
    fn choose(&mut self, choice: &Choice<'_>) -> Hop {
        choice.group.by_hash(choice.flow)
    }
}
