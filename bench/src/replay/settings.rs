//! The flags of `spill-bench replay`. Those that tcpreplay has too are spelt as it spells them.

use super::pace::Pace;
use clap::{Args, value_parser};
use spillway::port::Io;
use spillway::trace::Wrapping;
use spillway::units::parse_duration;
use spillway::wire::{Address, Mac, TunnelKind};
use spillway::{Error, Result};
use std::path::PathBuf;
use std::time::Duration;

const PACE: &str = "Pace (default: as captured)";
const ADDRESSING: &str = "Addressing (default: as captured)";

#[derive(Args)]
pub(crate) struct Settings {
    /// The interface to send on
    #[arg(short, long, alias = "intf1", value_name = "IF")]
    pub iface: String,
    /// pcap or pcapng captures, gzipped or not, sent one after the other
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// How many times to send them; 0 for no end
    #[arg(short, long = "loop", value_name = "N", default_value_t = 1)]
    pub loops: u64,
    /// Stop after this long, in seconds or with a unit; add --loop 0 to fill the time
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    pub duration: Option<Duration>,
    /// Advance each flow's PSNs on every loop, so that no packet repeats, and mend the ICRCs
    #[arg(long)]
    pub renumber: bool,
    /// Fill packets that were captured in part to their wire length, and mend the ICRCs
    #[arg(long)]
    pub pad: bool,
    /// auto, xdp or packet
    #[arg(long, value_name = "KIND", default_value_t)]
    pub io: Io,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Captures are always loaded first
    #[arg(short = 'K', long = "preload-pcap", hide = true)]
    _preload: bool,

    /// As fast as possible
    #[arg(short, long, group = "pace", help_heading = PACE)]
    topspeed: bool,
    /// At this many packets a second
    #[arg(short, long, value_name = "N", group = "pace", value_parser = parse_positive, help_heading = PACE)]
    pps: Option<f64>,
    /// At this many megabits a second
    #[arg(short = 'M', long, value_name = "N", group = "pace", value_parser = parse_positive, help_heading = PACE)]
    mbps: Option<f64>,
    /// At this many times the captured speed
    #[arg(short = 'x', long, value_name = "N", group = "pace", value_parser = parse_positive, help_heading = PACE)]
    multiplier: Option<f64>,

    /// The node's IP address. Its MAC is found by ARP or NDP, and tunnels are sent to it
    #[arg(long, value_name = "ADDR", help_heading = ADDRESSING)]
    pub to: Option<Address>,
    /// The source address of tunnels [default: the interface's]
    #[arg(long, value_name = "ADDR", requires = "to", help_heading = ADDRESSING)]
    pub from: Option<Address>,
    /// The MAC to send to, instead of looking it up
    #[arg(long, value_name = "MAC", help_heading = ADDRESSING)]
    pub dst_mac: Option<Mac>,
    /// Tag every frame with this VLAN
    #[arg(long, value_name = "ID", value_parser = value_parser!(u16).range(0..4095), help_heading = ADDRESSING)]
    pub vlan: Option<u16>,
    /// Wrap frames as a switch would: gre, gretap, erspan1, erspan2, erspan3, vxlan, ipip, or none
    #[arg(long, value_name = "KIND", value_parser = parse_wrapping, help_heading = ADDRESSING)]
    encap: Option<Wrapping>,
    /// The tunnel's GRE key, ERSPAN session or VNI
    #[arg(long, value_name = "N", requires = "encap", default_value_t = 0, help_heading = ADDRESSING)]
    tunnel_id: u32,
}

impl Settings {
    pub(super) fn pace(&self) -> Pace {
        match (self.topspeed, self.pps, self.mbps) {
            (true, ..) => Pace::TopSpeed,
            (_, Some(pps), _) => Pace::Packets(pps),
            (.., Some(mbps)) => Pace::Bits(mbps * 1e6),
            _ => Pace::Captured(self.multiplier.unwrap_or(1.0)),
        }
    }

    pub(super) fn wrapping(&self) -> Result<Wrapping> {
        match self.encap.unwrap_or_default() {
            Wrapping::In(kind, _) if self.to.is_none() => {
                Err(Error::new(format!("a {kind} tunnel needs an address to go to"))
                    .fix("pass the node's with --to"))
            }
            Wrapping::In(kind, _) if self.tunnel_id > kind.max_id() => {
                Err(Error::new(format!("{kind} has no room for the id {}", self.tunnel_id))
                    .fix(format!("pass a --tunnel-id of at most {}", kind.max_id())))
            }
            Wrapping::In(kind, _) => Ok(Wrapping::In(kind, self.tunnel_id)),
            other => Ok(other),
        }
    }
}

fn parse_wrapping(text: &str) -> Result<Wrapping> {
    match text.trim().to_lowercase().as_str() {
        "none" | "plain" => Ok(Wrapping::Plain),
        _ => text.parse::<TunnelKind>().map(|kind| Wrapping::In(kind, 0)),
    }
}

fn parse_positive(text: &str) -> Result<f64> {
    let number = text.trim().replace('_', "").parse().ok();
    (number.filter(|number: &f64| number.is_finite() && *number > 0.0))
        .ok_or_else(|| Error::new("it is not a number above zero").fix("write it like 1000 or 0.5"))
}

fn parse_seconds(text: &str) -> Result<Duration> {
    match parse_duration(text)
        .or_else(|error| parse_duration(&format!("{text}s")).map_err(|_| error))?
    {
        Duration::ZERO => {
            Err(Error::new("nothing could be sent in no time").fix("write it like 10 or 500ms"))
        }
        time => Ok(time),
    }
}
