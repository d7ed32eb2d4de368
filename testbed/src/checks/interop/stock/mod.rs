//! Runs the `stock` variants, in which the guests' traffic crosses a stock Linux router.

mod manual;
mod router;

pub(super) use router::Router;

use super::Variant;
use super::burst::Burst;
use super::hosts::Hosts;
use super::layout::Device;
use super::transfer::{PathCounts, Transfer, TransferCase};
use super::watch::watch;
use crate::guest::BridgePort;
use crate::live::{End, Namespace, NodeProcess};
use spillway::Result;
use spillway::wire::{Encapsulation, Roce};
use std::sync::Arc;

/// Successive transfers use these tunnels in turn.
const TUNNELS: [&str; 3] = ["gretap", "ERSPAN", "VXLAN"];
/// A packet's TTL after it has passed the router once. A packet with a lower TTL has passed twice,
/// and so has come back from the node.
const TTL_AFTER_ROUTER: u8 = 63;

/// Runs one transfer. `number` is its index within the variant, and selects the tunnel.
pub(super) fn run(
    hosts: &mut Hosts,
    router: &mut Router,
    variant: Variant,
    number: usize,
    case: TransferCase,
) -> Result<Transfer> {
    let _to_hosts = [
        router.cable_end(Device::Remote).connect_to_guest(&hosts.remote.cable_ends[0])?,
        router.cable_end(Device::Receiver).connect_to_guest(&hosts.receiver.cable_ends[0])?,
    ];
    let ((local, _to_local), (node, _to_node)) =
        (attach(router, Device::Local)?, attach(router, Device::Node)?);
    node.add_address(Device::Node.address(), 24)?;

    let tunnel = TUNNELS[number % TUNNELS.len()];
    let (blocks, mirroring, node_flags): (&[_], _, _) = match variant {
        Variant::StockSpill => (
            &["The port", "Dropping", tunnel, "Deflecting"],
            Some(10),
            Some("A node for deflecting"),
        ),
        Variant::StockEcho => (&["The port", "Echo"], None, Some("A node for echo")),
        _ => (&["The port", "Dropping"], None, None),
    };
    let lab = crate::live::this_program()?;
    let node = node_flags
        .map(|title| NodeProcess::start(&lab, &node, &manual::node_flags(title)))
        .transpose()?;
    router.configure(blocks)?;
    router.ping_node()?;

    let mut bounces = 0;
    let on_packet = |encap: &Encapsulation, roce: &Roce| {
        bounces += u64::from(encap.tunnel.is_some() && roce.ip.ttl < TTL_AFTER_ROUTER);
    };
    let (transfer, node) = watch(&router.cable_end(Device::Node).tap.clone(), on_packet, || {
        let transfer = Transfer::run(hosts, &Burst::new(&local)?, case)?;
        let when_idle = || node.as_ref().map(NodeProcess::status_when_idle).transpose();
        // A stalled router also makes the node look idle.
        when_idle().and_then(|_| router.ping_node())?;
        Ok((transfer, when_idle()?))
    })?;

    let counts = router.counts(mirroring)?;
    let mut path = PathCounts { lost: counts.dropped, ..PathCounts::default() };
    if let Some(node) = &node {
        path.tunnel = mirroring.map(|_| tunnel);
        path.add_node(node);
        path.check_equal(
            ("the node sent", node.reinjected),
            ("the router got", counts.all_from_node),
        );
        if variant == Variant::StockSpill {
            path.lost -= counts.mirrored.min(counts.dropped);
            path.check_equal(
                ("the router refused", counts.dropped),
                ("it mirrored", counts.mirrored),
            );
            path.check_equal(
                ("the router mirrored", counts.mirrored),
                ("the node received", node.received),
            );
            path.check_equal(
                ("the router mirrored again", bounces),
                ("the node recognised", node.bounced),
            );
        } else {
            // The rule for echo also steers RoCEv2 of other classes, as in connection set-up.
            path.check_equal(
                ("the router steered", counts.all_from_remote),
                ("the node received", node.received),
            );
        }
    }
    let direct = if variant == Variant::StockEcho { 0 } else { counts.from_remote };
    path.check_equal(
        ("the router had to forward", direct + counts.from_node + counts.markers),
        ("its queue saw", counts.queued + counts.dropped),
    );
    Ok(transfer.with_path(path))
}

/// A new namespace, with a cable to the router's port for `device`.
fn attach(router: &Router, device: Device) -> Result<(End, BridgePort)> {
    let end =
        End { namespace: Arc::new(Namespace::new()?), name: "to-router".into(), mac: device.mac() };
    end.namespace.disable_ipv6()?;
    router.cable_end(device).connect_to(&end).map(|bridge_port| (end, bridge_port))
}
