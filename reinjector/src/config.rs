//! The settings of a reinjector, and the five feedback modes.

use spillway::ecn::Thresholds;
use spillway::units::{ByteCount, Rate};
use spillway::wire::Prefix;
use spillway::{Error, Result};
use std::{fmt, str::FromStr, time::Duration};

/// The mode: which signal sets the rate at which a queue drains. PFC pauses, CNPs and copies of
/// ECN-marked packets slow a queue in every mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Feedback {
    /// Bounce mode: a queue slows when the switch deflects its reinjected packets again.
    #[default]
    Bounce,
    /// Credit mode: a queue sends what the switch grants. If grants stop, it acts as in bounce
    /// mode.
    Credit,
    /// No feedback: a queue drains at the link's rate.
    None,
    /// Steered mode: the switch routes whole flows through the node, which keeps their order. A
    /// queue slows when the switch mirrors the packets that it marks with ECN.
    Steered,
    /// Echo mode: the switch steers as for `Steered`. The node sends pings (markers) behind its
    /// data, and each reply makes room in a window of bytes under way.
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
pub struct Config {
    /// The mode, which decides how queues learn their rate.
    pub feedback: Feedback,
    /// How long after its first arrival a packet may still leave.
    pub max_hold: Duration,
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
    /// Whether to shed (drop) a destination's packets once its senders are seen to resend them.
    pub shed: bool,
    /// The lengths of a queue between which it marks packets with ECN.
    pub ecn: Option<Thresholds>,
    /// The highest rate toward each of these networks. A network is assumed to lie behind one
    /// switch port, so its hosts share a queue. Queues that a switch names for credit are exempt.
    /// In echo mode each host keeps its own queue, and the hosts share only the rate.
    pub prefix_rates: Vec<(Prefix, Rate)>,
    /// In echo mode, the most frame bytes that may be sent and not yet confirmed, for each host and
    /// traffic class.
    pub window: ByteCount,
    /// The window of each host in these networks, in place of `window`. The longest prefix wins.
    pub prefix_windows: Vec<(Prefix, ByteCount)>,
    /// How many queues there can be at once.
    pub max_queues: usize,
    /// How many ended episodes to remember. With 0, no episode is recorded.
    pub episodes: usize,
    /// How long a queue must stay empty for its episode to end.
    pub episode_gap: Duration,
    /// The secret key of the hash functions.
    pub seed: u64,
}

impl Config {
    /// The default window, 512 KiB. It carries 100 Gbit/s over a round trip of 36 µs.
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
