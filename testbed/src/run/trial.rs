//! One run of one variant, from building its fabric to reading every counter.

use super::figures::Figures;
use super::series::Series;
use super::traffic::Traffic;
use crate::NodeProcess;
use crate::fabric::{Fabric, Plan};
use spill_node::{Command, Episode, Reply};
use spillway::history::Sample;
use spillway::units::Time;
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::time::Duration;

const SETTLE_STEP: Duration = Duration::from_millis(10);

pub(super) struct Trial {
    pub figures: Figures,
    pub series: Series,
    pub lost_by_reason: BTreeMap<String, u64>,
    pub episodes: Vec<Episode>,
    pub io: String,
    pub warnings: Vec<String>,
}

struct Statuses {
    switches: Vec<forwarder::Status>,
    nodes: Vec<spill_node::Status>,
}

impl Trial {
    pub fn run(plan: &Plan<'_>) -> Result<Self> {
        let fabric = Fabric::build(plan)?;
        let mut traffic = Traffic::new(plan, &fabric)?;
        let limit = traffic.start + plan.settings.time_limit.0;
        traffic.run(limit, |traffic| traffic.connections().all(|(_, sender, _)| sender.is_over()));
        let end = Time::now();
        traffic.stop_sending();
        let statuses = settle(plan, &fabric, &mut traffic)?;

        let series =
            Series::new(&traffic, end, &histories(&fabric.switches)?, &histories(&fabric.nodes)?);
        let figures = measure(&mut traffic, &statuses, &series);
        let io = statuses.switches.first().map(|it| it.io.clone()).unwrap_or_default();
        let lost_by_reason = statuses.lost_by_reason();
        let warnings = statuses.nodes.into_iter().flat_map(|node| node.warnings).collect();
        let episodes = fabric.nodes.iter().map(episodes).collect::<Result<Vec<_>>>()?.concat();
        fabric.finish()?;
        Ok(Self { figures, series, lost_by_reason, episodes, io, warnings })
    }
}

/// Lets copies and stragglers arrive, so that every packet can be accounted for.
fn settle(plan: &Plan<'_>, fabric: &Fabric, traffic: &mut Traffic<'_>) -> Result<Statuses> {
    let deadline = Time::now()
        + plan.settings.max_hold.0.min(plan.settings.time_limit.0)
        + Duration::from_secs(3);
    loop {
        traffic.run(Time::now() + SETTLE_STEP, |_| false);
        let statuses = Statuses::read(fabric)?;
        if statuses.unaccounted(traffic) == 0 || Time::now() > deadline {
            return Ok(statuses);
        }
    }
}

fn histories(processes: &[NodeProcess]) -> Result<Vec<Vec<Sample>>> {
    let of = |process: &NodeProcess| match process.request(Command::History)? {
        Reply::History(histories) => Ok(histories),
        other => Err(Error::new(format!("that is no history: {other:?}"))),
    };
    Ok(processes.iter().map(of).collect::<Result<Vec<_>>>()?.concat())
}

fn episodes(node: &NodeProcess) -> Result<Vec<Episode>> {
    match node.request(Command::Episodes)? {
        Reply::Episodes(recorded) => Ok(recorded.episodes),
        other => Err(Error::new(format!("those are no episodes: {other:?}"))),
    }
}

impl Statuses {
    fn read(fabric: &Fabric) -> Result<Self> {
        Ok(Self {
            switches: fabric
                .switches
                .iter()
                .map(NodeProcess::forwarder_status)
                .collect::<Result<_>>()?,
            nodes: fabric
                .nodes
                .iter()
                .map(|node| node.ask(Command::Status))
                .collect::<Result<_>>()?,
        })
    }

    fn over_nodes(&self, count: impl Fn(&spill_node::Status) -> u64) -> u64 {
        self.nodes.iter().map(count).sum()
    }

    fn ports(&self) -> impl Iterator<Item = &forwarder::PortStatus> {
        self.switches.iter().flat_map(|switch| &switch.ports)
    }

    /// What the modelled queues and the nodes dropped.
    fn lost(&self) -> u64 {
        let at_switches: u64 =
            self.ports().flat_map(|port| &port.queues).map(|queue| queue.dropped).sum();
        at_switches + self.over_nodes(|node| node.dropped_total() - node.dropped["send_failed"])
    }

    /// The drops of switches and nodes, but for the stray frames of the kernels around them.
    fn lost_by_reason(&self) -> BTreeMap<String, u64> {
        let at_switches =
            self.switches.iter().flat_map(|it| &it.dropped).map(|drops| ("switch", drops));
        let at_nodes = self.nodes.iter().flat_map(|it| &it.dropped).map(|drops| ("node", drops));
        let mut totals = BTreeMap::new();
        for (place, (reason, &count)) in at_switches.chain(at_nodes) {
            if count > 0 && reason != "not_for_us" {
                *totals.entry(format!("{place}_{reason}")).or_default() += count;
            }
        }
        totals
    }

    /// Packets that hosts sent, and that have been neither received nor lost by design.
    fn unaccounted(&self, traffic: &Traffic<'_>) -> u64 {
        let (sent, received) =
            traffic.hosts().fold((0, 0), |sums, host| (sums.0 + host.sent, sums.1 + host.received));
        u64::saturating_sub(sent, received + self.lost())
    }

    fn under_way(&self) -> u64 {
        self.switches.iter().map(|switch| switch.in_transit).sum::<u64>()
            + self.over_nodes(|node| node.held)
    }

    fn kernel_drops(&self) -> u64 {
        let own = |port: &spill_node::PortStatus| {
            port.kernel_drops["rx_dropped"] + port.kernel_drops["rx_ring_full"]
        };
        self.ports().map(|port| port.kernel_drops).sum::<u64>()
            + self.over_nodes(|node| node.ports.iter().map(own).sum())
    }
}

fn measure(traffic: &mut Traffic<'_>, statuses: &Statuses, series: &Series) -> Figures {
    // Counters can miss a loss, and the sums can miss a lost grant, so both are consulted.
    let vanished = statuses.unaccounted(traffic).saturating_sub(statuses.under_way());
    let unplanned_drops = vanished.max(traffic.kernel_drops() + statuses.kernel_drops());
    let slowest = |local: bool| {
        let times = traffic.connections().filter(|(flow, ..)| flow.local == local);
        let times = times
            .map(|(flow, sender, _)| Some(sender.finished_at? - (traffic.start + flow.start.0)));
        times
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
            .map(|time| time.as_micros() as f64 / 1e3)
    };
    Figures {
        fct_ms: slowest(false),
        local_fct_ms: slowest(true),
        retransmitted: traffic.connections().map(|(_, sender, _)| sender.retransmitted).sum(),
        lost: statuses.lost(),
        out_of_order: traffic.connections().map(|(.., receiver)| receiver.out_of_order).sum(),
        timeouts: traffic.connections().map(|(_, sender, _)| sender.timeouts).sum(),
        deflected: statuses.over_nodes(|node| node.received - node.bounced),
        bounced: statuses.over_nodes(|node| node.bounced),
        unplanned_drops,
        peak_held: series.held.iter().copied().fold(0.0, f64::max) as u64,
        unfinished: traffic
            .connections()
            .filter(|(_, sender, _)| sender.finished_at.is_none())
            .count() as u64,
        corrupt: traffic.hosts().map(|host| host.corrupt).sum(),
    }
}
