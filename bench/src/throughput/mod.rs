//! Implements `spill-bench throughput`, which searches for the highest rate that a node sustains,
//! much as RFC 2544 does.
//!
//! RFC 2544 looks only for loss, but a node's pool can absorb an overload for a whole trial. So a
//! trial here also fails if the backlog grows.

mod report;
mod search;
mod trial;

use crate::parse;
use crate::playlist::{Playlist, Preparation};
use crate::ports::{IoFlags, with_kernel};
use crate::target::Target;
use clap::Args;
use report::Report;
use spillway::port::{Intake, Options};
use spillway::units::{ByteCount, Rate};
use spillway::wire::{Encapsulation, RoceBuilder};
use spillway::{Error, Result};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;
use trial::{Tester, Verdict};

/// The frames in the trial with resized packets: enough to keep the captures' mix of destinations.
const PROBE_FRAMES: usize = 4096;
const POOL: ByteCount = ByteCount(256 << 20);

#[derive(Args)]
pub(crate) struct Settings {
    /// The interface to send on
    #[arg(short, long, value_name = "IF")]
    iface: String,
    /// Captures of RoCEv2, sent in a loop with fresh PSNs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Another interface on which packets come back
    #[arg(long, value_name = "IF")]
    rx_iface: Option<String>,
    /// The length of each trial, in seconds or with a unit
    #[arg(long, alias = "duration", value_name = "TIME", default_value = "2s", value_parser = parse::seconds)]
    trial: Duration,
    /// How closely to find the rate, in per cent
    #[arg(long, value_name = "N", default_value_t = 1.0, value_parser = parse::positive)]
    resolution: f64,
    /// The highest rate to offer [default: as much as can be sent]
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// Pad packets that were captured in part to their wire length
    #[arg(long)]
    pad: bool,
    /// Read the captures while sending. Captures that are too large to load are always read this
    /// way
    #[arg(long)]
    stream: bool,
    #[command(flatten)]
    io: IoFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    if settings.trial < Duration::from_millis(100) || settings.resolution > 50.0 {
        return Err(Error::new("such trials would show nothing")
            .fix("give a --trial of 100ms or more, and a --resolution of at most 50"));
    }
    if settings.stream {
        crate::playlist::check_rereadable(&settings.files)?;
    }
    let names = std::iter::once(&settings.iface)
        .chain(settings.rx_iface.iter().filter(|it| **it != settings.iface));
    let options = Options { promiscuous: true, ..Options::new(Intake::Deflected, POOL) };
    let (interfaces, mut opened) = settings.io.open(&Vec::from_iter(names.cloned()), options)?;
    let addressing = with_kernel(&mut opened, || settings.target.addressing(&interfaces[0]))?;
    let mut preparation = Preparation::new(&interfaces[0], addressing, settings.pad);
    preparation.only_returnable = true;
    let mut playlist = Playlist::open(&settings.files, &preparation, false, settings.stream)?;

    let (io, mut tester) = (opened.mode.to_string(), Tester::new(opened));
    let trials = search::search(settings.max_rate, settings.resolution / 100.0, |rate| {
        tester.run(&mut playlist, rate, settings.trial).inspect(|trial| eprintln!("{trial}"))
    })?;

    let passed = trials.iter().filter(|trial| trial.verdict == Verdict::Passed);
    let Some(best) = passed.max_by(|a, b| a.offered.mbps.total_cmp(&b.offered.mbps)) else {
        return Err(match trials[0].lost == trials[0].sent {
            true => Error::new(format!("none of {} packets came back", trials[0].sent))
                .fix("check that a node runs and is not paused, name it with --to, and pass --rx-iface if it sends elsewhere"),
            false => Error::new("no trial passed, even at the lowest rate").fix("see what `spill-node status` says was dropped"),
        });
    };
    let limit = search::limit(&trials, || {
        eprintln!("once more, with packets of another size, to see what sets the limit");
        let resized = |_| {
            let frame = other_size(playlist.next_frame(), preparation.mtu);
            playlist.advance();
            frame
        };
        let mut probe = VecDeque::from_iter((0..PROBE_FRAMES).map(resized));
        tester.run(&mut probe, settings.max_rate, settings.trial)
    })?;
    spillway::report(&Report::new(io, best, limit, &trials, playlist.notes.skipped), settings.json)
}

/// A frame of the same flow, class and tunnel as `frame`, but about a fifth shorter or half longer.
fn other_size(frame: &[u8], mtu: usize) -> Vec<u8> {
    let (encap, roce) = Encapsulation::with_roce(frame).expect("only RoCEv2 was loaded");
    let len = roce.ip.total_len;
    let wanted = if frame.len() + len / 2 <= mtu { len * 3 / 2 } else { len * 4 / 5 };
    let mut builder = RoceBuilder::new(roce.ip.source, roce.ip.destination, roce.qp, roce.psn);
    builder.traffic_class = roce.ip.traffic_class;
    let packet = builder.packet(&vec![0; wanted.saturating_sub(roce.body_start() + 4)]);
    match encap.tunnel {
        Some(tunnel) => tunnel.wrap(encap.outer, &encap.inner, &packet, 0),
        None => encap.outer.frame(&packet),
    }
}
