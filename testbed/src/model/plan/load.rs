//! What a scenario's hosts offer each other, as far as an operator can know that beforehand.

use super::Plan;
use std::collections::BTreeMap;

/// The most that connections offer.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub bps: f64,
    pub connections: usize,
}

/// By receiver, and then by sender.
pub(super) type Loads = BTreeMap<usize, BTreeMap<usize, Load>>;

/// What each host sends to each other with a DSCP that `is_counted`, as far as its link carries it.
pub(super) fn offered(plan: &Plan<'_>, is_counted: impl Fn(u8) -> bool) -> Loads {
    let (mut loads, mut totals) = (Loads::new(), BTreeMap::<usize, f64>::new());
    for (from, to, demand) in plan.scenario.connections().filter(|it| is_counted(it.2.dscp)) {
        let bps = demand.rate.unwrap_or(plan.line_rate(from)).bps() as f64;
        let load = loads.entry(to).or_default().entry(from).or_default();
        *load = load.plus(Load { bps, connections: 1 });
        *totals.entry(from).or_default() += bps;
    }
    for (from, load) in loads.values_mut().flatten() {
        load.bps *= (plan.line_rate(*from).bps() as f64 / totals[from]).min(1.0);
    }
    loads
}

/// What all senders together offer the host `to`.
pub(super) fn total(loads: &Loads, to: usize) -> Load {
    let senders = loads.get(&to).into_iter().flat_map(BTreeMap::values);
    senders.copied().fold(Load::default(), Load::plus)
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self { bps: self.bps + other.bps, connections: self.connections + other.connections }
    }
}
