//! Estimates the load that a scenario's hosts offer each other, from what an operator could know in
//! advance.

use super::Plan;
use crate::model::scenario::{Demand, Flow, Job, Wait};
use std::collections::{BTreeMap, BTreeSet};

/// Flows meet delays, so each is taken to last this many times as long as it would alone.
const STRETCH: f64 = 2.0;
/// A flow with no `rate` counts as spread over at least this many seconds. A node absorbs a shorter
/// burst, and a single packet would otherwise count as the whole of its sender's link.
const SHORTEST: f64 = 1e-3;

/// The peak rate of a set of connections, and their number.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub bps: f64,
    pub connections: usize,
}

/// Loads indexed by receiver, and then by sender.
pub(super) type Loads = BTreeMap<usize, BTreeMap<usize, Load>>;

/// The load between each pair of hosts, over the DSCPs for which `is_counted` is true. A sender's
/// loads are scaled down to fit its link. Of jobs that run one after the other, the heaviest counts.
/// Of single flows, those count that a receiver has at its busiest moment.
pub(super) fn offered(plan: &Plan<'_>, is_counted: impl Fn(u8) -> bool) -> Loads {
    let load = |from, demand: Demand| Load {
        bps: demand.rate.unwrap_or(plan.line_rate(from)).bps() as f64,
        connections: 1,
    };
    let (mut loads, mut totals) = (Loads::new(), BTreeMap::<usize, f64>::new());
    let mut add = |(from, to): (usize, usize), load: Load| {
        let sum = loads.entry(to).or_default().entry(from).or_default();
        *sum = sum.plus(load);
        *totals.entry(from).or_default() += load.bps;
    };
    for flow in busiest_flows(plan, &is_counted) {
        let [from, to] = [&flow.from, &flow.to].map(|host| plan.scenario.number(host));
        let mut each = load(from, flow.demand());
        each.bps = each.bps.min(ceiling(flow.demand()) / flow.demand().connections as f64);
        (0..flow.demand().connections).for_each(|_| add((from, to), each));
    }
    for chain in chains(&plan.scenario.jobs, |job| is_counted(job.demand().dscp)) {
        let mut heaviest = BTreeMap::<_, Load>::new();
        for (job, pair) in
            chain.iter().flat_map(|job| job.pairs().into_iter().map(move |it| (job, it)))
        {
            let one = load(pair.0, job.demand());
            let own = (1..job.queue_pairs()).fold(one, |sum, _| sum.plus(one));
            let known = heaviest.entry(pair).or_default();
            *known = if own.bps > known.bps { own } else { *known };
        }
        heaviest.into_iter().for_each(|(pair, load)| add(pair, load));
    }
    for (from, load) in loads.values_mut().flatten() {
        load.bps *= (plan.line_rate(*from).bps() as f64 / totals[from]).min(1.0);
    }
    loads
}

/// For each receiver, the flows that are being sent to it when their rates add up to the most.
fn busiest_flows<'a>(plan: &Plan<'a>, is_counted: impl Fn(u8) -> bool) -> Vec<&'a Flow> {
    let mut by_receiver = BTreeMap::<_, Vec<_>>::new();
    for (flow, start) in plan.scenario.flows.iter().zip(starts(plan)) {
        if is_counted(flow.demand().dscp) {
            let bps = pace(plan, flow).0.min(ceiling(flow.demand()));
            let seconds = 8.0 * flow.demand().bytes() as f64 / bps;
            by_receiver.entry(&flow.to).or_default().push((
                flow,
                start..start + STRETCH * seconds,
                bps,
            ));
        }
    }
    let mut busiest = Vec::new();
    for flows in by_receiver.into_values() {
        let changes =
            flows.iter().flat_map(|(_, time, bps)| [(time.start, *bps), (time.end, -bps)]);
        let mut changes = Vec::from_iter(changes);
        changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (mut sum, mut peak) = (0.0, (0.0, 0.0));
        for (at, change) in changes {
            sum += change;
            peak = if sum > peak.1 { (at, sum) } else { peak };
        }
        busiest.extend(flows.iter().filter(|(_, time, _)| time.contains(&peak.0)).map(|it| it.0));
    }
    busiest
}

/// The rate of all of a flow's connections in bit/s, and the seconds that they take alone.
fn pace(plan: &Plan<'_>, flow: &Flow) -> (f64, f64) {
    let (demand, link) = (flow.demand(), plan.line_rate(plan.scenario.number(&flow.from)));
    let bps = demand.rate.unwrap_or(link).bps().saturating_mul(demand.connections).min(link.bps());
    (bps as f64, 8.0 * demand.bytes() as f64 / bps as f64)
}

/// The highest load that all of a flow's connections count as, in bit/s.
fn ceiling(demand: Demand) -> f64 {
    demand.rate.map_or(8.0 * demand.bytes() as f64 / SHORTEST, |_| f64::INFINITY)
}

/// When each flow would start, in seconds, if nothing delayed any flow.
fn starts(plan: &Plan<'_>) -> Vec<f64> {
    let (flows, waits) = (&plan.scenario.flows, &plan.scenario.waits);
    let mut starts = Vec::from_iter(flows.iter().map(|flow| flow.start.0.as_secs_f64()));
    starts.resize(starts.len().max(waits.len()), 0.0);
    let mut ends = vec![f64::INFINITY; waits.len()];
    for entry in Wait::order(waits) {
        let mut awaited = Vec::from_iter(waits[entry].after.iter().map(|(it, _)| ends[*it]));
        awaited.sort_by(f64::total_cmp);
        starts[entry] =
            awaited[..waits[entry].needed].iter().copied().fold(starts[entry], f64::max);
        ends[entry] = starts[entry] + flows.get(entry).map_or(0.0, |flow| pace(plan, flow).1);
    }
    starts
}

/// Divides the jobs that send and are `is_counted` into chains, in each of which every job waits
/// for the one before.
fn chains(jobs: &[Job], is_counted: impl Fn(&Job) -> bool) -> Vec<Vec<&Job>> {
    let (mut chains, mut awaited) = (Vec::<Vec<&Job>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for job in jobs {
        let before = job.after.iter().flat_map(|name| awaited[name].iter().copied().chain([name]));
        let before = BTreeSet::from_iter(before);
        if job.demand().connections > 0 && is_counted(job) {
            match chains
                .iter_mut()
                .find(|it| it.last().is_some_and(|last| before.contains(&last.name)))
            {
                Some(chain) => chain.push(job),
                None => chains.push(vec![job]),
            }
        }
        awaited.insert(&job.name, before);
    }
    chains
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
