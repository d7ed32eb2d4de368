//! The interface between a queue and its controller.

use super::marker_budget::MarkerBudget;
use crate::config::Config;
use crate::view::{Drain, Trouble, WindowView};
use spillway::units::{Rate, Time};
use spillway::wire::credit::Grant;
use spillway::wire::marker::{Form, Reply};
use std::time::Duration;

/// Decides when one queue sends. Only the first three methods are needed; the others bring feedback,
/// and a controller ignores the kinds that it has no use for.
pub(crate) trait Controller {
    /// What the queue may do now. The scheduler asks only when the queue has a packet and the link
    /// has room, and it obeys, except that it sends a routed packet that can wait no longer.
    fn permit(&mut self, backlog: &Backlog, context: &Context) -> Permit;

    /// The queue has sent `burst`, within its allowance.
    fn on_sent(&mut self, burst: &Burst, backlog: &Backlog, context: &Context);

    /// What holds the queue back, for an operator to read.
    fn drain(&self, now: Time, backlog: &Backlog) -> Drain;

    /// A packet has come to the queue, which had been empty for `idle`.
    fn on_woken(&mut self, _now: Time, _idle: Duration, _config: &Config) {}

    /// A marker has been answered. Returns `None` if the reply is stale.
    fn on_reply(&mut self, _: &Reply, _: Option<&Backlog>, _: &Context) -> Option<Sample> {
        None
    }

    /// A grant has come. Returns the count of bytes sent, or `None` if the grant is stale.
    fn on_grant(&mut self, _now: Time, _grant: &Grant, _config: &Config) -> Option<u64> {
        None
    }

    /// Whether a packet that comes back with the TTL that it left with could be a bounce.
    fn expects_bounces(&self, _now: Time) -> bool {
        false
    }

    /// A packet that left at `sent` has been deflected again. The last new one came at `deflected_at`.
    fn on_bounce(&mut self, _now: Time, _sent: Time, _deflected_at: Time, _config: &Config) {}

    /// A sender has gone back to resend deflected packets. Returns whether those had been waiting for
    /// a full port.
    fn on_resend(&mut self, _now: Time, _config: &Config) -> bool {
        false
    }

    /// A sender has gone back to a routed packet that had passed the node.
    fn on_loss(&mut self) {}

    /// The settings have changed.
    fn reconfigure(&mut self, _config: &Config) {}

    /// The queue's window, if it has one.
    fn window(&self) -> Option<WindowView> {
        None
    }

    /// What markers have shown to be wrong with the queue's host.
    fn trouble(&self, _now: Time, _has_packets: bool) -> Option<Trouble> {
        None
    }
}

/// What all the controllers of a shard share.
pub(crate) struct Context<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub markers: &'a MarkerBudget,
}

/// What a controller knows of its queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// The length of the next packet's frame, and its length from the IP header on.
    pub len: u64,
    pub ip_len: u64,
    /// The bytes in the whole queue, counted in the second way.
    pub bytes: u64,
    /// When that packet first arrived.
    pub arrived: Time,
    /// When the latest new packet was deflected to the queue.
    pub deflected_at: Time,
}

pub(crate) enum Permit {
    Send(Allowance),
    Ping(Ping, Sample),
    /// Ask again at this time, or when feedback has come.
    Wait(Time),
    /// Drop the next packet, because its sender is resending it anyway.
    Shed,
}

/// What a controller decides of a marker. The scheduler adds the queue's host and class.
pub(crate) struct Ping {
    pub count: u64,
    pub serial: u16,
    pub sent_at: Time,
    pub form: Form,
}

/// How much a queue may send in one burst. The next packet is always covered, so that a single packet
/// needs no rule of its own.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// The most frame bytes.
    pub bytes: u64,
    /// Only packets that had come by this time may leave.
    pub arrived_by: Time,
}

impl Allowance {
    pub fn of(bytes: u64) -> Self {
        Self { bytes, arrived_by: Time::NEVER }
    }
}

/// Packets that left one queue back to back.
#[derive(Clone, Copy)]
pub(crate) struct Burst {
    pub packets: usize,
    pub frames: usize,
    /// Their frame bytes, and their bytes from the IP headers on.
    pub bytes: u64,
    pub ip_bytes: u64,
    /// The highest rate that the link and the settings allow this queue.
    pub full_rate: Rate,
}

/// What one reply or one retry has measured, for the counters and the episode recorder.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    /// How long packets have waited for the window since the previous sample.
    pub blocked: Duration,
    /// Whether the path had no queue during that wait, so that only the window's size caused it.
    pub is_window_limited: bool,
    pub markers_lost: u16,
    pub round_trip: Option<Duration>,
}
