//! Decides which prefixes of `--serve` the node can carry. This module does no I/O, and the
//! simulator runs it too.
//!
//! Once a route is withdrawn, the node no longer sees that prefix's traffic, so it cannot tell when
//! the cause is over. It therefore waits for a hold-down time, and then tries again.

use super::overload::Overload;
use super::sample::Sample;
use crate::daemon::worker::PrefixLoad;
use spillway::units::{Rate, Time};
use spillway::wire::Prefix;
use std::fmt;
use std::time::Duration;

/// A fault must show in this many samples in a row. A single stall or burst shows in at most two.
pub(super) const LASTING_SAMPLES: u8 = 3;
/// The stated rates may add up to this share of the capacity. The rest is for catching up.
const ADMITTED: f64 = 0.9;
/// A hold-down doubles up to this many times its first length.
const LONGEST_HOLD_DOWN: u32 = 256;
/// The first hold-down of a network in which the node has seen only one host, and that one silent.
/// The host may merely be absent, and its neighbours should not wait long for that.
const RETRY_AFTER_ONE_HOST: Duration = Duration::from_secs(10);
/// A prefix with no more addresses than this is one host's link.
const ADDRESSES_OF_A_LINK: f64 = 4.0;

/// Why a prefix is not served.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    /// The prefix's stated rate is more than the remaining capacity, which is the value here.
    NoRoom(Rate),
    /// A port stayed full.
    Overload,
    /// The node kept losing packets.
    Loss,
    /// The prefix held the most of a pool that was nearly full.
    PoolFull,
    /// Its packets waited for most of `--max-hold`.
    LongWait,
    /// The replies of most of its hosts, and of all that had traffic, could not be trusted.
    Silent,
    /// `--window` allows less than its stated rate, or less than what arrives.
    SmallWindow,
}

/// The time for which a route stays withdrawn. It doubles if the next withdrawal comes within four
/// times its length after its end.
#[derive(Clone, Copy, Default)]
pub(super) struct HoldDown {
    until: Option<Time>,
    length: Duration,
}

impl HoldDown {
    pub fn begin(&mut self, now: Time, first: Duration) {
        let is_soon = self.until.is_some_and(|until| now < until + 4 * self.length);
        self.length =
            if is_soon { (2 * self.length).clamp(first, LONGEST_HOLD_DOWN * first) } else { first };
        self.until = Some(now + self.length);
    }

    pub fn left(&self, now: Time) -> Option<Duration> {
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
    /// The hosts that answered when they last had traffic, as in [`PrefixLoad::hosts`].
    answering_hosts: u128,
}

/// The settings that the policy uses.
pub struct Limits {
    /// The value of `--max-hold`.
    pub max_hold: Duration,
    /// The first hold-down of a prefix that the node could not carry.
    pub retry: Duration,
}

/// The prefixes of `--serve`, and which of them the node carries.
pub struct Policy {
    /// The most important first.
    pub(super) entries: Vec<Entry>,
    overload: Overload,
}

impl Policy {
    /// `prefixes` has the most important first, each with its stated rate.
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
            answering_hosts: 0,
        };
        Self { entries: prefixes.iter().map(entry).collect(), overload: Overload::default() }
    }

    /// For each prefix in turn, why it is not served, or `None` if it is.
    pub fn reasons(&self) -> impl Iterator<Item = Option<Reason>> {
        self.entries.iter().map(Entry::reason)
    }

    /// Ends the hold-downs that are over, and fits the stated rates into the capacity, in order. A
    /// withdrawn prefix keeps its share of the capacity. Otherwise another prefix would take its
    /// place, and overload the node again.
    pub fn admit(&mut self, now: Time, capacity: Rate) {
        let mut room = (ADMITTED * capacity.bps() as f64) as u64;
        for entry in &mut self.entries {
            entry.given_up_for.take_if(|_| entry.hold_down.left(now).is_none());
            let rate = entry.rate.map_or(0, Rate::bps);
            entry.no_room = (rate > room).then(|| Reason::NoRoom(Rate::from_bps(room)));
            room -= if entry.no_room.is_none() { rate } else { 0 };
        }
    }

    /// Withdraws the prefixes that the node has failed to carry for several samples.
    pub fn on_sample(&mut self, now: Time, sample: &Sample, limits: &Limits) {
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            entry.offered = 8.0 * load.offered as f64 / sample.seconds;
        }
        if let Some((reason, share)) = self.overload.on_sample(sample) {
            return self.keep_only(now, share, reason, limits);
        }
        let most_held = sample.loads.iter().map(|load| load.held).max();
        for (entry, load) in self.entries.iter_mut().zip(&sample.loads) {
            let fills_pool = sample.is_pool_nearly_full && Some(load.held) == most_held;
            entry.answering_hosts = (entry.answering_hosts | load.hosts) & !load.silent_hosts;
            let fault = entry.fault(load, fills_pool, limits).filter(|_| entry.reason().is_none());
            // Under overload every prefix shows faults, although only some need to be withdrawn.
            let is_own = fault.is_some() && !self.overload.is_suspected();
            entry.faults = if is_own { entry.faults + 1 } else { 0 };
            entry.held_by_window = load.held_by_window;
            if let Some(reason) = fault.filter(|_| entry.faults == LASTING_SAMPLES) {
                entry.give_up(now, reason, entry.retry_after(reason, load).min(limits.retry));
            }
        }
    }

    /// Keeps, in order, the prefixes that fit into `share` of all the offered traffic, and
    /// withdraws the rest. Prefixes that are already withdrawn use up none of that share, so slow
    /// routing does not cause further withdrawals.
    fn keep_only(&mut self, now: Time, share: f64, reason: Reason, limits: &Limits) {
        let mut room = share * self.entries.iter().map(|entry| entry.offered).sum::<f64>();
        for entry in self.entries.iter_mut().filter(|entry| entry.reason().is_none()) {
            match entry.offered <= room && share > 0.0 {
                true => room -= entry.offered,
                false => entry.give_up(now, reason, limits.retry),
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

    /// Looks for a fault of this prefix alone.
    fn fault(&self, load: &PrefixLoad, fills_pool: bool, limits: &Limits) -> Option<Reason> {
        let most = load.window_rate.map(|it| it.times(self.addresses()));
        let falls_behind = load.held_by_window > self.held_by_window;
        match most {
            _ if load.queues == 0 => None,
            // When a host crashes, its job stalls, and for a while it alone is sent anything.
            _ if load.silent_queues == load.queues => (load.silent_hosts.count_ones()
                > self.answering_hosts.count_ones())
            .then_some(Reason::Silent),
            Some(most) if self.rate > Some(most) || falls_behind => Some(Reason::SmallWindow),
            _ if load.longest_wait >= limits.max_hold / 4 * 3 => Some(Reason::LongWait),
            _ => fills_pool.then_some(Reason::PoolFull),
        }
    }

    /// The longest first hold-down that the evidence for a fault justifies.
    fn retry_after(&self, reason: Reason, load: &PrefixLoad) -> Duration {
        let is_one_of_many =
            load.silent_hosts.count_ones() == 1 && self.addresses() > ADDRESSES_OF_A_LINK;
        if reason == Reason::Silent && is_one_of_many {
            RETRY_AFTER_ONE_HOST
        } else {
            Duration::MAX
        }
    }

    fn give_up(&mut self, now: Time, reason: Reason, retry: Duration) {
        (self.given_up_for, self.faults) = (Some(reason), 0);
        self.hold_down.begin(now, retry);
    }
}

impl Reason {
    /// What the operator can do about it.
    pub fn fix(self) -> &'static str {
        match self {
            Self::NoRoom(_) => "add a node, a port or workers",
            Self::Overload => "add a node or a port",
            Self::Loss => {
                "`spill-node status` names the reason, and full receive rings call for more workers"
            }
            Self::PoolFull => "raise --pool",
            Self::LongWait => "see `spill-node episodes`",
            Self::Silent => "run `spill-node verify`",
            Self::SmallWindow => "raise --window, or leave it out",
        }
    }
}

/// Writes the cause.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRoom(room) => return write!(f, "its rate does not fit into the {room} that the node's links and workers have left"),
            Self::Overload => "more traffic arrived than the port's rate can carry",
            Self::Loss => "the node kept losing packets",
            Self::PoolFull => "its backlog filled the pool",
            Self::LongWait => "its packets waited for most of --max-hold",
            Self::Silent => "its hosts answered no ping, or too few",
            Self::SmallWindow => "--window is too small for its rate at its markers' round trip",
        })
    }
}
