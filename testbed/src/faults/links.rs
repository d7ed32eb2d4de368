//! Faults of cables and interfaces.

use super::stage::{A_WHILE, Link, MTU, Stage};
use super::switch::Load;
use crate::checks::ensure;
use spill_node::Command;
use spillway::Result;
use std::thread::sleep;

/// The node is paused as the link goes down, so that it has something to keep.
pub(super) fn flap(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    let mut kept = 0;
    for round in 0..10 {
        let (end, holds) = (if round % 2 == 0 { &link.near } else { &link.far }, round % 4 < 2);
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
        stage.flows()?;
        stage.until(0, "the backlog to clear", |it| it.held < 100)?;
    }
    // Only what it sent before it heard of an outage may be lost.
    let status = stage.status(0)?;
    let is_sound = kept >= 1200 && status.dropped_total() == status.dropped["send_failed"];
    ensure(is_sound, format!("it kept {kept} packets through the outages:\n{status}"))?;
    Ok(format!("ten outages, through which it kept {kept} packets"))
}

pub(super) fn port_lost(stage: &mut Stage) -> Result<String> {
    lose_one_of_two(stage, |link| link.near.set_up(false))
}

pub(super) fn port_deleted(stage: &mut Stage) -> Result<String> {
    lose_one_of_two(stage, |link| link.near.remove())
}

fn lose_one_of_two(stage: &mut Stage, cut: fn(&Link) -> Result<()>) -> Result<String> {
    let server = stage.add_server()?;
    let (first, second) = (stage.add_link(&server, 3)?, stage.add_link(&server, 4)?);
    let gateway = format!("--gateway={}={}", second.far.name, second.near.mac);
    stage.start(0, &first.far, &["--iface", &second.far.name, &gateway])?;
    stage.load(Some(Load::default()));
    stage.flows()?;
    stage.node(0).ask(Command::Pause)?;
    let held =
        stage.until(0, "held packets", |it| it.ports.iter().all(|port| port.held >= 500))?.ports[0]
            .held;
    cut(&first)?;
    stage.until(0, "the dead port to empty", |it| it.ports[0].held == 0)?;
    stage.switch.lock().cables[0].is_loaded = false;
    stage.node(0).ask(Command::Resume)?;
    let status = stage.until(0, "the live port to empty", |it| it.held < 100)?;
    let moved = status.ports[1].moved_in;
    ensure(
        moved >= held && status.dropped_total() == 0,
        format!("of {held} packets, not all moved:\n{status}"),
    )?;
    Ok(format!("{moved} held packets left by the other port"))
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
    let link = stage.simple(&[])?;
    let set = |mtu| link.near.set_mtu(mtu).and_then(|()| link.far.set_mtu(mtu));
    stage.load(Some(Load { payload: 1024, ..Load::default() }));
    stage.node(0).ask(Command::Pause)?;
    stage.until(0, "held packets", |it| it.held >= 500)?;
    stage.load(Some(Load::default()));
    set(1000)?;
    stage.node(0).ask(Command::Resume)?;
    stage.until(0, "refused packets", |it| it.dropped["send_failed"] >= 400)?;

    set(2 * MTU)?;
    stage.load(Some(Load { payload: 2048, ..Load::default() }));
    sleep(A_WHILE);
    stage.load(Some(Load::default()));
    stage.until(0, "a warning", |it| it.warnings.iter().any(|it| it.contains("larger MTU")))?;
    Ok("what no longer fitted was counted, and the node asked for a restart".into())
}
