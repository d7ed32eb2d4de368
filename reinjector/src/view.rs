//! A queue as an operator sees it.

use crate::Egress;
use spillway::units::Rate;
use spillway::wire::{Address, Prefix};
use std::fmt;
use std::time::Duration;

/// The congestion point that a queue waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The port that leads to this host, for this DSCP.
    Host(Address, u8),
    /// The same for a network that has a rate of its own.
    Network(Prefix, u8),
    /// A queue that its switch names.
    Egress(Egress),
}

impl Point {
    /// The DSCP of its packets, unless the switch has named it.
    pub fn dscp(self) -> Option<u8> {
        match self {
            Self::Host(_, dscp) | Self::Network(_, dscp) => Some(dscp),
            Self::Egress(_) => None,
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address, _) => address.fmt(f),
            Self::Network(prefix, _) => prefix.fmt(f),
            Self::Egress(Egress { switch, queue }) => write!(f, "{switch} queue {queue}"),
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
    pub point: Point,
    /// What it holds.
    pub bytes: u64,
    /// How long its next packet has waited.
    pub waited: Duration,
    /// What its episode has brought. It is 0 if none is being recorded.
    pub episode_bytes: u64,
    /// What holds it back.
    pub drain: Drain,
}
