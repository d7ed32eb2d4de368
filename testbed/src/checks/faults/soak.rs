//! A long run at full rate, with bad frames among the good.

use super::stage::Stage;
use super::switch::Load;
use crate::live::wait::ensure;
use spill_node::Command;
use spillway::Result;
use spillway::units::ByteCount;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The tables' memory is touched as it is needed, a huge page at a time.
const MAX_GROWTH: ByteCount = ByteCount(4 << 20);
/// Enough to fill the pool, and enough to turn the table of queues over.
const PAUSED_PACKETS: u64 = 36_000;
const FLOWING_PACKETS: u64 = 40_000;
const BAD: [&str; 4] = ["truncated", "malformed", "fragmented", "not_roce"];

/// Four packets in 31 are spoilt, each for another of those reasons.
fn damage(serial: u64, packet: &mut Vec<u8>) {
    match serial % 31 {
        0 => packet.truncate(20 + serial as usize % 200),
        1 => packet[25] ^= 0x10,
        2 => packet[6] |= 0x20,
        3 => packet[23] ^= 0x01,
        _ => {}
    }
}

/// The load changes between few flows and half a million, and the node is paused now and then, so
/// that its pool fills and its tables turn over.
pub(super) fn run(stage: &mut Stage) -> Result<String> {
    stage.simple(&["--pool=64MiB", "--rate=1G", "--max-hold=1s"])?;
    let (start, mut warm) = (Instant::now(), None);
    // However slow the machine, a phase lasts until so many packets have come.
    let phase = |millis, packets| {
        let goal = stage.status(0)?.received + packets;
        sleep(Duration::from_millis(millis));
        stage.until(0, "the load", |it| it.received >= goal)
    };
    for round in (0..).take_while(|round| *round < 5 || start.elapsed() < stage.soak_for) {
        let destinations = [8, 1 << 16, 1000][round % 3];
        stage.load(Some(Load { destinations, burst: 0, damage, ..Load::default() }));
        stage.node(0).ask(Command::Pause)?;
        phase(200, PAUSED_PACKETS)?;
        stage.node(0).ask(Command::Resume)?;
        phase(800, FLOWING_PACKETS)?;
        if warm.is_none() && round >= 2 && start.elapsed() >= stage.soak_for / 10 {
            warm = Some(stage.node(0).resident()?);
        }
    }
    let (last, status) = (stage.node(0).resident()?, stage.status(0)?);
    let warm = warm.unwrap_or(last);
    let found = format!(
        "{:.0} s at {:.0} packets a second; resident memory went from {warm} to {last}",
        start.elapsed().as_secs_f64(),
        status.received as f64 / start.elapsed().as_secs_f64()
    );
    ensure(
        BAD.iter().all(|reason| status.dropped[*reason] > 0),
        "not every kind of bad frame came",
    )?;
    ensure(last.0 <= warm.0 + MAX_GROWTH.0, &found).map(|()| found)
}
