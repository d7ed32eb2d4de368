//! Keeps a kernel route to each prefix of `--serve`, but only while the node can carry its traffic.
//!
//! A routing daemon announces the routes. Traffic to a prefix that has no route goes directly to
//! its receivers, as if there were no node.

mod missed;
mod overload;
mod policy;
mod sample;
#[cfg(test)]
mod tests;

pub use policy::{Limits, Policy, Reason};
pub use sample::{Reading, SAMPLE_EVERY, Sample, Sampler};

use super::spawn_critical;
use crate::daemon::worker::{PrefixLoad, Progress, Report};
use crate::logging::Throttle;
use crate::protocol::{ServedPrefix, Status};
use crate::settings::Settings;
use foldhash::HashSet;
use log::Level;
use missed::Missed;
use policy::{Entry, HoldDown};
use reinjector::{Counters, is_nearly_full};
use spillway::host::LeasedRoutes;
use spillway::units::{Rate, Time};
use spillway::wire::Prefix;
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How long after `--drain-timeout` a stopping node still passes packets on, while the switches
/// follow the withdrawal of its routes.
pub(super) const WITHDRAWAL_GRACE: Duration = Duration::from_secs(10);
/// How long the routes stay withdrawn after a first hang.
const HOLD_DOWN_AFTER_HANG: Duration = Duration::from_secs(2);
const HAS_HUNG: &str = "the node has hung: give it a free core, or raise --serve-timeout";
/// A packet that has waited for this long is part of a backlog, and not just passing.
const BACKLOG: Duration = Duration::from_millis(1);
/// How many times the workers' progress is checked within each `--serve-timeout`.
const CHECKS_PER_LEASE: u32 = 8;
/// How often the kernel's routes are read. Its notices would not do: it sends none for the IPv4
/// routes of a device that goes down.
const READ_EVERY: Duration = Duration::from_millis(500);
/// For how long the status warns that a hang or another program has removed a route.
const WARN_FOR: Duration = Duration::from_secs(300);

pub(super) struct Routes {
    kernel: Arc<LeasedRoutes>,
    /// Set once the node has had a prefix to serve. Until then it takes no samples and no lease.
    in_use: Arc<OnceLock<()>>,
    /// The prefixes that have a route in the kernel now.
    installed: HashSet<Prefix>,
    read_at: Time,
    /// The warning about the routes that a hang or another program removed last, and when that was.
    removal: Option<(String, Time)>,
    missed: Missed,
    policy: Policy,
    sampler: Sampler,
    /// The longest that any packet had waited in the last sample.
    longest_wait: Duration,
    after_hang: HoldDown,
    /// Since when the node has been asked to take itself out of use.
    leaving_since: Option<Time>,
    /// Whether the node has been told to drain or to stop.
    pub is_leaving: bool,
    /// Why all routes are withdrawn, if they are.
    withdrawal_reason: Option<String>,
    /// The error from the last attempt to keep the routes, if it failed.
    pub failure: Option<Error>,
}

impl Routes {
    /// Adds no routes yet. Call this before the pool is allocated, because it forks.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        (!settings.routes.serve.is_empty()).then(|| Self::open(settings)).transpose()
    }

    /// Prepares for a reload that adds the first prefix, when it will be too late to fork. `None`
    /// if the node may not make routes, which is no fault until that reload.
    pub fn for_reload(settings: &Settings) -> Option<Self> {
        (settings.feedback.routes() && !settings.observe).then(|| Self::open(settings).ok())?
    }

    fn open(settings: &Settings) -> Result<Self> {
        let flags = &settings.routes;
        let mut routes = Self {
            kernel: Arc::new(LeasedRoutes::new(flags.serve_table, flags.serve_timeout)?),
            in_use: Arc::default(),
            installed: HashSet::default(),
            read_at: Time::now(),
            removal: None,
            missed: Missed::default(),
            policy: Policy::new(&[]),
            sampler: Sampler::new(Time::now()),
            longest_wait: Duration::ZERO,
            after_hang: HoldDown::default(),
            leaving_since: None,
            is_leaving: false,
            withdrawal_reason: None,
            failure: None,
        };
        routes.reset(settings);
        Ok(routes)
    }

    /// Whether the node has had a prefix to serve.
    pub fn is_in_use(&self) -> bool {
        self.in_use.get().is_some()
    }

    /// Starts a thread that renews the routes' lease whenever every worker has made progress. The
    /// control thread cannot do this, since a slow driver can block it while packets still flow.
    pub fn renew_while_working(&self, workers: Vec<Progress>, lease: Duration) -> Result<()> {
        let (kernel, mut renewed_at) = (Arc::downgrade(&self.kernel), vec![0; workers.len()]);
        let in_use = Arc::clone(&self.in_use);
        let renew = move || {
            in_use.wait();
            while kernel.strong_count() > 0 {
                let steps = Vec::from_iter(workers.iter().map(Progress::poll));
                if steps.iter().zip(&renewed_at).all(|(now, before)| now > before) {
                    kernel.upgrade().inspect(|kernel| kernel.renew());
                    renewed_at = steps;
                }
                std::thread::sleep(lease / CHECKS_PER_LEASE);
            }
        };
        spawn_critical("lease".into(), renew).map(drop)
    }

    /// Applies the prefixes in `settings`, and ends every hold-down. A reload or `resume` calls
    /// this, on the assumption that the operator has fixed the cause.
    pub fn reset(&mut self, settings: &Settings) {
        (self.policy, self.after_hang) = (Policy::new(&settings.routes.serve), HoldDown::default());
        if !settings.routes.serve.is_empty() {
            self.in_use.get_or_init(|| ());
        }
    }

    pub fn is_sample_due(&self) -> bool {
        self.is_in_use() && Time::now() >= self.sampler.due_at()
    }

    /// Takes a sample of the load. `reports` must have been collected with `Detail::Loads`.
    pub fn on_loads(&mut self, status: &Status, reports: &[Report], settings: &Settings) {
        let now = Time::now();
        let missed = self.missed.total(now, status);
        let sample = self.sampler.take(now, reading(status, reports, missed));
        self.longest_wait = sample.loads.iter().map(|it| it.longest_wait).max().unwrap_or_default();
        if self.withdrawal_reason.is_none() {
            let limits = Limits { max_hold: settings.max_hold, retry: settings.routes.serve_retry };
            self.policy.on_sample(now, &sample, &limits);
        }
    }

    /// Adds and withdraws routes. `status` is the node's status, or the reason why there is none.
    pub fn follow(
        &mut self,
        status: Result<&Status, &str>,
        capacity: Rate,
        settings: &Settings,
        log: &mut Throttle,
    ) {
        if !self.is_in_use() {
            return;
        }
        let now = Time::now();
        self.failure = self.check_kernel(now, log).err();
        self.policy.admit(now, capacity);
        let unavailable_reason = status.map_or_else(Some, Status::unavailable_reason);
        self.withdrawal_reason = (self.failure.as_ref().map(Error::cause))
            .or(unavailable_reason)
            .or(self.after_hang.left(now).map(|_| HAS_HUNG))
            .map(String::from);
        if status.is_ok_and(|it| self.should_empty_first(now, it, settings)) {
            return;
        }
        let served = self.policy.entries.iter().filter(|it| self.reason_not_served(it).is_none());
        let wanted = HashSet::from_iter(served.map(|entry| entry.prefix));
        self.withdraw_all_but(&wanted, log);
        self.add(&wanted, log);
    }

    /// Notices the routes that have gone without the node's doing.
    fn check_kernel(&mut self, now: Time, log: &mut Throttle) -> Result<()> {
        let gone = self.forget_removed(now, log);
        if self.kernel.have_lapsed()? {
            self.after_hang.begin(now, HOLD_DOWN_AFTER_HANG);
            let warning = format!(
                "a worker or the whole process hung for longer than --serve-timeout, so every route \
                 was withdrawn for {} s: give the node free cores, or raise --serve-timeout",
                self.after_hang.left(now).unwrap_or_default().as_secs()
            );
            log.write(Level::Warn, &warning);
            self.removal = Some((warning, now));
        } else if !gone.is_empty() {
            let warning = format!(
                "another program removed the route to {}, so its traffic went direct for a moment: \
                 have that program leave the routes on spill-route devices alone",
                list(&gone)
            );
            log.write(Level::Warn, &warning);
            self.removal = Some((warning, now));
        }
        Ok(())
    }

    /// Returns the installed prefixes that the kernel no longer has a route to. They are added
    /// again like any others that are wanted.
    fn forget_removed(&mut self, now: Time, log: &mut Throttle) -> Vec<Prefix> {
        if self.installed.is_empty() || now - self.read_at < READ_EVERY {
            return Vec::new();
        }
        self.read_at = now;
        match self.kernel.in_kernel().map(HashSet::from_iter) {
            Ok(found) => self.installed.extract_if(|it| !found.contains(it)).collect(),
            Err(error) => {
                log.write(Level::Warn, error);
                Vec::new()
            }
        }
    }

    /// Whether a node that is leaving should keep its routes for now, to send its backlog first.
    /// Once the routes are gone, new packets go directly and would overtake the backlog.
    fn should_empty_first(&mut self, now: Time, status: &Status, settings: &Settings) -> bool {
        self.leaving_since = self.is_leaving.then(|| self.leaving_since.unwrap_or(now));
        self.leaving_since.is_some_and(|since| now - since < settings.drain_timeout / 2)
            && self.longest_wait > BACKLOG
            && status.ports.iter().any(|port| port.carrier)
    }

    fn withdraw_all_but(&mut self, wanted: &HashSet<Prefix>, log: &mut Throttle) {
        let gone = Vec::from_iter(self.installed.extract_if(|prefix| !wanted.contains(prefix)));
        gone.iter().for_each(|prefix| self.kernel.remove(*prefix));
        if !gone.is_empty() {
            let why =
                self.withdrawal_reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            log.write(Level::Warn, format!("withdrew {}{why}", list(&gone)));
        }
    }

    fn add(&mut self, wanted: &HashSet<Prefix>, log: &mut Throttle) {
        let mut added = Vec::from_iter(wanted.difference(&self.installed).copied());
        let mut keep_failure = |error| self.failure = Some(error);
        added.retain(|prefix| self.kernel.add(*prefix).map_err(&mut keep_failure).is_ok());
        if !added.is_empty() {
            log.write(Level::Info, format!("serving {}", list(&added)));
        }
        self.installed.extend(added);
    }

    fn reason_not_served(&self, entry: &Entry) -> Option<String> {
        self.withdrawal_reason.clone().or_else(|| entry.reason().map(with_fix))
    }

    /// Adds the prefixes to `status`, with a warning for those that the node could not carry.
    pub fn describe(&self, status: &mut Status) {
        let now = Time::now();
        let describe = |entry: &Entry| {
            let announced = self.installed.contains(&entry.prefix);
            let failure = || self.failure.as_ref().map(|it| it.cause().into());
            ServedPrefix {
                prefix: entry.prefix.to_string(),
                rate_bps: entry.rate.map(Rate::bps),
                offered_bps: entry.offered as u64,
                announced,
                withdrawn_for: self
                    .reason_not_served(entry)
                    .or_else(failure)
                    .filter(|_| !announced),
                retry_in_s: (entry.hold_down.left(now).max(self.after_hang.left(now)))
                    .map(|left| left.as_secs() + 1),
            }
        };
        status.serve = self.policy.entries.iter().map(describe).collect();
        let mut unserved = BTreeMap::<_, Vec<_>>::new();
        for (entry, reason) in self.policy.entries.iter().filter_map(|it| Some((it, it.reason()?)))
        {
            unserved.entry(with_fix(reason)).or_default().push(entry.prefix);
        }
        let warn = |(why, prefixes): (_, Vec<_>)| {
            format!("traffic to {} goes direct, because {why}", list(&prefixes))
        };
        status.warnings.extend(unserved.into_iter().map(warn));
        let removal = self.removal.iter().filter(|(_, at)| now - *at < WARN_FOR);
        status.warnings.extend(removal.map(|(warning, _)| warning.clone()));
        status.warnings.extend(self.failure.as_ref().map(ToString::to_string));
    }
}

fn reading(status: &Status, reports: &[Report], missed: u64) -> Reading {
    let mut loads = vec![PrefixLoad::default(); reports[0].loads.len()];
    let rates = status.ports.iter().map(|port| Rate::from_bps(port.rate_bps));
    let mut ports = Vec::from_iter(rates.map(|rate| (Counters::default(), rate)));
    for report in reports {
        loads.iter_mut().zip(&report.loads).for_each(|(sum, load)| sum.add(load));
        ports[report.interface].0.add(&report.counters);
    }
    let is_pool_nearly_full = is_nearly_full(status.frames["free"], status.pool.frames);
    Reading { loads, ports, missed, is_pool_nearly_full }
}

fn with_fix(reason: Reason) -> String {
    format!("{reason}: {}", reason.fix())
}

/// Lists the first few prefixes, for a line of the log.
fn list(prefixes: &[Prefix]) -> String {
    const NAMED: usize = 4;
    let mut names = Vec::from_iter(prefixes.iter().map(Prefix::to_string));
    names.sort();
    match names.len().saturating_sub(NAMED) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..NAMED].join(", ")),
    }
}
