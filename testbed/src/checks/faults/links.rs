//! Injects faults into links and interfaces.

use super::fixture::{Fixture, MTU, VethPair};
use super::switch::Load;
use super::tracker::DESTINATIONS;
use crate::live::wait::ensure;
use spill_node::{Command, Status};
use spillway::Result;

/// Takes the link down and up ten times. In six of the rounds the node is paused first, so that it
/// holds packets during the outage.
pub(super) fn flap(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&[])?;
    let mut kept = 0;
    for round in 0..10 {
        let (end, holds) = (if round % 2 == 0 { &veth.near } else { &veth.far }, round % 4 < 2);
        fixture.limit_load();
        if holds {
            fixture.node(0).ask(Command::Pause)?;
            fixture.wait_for_status(0, "held packets", |it| it.held >= 200)?;
        }
        end.set_up(false)?;
        fixture.wait_for_status(0, "the carrier to go", |it| !it.ports[0].carrier)?;
        kept += fixture.node(0).ask(Command::Resume)?.held;
        if round < 2 {
            fixture.check_idle()?;
        }
        end.set_up(true)?;
        fixture.wait_for_status(0, "the carrier to come back", |it| it.ports[0].carrier)?;
        fixture.limit_load();
        fixture.wait_for_delivery()?;
        fixture.wait_for_status(0, "the backlog to clear", |it| it.held < 100)?;
    }
    // The node may lose only the packets that it sent before it noticed an outage.
    let status = fixture.status(0)?;
    let is_sound = kept >= 1200 && status.dropped_total() == status.dropped["send_failed"];
    ensure(is_sound, format!("it kept {kept} packets through the outages:\n{status}"))?;
    Ok(format!("ten outages, through which it kept {kept} packets"))
}

/// Takes down one of a node's two ports. The switch moves its flows to the other port first, so
/// that both ports hold a part of each flow.
pub(super) fn port_lost(fixture: &mut Fixture) -> Result<String> {
    let (first, _) = two_ports(fixture, "--feedback=echo")?;
    fixture.losing_nothing(|fixture| {
        fixture.node(0).ask(Command::Pause)?;
        fixture.wait_for_status(0, "held packets", |it| it.ports[0].held >= 300)?;
        // Before any flow moves, the node must have taken in all that was sent to its first port.
        let load = fixture.switch.lock().load.take();
        fixture.switch.lock().catch_up();
        let held = fixture.status(0)?.held;
        fixture.switch.lock().ports[0].is_loaded = false;
        fixture.limit_load();
        fixture.set_load(load);
        fixture.wait_for_status(0, "more held packets", |it| it.held >= held + 300)?;
        first.near.set_up(false)?;
        fixture.wait_for_status(0, "the dead port to empty", |it| it.ports[0].held == 0)?;
        fixture.node(0).ask(Command::Resume)
    })?;
    let (moved, reordered) =
        (fixture.status(0)?.ports[1].moved_in, fixture.switch.lock().tracker.reordered);
    ensure(
        moved >= 300 && reordered == 0,
        format!("{moved} packets moved, and {reordered} were reordered"),
    )?;
    Ok(format!("{moved} held packets left by the other port, all in order"))
}

/// Deletes one of a node's two ports while that port is sending a backlog, and then creates the
/// port again.
pub(super) fn port_deleted(fixture: &mut Fixture) -> Result<String> {
    let flag = fixture.configure("")?;
    let (first, start) = two_ports(fixture, &flag)?;
    fixture.configure(&format!("prefix_rate = '{DESTINATIONS}=1M'"))?;
    fixture.wait_for_status(0, "a backlog", |it| it.ports[0].held >= 200)?;
    first.near.remove()?;
    let moved = fixture
        .wait_for_status(0, "the dead port to empty", |it| {
            it.ports[0].moved_out > 0 && it.ports[0].held == 0
        })?
        .ports[1]
        .moved_in;
    fixture.configure("")?;
    let load = fixture.quiesce()?;

    let veth =
        VethPair::new(&fixture.switch_namespace, &first.far.namespace, 3)?.with_addresses()?;
    let (code, _) = fixture.wait_for_exit(0)?;
    ensure(code == Some(1), format!("with the port back the node exited with {code:?}"))?;
    let port = veth.switch_port_to(veth.address(1))?;
    fixture.switch.lock().replace_port(0, port);
    fixture.start(0, &veth.far, &start.each_ref().map(String::as_str))?;
    fixture.set_load(load);
    fixture.wait_for_status(0, "packets on the new port", |it| it.ports[0].reinjected > 100)?;
    Ok(format!(
        "{moved} held packets left by the other port; when it was back, the node asked for a restart"
    ))
}

/// Starts a node with two ports, and the load. Returns the first port's veth pair, and the flags
/// that add the second port.
fn two_ports(fixture: &mut Fixture, flag: &str) -> Result<(VethPair, [String; 2])> {
    let server = fixture.add_server()?;
    let (first, VethPair { near, far, .. }) =
        (fixture.add_veth(&server, 3)?, fixture.add_veth(&server, 4)?);
    let flags = [format!("--iface={}", far.name), format!("--gateway={}={}", far.name, near.mac)];
    fixture.start(0, &first.far, &[&flags[0], &flags[1], flag])?;
    fixture.set_load(Some(Load::default()));
    fixture.wait_for_delivery().map(|()| (first, flags))
}

/// Deletes the node's only interface and creates it again. The lab then restarts the node, as its
/// systemd service would.
pub(super) fn recreated(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&[])?;
    fixture.node(0).ask(Command::Pause)?;
    fixture.wait_for_status(0, "held packets", |it| it.held >= 500)?;
    veth.far.remove()?;
    let (code, last) = fixture.wait_for_exit(0)?;
    ensure(code == Some(1), format!("without its interface the node exited with {code:?}"))?;
    let veth =
        VethPair::new(&fixture.switch_namespace, &veth.far.namespace, 3)?.with_addresses()?;
    let port = veth.switch_port_to(veth.address(1))?;
    fixture.switch.lock().replace_port(0, port);
    fixture.start(0, &veth.far, &[])?;
    Ok(format!(
        "it exited with 1, and counted the {} packets that it held",
        last.dropped["abandoned"]
    ))
}

/// First lowers the MTU, so that the held packets no longer fit. Then raises it, and sends packets
/// that are longer than the MTU at the node's start.
pub(super) fn mtu_changed(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&["--anycast=198.18.255.1"])?;
    let set = |mtu| veth.near.set_mtu(mtu).and_then(|()| veth.far.set_mtu(mtu));
    fixture.quiesce()?;
    fixture.node(0).ask(Command::Pause)?;
    fixture.set_load(Some(Load { payload: 1024, ..Load::default() }));
    fixture.wait_for_status(0, "held packets", |it| it.held >= 500)?;
    fixture.set_load(Some(Load::default()));
    set(1000)?;
    fixture.node(0).ask(Command::Resume)?;
    fixture.wait_for_status(0, "refused packets", |it| it.dropped["send_failed"] >= 400)?;
    fixture.wait_for_status(0, "it to come back", |it| {
        it.anycast.as_ref().is_some_and(|it| it.announced)
    })?;

    set(2 * MTU)?;
    fixture.set_load(Some(Load { payload: 2048, ..Load::default() }));
    fixture.wait_for_sent(1000)?;
    fixture.set_load(Some(Load::default()));
    let is_withdrawn = |it: &Status| it.anycast.as_ref().is_some_and(|it| !it.announced);
    fixture
        .wait_for_status(0, "it to withdraw", |it| it.ports[0].needs_restart && is_withdrawn(it))?;
    Ok("what no longer fitted was counted, and the node withdrew and asked for a restart".into())
}
