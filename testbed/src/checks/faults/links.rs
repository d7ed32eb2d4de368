//! Faults of cables and interfaces.

use super::ledger::DESTINATIONS;
use super::stage::{Link, MTU, Stage};
use super::switch::Load;
use crate::live::wait::ensure;
use spill_node::{Command, Status};
use spillway::Result;

/// The node is paused as the link goes down, so that it has something to keep.
pub(super) fn flap(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    let mut kept = 0;
    for round in 0..10 {
        let (end, holds) = (if round % 2 == 0 { &link.near } else { &link.far }, round % 4 < 2);
        stage.limit_load();
        if holds {
            stage.node(0).ask(Command::Pause)?;
            stage.until(0, "held packets", |it| it.held >= 200)?;
        }
        end.set_up(false)?;
        stage.until(0, "the carrier to go", |it| !it.ports[0].carrier)?;
        kept += stage.node(0).ask(Command::Resume)?.held;
        if round < 2 {
            stage.check_idle()?;
        }
        end.set_up(true)?;
        stage.until(0, "the carrier to come back", |it| it.ports[0].carrier)?;
        stage.limit_load();
        stage.flows()?;
        stage.until(0, "the backlog to clear", |it| it.held < 100)?;
    }
    // Only what it sent before it heard of an outage may be lost.
    let status = stage.status(0)?;
    let is_sound = kept >= 1200 && status.dropped_total() == status.dropped["send_failed"];
    ensure(is_sound, format!("it kept {kept} packets through the outages:\n{status}"))?;
    Ok(format!("ten outages, through which it kept {kept} packets"))
}

/// The switch moves its flows to the other port first, so that both hold a part of each.
pub(super) fn port_lost(stage: &mut Stage) -> Result<String> {
    let (first, _) = two_ports(stage, "--feedback=steered")?;
    stage.losing_nothing(|stage| {
        stage.node(0).ask(Command::Pause)?;
        stage.until(0, "held packets", |it| it.ports[0].held >= 300)?;
        // The node has all that came by the first port before any flow moves.
        let load = stage.switch.lock().load.take();
        stage.switch.lock().catch_up();
        let held = stage.status(0)?.held;
        stage.switch.lock().cables[0].is_loaded = false;
        stage.limit_load();
        stage.load(load);
        stage.until(0, "more held packets", |it| it.held >= held + 300)?;
        first.near.set_up(false)?;
        stage.until(0, "the dead port to empty", |it| it.ports[0].held == 0)?;
        stage.node(0).ask(Command::Resume)
    })?;
    let (moved, reordered) =
        (stage.status(0)?.ports[1].moved_in, stage.switch.lock().ledger.reordered);
    ensure(
        moved >= 300 && reordered == 0,
        format!("{moved} packets moved, and {reordered} were reordered"),
    )?;
    Ok(format!("{moved} held packets left by the other port, all in order"))
}

/// It goes while it is sending, and has more to send. Then it is made again.
pub(super) fn port_deleted(stage: &mut Stage) -> Result<String> {
    let flag = stage.configure("")?;
    let (first, start) = two_ports(stage, &flag)?;
    stage.configure(&format!("prefix_rate = '{DESTINATIONS}=1M'"))?;
    stage.until(0, "a backlog", |it| it.ports[0].held >= 200)?;
    first.near.remove()?;
    let moved = stage
        .until(0, "the dead port to empty", |it| {
            it.ports[0].moved_out > 0 && it.ports[0].held == 0
        })?
        .ports[1]
        .moved_in;
    stage.configure("")?;
    let load = stage.rest()?;

    let link = Link::new(&stage.home, &first.far.namespace, 3)?.with_addresses()?;
    let (code, _) = stage.collect(0)?;
    ensure(code == Some(1), format!("with the port back the node exited with {code:?}"))?;
    let cable = link.toward(link.address(1))?;
    stage.switch.lock().replace_cable(0, cable);
    stage.start(0, &link.far, &start.each_ref().map(String::as_str))?;
    stage.load(load);
    stage.until(0, "packets on the new port", |it| it.ports[0].reinjected > 100)?;
    Ok(format!(
        "{moved} held packets left by the other port; when it was back, the node asked for a restart"
    ))
}

/// Returns the first, and the flags that add the second.
fn two_ports(stage: &mut Stage, flag: &str) -> Result<(Link, [String; 2])> {
    let server = stage.add_server()?;
    let (first, Link { near, far, .. }) =
        (stage.add_link(&server, 3)?, stage.add_link(&server, 4)?);
    let flags = [format!("--iface={}", far.name), format!("--gateway={}={}", far.name, near.mac)];
    stage.start(0, &first.far, &[&flags[0], &flags[1], flag])?;
    stage.load(Some(Load::default()));
    stage.flows().map(|()| (first, flags))
}

/// The lab starts the node again, as its service would.
pub(super) fn recreated(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    stage.node(0).ask(Command::Pause)?;
    stage.until(0, "held packets", |it| it.held >= 500)?;
    link.far.remove()?;
    let (code, last) = stage.collect(0)?;
    ensure(code == Some(1), format!("without its interface the node exited with {code:?}"))?;
    let link = Link::new(&stage.home, &link.far.namespace, 3)?.with_addresses()?;
    let cable = link.toward(link.address(1))?;
    stage.switch.lock().replace_cable(0, cable);
    stage.start(0, &link.far, &[])?;
    Ok(format!(
        "it exited with 1, and counted the {} packets that it held",
        last.dropped["abandoned"]
    ))
}

/// First what is held no longer fits, and then what comes is longer than the node started for.
pub(super) fn mtu_changed(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&["--anycast=198.18.255.1"])?;
    let set = |mtu| link.near.set_mtu(mtu).and_then(|()| link.far.set_mtu(mtu));
    stage.rest()?;
    stage.node(0).ask(Command::Pause)?;
    stage.load(Some(Load { payload: 1024, ..Load::default() }));
    stage.until(0, "held packets", |it| it.held >= 500)?;
    stage.load(Some(Load::default()));
    set(1000)?;
    stage.node(0).ask(Command::Resume)?;
    stage.until(0, "refused packets", |it| it.dropped["send_failed"] >= 400)?;
    stage.until(0, "it to come back", |it| it.anycast.as_ref().is_some_and(|it| it.announced))?;

    set(2 * MTU)?;
    stage.load(Some(Load { payload: 2048, ..Load::default() }));
    stage.sends(1000)?;
    stage.load(Some(Load::default()));
    let is_withdrawn = |it: &Status| it.anycast.as_ref().is_some_and(|it| !it.announced);
    stage.until(0, "it to withdraw", |it| it.ports[0].needs_restart && is_withdrawn(it))?;
    Ok("what no longer fitted was counted, and the node withdrew and asked for a restart".into())
}
