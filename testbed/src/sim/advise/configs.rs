//! Writes the switch commands that a remedy needs. None of them has run on a hardware switch.

use super::remedy::Remedy;
use super::search::Outcome;
use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use std::collections::{BTreeMap, BTreeSet};

const NVUE: &str = "# For every switch, in Cumulus Linux's NVUE.";

/// The commands for every switch, or else for the switch of the busiest node.
pub(super) fn for_switch(Outcome { remedy, variant, .. }: &Outcome) -> Option<String> {
    let plan = Plan::new(variant);
    let lines = match remedy {
        Remedy::Weight(_) => weights(&plan),
        Remedy::Trim => trimming(&plan),
        Remedy::Nodes(..) => steering(&plan, plan.own_port(plan.busiest_node()?).peer),
        _ => return None,
    };
    Some(text(lines))
}

/// The name and the text of each file that the remedy needs.
pub(super) fn all(outcome: &Outcome) -> Vec<(String, String)> {
    let plan = Plan::new(&outcome.variant);
    let file = |device: usize, ending| format!("{}.{ending}", plan.topology.devices[device].name);
    if plan.servers() == 0 {
        return Vec::from_iter(for_switch(outcome).map(|it| ("switches.sh".into(), it)));
    }
    let nodes = plan.all(Kind::Node).map(|it| (file(it, "toml"), plan.node_config(it)));
    let switches = plan.policies.keys().map(|&it| (file(it, "sh"), text(steering(&plan, it))));
    nodes.chain(switches).collect()
}

fn text(lines: Vec<String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

fn weights(plan: &Plan<'_>) -> Vec<String> {
    let classes = plan.scenario.classes_in_use();
    let weights =
        BTreeMap::from_iter(classes.iter().filter_map(|it| Some((it.queue(), it.weight?))));
    let total: u32 = weights.values().copied().map(u32::from).sum();
    let mut lines = vec![
        format!("{NVUE} Give the NICs the same weights."),
        "# Lower other traffic classes' shares first, since all shares may add up to 100.".into(),
        "nv set qos mapping default-global trust l3".into(),
    ];
    for class in &classes {
        let (dscp, queue) = (&class.dscp, class.queue());
        lines
            .push(format!("nv set qos mapping default-global dscp {dscp} switch-priority {queue}"));
    }
    for (queue, weight) in weights {
        let scheduler = format!("nv set qos egress-scheduler default-global traffic-class {queue}");
        lines.extend([
            format!("nv set qos egress-queue-mapping default-global switch-priority {queue} traffic-class {queue}"),
            format!("{scheduler} mode dwrr"),
            format!("{scheduler} bw-percent {}", 100 * u32::from(weight) / total),
        ]);
    }
    lines.push("nv config apply".into());
    lines
}

fn trimming(plan: &Plan<'_>) -> Vec<String> {
    let lossy =
        plan.scenario.classes_in_use().into_iter().filter(|it| !it.lossless || !plan.settings.pfc);
    let queues = BTreeSet::from_iter(lossy.map(|it| it.queue()));
    let trim = "nv set system forwarding packet-trim";
    let mut lines = vec![
        format!("{NVUE} Put in your own ports for swp1-64."),
        format!("{trim} state enabled"),
        format!("{trim} switch-priority 6"),
        format!("{trim} notify-sender tail-drop remark dscp 48"),
    ];
    lines.extend(queues.into_iter().map(|queue| {
        format!("nv set interface swp1-64 packet-trim notify-sender tail-drop egress-eligibility traffic-class {queue}")
    }));
    lines.push("nv config apply".into());
    lines
}

fn steering(plan: &Plan<'_>, switch: usize) -> Vec<String> {
    let (name, ipv6) = (&plan.topology.devices[switch].name, plan.settings.ipv6);
    let mut lines = vec![
        format!(
            "# For {name}, as a Linux router with the FRR config of packaging/routing/frr-switch.conf."
        ),
        "# docs/vendors.md has the same for SONiC, Cumulus Linux and Arista EOS.".into(),
    ];
    let senders = plan.policies.get(&switch).into_iter().flat_map(|it| &it.senders);
    let mut ports = BTreeMap::new();
    for &sender in senders {
        let from_sender = plan.topology.distances(sender);
        let is_inward = |peer: usize| from_sender[peer] < from_sender[switch];
        ports.extend(plan.ports(switch).filter(|it| is_inward(it.peer)).map(|it| (it.link, it)));
    }
    for port in ports.into_values() {
        let (family, iface) =
            (if ipv6 { " -6" } else { "" }, plan.topology.interface_name(switch, port));
        lines.push(format!("ip{family} rule add iif {iface} ipproto udp dport 4791 table 100"));
    }
    for port in plan.ports(switch).filter(|it| plan.kind(it.peer) == Kind::Node) {
        let node = port.opposite(switch).address(ipv6);
        lines.push(format!(
            "vtysh -c configure -c 'router bgp 65000' -c 'neighbor {node} peer-group NODES'"
        ));
    }
    lines
}
