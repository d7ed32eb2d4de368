//! A reinjector's settings.

use spillway::ecn::Thresholds;
use spillway::units::{ByteCount, Rate};
use spillway::wire::Prefix;
use spillway::{Error, Result};
use std::{fmt, str::FromStr, time::Duration};

/// What tells a queue how fast it may drain. PFC, CNPs and marks slow it in every mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feedback {
    /// Its own packets, when the switch deflects them again.
    #[default]
    Bounce,
    /// The switch's grants. When they stop, bounces.
    Credit,
    /// Nothing: it drains at the link's rate.
    None,
    /// Marks alone: the switch routes whole flows through the node, which keeps their order.
    Steered,
    /// The replies to markers: pings that follow the data. The switch steers, as for `Steered`.
    Echo,
}

impl Feedback {
    /// Whether the switch routes whole flows through the node.
    #[inline]
    pub fn is_steered(self) -> bool {
        matches!(self, Self::Steered | Self::Echo)
    }

    /// Whether queues probe their ports, and so expect packets to come back.
    #[inline]
    pub(crate) fn expects_bounces(self) -> bool {
        matches!(self, Self::Bounce | Self::Credit)
    }
}

impl FromStr for Feedback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "bounce" => Ok(Self::Bounce),
            "credit" => Ok(Self::Credit),
            "echo" => Ok(Self::Echo),
            "none" => Ok(Self::None),
            "steered" => Ok(Self::Steered),
            _ => Err(Error::new(format!("{text:?} is not a kind of feedback"))
                .fix("use echo, bounce, credit, steered or none")),
        }
    }
}

impl fmt::Display for Feedback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bounce => "bounce",
            Self::Credit => "credit",
            Self::Echo => "echo",
            Self::None => "none",
            Self::Steered => "steered",
        })
    }
}

/// A reinjector's settings.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// How queues learn their rate.
    pub feedback: Feedback,
    /// How long after its first arrival a packet may still leave.
    pub max_hold: Duration,
    /// How long deflections for a destination must have stopped before it is probed.
    pub quiet: Duration,
    /// The longest that further deflections can put that probe off.
    pub max_quiet: Duration,
    /// For how long a copy of a sent packet counts as a bounce, if its TTL does not prove it.
    pub bounce_window: Duration,
    /// How long a switch may be silent before its queues fall back to bounces.
    pub grant_timeout: Duration,
    /// The most traffic that one shard carries. Without it, only the link limits what is spare.
    pub shard_rate: Option<Rate>,
    /// Whether to shed a destination's packets once its senders are seen to resend them anyway.
    pub shed: bool,
    /// The lengths of a queue between which it marks packets with ECN.
    pub ecn: Option<Thresholds>,
    /// The most to send toward each of these networks. A network is taken to lie behind one
    /// port, so its hosts share a queue. Queues that a switch names for credit are exempt.
    /// Under [`Feedback::Echo`] each host keeps its own queue, and they share only the rate.
    pub prefix_rates: Vec<(Prefix, Rate)>,
    /// Under [`Feedback::Echo`], the most frame bytes under way to each host in each class.
    pub window: ByteCount,
    /// The window of each host in these networks. The longest prefix counts.
    pub prefix_windows: Vec<(Prefix, ByteCount)>,
    /// How many queues there can be at once.
    pub max_queues: usize,
    /// How many ended episodes to remember. With 0, none is recorded.
    pub episodes: usize,
    /// How long a queue must stay empty for its episode to end.
    pub episode_gap: Duration,
    /// The key of the hash tables.
    pub seed: u64,
}

impl Config {
    /// The window unless another is set. It carries 100 Gbit/s over a round trip of 36 µs.
    pub const DEFAULT_WINDOW: ByteCount = ByteCount(512 << 10);
}

impl Default for Config {
    fn default() -> Self {
        Self {
            feedback: Feedback::default(),
            max_hold: Duration::from_secs(1),
            quiet: Duration::from_micros(200),
            max_quiet: Duration::from_millis(2),
            bounce_window: Duration::from_millis(50),
            grant_timeout: Duration::from_millis(100),
            shard_rate: None,
            shed: true,
            ecn: None,
            prefix_rates: Vec::new(),
            window: Self::DEFAULT_WINDOW,
            prefix_windows: Vec::new(),
            max_queues: 16_384,
            episodes: 0,
            episode_gap: Duration::from_millis(50),
            seed: 0,
        }
    }
}
