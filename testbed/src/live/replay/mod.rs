//! `spill-lab replay`: a capture through a real node, and back.

mod ledger;
mod report;
mod script;

pub(crate) use ledger::Tally;

use crate::live::privilege;
use crate::live::{NodeProcess, Pair};
use clap::Args;
use ledger::Ledger;
use report::Report;
use script::Script;
use spill_node::Command;
use spillway::port::{Io, PacketSocket};
use spillway::trace::Reader;
use spillway::wire::Mac;
use spillway::{Context, Error, Result};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const BUILT_IN: &[u8] = include_bytes!("../../../../tests/traces/deflected-erspan2.pcap");
/// The most packets under way at once: few enough for a socket buffer of the default size.
const WINDOW: usize = 16;
/// Long enough that a stall of the machine expires no packet.
const MAX_HOLD: &str = "--max-hold=5s";
/// Longer than that, after which a packet will never come.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);
/// How long to listen for copies once all have come back.
const AFTERMATH: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Settings {
    /// A pcap or pcapng capture with RoCEv2 in it [default: 24 packets that a Linux router deflected]
    file: Option<PathBuf>,
    /// The node's I/O: auto, xdp or packet
    #[arg(long, value_name = "KIND", default_value_t)]
    io: Io,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let reader = match &settings.file {
        Some(path) => Reader::open(path)?,
        None => Reader::new("deflected-erspan2.pcap (built in)", BUILT_IN)?,
    };
    let mut script = Script::read(reader)?;
    privilege::leave_host_network()?;
    let pair = Pair::new(script.mtu(), 1)?;
    script.address_to(&pair);

    // The node would take a packet that the capture holds twice for a bounce, and back off.
    let feedback = if script.has_repeats { "none" } else { "bounce" };
    let flags =
        ["--pool=32MiB", MAX_HOLD, "--io", &settings.io.to_string(), "--feedback", feedback];
    let lab = crate::live::this_program()?;
    let node = NodeProcess::start(&lab, &pair.node, &flags)?;
    eprintln!("{}", node.banner());

    let socket = pair.switch.with_interface(|interface| PacketSocket::open(&interface))?;
    let tally =
        verify(&socket, (pair.node.mac, pair.switch.mac), script.has_repeats, &script.frames)?;
    let report = Report::new(script, tally, node.ask(Command::Status)?);
    spillway::report(&report, settings.json)?;
    match report.passed {
        true => Ok(()),
        false => {
            Err(Error::new("not every packet came back as it should; the counts above say how"))
        }
    }
}

/// Plays the switch: deflects each frame, and checks what the node sends. `macs` are the node's
/// and the switch's.
pub(crate) fn verify(
    socket: &PacketSocket,
    macs: (Mac, Mac),
    ignores_ttl: bool,
    frames: &[Vec<u8>],
) -> Result<Tally> {
    let mut ledger = Ledger::new(macs, ignores_ttl);
    exchange(socket, frames, &mut ledger).context("the lab's cable failed")?;
    Ok(ledger.close())
}

fn exchange(socket: &PacketSocket, frames: &[Vec<u8>], ledger: &mut Ledger) -> std::io::Result<()> {
    let listen = |ledger: &mut Ledger, time: Duration, until: fn(&Ledger) -> bool| {
        let deadline = Instant::now() + time;
        while !until(ledger) && Instant::now() < deadline {
            let frame = socket.receive(deadline.saturating_duration_since(Instant::now()))?;
            frame.iter().for_each(|frame| ledger.on_returned(frame));
        }
        std::io::Result::Ok(until(ledger))
    };
    for frame in frames {
        if !listen(ledger, GIVE_UP_AFTER, |ledger| ledger.outstanding() < WINDOW)? {
            return Ok(());
        }
        socket.send(frame)?;
        ledger.on_sent(frame);
    }
    listen(ledger, GIVE_UP_AFTER, |ledger| ledger.outstanding() == 0)?;
    listen(ledger, AFTERMATH, |_| false).map(drop)
}
