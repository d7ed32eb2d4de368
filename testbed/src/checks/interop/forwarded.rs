//! Runs the variants `drop` and `spill`, in which the guests' traffic crosses the lab's forwarder.

use super::burst::Burst;
use super::hosts::Hosts;
use super::transfer::{PathCounts, Transfer, TransferCase};
use crate::live::Fabric;
use crate::model::plan::Plan;
use crate::model::scenario::{Overrides, Scenario};
use spillway::Result;
use spillway::document::Document;
use std::sync::Arc;

/// The index of the host `local` among the devices of `fabric.toml`.
const LOCAL: usize = 2;

pub(super) fn run(hosts: &mut Hosts, variant: &str, case: TransferCase) -> Result<Transfer> {
    let scenario = Scenario::read(Document::new("fabric.toml", include_str!("fabric.toml")))?;
    let variant = scenario.variants(&Overrides::default(), &[variant.into()])?.remove(0);
    let cable_ends = [&hosts.remote.cable_ends[0], &hosts.receiver.cable_ends[0]];
    let plan = Plan { has_guests: true, ..Plan::new(&variant) };
    let fabric = Fabric::build_around(
        &plan,
        &cable_ends.map(|cable_end| Arc::clone(cable_end.namespace())),
    )?;
    let end = |host: usize| fabric.end(&plan, host, plan.topology.devices[host].ports[0]);
    let _bridge_ports = [cable_ends[0].add_port(end(0))?, cable_ends[1].add_port(end(1))?];

    let transfer = Transfer::run(hosts, &Burst::new(&end(LOCAL))?, case)?;
    let mut path = PathCounts::default();
    let node = fabric.nodes.first().map(|node| node.status_when_idle()).transpose()?;
    node.iter().for_each(|node| path.add_node(node));
    for switch in &fabric.switches {
        let status = switch.forwarder_status()?;
        // Only the long-haul queue (DSCP 26) counts. The local burst has a queue of its own.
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
    Ok(transfer.with_path(path))
}
