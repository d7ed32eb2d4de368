//! Runs the soak: a long test at full rate, with damaged frames among the good ones.

use super::fixture::Fixture;
use super::switch::Load;
use crate::live::wait::ensure;
use spill_node::Command;
use spillway::Result;
use spillway::units::ByteCount;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How much the node's resident memory may grow after the warm-up. Its tables' memory is touched
/// only as it is needed, a huge page at a time.
const MAX_GROWTH: ByteCount = ByteCount(4 << 20);
/// The packets in a paused phase are enough to fill the pool. Those in a flowing phase are enough
/// to replace the entries in the table of queues.
const PAUSED_PACKETS: u64 = 36_000;
const FLOWING_PACKETS: u64 = 40_000;
const BAD: [&str; 4] = ["truncated", "malformed", "fragmented", "not_roce"];

/// Damages four packets in every 31, one for each of the drop reasons in [`BAD`].
fn damage(serial: u64, packet: &mut Vec<u8>) {
    match serial % 31 {
        0 => packet.truncate(20 + serial as usize % 200),
        1 => packet[25] ^= 0x10,
        2 => packet[6] |= 0x20,
        3 => packet[23] ^= 0x01,
        _ => {}
    }
}

/// The load alternates between a few flows and half a million, and the node is paused in each
/// round, so that its pool fills and the entries in its tables are replaced.
pub(super) fn run(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&["--pool=64MiB", "--rate=1G", "--max-hold=1s"])?;
    let (start, mut warm) = (Instant::now(), None);
    // However slow the machine is, a phase lasts until the node has received `packets` more
    // packets.
    let phase = |millis, packets| {
        let goal = fixture.status(0)?.received + packets;
        sleep(Duration::from_millis(millis));
        fixture.wait_for_status(0, "the load", |it| it.received >= goal)
    };
    for round in (0..).take_while(|round| *round < 5 || start.elapsed() < fixture.soak_for) {
        let destinations = [8, 1 << 16, 1000][round % 3];
        fixture.set_load(Some(Load { destinations, burst: 0, damage, ..Load::default() }));
        fixture.node(0).ask(Command::Pause)?;
        phase(200, PAUSED_PACKETS)?;
        fixture.node(0).ask(Command::Resume)?;
        phase(800, FLOWING_PACKETS)?;
        if warm.is_none() && round >= 2 && start.elapsed() >= fixture.soak_for / 10 {
            warm = Some(fixture.node(0).resident_memory()?);
        }
    }
    let (last, status) = (fixture.node(0).resident_memory()?, fixture.status(0)?);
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
