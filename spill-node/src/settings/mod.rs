//! The settings of `spill-node run`, which come from its flags and its config file.
//!
//! Each setting is declared once, as a flag. The config file's keys, the man pages and
//! `docs/reference.md` are generated from the flags.

mod conflicts;
mod echo;
mod file;
mod links;
mod machine;
mod migration;
mod parse;
pub(crate) mod pool;
mod serve;
mod sources;
mod steering;
mod telemetry;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use file::keys;
pub(crate) use machine::Cores;
pub(crate) use migration::removed_flag;
pub(crate) use parse::parse_network;
pub(crate) use sources::{ConfigSources, RELOADABLE, check};
pub(crate) use worker::WorkerConfig;

use crate::protocol::ControlAddress;
use clap::Args;
use echo::EchoFlags;
use machine::MachineFlags;
use parse::{parse_anycast, parse_gateway, parse_max_hold};
use pool::default_pool;
use reinjector::Feedback;
use serve::ServeFlags;
use sources::Values;
use spillway::ecn::Thresholds;
use spillway::host::{Host, Interface};
use spillway::pool::Pool;
use spillway::port::dpdk::{DeviceArguments, DpdkDevice};
use spillway::port::{Intake, Io, Options, XdpMode, ZeroCopy};
use spillway::units::{ByteCount, Rate, parse_duration};
use spillway::wire::{Address, Mac, Prefix};
use spillway::{Error, Result};
use std::time::Duration;
use steering::SteeringFlags;
use telemetry::TelemetryFlags;

/// The speed to assume until the driver reports one. Most drivers report none without a carrier,
/// and virtio may never report one.
pub(crate) const ASSUMED_SPEED: Rate = Rate::from_mbps(10_000);
const TUNING: &str = "Tuning";
const MAX_PORTS: usize = reinjector::Config::MAX_PORTS;

#[derive(Args)]
pub(crate) struct Settings {
    /// The interface that faces the switch; may be repeated
    ///
    /// Several interfaces share one pool, and each has its own pacer and counters. Their names may
    /// also be joined by colons, as in the name of the service spill-node@eth2:eth3.
    #[arg(short, long, value_name = "IF", required = true)]
    iface: Vec<String>,
    /// Only watch a mirror of the long-haul traffic, and send none of it on
    ///
    /// The mirror may be plain or in a tunnel. `spill-node report` then says whether nodes would
    /// help here.
    #[arg(long)]
    pub observe: bool,
    /// The size of the pool, which is the memory that holds packets [default: what the links bring
    /// in about 50 ms; at least 256MiB, and at most a quarter of the free memory]
    ///
    /// MiB and M mean 1,048,576 bytes, and MB means 1,000,000 bytes.
    #[arg(long, value_name = "SIZE")]
    pub pool: Option<ByteCount>,
    /// The highest rate at which each port sends, to all destinations together [default: the link's
    /// speed]
    ///
    /// The rate counts the bytes of Ethernet frames. Write it like 10Gbit, 100G or 400Mbps.
    #[arg(long)]
    pub rate: Option<Rate>,
    /// The mode, which decides how fast the node sends to each destination: auto, echo, bounce,
    /// credit or none
    ///
    /// With auto, a packet that is sent to the node's MAC without a tunnel counts as routed, and any
    /// other as deflected. Routed packets get a window: the node pings each receiver behind its data,
    /// and the replies tell it when to send more. Deflected packets get credit if their switch
    /// grants it, and otherwise the node backs off when they are deflected again. With echo, bounce
    /// or credit, every packet is treated in that one way. With none, the node sends at --rate.
    #[arg(long, value_name = "KIND", default_value_t)]
    pub feedback: Feedback,
    /// How long the node may hold a packet. It then sends a routed packet, and drops a deflected one
    ///
    /// The time counts from the packet's first arrival. Keep it below the senders' ACK timeout. A
    /// routed packet is dropped only if the port cannot send. The same limit, but at least 50 ms,
    /// applies once the packet has been handed to the kernel: if the kernel has not sent it by then,
    /// it counts as dropped with the reason send_timeout.
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_max_hold)]
    pub max_hold: Duration,
    /// The number of worker threads [default: one for each of --cores; otherwise one for each RX
    /// queue, or under DPDK enough for the links; at most half the cores, and at most 8]
    ///
    /// On AF_XDP each worker needs an RX queue and a TX queue, so there are never more workers than
    /// queues of either kind.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,
    /// How to receive and send: xdp (AF_XDP), dpdk, packet (packet sockets) or auto
    ///
    /// auto is DPDK if --dpdk-device is given, and otherwise AF_XDP, or packet sockets where that is
    /// not available. With xdp, the node fails to start instead. dpdk needs a build with DPDK, and
    /// finds an mlx5 NIC by its interface.
    #[arg(long, value_name = "KIND", default_value_t)]
    io: Io,
    /// A device for DPDK to drive alone, like 0000:3b:00.0 or net_memif0,role=server; one for each
    /// --iface
    ///
    /// --iface then names a tap, through which the server gets its own traffic, such as ARP and BGP.
    /// The node makes the tap unless it exists. The driver's options follow the device, after commas.
    #[arg(long, value_name = "DEVARGS")]
    pub dpdk_device: Vec<DeviceArguments>,
    /// Send packets to this MAC address, instead of back to the MAC address that they came from
    ///
    /// With several ports, repeat the flag as IF=MAC.
    #[arg(long, value_name = "MAC", value_parser = parse_gateway, value_delimiter = ',')]
    gateway: Vec<(Option<String>, Mac)>,
    /// An address that the node has only while it is healthy and its pool has room; may be repeated
    ///
    /// The node puts the address on a device such as spill-any0, from which a routing daemon can
    /// announce it. Switches then deflect to that address.
    #[arg(long, value_name = "ADDR", value_parser = parse_anycast, value_delimiter = ',')]
    pub anycast: Vec<Address>,
    /// Mark packets with ECN when the length of their queue in the node is in or above this range,
    /// like 64KiB..256KiB
    ///
    /// The share of packets that are marked rises from none at MIN to all at MAX.
    #[arg(long, value_name = "MIN..MAX")]
    pub ecn: Option<Thresholds>,
    /// Accept tunnels and grants from these networks too, besides the interfaces' own subnets
    ///
    /// The node checks the source in the outermost IP header, which is the switch's address. A packet
    /// without a tunnel is taken whatever its source, and so is everything with --observe. The flag
    /// may be repeated, up to 1,024 times.
    #[arg(long, value_name = "CIDR", value_parser = parse_network, value_delimiter = ',')]
    pub allow_from: Vec<Prefix>,
    /// Send packets only to these destination networks, and drop the rest [default: to any network]
    #[arg(long, value_name = "CIDR", value_parser = parse_network, value_delimiter = ',')]
    pub allow_to: Vec<Prefix>,
    /// The control socket, which status and the other commands connect to [default:
    /// /run/spillway/IF.sock]
    ///
    /// A socket at a path can be used by its owner and its group. @NAME is an abstract socket,
    /// which can be used by its owner and by root.
    #[arg(long, value_name = "PATH")]
    pub control: Option<ControlAddress>,

    /// Where the XDP program runs: native (in the driver), generic (in the network stack, which is
    /// slower) or auto
    #[arg(long, value_name = "MODE", default_value_t, help_heading = TUNING)]
    pub xdp_mode: XdpMode,
    /// Whether the NIC writes straight into the pool: auto, on or off
    #[arg(long, value_name = "WHEN", default_value_t, help_heading = TUNING)]
    pub zero_copy: ZeroCopy,
    /// Do not put the NIC into promiscuous mode. Mirrored frames that are addressed to other MACs
    /// then never arrive
    #[arg(long, help_heading = TUNING)]
    pub no_promiscuous: bool,
    /// Under bounce control, how long no packet for a destination must have been deflected before the
    /// node tries sending to it
    #[arg(long, value_name = "TIME", default_value = "200us", value_parser = parse_duration, help_heading = TUNING)]
    pub quiet: Duration,
    /// Under bounce control, the longest that continuing deflections can extend the wait of --quiet
    #[arg(long, value_name = "TIME", default_value = "2ms", value_parser = parse_duration, help_heading = TUNING)]
    pub max_quiet: Duration,
    /// For how long after a packet was sent an arriving copy counts as a bounce, even if its TTL is
    /// no lower
    ///
    /// A bounce is a reinjected packet that the switch has deflected again.
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration, help_heading = TUNING)]
    pub bounce_window: Duration,
    /// How long a switch may send no grant before its queues fall back to bounce control
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration, help_heading = TUNING)]
    pub grant_timeout: Duration,
    /// Do not shed: keep a destination's held packets even when its senders are seen to resend them
    #[arg(long, help_heading = TUNING)]
    pub no_shed: bool,
    /// Record the number of held packets over time, for the lab's plots
    #[arg(long, hide = true)]
    pub history: bool,
    /// Print the last status as JSON, for the lab
    #[arg(long, hide = true)]
    pub json: bool,
    /// How long the node goes on sending its held packets after SIGTERM. Routed packets that are still
    /// held then leave without waiting for their window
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

    /// The text that each setting was parsed from. A reload compares it with the new text.
    #[arg(skip)]
    values: Values,
    /// What the migration changed in the config file.
    #[arg(skip)]
    pub notes: Vec<Error>,
}

/// Splitting at colons and commas is safe, since a name cannot contain a colon, and is unlikely to
/// contain a comma.
fn interface_names(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|it| it.split([':', ','])).map(str::trim).filter(|it| !it.is_empty())
}

impl Settings {
    /// Rejects settings that could not work on any machine.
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
        if self.pool() < Pool::MIN_SIZE {
            return Err(Error::new(format!("a pool of {} is too small", self.pool()))
                .fix(format!("give {} or more, with its unit, like 256MiB", Pool::MIN_SIZE)));
        }
        self.io.with_devices(!self.dpdk_device.is_empty())?;
        DpdkDevice::check_pairs(names.len(), &self.dpdk_device)?;
        self.port_options(&Interface::default()).check()?;
        self.steering.check()?;
        self.echo.check(&self.anycast)?;
        self.routes.check(self.feedback)?;
        self.refuse_conflicts()?;
        self.machine.check(self.workers)
    }

    /// Settles the pool's size for a node on `interfaces`, unless the size was given.
    pub fn size_pool(&mut self, interfaces: &[Interface], free_memory: Option<ByteCount>) {
        let links = interfaces.iter().map(|it| it.speed.unwrap_or(ASSUMED_SPEED).bps()).sum();
        // An observing node holds nothing, and needs only its receive rings.
        let links = if self.observe { 0 } else { links };
        self.pool.get_or_insert(default_pool(Rate::from_bps(links), free_memory));
    }

    /// The pool's size. Before [`Self::size_pool`], the default is that for one link of unknown speed.
    pub fn pool(&self) -> ByteCount {
        self.pool.unwrap_or_else(|| default_pool(ASSUMED_SPEED, None))
    }

    /// Whether the settings show that a switch will route packets to the node. A node with the
    /// default mode may only ever get deflected ones, and then needs no advice about routing.
    pub fn expects_routed(&self) -> bool {
        let is_set_up = !self.routes.serve.is_empty() || self.echo.first_set().is_some();
        !self.observe && (self.feedback == Feedback::Echo || self.feedback.routes() && is_set_up)
    }

    /// The interfaces' names.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        interface_names(&self.iface)
    }

    /// The gateway of the interface with index `port`: the one given as `IF=MAC`, or else the one
    /// given without a name.
    pub fn gateway(&self, port: usize) -> Option<Mac> {
        let of = |name| self.gateway.iter().rev().find(|it| it.0.as_deref() == name).map(|it| it.1);
        of(self.interfaces().nth(port)).or_else(|| of(None))
    }

    /// The interfaces that `--gateway` names but this node does not serve. They are no error,
    /// because several nodes may share a config file.
    pub fn unused_gateways(&self) -> impl Iterator<Item = &str> {
        let names = self.gateway.iter().filter_map(|it| it.0.as_deref());
        names.filter(|name| self.interfaces().all(|own| own != *name))
    }

    /// The number of workers that the settings ask for. On AF_XDP there may be queues for fewer.
    pub fn workers(&self, interface: &Interface) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let default = (interface.rx_queues as usize).min(cores / 2).clamp(1, 8);
        self.workers_given().unwrap_or(default)
    }

    fn workers_given(&self) -> Option<usize> {
        let listed = self.machine.cores.as_ref().map(|cores| cores.0.len());
        self.workers.map(usize::from).or(listed)
    }

    pub fn io(&self) -> Io {
        self.io.with_devices(!self.dpdk_device.is_empty()).unwrap_or(self.io)
    }

    pub fn port_options(&self, interface: &Interface) -> Options {
        let mut options = Options::new(Intake::Deflected, self.pool());
        options.io = self.io();
        options.dpdk_queues = self.workers_given();
        options.xdp_mode = self.xdp_mode;
        options.zero_copy = self.zero_copy;
        options.packet_sockets = self.workers(interface);
        options.sending_queues = self.workers(interface);
        options.promiscuous = !self.no_promiscuous;
        options.allow_from = match self.observe {
            true => [[0; 4].into(), Address::default()].map(|any| Prefix::new(any, 0)).into(),
            false => self.allow_from.clone(),
        };
        self.machine.apply(interface, &mut options);
        options
    }
}
