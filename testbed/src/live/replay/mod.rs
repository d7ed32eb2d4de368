//! `spill-lab replay` sends a capture through a real node, and verifies what comes back.

mod capture;
mod report;
mod verifier;

pub(crate) use verifier::Tally;

use crate::live::privilege;
use crate::live::{NodeProcess, Pair};
use capture::Capture;
use clap::Args;
use report::Report;
use spill_node::Command;
use spillway::port::{Io, PacketSocket};
use spillway::trace::Reader;
use spillway::wire::Mac;
use spillway::{Context, Error, Result};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use verifier::Verifier;

const BUILT_IN: &[u8] = include_bytes!("../../../../tests/traces/deflected-erspan2.pcap");
/// The most packets in flight at once. This many fit in a socket buffer of the default size.
const WINDOW: usize = 16;
/// Long enough that a stall of the machine expires no packet.
const MAX_HOLD: &str = "--max-hold=5s";
/// This is longer than `MAX_HOLD`, so a packet that has not come back by then never will.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);
/// How long to listen for duplicates after every packet has come back.
const DUPLICATE_WAIT: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Settings {
    /// A pcap or pcapng capture that contains RoCEv2 [default: 24 packets that a Linux router
    /// deflected]
    file: Option<PathBuf>,
    /// How the node sends and receives packets: auto, xdp or packet
    #[arg(long, value_name = "KIND", default_value_t)]
    io: Io,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let capture = match &settings.file {
        Some(path) => Capture::open(path)?,
        None => Capture::read(Reader::new("deflected-erspan2.pcap (built in)", BUILT_IN)?)?,
    };
    privilege::leave_host_network()?;
    let pair = Pair::new(capture.mtu(), 1)?;

    // In bounce mode the node would mistake a packet that is twice in the capture for a bounce, and
    // slow down.
    let feedback = if capture.has_repeats { "none" } else { "bounce" };
    let flags =
        ["--pool=32MiB", MAX_HOLD, "--io", &settings.io.to_string(), "--feedback", feedback];
    let lab = crate::live::this_program()?;
    let node = NodeProcess::start(&lab, &pair.node, &flags)?;
    eprintln!("{}", node.banner());

    let socket = pair.switch.with_interface(|interface| PacketSocket::open(&interface))?;
    let tally = verify(
        &socket,
        (pair.node.mac, pair.switch.mac),
        capture.has_repeats,
        capture.frames_for(&pair),
    )?;
    let report = Report::new(capture, tally, node.ask(Command::Status)?);
    spillway::report(&report, settings.json)?;
    match report.passed {
        true => Ok(()),
        false => {
            Err(Error::new("not every packet came back as it should; the counts above say how"))
        }
    }
}

/// Acts as the switch: deflects each frame to the node, and checks what the node sends back. `macs`
/// are the node's address and the switch's address, in that order.
pub(crate) fn verify(
    socket: &PacketSocket,
    macs: (Mac, Mac),
    ignores_ttl: bool,
    frames: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<Tally> {
    let mut verifier = Verifier::new(macs, ignores_ttl);
    exchange(socket, frames, &mut verifier).context("the lab's cable failed")?;
    Ok(verifier.close())
}

fn exchange(
    socket: &PacketSocket,
    frames: impl IntoIterator<Item: AsRef<[u8]>>,
    verifier: &mut Verifier,
) -> std::io::Result<()> {
    let listen = |verifier: &mut Verifier, time: Duration, until: fn(&Verifier) -> bool| {
        let deadline = Instant::now() + time;
        while !until(verifier) && Instant::now() < deadline {
            let frame = socket.receive(deadline.saturating_duration_since(Instant::now()))?;
            frame.iter().for_each(|frame| verifier.on_returned(frame));
        }
        std::io::Result::Ok(until(verifier))
    };
    for frame in frames {
        if !listen(verifier, GIVE_UP_AFTER, |verifier| verifier.outstanding() < WINDOW)? {
            return Ok(());
        }
        socket.send(frame.as_ref())?;
        verifier.on_sent(frame.as_ref());
    }
    listen(verifier, GIVE_UP_AFTER, |verifier| verifier.outstanding() == 0)?;
    listen(verifier, DUPLICATE_WAIT, |_| false).map(drop)
}
