//! `spill-node capture`: asks a node for a capture, and writes it.

use crate::protocol::ControlAddress;
use crate::protocol::capture::{CaptureOptions, Line, Point};
use crate::settings::parse_network;
use async_signal::{Signal, Signals};
use clap::{Args, value_parser};
use futures_lite::StreamExt;
use spillway::sys::WriteBehind;
use spillway::units::{ByteCount, Span};
use spillway::wire::Prefix;
use spillway::{Context, Error, Result};
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

/// How long to wait for the node. A healthy node sends a message at least once a second.
const TIMEOUT: Duration = Duration::from_secs(30);
const MIN_SIZE: ByteCount = ByteCount(1000);

#[derive(Args)]
pub(crate) struct Flags {
    /// The pcapng file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// Which packets to capture [default: all three kinds]
    #[arg(long, value_name = "WHICH", value_delimiter = ',')]
    only: Vec<Point>,
    /// Capture only packets to or from this address or network, in the inner or the outer IP header
    #[arg(long, visible_alias = "address", value_name = "CIDR", value_parser = parse_network)]
    host: Option<Prefix>,
    /// Capture only packets for this destination queue pair, like 17 or 0x000011
    #[arg(long, value_parser = parse_qp)]
    qp: Option<u32>,
    /// Stop after this many packets
    #[arg(short, long, value_name = "N", default_value_t = CaptureOptions::default().count, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Stop before the file would grow beyond this size
    #[arg(long, default_value_t = CaptureOptions::default().size, value_parser = parse_size)]
    size: ByteCount,
    /// Stop after this long
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,
    /// Keep only this many bytes of each packet; 160 covers all headers, and 0 keeps whole packets
    #[arg(short, long, value_name = "BYTES", default_value_t = 0)]
    snaplen: u32,
}

impl Flags {
    fn options(&self) -> CaptureOptions {
        let Self { host, qp, count, size, duration, .. } = *self;
        let default = CaptureOptions::default();
        let points = if self.only.is_empty() { default.points } else { self.only.clone() };
        let snaplen = if self.snaplen == 0 { default.snaplen } else { self.snaplen };
        CaptureOptions { points, host, qp, snaplen, count, size, duration }
    }

    fn is_to_stdout(&self) -> bool {
        self.write.as_os_str() == "-"
    }

    /// Opens the output. Only its owner may read a new file, because payloads are private data.
    fn open(&self) -> io::Result<WriteBehind> {
        match self.is_to_stdout() {
            true => {
                io::stdout().as_fd().try_clone_to_owned().map(File::from).map(WriteBehind::plain)
            }
            false => OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&self.write)
                .map(WriteBehind::new),
        }
    }
}

pub(crate) fn run(flags: &Flags, node: &ControlAddress) -> Result<()> {
    if flags.is_to_stdout() && io::stdout().is_terminal() {
        return Err(Error::new("a capture is not text")
            .fix("pipe it, as in `| wireshark -k -i -`, or name a file"));
    }
    let mut stream = BufReader::new(node.call(&flags.options())?);
    // An existing file is replaced only once the node has agreed.
    let mut next = read(&mut stream)?;
    let mut out = flags.open().map_err(|error| {
        Error::new(format!("cannot write {}: {error}", flags.write.display()))
            .fix("name a file in a directory that this user may write to")
    })?;
    stop_on_signal(stream.get_ref())?;
    log::info!("capturing up to {} packets and {}; Ctrl-C stops", flags.count, flags.size);

    let mut captured = 0;
    let outcome = loop {
        match next {
            Chunk::Blocks(blocks, _) if blocks.is_empty() => {}
            Chunk::Blocks(blocks, packets) => match out.write(blocks) {
                Ok(()) => captured += packets,
                Err(error) => break Err(error),
            },
            Chunk::End { missed, ended_by } => break out.flush().map(|()| (missed, ended_by)),
        }
        next = read(&mut stream)?;
    };
    let size = ByteCount(out.written());
    match outcome {
        Ok((missed, ended_by)) => {
            log::info!(
                "captured {captured} packets in {size}, missed {missed}; ended by {ended_by}"
            );
            if missed > 0 {
                log::info!(
                    "the writer fell behind; to miss fewer, pass --snaplen 160, --only, --host or --qp"
                );
            }
            Ok(())
        }
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(Error::new(format!(
            "cannot write {}: {error}. Its first {size} are whole, and the node is not affected",
            flags.write.display()
        ))
        .fix("make room, write elsewhere, or pass a smaller --size or --snaplen")),
    }
}

enum Chunk {
    Blocks(Vec<u8>, u64),
    End { missed: u64, ended_by: String },
}

fn read(stream: &mut BufReader<UnixStream>) -> Result<Chunk> {
    let mut read = || -> io::Result<Result<Chunk>> {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        Ok(match serde_json::from_str(&line)? {
            Line::Blocks { len, packets } => {
                let mut blocks = vec![0; len];
                stream.read_exact(&mut blocks)?;
                Ok(Chunk::Blocks(blocks, packets))
            }
            Line::Captured { missed, ended_by } => Ok(Chunk::End { missed, ended_by }),
            Line::Error(error) => Err(Error::new(error)),
        })
    };
    read().map_err(|_| {
        Error::new("the node broke the capture off; what has been written is whole")
            .fix("see whether it still runs. It also gives up on a reader that takes nothing for a minute")
    })?
}

/// The first signal asks the node to finish the capture. A second signal exits at once.
fn stop_on_signal(stream: &UnixStream) -> Result<()> {
    let mut signals = Signals::new([Signal::Int, Signal::Term]).context("cannot handle signals")?;
    let stream = stream.try_clone().context("cannot share a socket")?;
    stream.set_read_timeout(Some(TIMEOUT)).context("cannot wait for the node")?;
    std::thread::spawn(move || {
        async_io::block_on(signals.next());
        // It fails only if the capture is over anyway.
        let _ = stream.shutdown(Shutdown::Write);
        async_io::block_on(signals.next());
        std::process::exit(130)
    });
    Ok(())
}

fn parse_qp(text: &str) -> Result<u32> {
    let text = text.trim().to_lowercase();
    let number =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16));
    number.ok().filter(|qp| *qp < 1 << 24).ok_or_else(|| {
        Error::new("that is no queue pair").fix("give a number up to 0xffffff, like 17 or 0x11")
    })
}

fn parse_size(text: &str) -> Result<ByteCount> {
    Some(text.parse()?).filter(|size| *size >= MIN_SIZE).ok_or_else(|| {
        Error::new("next to no packet would fit").fix("give 1KB or more, with its unit, like 100MB")
    })
}
