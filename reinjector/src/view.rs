//! A queue as an operator sees it.

use crate::Egress;
use spillway::units::Rate;
use spillway::wire::{Address, Prefix};
use std::fmt;
use std::time::Duration;

/// The congestion point that a queue waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CongestionPoint {
    /// The port that leads to this host, for this DSCP.
    Host(Address, u8),
    /// The same for a network that has a rate of its own.
    Network(Prefix, u8),
    /// A queue that its switch names.
    Egress(Egress),
    /// No point: the ACKs, NAKs and CNPs of this DSCP, which wait for no window.
    Bypass(u8),
}

impl CongestionPoint {
    /// The DSCP of its packets, unless the switch has named it.
    pub fn dscp(self) -> Option<u8> {
        match self {
            Self::Host(_, dscp) | Self::Network(_, dscp) | Self::Bypass(dscp) => Some(dscp),
            Self::Egress(_) => None,
        }
    }
}

impl fmt::Display for CongestionPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address, _) => address.fmt(f),
            Self::Network(prefix, _) => prefix.fmt(f),
            Self::Egress(Egress { switch, queue }) => write!(f, "{switch} queue {queue}"),
            Self::Bypass(_) => f.pad("ACKs and CNPs"),
        }
    }
}

/// What decides when a queue's next packet leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drain {
    /// It is empty.
    Idle,
    /// It drops what it has, since its senders resend it.
    Shedding,
    /// PFC has stopped its priority.
    Pfc,
    /// It has used up its credit.
    NoCredit,
    /// It has credit left.
    Credit,
    /// Its window is full, so it waits for the reply to a marker.
    WindowFull,
    /// Its destination answers no marker, so it sends with no window.
    Silent,
    /// It waits for deflections to stop before it probes.
    Quiet,
    /// One packet is out, to see whether it bounces.
    Probing,
    /// Marks have stopped or slowed it.
    Marks,
    /// CNPs have slowed it.
    Cnp,
    /// Bounces, or the want of them, have brought it to this rate.
    Ramping(Rate),
    /// It sends at the rate of its prefix.
    Limited(Rate),
    /// Only the link's rate holds it back.
    Open,
}

/// One queue, now. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct QueueView {
    /// What it waits for.
    pub point: CongestionPoint,
    /// What it holds.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// What its episode has brought. It is 0 if none is being recorded.
    pub episode_bytes: u64,
    /// What holds it back.
    pub drain: Drain,
    /// Its window, if it has one.
    pub window: Option<WindowView>,
}

/// What a queue has been offered, and how it copes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct QueueLoad {
    /// What it waits for.
    pub point: CongestionPoint,
    /// The frame bytes that have come for it since the last look.
    pub offered: u64,
    /// What it holds, counted from the IP header on.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// Whether its destination answers no ping.
    pub is_silent: bool,
    /// Whether its latest replies have shown it waiting for the window, on a path with no queue.
    pub is_window_limited: bool,
    /// One window in each of its shortest round trips, once a ping has been answered.
    pub window_rate: Option<Rate>,
}

/// A queue's window, now. Bytes are frame bytes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct WindowView {
    /// The most that may be under way.
    pub bytes: u64,
    /// What has been sent, and is not yet confirmed.
    pub under_way: u64,
    /// The smoothed round trip of its markers, once one has been answered.
    pub round_trip: Option<Duration>,
}

/// What markers have shown to be wrong with a destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trouble {
    /// It answers neither markers nor probes, so its packets pass with no window.
    Silent,
    /// It answers probes, but has answered no marker for 100 ms or more.
    Blocked,
    /// In the last minute its packets kept waiting for the window while the path had no queue.
    WindowLimited,
}

/// What a shard's markers have come to.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct EchoTotals {
    /// The replies to markers and probes that it has heeded.
    pub replies: u64,
    /// The replies that said nothing new.
    pub stale_replies: u64,
    /// The markers that had no reply by the time that a later one had.
    pub markers_lost: u64,
    /// How long packets have waited for a window, added up over the queues.
    pub blocked: Duration,
    /// The part of that time in which the path had no queue.
    pub window_limited: Duration,
}

impl std::ops::AddAssign for EchoTotals {
    fn add_assign(&mut self, other: Self) {
        self.replies += other.replies;
        self.stale_replies += other.stale_replies;
        self.markers_lost += other.markers_lost;
        self.blocked += other.blocked;
        self.window_limited += other.window_limited;
    }
}
