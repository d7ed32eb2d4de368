//! Defines a scenario's settings and their defaults. A variant overrides `[settings]`, and the
//! command line overrides both.

use super::link::Probability;
use super::nodes::Place;
use super::qos::Profile;
use clap::ValueEnum;
use forwarder::config::{Balance, Credit, NodeChoice};
use serde::Deserialize;
use spillway::document::{Spanned, unplaced};
use spillway::ecn::Thresholds;
use spillway::port::Io;
use spillway::units::{ByteCount, Rate, Span};
use spillway::wire::{Roce, TunnelKind};
use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

/// The daemon's defaults, which are the lab's too.
static NODE: LazyLock<reinjector::Config> = LazyLock::new(Default::default);

/// What the switches do for their nodes. A node runs `--feedback auto` and follows its switch, unless
/// this is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Feedback {
    /// The switch steers traffic through the node, which paces itself by pinging the receivers
    #[serde(alias = "auto")]
    #[value(alias = "auto")]
    Echo,
    /// The switch grants the node room in its queue, and detours a flow to keep it in order
    Credit,
    /// The switch only deflects, and the node slows down when its packets are deflected again
    Bounce,
    /// The switch only deflects, and the node sends at its link's rate even if packets bounce
    None,
}

impl From<Feedback> for reinjector::Feedback {
    fn from(feedback: Feedback) -> Self {
        match feedback {
            Feedback::Echo | Feedback::Credit | Feedback::Bounce => Self::Auto,
            Feedback::None => Self::None,
        }
    }
}

impl fmt::Display for Feedback {
    /// As a scenario has it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ReceiverKind {
    /// Discards every packet that arrives after a gap, until the gap is filled
    GoBackN,
    /// Accepts packets in any order, and asks for those that are missing
    #[serde(alias = "out-of-order")]
    #[value(alias = "out-of-order")]
    SelectiveRepeat,
    /// Accepts packets in any order, and asks for nothing, so that only a timeout repairs a loss
    TimeoutOnly,
}

/// How a host's NIC shares its link among queue pairs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NicScheduler {
    /// By the classes' priorities and weights, as the switches do.
    ByClass,
    /// In turn, whatever their classes.
    RoundRobin,
}

/// What switches do about a dead link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Failover {
    Off,
    Fast,
    /// Reroutes as `Fast` does, but only after a routing protocol's convergence time.
    Routing,
}

macro_rules! settings {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)*) => {
        /// The settings of one run, after all overrides.
        #[derive(Debug, Clone)]
        pub(crate) struct Settings {
            /// The variant's name.
            pub name: String,
            /// The byte range of each setting that came from the file.
            spans: Vec<(&'static str, Range<usize>)>,
            $($(#[$doc])* pub $key: $type,)*
        }

        /// `[settings]`, or one `[[variant]]`.
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Overrides {
            /// The name of a variant.
            pub name: Option<Spanned<String>>,
            $(pub $key: Option<Spanned<$type>>,)*
        }

        impl Settings {
            /// Each setting comes from the first of `layers` that has it.
            fn layered(layers: &[&Overrides]) -> Self {
                let name = layers.iter().find_map(|layer| layer.name.as_ref());
                Self {
                    name: name.map_or("default", |name| name.get_ref()).into(),
                    spans: [$((stringify!($key), layers.iter().find_map(|layer| Some(layer.$key.as_ref()?.span())))),*]
                        .into_iter()
                        .filter_map(|(key, span)| Some((key, span?)))
                        .collect(),
                    $($key: layers.iter().find_map(|layer| Some(Clone::clone(layer.$key.as_ref()?.get_ref()))).unwrap_or($default),)*
                }
            }
        }
    };
}

settings! {
    /// False leaves the nodes out, so that switches drop.
    use_nodes: bool = true,
    /// The nodes at each switch that has any, up to 100 [default: as in the file]
    nodes_per_switch: Option<usize> = None,
    /// The switches that get nodes: `leaves`, `spines`, `borders`, or a list of names [default: as
    /// in the file]
    node_place: Option<Place> = None,
    /// The ports of each node, up to 16. It runs one daemon on each.
    node_ports: u8 = 1,
    /// The cores of each node, up to 64 [default: one for each port]
    node_cores: Option<u8> = None,
    /// The rate of each port of a node [default: as in the file]
    node_rate: Option<Rate> = None,
    /// What the switches do for their nodes, which decides the mode.
    feedback: Feedback = Feedback::Credit,
    /// Each node's `--window` [default: no limit]
    window: Option<ByteCount> = NODE.window,
    /// How long a host takes to answer a ping.
    echo_delay: Span = Span(Duration::from_micros(30)),
    /// A host adds a random part of this, which it draws for each ping.
    echo_jitter: Span = Span::default(),
    /// Each host is slower by a random part of this, which it draws once.
    echo_spread: Span = Span::default(),
    /// The longest that a NIC puts an interrupt off, up to `256us`. Under a stream of pings the
    /// wait climbs through Linux's steps of 1, 8, 64, 128 and 256 µs, one for each 64 interrupts.
    /// Each idle millisecond takes it one step back.
    interrupt_moderation: Span = Span::default(),
    /// The most pings that a host answers in a second [default: no limit]
    ping_limit: Option<u32> = None,
    /// The most that it then answers at once.
    ping_burst: u32 = 5,
    /// The time from which that limit applies.
    ping_limit_from: Span = Span::default(),
    /// The DSCP to which it applies [default: all]
    ping_limit_dscp: Option<u8> = None,
    /// The least `delay` that makes a link long-haul.
    long_haul_threshold: Span = Span(Duration::from_micros(100)),
    /// True steers every receiver, even those that the nodes cannot carry.
    serve_all: bool = false,
    /// In a simulation, how long a node must stall before it loses its routes.
    withdraw_after: Span = millis(300),
    /// Whether a switch grants credit to each node for all its flows, or to each flow.
    credit: Credit = Credit::Pooled,
    /// How long a switch and a node wait for each other. The switch sends ten heartbeats in this
    /// time [default: the node's `--grant-timeout`]
    credit_timeout: Span = Span(NODE.grant_timeout),
    /// Whether the rest of a flow follows its deflected packet through the node.
    detour: bool = true,
    /// How a switch picks the node for a deflected flow.
    node_choice: NodeChoice = NodeChoice::Hash,
    /// The tunnel from a switch to its nodes.
    tunnel: TunnelKind = TunnelKind::Gre,
    /// Each node's `--pool` [default: 50 ms of its link, and at least 256 MiB]
    node_pool: Option<ByteCount> = None,
    /// Each node's `--max-hold` [default: the node's]
    max_hold: Span = Span(NODE.max_hold),
    /// False gives the nodes `--no-shed` [default: true]
    shed: bool = NODE.shed,
    /// A vendor's published defaults for classes, PFC and ECN.
    profile: Option<Profile> = None,
    /// The weight of the long-haul classes, from 1 to 99. The local classes get the rest of 100.
    long_haul_weight: Option<u8> = None,
    /// The buffer of each switch port [default: `shared_buffer`, or else `1MiB`]
    buffer: Option<ByteCount> = None,
    /// The buffer of each switch, for all its ports together [default: no limit]
    shared_buffer: Option<ByteCount> = None,
    /// True lifts every limit on the switches' buffers.
    unlimited_buffer: bool = false,
    /// Whether a switch that has no nodes deflects to neighbouring switches.
    deflect_to_neighbours: bool = false,
    /// Whether switches return the headers of what they drop to the senders.
    trim: bool = false,
    /// How a switch chooses among equal paths.
    balance: Balance = Balance::Ecmp,
    /// Under `flowlet`, the pause after which a flow may change its path.
    flowlet_gap: Span = Span(Duration::from_micros(500)),
    /// Under `planned`, how often the controller asks the switches for their flows.
    plan_interval: Span = millis(5),
    /// The first seed. A seed keys the hashes of switches and NICs, and all random draws.
    seed: u16 = 0,
    /// How many seeds there are, up to 100. The repeats of a run take them in turn.
    seeds: u16 = 1,
    /// Whether each seed but 0 lowers each sender's rate by up to 2%, and delays its start by up to
    /// 2% of the longest link's round trip.
    vary: bool = false,
    /// In a simulation, the share of packets that each long-haul link loses at random.
    long_haul_loss: Probability = Probability(0.0),
    /// The mean number of packets that one such loss takes in a row.
    loss_burst: f64 = 1.0,
    /// What switches do about a dead link: nothing with `off`, route around it at once with `fast`,
    /// or after `convergence` with `routing`.
    failover: Failover = Failover::Off,
    /// Whether a switch notices a lost carrier. With false, it notices only missing heartbeats.
    carrier: bool = true,
    /// How often switches send each other heartbeats. It must be at least half the time of a full
    /// frame on the slowest link between two switches.
    heartbeat: Span = millis(10),
    /// The time that a routing protocol would take.
    convergence: Span = millis(200),
    /// Whether switches pause the senders of `lossless` classes, which then use none of `buffer` or
    /// `shared_buffer`.
    pfc: bool = false,
    /// False turns PFC off on the long-haul links, so that only the sites are lossless.
    long_haul_pfc: bool = true,
    /// The bytes from one port and priority at which a switch pauses it.
    pfc_xoff: ByteCount = ByteCount(100_000),
    /// The most headroom that a port gets [default: what its link needs]
    pfc_headroom: Option<ByteCount> = None,
    /// How long a queue may be paused before the switch empties it.
    pfc_watchdog: Span = millis(200),
    /// Whether switches and nodes mark packets with ECN, and hosts run DCQCN.
    ecn: bool = false,
    /// False turns ECN marking off on the long-haul links.
    long_haul_ecn: bool = true,
    /// The queue lengths over which the share of packets that a switch marks rises from none to
    /// all.
    ecn_thresholds: Thresholds = "50KB..200KB".parse().expect("it is a range"),
    /// The same for a node's backlog [default: `ecn_thresholds`; in echo mode, a quarter to a half
    /// of `node_pool`]
    node_ecn_thresholds: Option<Thresholds> = None,
    /// Whether each switch queue tunes its own thresholds.
    tune_ecn: bool = false,
    /// How often it does.
    tune_period: Span = millis(10),
    /// Whether switches send CNPs themselves, instead of marking.
    switch_cnp: bool = false,
    /// The period of the hosts' DCQCN timers.
    dcqcn_period: Span = Span(Duration::from_micros(1100)),
    /// What a receiver does when a packet is missing.
    receiver: ReceiverKind = ReceiverKind::GoBackN,
    /// How long a `selective-repeat` receiver waits before it asks for a missing packet.
    gap_delay: Span = Span::default(),
    /// How a host's NIC shares its link among queue pairs.
    nic_scheduler: NicScheduler = NicScheduler::ByClass,
    /// How long a sender waits for an ACK before it resends [default: 268 ms, which is 4.096 µs ×
    /// 2¹⁶]
    ack_timeout: Span = Span(Duration::from_nanos(4096 << 16)),
    /// A shorter timer for resending, as ConnectX has one of 12 to 72 ms. A sender still gives up
    /// only after eight times `ack_timeout`.
    early_resend: Option<Span> = None,
    /// True makes a sender go back for every NAK, even before its last resends are acknowledged.
    obey_every_nak: bool = false,
    /// The payload of a full packet, in bytes.
    rdma_mtu: RdmaMtu = RdmaMtu(4096),
    /// Whether flows and tunnels use IPv6.
    ipv6: bool = false,
    /// When flows that have not finished are stopped, up to `10min`.
    time_limit: Span = millis(10_000),
    /// The sockets of real switches and nodes: `auto`, `xdp` or `packet`.
    io: Io = Io::Auto,
    /// In a simulation, the step of the clock.
    tick: Span = Span(Duration::from_micros(1)),
    /// A node's CPU time for each packet. On real interfaces too, it sets the capacity that the lab
    /// plans with.
    node_cost: Span = Span(Duration::from_nanos(110)),
    /// The further CPU time for a deflected packet that one worker hands to another.
    handover_cost: Span = Span(Duration::from_nanos(250)),
}

impl Settings {
    /// Each setting comes from the first of `layers` that has it, or else from their `profile`.
    pub fn new(layers: &[&Overrides]) -> Self {
        let of_profile = Self::layered(layers).profile.map(Profile::settings).unwrap_or_default();
        Self::layered(&[layers, &[&of_profile]].concat())
    }

    /// The length of a full data packet's frame.
    pub fn frame_len(&self) -> usize {
        self.rdma_mtu.0 + if self.ipv6 { 78 } else { 58 }
    }

    /// The workers of each port of a node. A node runs one daemon on each port.
    pub fn workers(&self) -> usize {
        self.node_cores.map_or(1, |cores| cores / self.node_ports).into()
    }

    /// The pool of each port of a node, if the scenario sets one.
    pub fn port_pool(&self) -> Option<ByteCount> {
        self.node_pool.map(|pool| ByteCount(pool.0 / u64::from(self.node_ports)))
    }

    /// Whether switches route whole classes through their nodes, instead of deflecting.
    pub fn steers(&self) -> bool {
        self.feedback == Feedback::Echo
    }

    /// A node's ECN thresholds, or `None` if ECN is off. In echo mode they default to a quarter
    /// and a half of its `pool`. There a backlog drains only as fast as the window allows, so with a
    /// switch's thresholds the node would go on marking long after a burst.
    pub fn node_ecn(&self, pool: ByteCount) -> Option<Thresholds> {
        let default = match (self.feedback, pool.0) {
            (Feedback::Echo, pool) => {
                format!("{}..{}", pool / 4, pool / 2).parse().expect("it is a range")
            }
            _ => self.ecn_thresholds,
        };
        self.ecn.then(|| self.node_ecn_thresholds.unwrap_or(default))
    }

    /// The byte range of the setting `key`, if it came from the file.
    pub fn span_of(&self, key: &str) -> Option<Range<usize>> {
        self.spans.iter().find(|(known, _)| *known == key).map(|(_, span)| span.clone())
    }

    /// The buffer size of a port whose link does not set one.
    pub fn port_buffer(&self) -> ByteCount {
        self.buffer.or(self.shared_buffer).unwrap_or(ByteCount(1 << 20))
    }

    /// How long a sender waits for an ACK before it resends.
    pub fn resend_after(&self) -> Duration {
        self.early_resend.map_or(self.ack_timeout.0, |early| early.0.min(self.ack_timeout.0))
    }
}

const fn millis(count: u64) -> Span {
    Span(Duration::from_millis(count))
}

/// The payload of a full packet, in bytes.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub(crate) struct RdmaMtu(pub usize);

impl TryFrom<usize> for RdmaMtu {
    type Error = spillway::Error;

    fn try_from(bytes: usize) -> spillway::Result<Self> {
        match bytes {
            _ if Roce::MTUS.contains(&bytes) => Ok(Self(bytes)),
            _ => Err(spillway::Error::new(format!("RDMA has no MTU of {bytes}"))
                .fix("use 256, 512, 1024, 2048 or 4096")),
        }
    }
}

/// An override that comes from a flag, and so has no place in the file.
pub(crate) fn flag<T>(value: Option<T>) -> Option<Spanned<T>> {
    value.map(unplaced)
}
