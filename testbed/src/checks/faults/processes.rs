//! Signals, restarts, and rivals for the interface.

use super::stage::Stage;
use super::switch::Load;
use crate::live::wait::ensure;
use rustix::process::Signal;
use spill_node::Command;
use spillway::Result;
use spillway::pool::Cache;
use spillway::port::{self, Intake, Io, Options};
use spillway::units::ByteCount;

fn hold(stage: &Stage) -> Result<u64> {
    stage.node(0).ask(Command::Pause)?;
    stage.until(0, "held packets", |it| it.held >= 1000).map(|it| it.held)
}

pub(super) fn sigterm(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&["--drain-timeout=20s"])?;
    let (held, last) = (hold(stage)?, stage.terminate(0)?);
    ensure(last.dropped["abandoned"] == 0, "it did not drain")?;
    stage.start(0, &link.far, &[])?;
    Ok(format!("it sent on the {held} packets that it held"))
}

pub(super) fn sigkill(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    hold(stage)?;
    let held = stage.kill(0)?;
    stage.start(0, &link.far, &[])?;
    Ok(format!("it held {held}, and {} more came as it died", stage.books.killed_at_most - held))
}

pub(super) fn sigstop(stage: &mut Stage) -> Result<String> {
    stage.simple(&[])?;
    stage.node(0).signal(Signal::STOP)?;
    // This is more than its ring holds.
    stage.sends(4000)?;
    stage.node(0).signal(Signal::CONT)?;
    Ok("it went on where it had stopped".into())
}

pub(super) fn restarts(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    for round in 0..50 {
        match round % 2 {
            0 => stage.terminate(0).map(drop)?,
            _ => stage.kill(0).map(drop)?,
        }
        stage.start(0, &link.far, &["--io=xdp"])?;
    }
    Ok("50 starts on AF_XDP, after SIGTERM and SIGKILL in turn".into())
}

pub(super) fn second_daemon(stage: &mut Stage) -> Result<String> {
    let link = stage.simple(&[])?;
    stage.losing_nothing(|stage| {
        stage.refusal(&[], &link.far, &["--io=packet"], "another spill-node is running")
    })?;
    Ok("it was refused, and the first lost nothing".into())
}

pub(super) fn other_program(stage: &mut Stage) -> Result<String> {
    let link = stage.bare()?;
    let mut options = Options::new(Intake::Everything, ByteCount(8 << 20));
    options.io = Io::Xdp;
    let mut other = link.far.with_interface(|it| port::open(&[it], &options, &mut drop))?;
    let program = || link.far.with_interface(|it| Ok(it.xdp_program));
    let before = program()?;
    stage.load(Some(Load::default()));
    stage.refusal(&[], &link.far, &[], "already has an XDP program")?;
    ensure(before.is_some() && program()? == before, "the other program was not left in place")?;

    let load = stage.rest()?;
    let (port, mut cache, mut packets) =
        (&mut other.ports[0][0], Cache::new(&other.pool), Vec::new());
    port.receive(&mut cache, &mut packets);
    while !packets.is_empty() {
        packets.drain(..).for_each(|packet| cache.free(packet));
        port.receive(&mut cache, &mut packets);
    }
    stage.books.count("other_program", port.counters().received + port.counters().kernel_drops());
    drop(other);
    stage.start(0, &link.far, &[])?;
    stage.load(load);
    Ok("the node was refused, and the program left in place".into())
}
