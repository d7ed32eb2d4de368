//! Sends packets by each of the next hops in turn, whatever their flow.

use super::{Balancer, Choice};
use crate::routes::Hop;

/// Each destination network has its own round robin, so that the links beyond the next switch are
/// shared evenly too.
pub(super) struct Spray(Vec<usize>);

impl Spray {
    pub fn new(groups: usize) -> Self {
        // Each network starts at a different hop, so flows that start together use different links.
        Self((0..groups).collect())
    }
}

impl Balancer for Spray {
    fn choose(&mut self, Choice { group, .. }: &Choice<'_>) -> Hop {
        let turn = &mut self.0[group.id];
        *turn = (*turn + 1) % group.usable.len();
        group.usable[*turn]
    }
}
