//! Accounts for a run's packets, using the counters of its switches and nodes.

use crate::model::plan::Plan;
use crate::model::scenario::{Kind, Port};
use crate::model::workload::Workload;
use forwarder::config::Class;
use forwarder::{PortStatus, QueueStatus};
use serde::Serialize;
use spill_node::serve::Reason;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The reasons for a random loss on a long-haul link, and on any other.
pub(crate) const LONG_HAUL_LOSS: &str = "long_haul_loss";
pub(crate) const LINK_LOSS: &str = "link_loss";

/// The packets that the queues of one switch port dropped.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct PortLoss {
    /// The switch.
    pub switch: String,
    /// The port's interface.
    pub port: String,
    /// The device that it leads to.
    pub toward: String,
    /// The packets that its queues dropped.
    pub lost: u64,
    /// Those of `lost` that were bound for the queue of a long-haul class.
    #[serde(skip)]
    pub of_long_haul: u64,
    /// The switch's number, and its port.
    #[serde(skip)]
    pub at: (usize, Port),
}

pub(crate) struct Accounts {
    pub switches: Vec<forwarder::Status>,
    /// The status of each node in turn. A simulated node has one for each of its workers.
    pub nodes: Vec<spill_node::Status>,
    /// The receivers that simulated nodes gave up during the run, and why.
    pub given_up: Vec<(usize, Reason)>,
    /// Drops that only the lab can see, by reason.
    others: BTreeMap<&'static str, u64>,
}

impl Accounts {
    pub fn new(
        plan: &Plan<'_>,
        switches: Vec<forwarder::Status>,
        nodes: Vec<spill_node::Status>,
    ) -> Self {
        let first_switch = plan.all(Kind::Switch).next().unwrap_or(0);
        let cut = plan.scenario.cuts.iter().filter_map(|cut| plan.scenario.link_between(&cut.ends));
        let (mut sent, mut received) = (0, 0);
        for link in BTreeSet::from_iter(cut) {
            for (switch, _) in plan.topology.ends_of(link) {
                let port = &switches[switch - first_switch].ports[plan.port_number(switch, link)];
                (sent, received) = (sent + port.routed_out, received + port.routed_in);
            }
        }
        let on_cut_links = ("cut_link", u64::saturating_sub(sent, received));
        let others = plan.scenario.cuts.first().map(|_| on_cut_links).into_iter().collect();
        Self { switches, nodes, given_up: Vec::new(), others }
    }

    /// Adds the packets that found a simulated node's receive ring full.
    pub fn with_ring_drops(mut self, packets: u64) -> Self {
        self.others.insert("node_rx_ring_full", packets);
        self
    }

    /// Adds the packets that a simulated link lost at random.
    pub fn add_link_loss(&mut self, plan: &Plan<'_>, link: usize, packets: u64) {
        let Plan { scenario, settings, .. } = *plan;
        let is_long_haul = scenario.is_long_haul(&scenario.links[link], settings);
        *self.others.entry(if is_long_haul { LONG_HAUL_LOSS } else { LINK_LOSS }).or_default() +=
            packets;
        // Whatever went into a link that is cut, and did not come out, was counted for the cut.
        if scenario.cuts.iter().any(|cut| scenario.link_between(&cut.ends) == Some(link)) {
            self.others.entry("cut_link").and_modify(|it| *it = it.saturating_sub(packets));
        }
    }

    pub fn sum_over_nodes(&self, count: impl Fn(&spill_node::Status) -> u64) -> u64 {
        self.nodes.iter().map(count).sum()
    }

    fn sum_over_echoes(&self, count: impl Fn(&spill_node::EchoStatus) -> u64) -> u64 {
        self.sum_over_nodes(|node| node.echo.as_ref().map_or(0, &count))
    }

    pub fn sum_over_queues<T: std::iter::Sum>(&self, count: impl Fn(&QueueStatus) -> T) -> T {
        self.ports().flat_map(|port| &port.queues).map(count).sum()
    }

    fn ports(&self) -> impl Iterator<Item = &PortStatus> {
        self.switches.iter().flat_map(|switch| &switch.ports)
    }

    /// The packets dropped by the modelled queues, routes and links, and by the nodes.
    pub fn lost(&self) -> u64 {
        let unroutable =
            self.switches.iter().map(|it| it.dropped["no_route"] + it.dropped["ttl_expired"]);
        self.sum_over_queues(|queue| queue.dropped)
            + unroutable.chain(self.others.values().copied()).sum::<u64>()
            + self.sum_over_nodes(|node| node.dropped_total() - node.dropped["send_failed"])
    }

    /// The drops by reason. Stray frames from the kernels around the devices are left out.
    pub fn lost_by_reason(&self) -> BTreeMap<String, u64> {
        let at_switches =
            self.switches.iter().flat_map(|it| &it.dropped).map(|drops| ("switch", drops));
        let at_nodes = self.nodes.iter().flat_map(|it| &it.dropped).map(|drops| ("node", drops));
        let mut totals: BTreeMap<_, _> =
            self.others.iter().map(|(reason, count)| (reason.to_string(), *count)).collect();
        for (place, (reason, &count)) in
            at_switches.chain(at_nodes).filter(|it| it.1.0 != "not_for_us")
        {
            *totals.entry(format!("{place}_{reason}")).or_default() += count;
        }
        if self.others.contains_key("cut_link") {
            // These reasons count the same packets as `cut_link`, and heartbeats as well.
            totals.retain(|reason, _| {
                !matches!(reason.as_str(), "switch_link_down" | "switch_send_failed")
            });
        }
        totals.retain(|_, count| *count > 0);
        totals
    }

    /// The switch ports that dropped anything, the worst first.
    pub fn lost_by_port(&self, plan: &Plan<'_>) -> Vec<PortLoss> {
        let name = |device: usize| plan.topology.devices[device].name.clone();
        let long_haul = plan.scenario.classes.iter().filter(|class| class.deflect);
        let long_haul = BTreeSet::from_iter(long_haul.map(Class::queue));
        let mut losses = Vec::new();
        for (switch, status) in plan.all(Kind::Switch).zip(&self.switches) {
            for (port, status) in plan.ports(switch).zip(&status.ports) {
                let lost = status.queues.iter().map(|queue| queue.dropped).sum();
                losses.extend((lost > 0).then(|| PortLoss {
                    switch: name(switch),
                    port: status.iface.clone(),
                    toward: name(port.peer),
                    lost,
                    of_long_haul: long_haul.iter().map(|&it| status.queues[it].dropped).sum(),
                    at: (switch, port),
                }));
            }
        }
        losses.sort_by_key(|it| Reverse(it.lost));
        losses
    }

    /// The nodes that no packet came to.
    pub fn idle_nodes(&self, plan: &Plan<'_>) -> BTreeSet<usize> {
        let each = self.nodes.len().checked_div(plan.all(Kind::Node).count()).unwrap_or(1);
        let nodes = plan.all(Kind::Node).zip(self.nodes.chunks(each));
        nodes
            .filter(|(_, workers)| workers.iter().all(|it| it.received == 0))
            .map(|it| it.0)
            .collect()
    }

    /// The packets that were sent, and have been neither received nor counted as lost. Duplicates
    /// would make the result negative.
    pub fn unaccounted(&self, workload: &Workload) -> i64 {
        // A switch's drop counters do not separate pings from data, so pings are counted here too.
        let pings = self.sum_over_echoes(|it| it.markers + it.probes);
        let replies = self.sum_over_echoes(|it| it.replies + it.stale_replies + it.forged_replies);
        let of_switches: u64 = self.sum_over_queues(|queue| queue.cnps + queue.trimmed);
        let sent = workload.total(|host| host.sent) + of_switches + pings;
        sent as i64 - (workload.total(|host| host.received) + replies + self.lost()) as i64
    }

    /// The packets that are still inside switches or held by nodes.
    pub fn under_way(&self) -> u64 {
        self.switches.iter().map(|switch| switch.in_transit).sum::<u64>()
            + self.sum_over_nodes(|node| node.held)
    }

    pub fn kernel_drops(&self) -> u64 {
        let own = |port: &spill_node::PortStatus| {
            port.kernel_drops["rx_dropped"] + port.kernel_drops["rx_ring_full"]
        };
        self.ports().map(|port| port.kernel_drops).sum::<u64>()
            + self.sum_over_nodes(|node| node.ports.iter().map(own).sum())
    }
}
