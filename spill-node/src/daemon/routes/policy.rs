//! Decides which prefixes of `--serve` the node can carry. This module does no I/O.
//!
//! Once a route is withdrawn, the node no longer sees that prefix's traffic, so it cannot tell when
//! the cause is over. It therefore waits for a hold-down time, and then tries again.

use super::overload::Overload;
use super::sample::Sample;
use crate::daemon::worker::PrefixLoad;
use spillway::units::Rate;
use spillway::wire::Prefix;
use std::fmt;
use std::time::{Duration, Instant};

/// A fault must show in this many samples in a row. A single stall or burst shows in at most two.
pub(super) const LASTING_SAMPLES: u8 = 3;
/// The stated rates may add up to this share of the capacity. The rest is for catching up.
const ADMITTED: f64 = 0.9;
/// A hold-down doubles up to this many times its first length.
const LONGEST_HOLD_DOWN: u32 = 256;

/// Why a prefix is not served.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// The prefix's stated rate is more than the remaining capacity, which is the value here.
    NoRoom(Rate),
    /// The stated rate is more than the prefix could get with one worker for each of its addresses.
    Overload,
    Loss,
    PoolFull,
    LongWait,
    Silent,
    BacklogForWindow,
    /// The windows allow only this rate, which is less than the prefix's stated rate, or less than
    /// what arrives for one of its hosts.
    SmallWindow(Rate),
}

/// The time for which a route stays withdrawn. It doubles if the next withdrawal comes within four
/// times its length after its end.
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
    /// The prefix's traffic in the last sample, in bits a second.
    pub offered: f64,
    pub hold_down: HoldDown,
    given_up_for: Option<Reason>,
    no_room: Option<Reason>,
    /// The number of samples in a row in which this prefix has had a fault that overload does not
    /// explain.
    faults: u8,
    held_by_window: u64,
}

/// The settings that the policy uses.
pub(super) struct Limits {
    pub max_hold: Duration,
    pub retry: Duration,
}

pub(super) struct Policy {
    /// The most important first.
    pub entries: Vec<Entry>,
    overload: Overload,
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
        Self { entries: prefixes.iter().map(entry).collect(), overload: Overload::default() }
    }

    /// Ends the hold-downs that are over, and fits the stated rates into the capacity, in order. A
    /// withdrawn prefix keeps its share of the capacity. Otherwise another prefix would take its
    /// place, and overload the node again.
    pub fn admit(&mut self, now: Instant, capacity: Rate) {
        let mut room = (ADMITTED * capacity.bps() as f64) as u64;
        for entry in &mut self.entries {
            entry.given_up_for.take_if(|_| entry.hold_down.left(now).is_none());
            let rate = entry.rate.map_or(0, Rate::bps);
            entry.no_room = (rate > room).then(|| Reason::NoRoom(Rate::from_bps(room)));
            room -= if entry.no_room.is_none() { rate } else { 0 };
        }
    }

    /// Withdraws the prefixes that the node has failed to carry for several samples.
    pub fn on_sample(&mut self, now: Instant, sample: &Sample, limits: &Limits) {
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            entry.offered = 8.0 * load.offered as f64 / sample.seconds;
        }
        if let Some((reason, share)) = self.overload.on_sample(sample) {
            return self.keep_only(now, share, reason, limits);
        }
        let most_held = sample.loads.iter().map(|load| load.held).max();
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            let fills_pool = sample.is_pool_nearly_full && Some(load.held) == most_held;
            let fault = entry
                .fault(load, sample.seconds, fills_pool, limits)
                .filter(|_| entry.reason().is_none());
            // Under overload every prefix shows faults, although only some need to be withdrawn.
            let is_own = fault.is_some() && !self.overload.is_suspected();
            entry.faults = if is_own { entry.faults + 1 } else { 0 };
            entry.held_by_window = load.held_by_window;
            if let Some(reason) = fault.filter(|_| entry.faults == LASTING_SAMPLES) {
                entry.give_up(now, reason, limits);
            }
        }
    }

    /// Keeps, in order, the prefixes that fit into `share` of all the offered traffic, and
    /// withdraws the rest. Prefixes that are already withdrawn use up none of that share, so slow
    /// routing does not cause further withdrawals.
    fn keep_only(&mut self, now: Instant, share: f64, reason: Reason, limits: &Limits) {
        let mut room = share * self.entries.iter().map(|entry| entry.offered).sum::<f64>();
        for entry in self.entries.iter_mut().filter(|entry| entry.reason().is_none()) {
            match entry.offered <= room && share > 0.0 {
                true => room -= entry.offered,
                false => entry.give_up(now, reason, limits),
            }
        }
    }
}

impl Entry {
    /// Why the prefix is not served, or `None` if it is.
    pub fn reason(&self) -> Option<Reason> {
        self.no_room.or(self.given_up_for)
    }

    /// How many hosts the prefix can have, capped at 2^32.
    fn addresses(&self) -> f64 {
        let bits =
            if self.prefix.address.is_ipv4() { 32 } else { 128 } - self.prefix.network_bits();
        f64::from(bits.min(32)).exp2()
    }

    /// Looks for a fault of this prefix alone. `load` covers the last `seconds`.
    fn fault(
        &self,
        load: &PrefixLoad,
        seconds: f64,
        fills_pool: bool,
        limits: &Limits,
    ) -> Option<Reason> {
        let windows = load.window_rate.map(|it| it.times(self.addresses()));
        let outrun = load.tightest_window.filter(|(time, _)| time.as_secs_f64() > seconds);
        match windows {
            _ if load.queues == 0 => None,
            _ if load.silent_queues == load.queues => Some(Reason::Silent),
            Some(most) if self.rate > Some(most) => Some(Reason::SmallWindow(most)),
            _ if let Some((_, most)) = outrun => Some(Reason::SmallWindow(most)),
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

/// Writes the cause, and then the fix after a colon.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom(room) => write!(f, "its rate does not fit into the {room} that the node's links and workers have left: add a node, a port or workers"),
            Self::Overload => f.write_str("more traffic arrived than the port's rate can carry: add a node or a port"),
            Self::Loss => f.write_str("the node kept losing packets: `spill-node status` names the reason, and full receive rings call for more workers"),
            Self::PoolFull => f.write_str("its backlog filled the pool: raise --pool"),
            Self::LongWait => f.write_str("its packets waited for most of --max-hold: see `spill-node episodes`"),
            Self::Silent => f.write_str("its hosts answered no ping: run `spill-node verify`"),
            Self::BacklogForWindow => f.write_str("its backlog grew while only the window held it back: raise --window if the switch's queue has room"),
            Self::SmallWindow(most) => write!(f, "the window carries only {most} at its markers' round trip: raise --window if the switch's queue has room"),
        }
    }
}
