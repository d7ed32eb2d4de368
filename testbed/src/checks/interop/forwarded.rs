//! `drop` and `spill`: the guests, through Spillway's own forwarder.

use super::burst::Burst;
use super::hosts::Hosts;
use super::transfer::{Case, Path, Transfer};
use crate::live::Fabric;
use crate::model::plan::Plan;
use crate::model::scenario::{Overrides, Scenario};
use spillway::Result;
use spillway::document::Document;
use std::sync::Arc;

/// Devices, by their places in `fabric.toml`.
const LOCAL: usize = 2;

pub(super) fn run(hosts: &mut Hosts, variant: &str, case: Case) -> Result<Transfer> {
    let scenario = Scenario::read(Document::new("fabric.toml", include_str!("fabric.toml")))?;
    let variant = scenario.variants(&Overrides::default(), &[variant.into()])?.remove(0);
    let jacks = [&hosts.remote.jacks[0], &hosts.receiver.jacks[0]];
    let plan = Plan { has_guests: true, ..Plan::new(&variant) };
    let fabric = Fabric::build_around(&plan, &jacks.map(|jack| Arc::clone(jack.namespace())))?;
    let end = |host: usize| fabric.end(&plan, host, plan.topology.devices[host].ports[0]);
    let _plugs = [jacks[0].plug(end(0))?, jacks[1].plug(end(1))?];

    let transfer = Transfer::run(hosts, &Burst::new(&end(LOCAL))?, case)?;
    let mut path = Path::default();
    let node = fabric.nodes.first().map(|node| node.at_rest()).transpose()?;
    node.iter().for_each(|node| path.add_node(node));
    for switch in &fabric.switches {
        let status = switch.forwarder_status()?;
        // The local burst has a queue of its own.
        path.lost += status.ports.iter().map(|port| port.queues[26 >> 3].dropped).sum::<u64>();
        if let (Some(node), Some(seen)) = (&node, status.nodes.first()) {
            path.check_equal(
                ("the switch deflected", seen.deflected),
                ("the node received", node.received),
            );
            path.check_equal(
                ("the node sent", node.reinjected),
                ("the switch got back", seen.returned),
            );
        }
    }
    Ok(transfer.by(path))
}
