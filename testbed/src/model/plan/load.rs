//! Estimates the load that a scenario's hosts offer each other, from what an operator could know in
//! advance.

use super::Plan;
use std::collections::BTreeMap;

/// The peak rate of a set of connections, and their number.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub bps: f64,
    pub connections: usize,
}

/// Loads indexed by receiver, and then by sender.
pub(super) type Loads = BTreeMap<usize, BTreeMap<usize, Load>>;

/// The load between each pair of hosts, over the DSCPs for which `is_counted` is true. A sender's
/// loads are scaled down to fit its link.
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

/// The load that all senders together offer the host `to`.
pub(super) fn total(loads: &Loads, to: usize) -> Load {
    let senders = loads.get(&to).into_iter().flat_map(BTreeMap::values);
    senders.copied().fold(Load::default(), Load::plus)
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self { bps: self.bps + other.bps, connections: self.connections + other.connections }
    }
}
