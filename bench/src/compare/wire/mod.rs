//! Measures devices through the kernel, on veth. The traffic producer has the first core, and the
//! device has the second.
//!
//! The latency that a device adds is the round trip of one frame at a time, less twice the median
//! time to cross the bare veth pair. That time is accurate only to about 2 µs, so a figure can come
//! out below zero.

mod cable;
mod source;

pub(super) use cable::{Buffers, Cable, Device, Tuning};
pub(super) use source::Source;

use super::Bench;
use super::frames::{ELSEWHERE, NODE, Template};
use crate::latency::Latencies;
use spill_lab::NodeProcess;
use spill_node::{Command as NodeCommand, Status};
use spillway::port::Intake;
use spillway::trace::Writer;
use spillway::{Context, Error, Result};
use std::fs::File;
use std::io::BufWriter;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Frames under way in a closed loop: enough for both cores always to have a batch waiting.
const WINDOW: usize = 512;
/// The idle time between two frames whose latency is timed. It is long enough for a node to go to
/// sleep.
const GAP: Duration = Duration::from_micros(50);

/// Millions of round trips a second.
pub(super) fn roundtrip(bench: &Bench, device: Device<'_>, len: usize) -> Result<f64> {
    let to = if matches!(device, Device::Forwarder | Device::Kernel) { NODE } else { ELSEWHERE };
    let cable = Cable::new(bench, len, 1)?;
    let mut source = Source::open(&cable.pair.switch, Intake::Deflected, Template::plain(len, to))?;
    let _running = cable.start(device)?;
    source.closed_loop(WINDOW, bench.length)
}

/// Records round trips through `device` in `into`. With no device, it records single crossings of
/// the cable.
pub(super) fn latency(
    bench: &Bench,
    device: Option<Device<'_>>,
    len: usize,
    into: &mut Latencies,
) -> Result<()> {
    let cable = Cable::new(bench, len, 1)?;
    let open = |end| Source::open(end, Intake::Deflected, Template::plain(len, ELSEWHERE));
    let _running = device.map(|device| cable.start(device)).transpose()?;
    let mut far = device.is_none().then(|| open(&cable.pair.node)).transpose()?;
    open(&cable.pair.switch)?.time_singly(far.as_mut(), GAP, bench.length, into)
}

/// Pauses `node`, and deflects frames of `len` bytes to it until it holds `most` or drops them.
pub(super) fn fill(cable: &Cable<'_>, node: &NodeProcess, len: usize, most: u64) -> Result<Status> {
    const BURST: usize = 256;
    let mut source =
        Source::open(&cable.pair.switch, Intake::Nothing, Template::plain(len, ELSEWHERE))?;
    let mut status = node.ask(NodeCommand::Pause)?;
    while status.held < most && status.dropped_total() < 16 * BURST as u64 {
        let received = status.received;
        (0..16).for_each(|_| source.send(BURST));
        status = node.ask(NodeCommand::Status)?;
        if status.received == received {
            return Err(Error::new("the node received nothing"));
        }
    }
    Ok(status)
}

/// Millions of packets a second, as a full pool empties.
pub(super) fn drain(bench: &Bench, flags: &[&str], len: usize) -> Result<f64> {
    let cable = Cable::new(bench, len, 1)?;
    let node = cable.node(&[flags, &["--pool=1GiB", "--max-hold=60s"]].concat())?;
    let held = fill(&cable, &node, len, u64::MAX)?.held;
    let read =
        || cable.pair.switch.with_interface(|it| Ok((it.rx_packets, std::time::Instant::now())));
    let first = read()?;
    node.ask(NodeCommand::Resume)?;
    // The measurement ends at the last sample before the pool is empty.
    let mut last = read()?;
    loop {
        std::thread::sleep(Duration::from_millis(10));
        match read()? {
            (count, _) if count - first.0 >= held => break,
            (count, at) if count == last.0 && at - first.1 > Duration::from_secs(30) => {
                return Err(Error::new("the node did not empty"));
            }
            later => last = later,
        }
    }
    Ok((last.0 - first.0) as f64 / (last.1 - first.1).as_secs_f64() / 1e6)
}

pub(super) fn txonly(bench: &Bench, tuning: Tuning, buffers: Buffers, len: usize) -> Result<f64> {
    let cable = Cable::new(bench, len, 1)?;
    let _running =
        cable.testpmd(tuning, buffers, &["--forward-mode=txonly", &format!("--txpkts={len}")])?;
    // `testpmd` must first use every buffer once, or page faults would slow the measurement.
    cable.arrival_rate(Duration::from_secs(u64::from(buffers == Buffers::Cold)))?;
    cable.arrival_rate(bench.length)
}

/// Millions of frames a second from `command`, which takes tcpreplay's flags.
pub(super) fn replay(bench: &Bench, mut command: Command, len: usize) -> Result<f64> {
    let (cable, path) = (Cable::new(bench, len, 1)?, bench.scratch.path().join("replay.pcap"));
    let write = || {
        let (mut writer, mut template) =
            (Writer::new(BufWriter::new(File::create(&path)?))?, Template::plain(len, ELSEWHERE));
        (0..1024).try_for_each(|number| {
            writer.write(Duration::from_micros(number), template.sealed(number), len)
        })?;
        writer.finish()
    };
    write().context("cannot write a capture")?;
    command.args(["-K", "--topspeed", "--loop=0", "-i", &cable.pair.node.name]);
    command.arg(format!("--duration={}", bench.length.as_secs() + 5)).arg(path);
    let _running = cable.spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    cable.arrival_rate(bench.length)
}
