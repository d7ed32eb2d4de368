//! An engine's settings. The daemon makes them from its flags, and the simulator from a scenario.

use spillway::ecn::Thresholds;
pub use spillway::host::is_routable;
use spillway::units::{ByteCount, Rate};
use spillway::wire::{Address, Mac, Prefix, PrefixMap};
use spillway::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, str::FromStr, time::Duration};

/// The mode: which signal sets the rate at which a queue drains. PFC pauses and CNPs slow a queue in
/// every mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Feedback {
    /// A packet that comes to the node's MAC with no tunnel is routed, and is treated as in echo mode.
    /// Any other is deflected. It is treated as in credit mode once its switch has sent a grant, and
    /// until then as in bounce mode.
    #[default]
    Auto,
    /// Every packet counts as routed. The node sends pings (markers) behind its data, and each reply
    /// makes room in a window of bytes under way.
    Echo,
    /// Every packet counts as deflected, and a queue slows when the switch deflects its packets again.
    Bounce,
    /// A queue sends what the switch grants. If grants stop, it acts as in bounce mode.
    Credit,
    /// A queue drains at the link's rate.
    None,
}

impl Feedback {
    /// Whether a node in this mode takes routed packets, and so pings their hosts.
    pub fn routes(self) -> bool {
        matches!(self, Self::Auto | Self::Echo)
    }

    /// Whether it obeys grants.
    pub fn takes_credit(self) -> bool {
        matches!(self, Self::Auto | Self::Credit)
    }
}

impl FromStr for Feedback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "bounce" => Ok(Self::Bounce),
            "credit" => Ok(Self::Credit),
            "echo" => Ok(Self::Echo),
            "none" => Ok(Self::None),
            "steered" => Err(Error::new("there is no steered mode")
                .fix("use auto or echo, which need the same steering and no mirror")),
            _ => Err(Error::new(format!("{text:?} is not a kind of feedback"))
                .fix("use auto, echo, bounce, credit or none")),
        }
    }
}

impl fmt::Display for Feedback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Bounce => "bounce",
            Self::Credit => "credit",
            Self::Echo => "echo",
            Self::None => "none",
        })
    }
}

/// The settings that all the engines of a node share. The default is that of `spill-node run`.
#[derive(Debug, Clone)]
pub struct Config {
    /// The mode, which decides how queues learn their rate.
    pub feedback: Feedback,
    /// The longest that a packet waits. A routed packet is then sent, and a deflected one is dropped.
    pub max_hold: Duration,
    /// Whether routed packets leave without waiting for their window, because the node is about to stop.
    pub is_releasing: bool,
    /// How long deflections for a destination must have stopped before its queue sends one packet,
    /// the probe, to see whether it bounces.
    pub quiet: Duration,
    /// The longest that further deflections can put that probe off.
    pub max_quiet: Duration,
    /// For how long after a packet was sent a copy with the same TTL counts as a bounce. A copy
    /// with a lower TTL counts for as long as `max_hold`.
    pub bounce_window: Duration,
    /// How long a switch may send no grant before its queues fall back to bounce mode.
    pub grant_timeout: Duration,
    /// The most traffic that one shard can carry. It limits the spare capacity that credit reports
    /// announce. With `None`, only the link's rate does.
    pub shard_rate: Option<Rate>,
    /// Whether to shed (drop) a destination's deflected packets once its senders resend them.
    pub shed: bool,
    /// The lengths of a queue between which it marks packets with ECN.
    pub ecn: Option<Thresholds>,
    /// The highest rate toward each of some networks.
    pub prefix_rates: Arc<PrefixRates>,
    /// An upper limit on the window of each host, traffic class and VLAN, in frame bytes. The shards that
    /// carry the host's packets share it equally.
    pub window: Option<ByteCount>,
    /// The limit for each host in these networks, in place of `window`.
    pub prefix_windows: Arc<PrefixMap<ByteCount>>,
    /// The addresses that markers come from, in preference to the interface's own.
    pub marker_sources: MarkerSources,
    /// Pairs of DSCPs: one that a packet arrives with, and the one that it then leaves with.
    pub remarks: Vec<(u8, u8)>,
    /// For each port, the MAC to send to. A port without one sends each packet back to the
    /// neighbour that it came from.
    pub gateways: Vec<Option<Mac>>,
    /// The networks that packets may be sent toward. `None` allows every destination.
    pub allow_to: Option<Arc<PrefixMap<()>>>,
    /// How many queues a shard can have at once.
    pub max_queues: usize,
    /// How many ended episodes a shard remembers. With 0, no episode is recorded.
    pub episodes: usize,
    /// How long a queue must stay empty for its episode to end.
    pub episode_gap: Duration,
    /// The secret key of the hash functions.
    pub seed: u64,
}

impl Config {
    /// The most ports that a node can have.
    pub const MAX_PORTS: usize = 16;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            feedback: Feedback::default(),
            max_hold: Duration::from_secs(1),
            is_releasing: false,
            quiet: Duration::from_micros(200),
            max_quiet: Duration::from_millis(2),
            bounce_window: Duration::from_millis(50),
            grant_timeout: Duration::from_millis(100),
            shard_rate: None,
            shed: true,
            ecn: None,
            prefix_rates: PrefixRates::new([]),
            window: None,
            prefix_windows: Arc::new(PrefixMap::from_iter([])),
            marker_sources: MarkerSources::default(),
            remarks: Vec::new(),
            gateways: Vec::new(),
            allow_to: None,
            max_queues: 16_384,
            episodes: 1024,
            episode_gap: Duration::from_millis(50),
            seed: 0,
        }
    }
}

/// The highest rate at which each port sends toward each of some networks. A network is assumed to
/// lie behind one switch port, so its hosts' deflected packets share a queue. Routed packets keep a
/// queue for each host, and share only the rate. Queues that a switch names for credit are exempt.
#[derive(Debug)]
pub struct PrefixRates {
    /// Maps each network to its index in `limits`.
    pub(crate) networks: PrefixMap<usize>,
    /// Each network's rate, and for each port the time until which its shards have booked that rate.
    pub(crate) limits: Vec<(Rate, [AtomicU64; Config::MAX_PORTS])>,
}

impl PrefixRates {
    /// The limits for one node. The longest prefix applies.
    pub fn new(rates: impl IntoIterator<Item = (Prefix, Rate)>) -> Arc<Self> {
        let (networks, limits): (Vec<_>, _) =
            rates.into_iter().map(|(network, rate)| (network, (rate, Default::default()))).unzip();
        Arc::new(Self { networks: networks.into_iter().zip(0..).collect(), limits })
    }
}

/// The addresses that markers come from: at most one of each family.
#[derive(Debug, Clone, Copy, Default)]
pub struct MarkerSources([Option<Address>; 2]);

impl MarkerSources {
    /// The first of each family among `addresses` that a host beyond the link could answer.
    pub fn among(addresses: impl IntoIterator<Item = Address>) -> Self {
        let mut sources = Self::default();
        for address in addresses.into_iter().filter(|it| is_routable(*it)) {
            sources.0[usize::from(address.is_ipv4())].get_or_insert(address);
        }
        sources
    }

    /// The IPv4 address, or else the IPv6 address.
    pub fn of_family(self, is_ipv4: bool) -> Option<Address> {
        self.0[usize::from(is_ipv4)]
    }
}
