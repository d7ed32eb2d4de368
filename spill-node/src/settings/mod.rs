//! What `spill-node run` is told, by its flags and its config file.
//!
//! Each setting is declared once, as a flag. The file's keys, the manual and the reference follow.

mod conflicts;
mod echo;
mod file;
mod machine;
mod parse;
mod sources;
mod serve;
mod steering;
mod telemetry;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use file::keys;
pub(crate) use machine::Cores;
pub(crate) use parse::parse_network;
pub(crate) use sources::{RELOADABLE, ConfigSources, check};
pub(crate) use worker::WorkerConfig;

use crate::protocol::ControlAddress;
use clap::Args;
use echo::EchoFlags;
use machine::MachineFlags;
use parse::{parse_anycast, parse_gateway, parse_max_hold};
use sources::Values;
use reinjector::Feedback;
use serve::ServeFlags;
use spillway::ecn::Thresholds;
use spillway::host::{Host, Interface};
use spillway::pool::Pool;
use spillway::port::{Intake, Io, Options, XdpMode, ZeroCopy};
use spillway::units::{ByteCount, Rate, parse_duration};
use spillway::wire::{Address, Mac, Prefix};
use spillway::{Error, Result};
use std::time::Duration;
use steering::SteeringFlags;
use telemetry::TelemetryFlags;

const TUNING: &str = "Tuning";
const MAX_PORTS: usize = 16;

#[derive(Args)]
pub(crate) struct Settings {
    /// The interface that faces the switch; may be repeated
    ///
    /// Several share the pool, and each has a pacer and counters of its own. They may also be
    /// joined by colons, as in the name of the service spill-node@eth2:eth3.
    #[arg(short, long, value_name = "IF", required = true)]
    iface: Vec<String>,
    /// The memory for packets
    ///
    /// MiB and M are powers of 1,024, and MB of 1,000.
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    pub pool: ByteCount,
    /// The most to reinject on each port, all destinations together [default: the link's speed]
    ///
    /// It counts frame bytes. Write it like 10Gbit, 100G or 400Mbps.
    #[arg(long)]
    pub rate: Option<Rate>,
    /// What sets each destination's pace: echo, bounce, credit, steered or none
    ///
    /// echo, which is recommended, keeps a window of steered traffic under way, and clocks it by
    /// pings. bounce probes each destination, and backs off when its packets come back. credit sends what
    /// the switch grants. steered passes whole flows on in their order. none sends at --rate.
    #[arg(long, value_name = "KIND", default_value_t)]
    pub feedback: Feedback,
    /// How long a packet may be held before it is dropped
    ///
    /// It counts from the packet's first arrival. Keep it below the senders' ACK timeout. A packet
    /// that the kernel has not sent after as long again, and at least 50 ms, counts as dropped too.
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_max_hold)]
    pub max_hold: Duration,
    /// Worker threads [default: one for each of --cores, or else for each RX queue, up to half the cores, and 8 at most]
    ///
    /// On AF_XDP there are never more than RX queues, or than TX queues.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,
    /// auto, xdp or packet. A forced mode fails where auto would fall back
    #[arg(long, value_name = "KIND", default_value_t)]
    pub io: Io,
    /// Send packets to this MAC, not back to the one that deflected them
    ///
    /// With several ports, repeat it as IF=MAC. A dead port's held packets leave by one that has a
    /// gateway.
    #[arg(long, value_name = "MAC", value_parser = parse_gateway, value_delimiter = ',')]
    gateway: Vec<(Option<String>, Mac)>,
    /// Hold this address only while the node is healthy and has room; may be repeated
    ///
    /// It is on a device called spill-any0 or the like, for a routing daemon to announce.
    #[arg(long, value_name = "ADDR", value_parser = parse_anycast, value_delimiter = ',')]
    pub anycast: Vec<Address>,
    /// Mark packets with ECN as their queue grows through this range, like 64KiB..256KiB
    ///
    /// The share that is marked rises from none to all.
    #[arg(long, value_name = "MIN..MAX")]
    pub ecn: Option<Thresholds>,
    /// Take deflected packets and grants only from these networks [default: from anyone on the link]
    ///
    /// The outermost IP header counts: the switch's address for a tunnel or a grant, and the
    /// sender's for a plain packet. It may be repeated, up to 1,024 times.
    #[arg(long, value_name = "CIDR", value_parser = parse_network, value_delimiter = ',')]
    pub allow_from: Vec<Prefix>,
    /// Reinject only toward these networks [default: toward any]
    #[arg(long, value_name = "CIDR", value_parser = parse_network, value_delimiter = ',')]
    pub allow_to: Vec<Prefix>,
    /// Where to listen for status and the other commands [default: /run/spillway/IF.sock]
    ///
    /// A path is for its owner and group. @NAME is an abstract socket, for its owner and root.
    #[arg(long, value_name = "PATH")]
    pub control: Option<ControlAddress>,

    /// Where the XDP program runs: auto, native or generic
    #[arg(long, value_name = "MODE", default_value_t, help_heading = TUNING)]
    pub xdp_mode: XdpMode,
    /// Whether the NIC writes straight into the pool: auto, on or off
    #[arg(long, value_name = "WHEN", default_value_t, help_heading = TUNING)]
    pub zero_copy: ZeroCopy,
    /// Leave the NIC's MAC filter on. Mirrored frames for other MACs then never arrive
    #[arg(long, help_heading = TUNING)]
    pub no_promiscuous: bool,
    /// How long a destination's deflections must have stopped before it is probed
    #[arg(long, value_name = "TIME", default_value = "200us", value_parser = parse_duration, help_heading = TUNING)]
    pub quiet: Duration,
    /// The longest that further deflections can put a probe off
    #[arg(long, value_name = "TIME", default_value = "2ms", value_parser = parse_duration, help_heading = TUNING)]
    pub max_quiet: Duration,
    /// For how long a copy of a sent packet is a bounce, if its TTL is no lower
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration, help_heading = TUNING)]
    pub bounce_window: Duration,
    /// Under credit, how long a switch may be silent before bounces take over
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration, help_heading = TUNING)]
    pub grant_timeout: Duration,
    /// Keep a destination's packets even when its senders are seen to resend them
    #[arg(long, help_heading = TUNING)]
    pub no_shed: bool,
    /// Remember how the number of held packets changes, for the lab's plots
    #[arg(long, hide = true)]
    pub history: bool,
    /// Print the last status as JSON, for the lab
    #[arg(long, hide = true)]
    pub json: bool,
    /// How long to go on reinjecting after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration, help_heading = TUNING)]
    pub drain_timeout: Duration,

    #[command(flatten)]
    pub steering: SteeringFlags,
    #[command(flatten)]
    pub echo: EchoFlags,
    #[command(flatten)]
    pub routes: ServeFlags,
    #[command(flatten)]
    pub machine: MachineFlags,
    #[command(flatten)]
    pub telemetry: TelemetryFlags,

    /// What it was read from.
    #[arg(skip)]
    values: Values,
}

impl Settings {
    /// Finds what could not work on any machine.
    fn check(&self) -> Result<()> {
        let names = Vec::from_iter(self.interfaces());
        if names.is_empty() || names.len() > MAX_PORTS {
            return Err(Error::new(format!("{} interfaces are named", names.len()))
                .fix(format!("name from 1 to {MAX_PORTS}, with --iface or `iface`")));
        }
        if let Some((_, name)) =
            names.iter().enumerate().find(|(i, name)| names[..*i].contains(name))
        {
            return Err(
                Error::new(format!("{name} is named twice")).fix("name each interface once")
            );
        }
        if self.allow_from.len() > Host::MAX_SOURCES {
            return Err(Error::new(format!(
                "--allow-from has more than {} networks",
                Host::MAX_SOURCES
            ))
            .fix("list fewer, shorter prefixes"));
        }
        if self.pool < Pool::MIN_SIZE {
            return Err(Error::new(format!("a pool of {} is too small", self.pool))
                .fix(format!("give {} or more, with its unit, like 256MiB", Pool::MIN_SIZE)));
        }
        self.port_options(&Interface::default()).check()?;
        self.steering.check()?;
        self.echo.check(&self.anycast)?;
        self.routes.check(self.feedback, &self.steering.prefix_rate)?;
        self.refuse_conflicts()?;
        self.machine.check(self.workers)
    }

    /// No interface's name has a colon, and it would be odd for one to have a comma.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.iface
            .iter()
            .flat_map(|it| it.split([':', ',']))
            .map(str::trim)
            .filter(|it| !it.is_empty())
    }

    /// That of the interface in this place: its own, or else the one for all.
    pub fn gateway(&self, port: usize) -> Option<Mac> {
        let of = |name| self.gateway.iter().rev().find(|it| it.0.as_deref() == name).map(|it| it.1);
        of(self.interfaces().nth(port)).or_else(|| of(None))
    }

    /// The names under `--gateway` that are not served. A file may be shared by several nodes.
    pub fn unused_gateways(&self) -> impl Iterator<Item = &str> {
        let names = self.gateway.iter().filter_map(|it| it.0.as_deref());
        names.filter(|name| self.interfaces().all(|own| own != *name))
    }

    /// The number of workers wanted. AF_XDP may have queues for fewer.
    pub fn workers(&self, interface: &Interface) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let default = (interface.rx_queues as usize).min(cores / 2).clamp(1, 8);
        let listed = self.machine.cores.as_ref().map(|cores| cores.0.len());
        self.workers.map(usize::from).or(listed).unwrap_or(default)
    }

    pub fn port_options(&self, interface: &Interface) -> Options {
        let mut options = Options::new(Intake::Deflected, self.pool);
        options.io = self.io;
        options.xdp_mode = self.xdp_mode;
        options.zero_copy = self.zero_copy;
        options.packet_sockets = self.workers(interface);
        options.sending_queues = self.workers(interface);
        options.promiscuous = !self.no_promiscuous;
        options.allow_from.clone_from(&self.allow_from);
        self.machine.apply(interface, &mut options);
        options
    }
}
