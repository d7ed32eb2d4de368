//! Defines the flags of `spill-bench replay`. Flags that tcpreplay also has use its spelling.

use crate::pace::{Pace, Schedule};
use crate::parse;
use crate::ports::IoFlags;
use crate::target::Target;
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

const PACE: &str = "Pace (default: as captured)";

#[derive(Args)]
pub(crate) struct Settings {
    /// The interface to send on
    #[arg(short, long, alias = "intf1", value_name = "IF")]
    pub iface: String,
    /// pcap or pcapng captures, compressed or not, sent one after the other
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// How many times to send them; 0 for no end
    #[arg(short, long = "loop", value_name = "N", default_value_t = 1)]
    pub loops: u64,
    /// Stop after this long, in seconds or with a unit; add --loop 0 to fill the time
    #[arg(long, value_name = "TIME", value_parser = parse::seconds)]
    pub duration: Option<Duration>,
    /// Advance each flow's PSNs on every loop, so that no packet repeats, and recalculate the ICRCs
    #[arg(long)]
    pub renumber: bool,
    /// Pad packets that the capture or a switch cut short to their full length, and recalculate the
    /// ICRCs
    #[arg(long)]
    pub pad: bool,
    /// Read the captures while sending. Captures that are too large to load are always read this
    /// way
    #[arg(long)]
    pub stream: bool,
    #[command(flatten)]
    pub io: IoFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Accepted for compatibility with tcpreplay. Captures are preloaded by default
    #[arg(short = 'K', long = "preload-pcap", hide = true)]
    _preload: bool,

    /// Send as fast as possible
    #[arg(short, long, group = "pace", help_heading = PACE)]
    topspeed: bool,
    /// Send this many packets a second
    #[arg(short, long, value_name = "N", group = "pace", value_parser = parse::positive, help_heading = PACE)]
    pps: Option<f64>,
    /// Send this many megabits a second
    #[arg(short = 'M', long, value_name = "N", group = "pace", value_parser = parse::positive, help_heading = PACE)]
    mbps: Option<f64>,
    /// Send at this many times the captured speed
    #[arg(short = 'x', long, value_name = "N", group = "pace", value_parser = parse::positive, help_heading = PACE)]
    multiplier: Option<f64>,
    /// Wait no longer than this between two packets, in milliseconds or with a unit; 0 for no limit
    #[arg(long, value_name = "MS", value_parser = parse::milliseconds, help_heading = PACE)]
    maxsleep: Option<Duration>,

    #[command(flatten)]
    pub target: Target,
}

impl Settings {
    pub(super) fn schedule(&self) -> Schedule {
        Schedule::new(self.pace(), self.maxsleep.filter(|it| !it.is_zero()))
    }

    pub(super) fn pace(&self) -> Pace {
        match (self.topspeed, self.pps, self.mbps) {
            (true, ..) => Pace::TopSpeed,
            (_, Some(pps), _) => Pace::Packets(pps),
            (.., Some(mbps)) => Pace::Bits(mbps * 1e6),
            _ => Pace::Captured(self.multiplier.unwrap_or(1.0)),
        }
    }
}
