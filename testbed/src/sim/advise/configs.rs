//! Writes the files that deploy a remedy. None of them has run on a hardware switch.

mod server;
mod switch;

use super::remedy::Remedy;
use super::search::Outcome;
use crate::model::plan::Plan;
use server::Server;
use std::collections::{BTreeMap, BTreeSet};
use switch::Switch;

const NVUE: &str = "# For every switch, in Cumulus Linux's NVUE.";
/// The autonomous systems of the switch and of every server, as in the shipped configs.
const SWITCH_AS: u32 = 65000;
const SERVER_AS: u32 = 65101;

/// The commands for every switch, or else for the switch of the busiest node.
pub(super) fn for_switch(Outcome { remedy, variant, .. }: &Outcome) -> Option<String> {
    let plan = Plan::new(variant);
    match remedy {
        Remedy::Weight(_) => Some(text(weights(&plan))),
        Remedy::Trim => Some(text(trimming(&plan))),
        Remedy::Nodes(..) => {
            let device = plan.own_port(plan.busiest_node()?).peer;
            Switch::all(&plan).into_iter().find(|it| it.device == device).map(|it| it.script())
        }
        _ => None,
    }
}

/// The node's config for the server that has the busiest port.
pub(super) fn for_server(outcome: &Outcome) -> Option<String> {
    let plan = Plan::new(&outcome.variant);
    let node = plan.busiest_node()?;
    let mut servers = Server::all_at(&plan, plan.own_port(node).peer).into_iter();
    servers.find(|it| it.has(node)).map(|it| it.node_config())
}

/// The name and the text of each file that the remedy needs.
pub(super) fn all(outcome: &Outcome) -> Vec<(String, String)> {
    let plan = Plan::new(&outcome.variant);
    if plan.servers() == 0 {
        return Vec::from_iter(for_switch(outcome).map(|it| ("switches.sh".into(), it)));
    }
    let mut files = Vec::new();
    for switch in Switch::all(&plan) {
        files.push((format!("{}.sh", switch.name()), switch.script()));
        files.push((format!("{}.bird.conf", switch.name()), switch.bird_config()));
        for server in &switch.servers {
            files.push((format!("{}.sh", server.name), server.script()));
            files.push((format!("{}.toml", server.name), server.node_config()));
            files.push((format!("{}.bird.conf", server.name), server.bird_config()));
        }
    }
    files
}

/// What a shipped BIRD config has in common with every site: all but its first and last paragraphs.
fn common_part(shipped: &str) -> &str {
    let rest = shipped.split_once("\n\n").map_or(shipped, |it| it.1);
    rest.rsplit_once("\n\n").map_or(rest, |it| it.0)
}

/// The MTU of the links to the servers, which has room for a full RDMA packet's headers.
fn mtu(plan: &Plan<'_>) -> usize {
    (plan.settings.rdma_mtu.0 + 104).max(1500)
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
