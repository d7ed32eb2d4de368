//! Describes queues to an operator: what each one holds, and what holds it back.

use spillway::units::{ByteCount, Rate};
use spillway::wire::{Address, Prefix, Tenant};
use std::fmt;
use std::time::Duration;

/// An egress queue, as its switch names it in the tunnel and in grants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Egress {
    /// The source address of the switch's tunnel and of its grants.
    pub switch: Address,
    /// The tunnel's key, session or VNI.
    pub queue: u32,
}

/// The switch queue that a queue of the node waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CongestionPoint {
    /// The port that leads to this host, for this DSCP.
    Host(Address, u8),
    /// The port that leads to this network, which has a rate of its own, for this DSCP.
    Network(Prefix, u8),
    /// An egress queue that its switch names in the tunnel, in credit mode.
    Egress(Egress),
    /// No switch queue. This carries the routed ACKs, NAKs and CNPs of this DSCP, which wait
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
    /// ECN marks on its markers keep it from catching up.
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
    /// `Engine::take_loads`.
    pub offered: u64,
    /// The bytes that it holds, counted from the IP header on.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// Its window, if it has one.
    pub window: Option<WindowView>,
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
    /// Whether the host's replies cannot be trusted, so that its packets pass with no window.
    pub is_silent: bool,
    /// Whether the latest replies have shown packets waiting for the upper limit, on a path with no queue.
    pub is_limiting: bool,
    /// The highest rate that the upper limit allows the host: that many bytes in each round trip. It is
    /// `None` with no limit, and until a marker has been answered.
    pub rate: Option<Rate>,
}

/// What markers have shown to be wrong with a destination. [`EchoReport`] describes each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trouble {
    Silent,
    Filtered,
    Rationed,
    Blocked,
    WindowLimited,
}

/// The state of a shard's windows. Making this report allocates nothing.
#[derive(Clone, Copy, Default)]
pub struct EchoReport {
    /// The upper limit that the settings give.
    pub window: Option<ByteCount>,
    /// The queues whose host answers no ping, so that their packets pass with no window.
    pub silent: TroubledQueues,
    /// The queues whose host has answered probes but no marker for all of `max_hold`, so that their
    /// packets pass with no window. Something drops ICMP in the data's class.
    pub filtered: TroubledQueues,
    /// The queues whose host answers only some pings, so that their packets pass with no window.
    /// Something limits the rate of ICMP.
    pub rationed: TroubledQueues,
    /// The queues whose host answers probes, but has answered no marker for 100 ms or more.
    pub blocked: TroubledQueues,
    /// The queues that lately kept waiting for the window's upper limit while the path had no queue.
    pub window_limited: TroubledQueues,
    /// For IPv6 and for IPv4, whether markers have been due and there is no address to send them from.
    pub lacks_source: [bool; 2],
}

/// The queues that have one kind of trouble.
#[derive(Clone, Copy, Default)]
pub struct TroubledQueues {
    /// How many there are.
    pub count: u64,
    /// The first eight of them.
    pub named: [Option<CongestionPoint>; 8],
}

impl TroubledQueues {
    fn add(&mut self, count: u64, points: impl IntoIterator<Item = CongestionPoint>) {
        self.count += count;
        let free = self.named.iter_mut().filter(|place| place.is_none());
        free.zip(points).for_each(|(place, point)| *place = Some(point));
    }

    fn merge(&mut self, other: &Self) {
        // A host can have a queue on each shard of each port.
        let (known, named) = (self.named, other.named.into_iter().flatten());
        let new = named.clone().filter(|it| !known.contains(&Some(*it)));
        self.add(other.count - (named.count() - new.clone().count()) as u64, new);
    }
}

impl EchoReport {
    pub(crate) fn note(&mut self, point: CongestionPoint, trouble: Trouble) {
        let troubled = match trouble {
            Trouble::Silent => &mut self.silent,
            Trouble::Filtered => &mut self.filtered,
            Trouble::Rationed => &mut self.rationed,
            Trouble::Blocked => &mut self.blocked,
            Trouble::WindowLimited => &mut self.window_limited,
        };
        troubled.add(1, [point]);
    }

    /// Adds another shard's report.
    pub fn add(&mut self, other: &Self) {
        self.window = other.window;
        self.silent.merge(&other.silent);
        self.filtered.merge(&other.filtered);
        self.rationed.merge(&other.rationed);
        self.blocked.merge(&other.blocked);
        self.window_limited.merge(&other.window_limited);
        self.lacks_source = [0, 1].map(|it| self.lacks_source[it] || other.lacks_source[it]);
    }
}
