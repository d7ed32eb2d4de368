//! Which of the prefixes under `--serve` the node can carry. This does no I/O.
//!
//! Once a route has gone the node no longer sees that traffic, so nothing can show it that the cause
//! is over. A prefix that has been given up therefore stays away for a time.

use super::sample::{Packets, Sample};
use crate::daemon::worker::PrefixLoad;
use spillway::units::Rate;
use spillway::wire::Prefix;
use std::fmt;
use std::time::{Duration, Instant};

/// In how many samples in a row a fault must show. One stall or burst shows in at most two.
const LASTING: u8 = 3;
/// The stated rates may add up to this share of the capacity. The rest is for catching up.
const ADMITTED: f64 = 0.9;
/// A port is overloaded from this share of its rate on.
const OVERLOADED: f64 = 0.95;
/// The share of its capacity that an overloaded node keeps.
const KEPT: f64 = 0.8;
/// The share that it keeps if its link is full, since it cannot see what the switch is dropping.
const KEPT_OF_FULL_LINK: f64 = 0.5;
/// Losing more than one packet in this many is overload.
const LOSS_ONE_IN: u64 = 100;
/// A hold-down doubles up to this many times its first length.
const LONGEST_HOLD_DOWN: u32 = 256;

/// Why a prefix is not served.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// Its stated rate is more than what is left of the capacity, which is this.
    NoRoom(Rate),
    Overload,
    Loss,
    PoolFull,
    LongWait,
    Silent,
    BacklogForWindow,
    /// Its stated rate is more than the windows of all its addresses carry, which is this.
    SmallWindow(Rate),
}

/// A time for which something stays away. It doubles when it is soon needed again.
#[derive(Clone, Copy, Default)]
pub(super) struct HoldDown {
    until: Option<Instant>,
    length: Duration,
}

impl HoldDown {
    pub fn begin(&mut self, now: Instant, first: Duration) {
        let is_soon = self.until.is_some_and(|until| now < until + 4 * self.length);
        self.length =
            if is_soon { (2 * self.length).min(LONGEST_HOLD_DOWN * first) } else { first };
        self.until = Some(now + self.length);
    }

    pub fn left(&self, now: Instant) -> Option<Duration> {
        self.until.filter(|until| now < *until).map(|until| until - now)
    }
}

pub(super) struct Entry {
    pub prefix: Prefix,
    pub rate: Option<Rate>,
    /// What it was offered in the last sample, in bits a second.
    pub offered: f64,
    pub hold_down: HoldDown,
    given_up_for: Option<Reason>,
    no_room: Option<Reason>,
    /// In how many samples in a row it has shown a fault of its own.
    faults: u8,
    held_by_window: u64,
}

/// The settings that the policy goes by.
pub(super) struct Limits {
    pub max_hold: Duration,
    pub retry: Duration,
}

pub(super) struct Policy {
    /// The most important first.
    pub entries: Vec<Entry>,
    /// In how many samples in a row the node has been overloaded.
    overloads: u8,
}

impl Policy {
    pub fn new(prefixes: &[(Prefix, Option<Rate>)]) -> Self {
        let entry = |&(prefix, rate)| Entry {
            prefix,
            rate,
            offered: 0.0,
            hold_down: HoldDown::default(),
            given_up_for: None,
            no_room: None,
            faults: 0,
            held_by_window: 0,
        };
        Self { entries: prefixes.iter().map(entry).collect(), overloads: 0 }
    }

    /// Ends the hold-downs that are over, and fits the stated rates into the capacity, in order. A
    /// prefix that has been given up keeps its room, or another would overload the node in its place.
    pub fn admit(&mut self, now: Instant, capacity: Rate) {
        let mut room = (ADMITTED * capacity.bps() as f64) as u64;
        for entry in &mut self.entries {
            entry.given_up_for.take_if(|_| entry.hold_down.left(now).is_none());
            let rest = room.checked_sub(entry.rate.map_or(0, Rate::bps));
            entry.no_room = rest.is_none().then(|| Reason::NoRoom(Rate::from_bps(room)));
            room = rest.unwrap_or(room);
        }
    }

    /// Gives up what the node has lastingly failed to carry.
    pub fn on_sample(&mut self, now: Instant, sample: &Sample, limits: &Limits) {
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            entry.offered = 8.0 * load.offered as f64 / sample.seconds;
        }
        let overload = overload(sample);
        self.overloads = if overload.is_some() { self.overloads + 1 } else { 0 };
        if let Some((reason, share)) = overload.filter(|_| self.overloads == LASTING) {
            return self.keep_only(now, share, reason, limits);
        }
        let most_held = sample.loads.iter().map(|load| load.held).max();
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            let fills_pool = sample.is_pool_nearly_full && Some(load.held) == most_held;
            let fault = entry.fault(load, fills_pool, limits).filter(|_| entry.reason().is_none());
            // Under overload every prefix looks ill, though only some need go.
            entry.faults = if fault.is_some() && overload.is_none() { entry.faults + 1 } else { 0 };
            entry.held_by_window = load.held_by_window;
            if let Some(reason) = fault.filter(|_| entry.faults == LASTING) {
                entry.give_up(now, reason, limits);
            }
        }
    }

    /// Keeps, in order, the prefixes that fit into this `share` of all that was offered. What still
    /// comes for those given up before is not counted twice, however slow routing is.
    fn keep_only(&mut self, now: Instant, share: f64, reason: Reason, limits: &Limits) {
        let mut room = share * self.entries.iter().map(|entry| entry.offered).sum::<f64>();
        for entry in self.entries.iter_mut().filter(|entry| entry.reason().is_none()) {
            match entry.offered <= room && share > 0.0 {
                true => room -= entry.offered,
                false => entry.give_up(now, reason, limits),
            }
        }
        self.overloads = 0;
    }
}

/// If the node is overloaded: how that shows, and the share of its present load that it can keep.
fn overload(&Sample { packets, port_use, .. }: &Sample) -> Option<(Reason, f64)> {
    let Packets { received, missed, refused } = packets;
    let (came, lost) = (received + missed, missed + refused);
    let by_loss = (lost * LOSS_ONE_IN > came && lost > 1)
        .then(|| (Reason::Loss, KEPT * came.saturating_sub(lost) as f64 / came.max(1) as f64));
    let kept = if port_use <= 1.0 / OVERLOADED { KEPT_OF_FULL_LINK } else { KEPT };
    let by_rate = (port_use >= OVERLOADED).then_some((Reason::Overload, kept / port_use));
    [by_loss, by_rate].into_iter().flatten().min_by(|a, b| a.1.total_cmp(&b.1))
}

impl Entry {
    /// `None` if it is served.
    pub fn reason(&self) -> Option<Reason> {
        self.no_room.or(self.given_up_for)
    }

    fn fault(&self, load: &PrefixLoad, fills_pool: bool, limits: &Limits) -> Option<Reason> {
        let host_bits =
            if self.prefix.address.is_ipv4() { 32 } else { 128 } - self.prefix.network_bits();
        let windows = load.window_rate.map(|it| it.times(f64::from(host_bits.min(32)).exp2()));
        match windows {
            _ if load.queues == 0 => None,
            _ if load.silent_queues == load.queues => Some(Reason::Silent),
            Some(most) if self.rate > Some(most) => Some(Reason::SmallWindow(most)),
            _ if load.held_by_window > self.held_by_window => Some(Reason::BacklogForWindow),
            _ if load.longest_wait >= limits.max_hold / 4 * 3 => Some(Reason::LongWait),
            _ => fills_pool.then_some(Reason::PoolFull),
        }
    }

    fn give_up(&mut self, now: Instant, reason: Reason, limits: &Limits) {
        (self.given_up_for, self.faults) = (Some(reason), 0);
        self.hold_down.begin(now, limits.retry);
    }
}

/// The cause, and the fix.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom(room) => write!(f, "its rate does not fit into the {room} that the node's links and workers have left: add a node, a port or workers"),
            Self::Overload => f.write_str("more came than the port's rate carries: add a node or a port"),
            Self::Loss => f.write_str("the node kept losing packets: see its drops, and add workers if its receive rings were full"),
            Self::PoolFull => f.write_str("its backlog filled the pool: raise --pool"),
            Self::LongWait => f.write_str("its packets waited for most of --max-hold: see `spill-node episodes`"),
            Self::Silent => f.write_str("its hosts answered no ping: run `spill-node verify`"),
            Self::BacklogForWindow => f.write_str("its backlog grew while only the window held it back: raise --window if the switch's queue has room"),
            Self::SmallWindow(most) => write!(f, "the window carries only {most} at its markers' round trip: raise --window if the switch's queue has room"),
        }
    }
}
