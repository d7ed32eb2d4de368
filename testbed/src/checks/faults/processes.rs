//! Tests a node against signals, restarts, and other programs that want its interface.

use super::fixture::Fixture;
use super::switch::Load;
use crate::live::wait::ensure;
use rustix::process::Signal;
use spill_node::Command;
use spillway::Result;
use spillway::pool::Cache;
use spillway::port::{self, Intake, Io, Options};
use spillway::units::ByteCount;

fn hold(fixture: &Fixture) -> Result<u64> {
    fixture.node(0).ask(Command::Pause)?;
    fixture.wait_for_status(0, "held packets", |it| it.held >= 1000).map(|it| it.held)
}

pub(super) fn sigterm(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&["--drain-timeout=20s"])?;
    let (held, last) = (hold(fixture)?, fixture.terminate(0)?);
    ensure(last.dropped["abandoned"] == 0, "it did not drain")?;
    fixture.start(0, &veth.far, &[])?;
    Ok(format!("it sent on the {held} packets that it held"))
}

pub(super) fn sigkill(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&[])?;
    hold(fixture)?;
    let held = fixture.kill(0)?;
    fixture.start(0, &veth.far, &[])?;
    Ok(format!("it held {held}, and {} more came as it died", fixture.losses.killed_at_most - held))
}

pub(super) fn sigstop(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&[])?;
    fixture.node(0).signal(Signal::STOP)?;
    // This is more packets than the node's receive ring holds.
    fixture.wait_for_sent(4000)?;
    fixture.node(0).signal(Signal::CONT)?;
    Ok("it went on where it had stopped".into())
}

pub(super) fn restarts(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&[])?;
    for round in 0..50 {
        match round % 2 {
            0 => fixture.terminate(0).map(drop)?,
            _ => fixture.kill(0).map(drop)?,
        }
        fixture.start(0, &veth.far, &["--io=xdp"])?;
    }
    Ok("50 starts on AF_XDP, after SIGTERM and SIGKILL in turn".into())
}

pub(super) fn second_daemon(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.start_one_node(&[])?;
    fixture.losing_nothing(|fixture| {
        fixture.expect_refusal(&[], &veth.far, &["--io=packet"], "another spill-node is running")
    })?;
    Ok("it was refused, and the first lost nothing".into())
}

pub(super) fn other_program(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.add_empty_server()?;
    let mut options = Options::new(Intake::Everything, ByteCount(8 << 20));
    options.io = Io::Xdp;
    let mut other = veth.far.with_interface(|it| port::open(&[it], &options, &mut drop))?;
    let program = || veth.far.with_interface(|it| Ok(it.xdp_program));
    let before = program()?;
    fixture.set_load(Some(Load::default()));
    fixture.expect_refusal(&[], &veth.far, &[], "already has an XDP program")?;
    ensure(before.is_some() && program()? == before, "the other program was not left in place")?;

    let load = fixture.quiesce()?;
    let (port, mut cache, mut packets) =
        (&mut other.ports[0][0], Cache::new(&other.pool), Vec::new());
    port.receive(&mut cache, &mut packets);
    while !packets.is_empty() {
        packets.drain(..).for_each(|packet| cache.free(packet));
        port.receive(&mut cache, &mut packets);
    }
    fixture
        .losses
        .count("other_program", port.counters().received + port.counters().kernel_drops());
    drop(other);
    fixture.start(0, &veth.far, &[])?;
    fixture.set_load(load);
    Ok("the node was refused, and the program left in place".into())
}
