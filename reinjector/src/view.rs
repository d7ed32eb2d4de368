//! Describes queues to an operator: what each one holds, and what holds it back.

use crate::Egress;
use spillway::units::Rate;
use spillway::wire::{Address, Prefix, Tenant};
use std::fmt;
use std::time::Duration;

/// The switch queue that a queue of the node waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CongestionPoint {
    /// The port that leads to this host, for this DSCP.
    Host(Address, u8),
    /// The port that leads to this network, which has a rate of its own, for this DSCP.
    Network(Prefix, u8),
    /// An egress queue that its switch names in the tunnel, in credit mode.
    Egress(Egress),
    /// No switch queue. In echo mode this carries the ACKs, NAKs and CNPs of this DSCP, which wait
    /// for no window.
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
pub enum Drain {
    /// The queue is empty.
    Idle,
    /// The queue drops its packets, since its senders resend them.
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
    /// The queue has sent one packet, and waits to see whether it bounces.
    Probing,
    /// Marks have stopped or slowed it.
    Marks,
    /// CNPs have slowed it.
    Cnp,
    /// The bounce controller has set the queue to this rate.
    Ramping(Rate),
    /// It sends at the rate of its prefix.
    Limited(Rate),
    /// Only the link's rate holds it back.
    Open,
}

/// The present state of one queue. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Copy)]
pub struct QueueView {
    /// The congestion point that it waits for.
    pub point: CongestionPoint,
    /// The tenant of its packets, or the default if all tenants share it.
    pub tenant: Tenant,
    /// The bytes that it holds.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// The bytes that its episode has brought, or 0 if no episode is being recorded.
    pub episode_bytes: u64,
    /// What holds it back.
    pub drain: Drain,
    /// Its window, if it has one.
    pub window: Option<WindowView>,
}

/// The traffic that a queue has been offered, and how well the queue keeps up.
#[derive(Debug, Clone, Copy)]
pub struct QueueLoad {
    /// The congestion point that it waits for.
    pub point: CongestionPoint,
    /// The frame bytes that have come for it since the previous call of
    /// [`Reinjector::take_loads`](crate::Reinjector::take_loads).
    pub offered: u64,
    /// The bytes that it holds, counted from the IP header on.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// Whether its destination answers no ping.
    pub is_silent: bool,
    /// Whether its latest replies have shown it waiting for the window, on a path with no queue.
    pub is_window_limited: bool,
    /// The highest rate that its window allows: one window in each shortest round trip. It is
    /// `None` until a marker has been answered.
    pub window_rate: Option<Rate>,
}

/// The present state of a queue's window. Bytes are frame bytes.
#[derive(Debug, Clone, Copy)]
pub struct WindowView {
    /// The window's size: the most bytes that may be under way.
    pub bytes: u64,
    /// The bytes that have been sent, and that no reply has confirmed yet.
    pub under_way: u64,
    /// The smoothed round trip of its markers, once one has been answered.
    pub round_trip: Option<Duration>,
}

/// What markers have shown to be wrong with a destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// It answers neither markers nor probes, so its packets pass with no window.
    Silent,
    /// It answers probes, but has answered no marker for 100 ms or more.
    Blocked,
    /// In the last minute its packets kept waiting for the window while the path had no queue.
    WindowLimited,
}

/// The totals of a shard's markers and their replies.
#[derive(Debug, Clone, Copy, Default)]
pub struct EchoTotals {
    /// The replies to markers and probes that the shard has accepted.
    pub replies: u64,
    /// The replies that were ignored: duplicates, overtaken ones, and those for an earlier queue.
    pub stale_replies: u64,
    /// The markers that were still unanswered when a later marker was answered.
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
