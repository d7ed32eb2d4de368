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
    ($($key:ident: $type:ty = $default:expr,)*) => {
        /// The settings of one run, after all overrides.
        #[derive(Debug, Clone)]
        pub(crate) struct Settings {
            /// The variant's name.
            pub name: String,
            /// The byte range of each setting that came from the file.
            spans: Vec<(&'static str, Range<usize>)>,
            $(pub $key: $type,)*
        }

        /// `[settings]`, or one `[[variant]]`.
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Overrides {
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
    use_nodes: bool = true,
    nodes_per_switch: Option<usize> = None,
    node_place: Option<Place> = None,
    node_ports: u8 = 1,
    node_cores: Option<u8> = None,
    node_rate: Option<Rate> = None,
    feedback: Feedback = Feedback::Credit,
    window: Option<ByteCount> = NODE.window,
    echo_delay: Span = Span(Duration::from_micros(30)),
    echo_jitter: Span = Span::default(),
    echo_spread: Span = Span::default(),
    interrupt_moderation: Span = Span::default(),
    ping_limit: Option<u32> = None,
    ping_burst: u32 = 5,
    ping_limit_from: Span = Span::default(),
    ping_limit_dscp: Option<u8> = None,
    long_haul_threshold: Span = Span(Duration::from_micros(100)),
    serve_all: bool = false,
    withdraw_after: Span = millis(300),
    credit: Credit = Credit::Pooled,
    credit_timeout: Span = Span(NODE.grant_timeout),
    detour: bool = true,
    node_choice: NodeChoice = NodeChoice::Hash,
    tunnel: TunnelKind = TunnelKind::Gre,
    node_pool: Option<ByteCount> = None,
    max_hold: Span = Span(NODE.max_hold),
    shed: bool = NODE.shed,
    profile: Option<Profile> = None,
    long_haul_weight: Option<u8> = None,
    buffer: Option<ByteCount> = None,
    shared_buffer: Option<ByteCount> = None,
    unlimited_buffer: bool = false,
    deflect_to_neighbours: bool = false,
    trim: bool = false,
    balance: Balance = Balance::Ecmp,
    flowlet_gap: Span = Span(Duration::from_micros(500)),
    plan_interval: Span = millis(5),
    seed: u16 = 0,
    seeds: u16 = 1,
    vary: bool = false,
    long_haul_loss: Probability = Probability(0.0),
    loss_burst: f64 = 1.0,
    failover: Failover = Failover::Off,
    carrier: bool = true,
    heartbeat: Span = millis(10),
    convergence: Span = millis(200),
    pfc: bool = false,
    long_haul_pfc: bool = true,
    pfc_xoff: ByteCount = ByteCount(100_000),
    pfc_headroom: Option<ByteCount> = None,
    pfc_watchdog: Span = millis(200),
    ecn: bool = false,
    long_haul_ecn: bool = true,
    ecn_thresholds: Thresholds = "50KB..200KB".parse().expect("it is a range"),
    node_ecn_thresholds: Option<Thresholds> = None,
    tune_ecn: bool = false,
    tune_period: Span = millis(10),
    switch_cnp: bool = false,
    dcqcn_period: Span = Span(Duration::from_micros(1100)),
    receiver: ReceiverKind = ReceiverKind::GoBackN,
    gap_delay: Span = Span::default(),
    nic_scheduler: NicScheduler = NicScheduler::ByClass,
    ack_timeout: Span = Span(Duration::from_nanos(4096 << 16)),
    early_resend: Option<Span> = None,
    obey_every_nak: bool = false,
    rdma_mtu: RdmaMtu = RdmaMtu(4096),
    ipv6: bool = false,
    time_limit: Span = millis(10_000),
    io: Io = Io::Auto,
    tick: Span = Span(Duration::from_micros(1)),
    node_cost: Span = Span(Duration::from_nanos(110)),
    handover_cost: Span = Span(Duration::from_nanos(250)),
}

impl Settings {
    /// Each setting comes from the first of `layers` that has it, or else from their `profile`.
    pub fn new(layers: &[&Overrides]) -> Self {
        let of_profile = Self::layered(layers).profile.map(Profile::settings).unwrap_or_default();
        Self::layered(&[layers, &[&of_profile]].concat())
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
