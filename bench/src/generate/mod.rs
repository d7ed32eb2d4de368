//! Implements `spill-bench generate`, which writes a capture of synthetic RoCEv2 traffic.

mod pattern;

use crate::target::parse_wrapping;
use clap::{Args, value_parser};
use indicatif::ProgressBar;
use pattern::{PacketSpec, Pattern};
use spill_lab::Pair;
use spillway::trace::{Addressing, Wrapping, Writer};
use spillway::units::{ByteCount, Rate, parse_duration};
use spillway::wire::{Ethernet, Mac, Opcode, Psn, RoceBuilder};
use spillway::{Context, Error, Result};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The number of packets in one WRITE message.
const MESSAGE: u64 = 64;
/// The MACs of the switch and the node, as in the lab and in `tests/traces/`.
const MACS: [Mac; 2] = [Mac([2, 0, 0, 0, 3, 254]), Mac([2, 0, 0, 0, 3, 1])];

#[derive(Args)]
pub(crate) struct Settings {
    /// The traffic pattern
    pattern: Pattern,
    /// The pcap file to write; - is standard output
    #[arg(short = 'w', long, short_alias = 'o', value_name = "FILE")]
    output: PathBuf,
    /// How many packets to write
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    packets: u64,
    /// How many hosts send
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=64_000))]
    hosts: u32,
    /// How many queue pairs each sender has to each of its receivers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=65_536))]
    qps: u32,
    /// The payload of each packet: an RDMA MTU, or any multiple of 4 up to 8192
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = parse_mtu)]
    mtu: usize,
    /// The rate of all flows together, which sets the timestamps
    #[arg(long, default_value = "1Gbit")]
    rate: Rate,
    /// How long each burst lasts
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = parse_duration)]
    burst: Duration,
    /// The silence between bursts
    #[arg(long, value_name = "TIME", default_value = "4ms", value_parser = parse_duration)]
    gap: Duration,
    /// The DSCP of every packet
    #[arg(long, value_name = "N", default_value_t = 26, value_parser = value_parser!(u8).range(0..64))]
    dscp: u8,
    /// Use IPv6, both for the packets and for their tunnel
    #[arg(long)]
    ipv6: bool,
    /// Wrap frames as a switch would: gre, gretap, erspan1, erspan2, erspan3, vxlan, ipip,
    /// spectrum, or none
    #[arg(long, alias = "tunnel", value_name = "KIND", value_parser = parse_wrapping)]
    encap: Option<Wrapping>,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    if settings.flows() == 0 {
        return Err(Error::new("one host has no other to send to").fix("pass --hosts 2 or more"));
    }
    let name = settings.output.display();
    let out = BufWriter::with_capacity(
        1 << 20,
        create(&settings.output, settings.packets * settings.mtu as u64)?,
    );
    let (bytes, time) = match write(settings, out) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        outcome => outcome.context(format!("cannot write {name}"))?,
    };
    eprintln!(
        "wrote {} packets to {name}: {}, over {time:.1?}",
        settings.packets,
        ByteCount(bytes)
    );
    Ok(())
}

fn create(path: &Path, at_least: u64) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        return match io::stdout().is_terminal() {
            true => {
                Err(Error::new("a capture is no use on a terminal").fix("name a file, or pipe it"))
            }
            false => Ok(Box::new(io::stdout())),
        };
    }
    // Check the free space before truncating the file, so that a refusal leaves the old file
    // intact.
    let directory = path.parent().filter(|it| *it != "").unwrap_or(Path::new("."));
    let old = path.metadata().ok();
    let free =
        rustix::fs::statvfs(directory).ok().filter(|_| old.as_ref().is_none_or(|it| it.is_file()));
    if let Some(free) = free
        .map(|it| it.f_bavail * it.f_frsize + old.map_or(0, |it| it.len()))
        .filter(|free| *free < at_least)
    {
        return Err(Error::new(format!(
            "the capture needs over {}, and its disk has {} free",
            ByteCount(at_least),
            ByteCount(free)
        ))
        .fix("ask for fewer --packets, and lengthen it when you send it, with --loop"));
    }
    Ok(Box::new(File::create(path).context(format!("cannot create {}", path.display()))?))
}

/// Writes the capture. Returns the total bytes of its frames, and the time that they span.
fn write(settings: &Settings, out: impl Write) -> io::Result<(u64, Duration)> {
    let (endpoints, wrapping) =
        (Some(Pair::endpoints(settings.ipv6)), settings.encap.unwrap_or_default());
    let addressing = Addressing { endpoints, wrapping, ..Addressing::default() };
    let payload = Vec::from_iter((0..settings.mtu).map(|i| i as u8));
    let frame = |spec: &PacketSpec, index: u64| {
        addressing
            .apply(&frame(spec, settings.dscp, &payload), index as u32)
            .expect("it is an IP packet")
    };
    let typical = frame(&PacketSpec { number: 1, ..settings.packet_spec(0, 1) }, 0).len() as u64;
    let per_burst = (settings.rate.bytes_in(settings.burst) / typical).max(1);

    let (mut writer, bar) = (Writer::new(out)?, ProgressBar::new(settings.packets));
    let (mut bytes, mut silence) = (0, Duration::ZERO);
    for index in bar.wrap_iter(0..settings.packets) {
        let spec = settings.packet_spec(index, per_burst);
        let frame = frame(&spec, index);
        silence += spec.gap;
        writer.write(silence + settings.rate.time_for(bytes), &frame, frame.len())?;
        bytes += frame.len() as u64;
    }
    bar.finish_and_clear();
    writer.finish().map(|_| (bytes, silence + settings.rate.time_for(bytes)))
}

/// A packet of an RC WRITE, as a switch would mirror it to a node.
fn frame(spec: &PacketSpec, dscp: u8, payload: &[u8]) -> Vec<u8> {
    let mut builder =
        RoceBuilder::new(spec.source, spec.destination, spec.qp, Psn::new(spec.number as u32));
    (builder.traffic_class, builder.ip_id) =
        (dscp << 2 | builder.traffic_class & 0b11, spec.number as u16);
    let mut reth = Vec::new();
    match spec.number % MESSAGE {
        0 => {
            builder.opcode = Opcode::WRITE_FIRST;
            reth.extend((spec.number * payload.len() as u64).to_be_bytes());
            reth.extend(
                [spec.qp, MESSAGE as u32 * payload.len() as u32]
                    .map(u32::to_be_bytes)
                    .as_flattened(),
            );
        }
        place if place == MESSAGE - 1 => {
            (builder.opcode, builder.ack_request) = (Opcode::WRITE_LAST, true)
        }
        _ => {}
    }
    let mut frame = Ethernet::new(MACS[1], MACS[0], spec.destination.ether_type()).frame(&[]);
    builder.append(&[&reth, payload], &mut frame);
    frame
}

fn parse_mtu(text: &str) -> Result<usize> {
    match text.trim().parse().or_else(|_| text.parse().map(|ByteCount(bytes)| bytes as usize)) {
        Ok(bytes @ 4..=8192) if bytes % 4 == 0 => Ok(bytes),
        _ => Err(Error::new("no RoCEv2 packet has a full payload of that size")
            .fix("give 256, 512, 1024, 2048 or 4096, or another multiple of 4 up to 8192")),
    }
}
