//! Calculates the results of one run of one variant, whether live or simulated.

mod accounts;
mod figures;
mod series;
mod warnings;

pub(crate) use accounts::{Accounts, LINK_LOSS, LONG_HAUL_LOSS, PortLoss};
pub(crate) use figures::Figures;
pub(crate) use series::{Levels, Series, Values};

use crate::model::host::{Receiver, Sender};
use crate::model::plan::{Fault, Plan};
use crate::model::scenario::Role;
use crate::model::workload::Workload;
use spill_node::Episode;
use spillway::units::Time;
use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) struct Trial {
    pub figures: Figures,
    pub series: Series,
    pub lost_by_reason: BTreeMap<String, u64>,
    pub lost_by_port: Vec<PortLoss>,
    /// The most packets that any one node held. Only a simulation knows this.
    pub peak_held_by_one: u64,
    pub episodes: Vec<Episode>,
    pub io: String,
    pub warnings: Vec<String>,
    /// The invariants that the run broke. Only a simulation can check them exactly.
    pub violations: Vec<String>,
}

/// The raw records of a run, collected once its last packets have arrived.
pub(crate) struct Evidence<'a> {
    pub plan: &'a Plan<'a>,
    pub workload: &'a Workload,
    pub accounts: Accounts,
    pub levels: Levels,
    /// When the last flow ended, or was stopped.
    pub end: Time,
    /// The faults that were injected, and when.
    pub faults: Vec<(Time, Fault)>,
    /// The packets that the kernel dropped at the hosts.
    pub host_drops: u64,
    /// The most packets that the nodes held at once, if known more exactly than from `levels`.
    pub peak_held: Option<u64>,
    pub episodes: Vec<Episode>,
}

impl Evidence<'_> {
    pub fn into_trial(self) -> Trial {
        let series =
            Series::new(Series::step_for(self.plan), self.workload, self.end, &self.levels);
        let peak_held = self.peak_held.unwrap_or(series.held.highest() as u64);
        let peak_held_bytes = peak_held * self.plan.frame_len() as u64;
        let figures = Figures { peak_held, peak_held_bytes, ..self.figures() };
        Trial {
            warnings: self.warnings(&figures),
            figures,
            series,
            lost_by_reason: self.accounts.lost_by_reason(),
            lost_by_port: self.accounts.lost_by_port(self.plan),
            peak_held_by_one: 0,
            episodes: self.episodes,
            io: self.accounts.switches.first().map(|it| it.io.clone()).unwrap_or_default(),
            violations: Vec::new(),
        }
    }

    fn figures(&self) -> Figures {
        let Self { workload, accounts, .. } = self;
        let sum = |count: fn(&Sender, &Receiver) -> u64| {
            workload.connections().map(|it| count(it.1, it.2)).sum()
        };
        // Drop counters can miss a loss, and the packet totals can miss a lost grant, so
        // `unplanned_drops` takes the larger of the two.
        let vanished =
            (accounts.unaccounted(workload).max(0) as u64).saturating_sub(accounts.under_way());
        let (detection_ms, switchover_ms) = self.first_failover().unzip();
        let stalls =
            workload.connections().map(|(_, sender, receiver)| receiver.longest_stall(sender));
        let unfinished = sum(|sender, _| {
            (!sender.connection.is_endless && sender.completion_time().is_none()).into()
        });
        let paused: f64 = accounts.sum_over_queues(|queue| queue.paused_ms);
        Figures {
            fct_ms: self.slowest(Role::Main),
            mean_fct_ms: self.mean(Role::Main),
            local_fct_ms: self.slowest(Role::Local),
            bystander_fct_ms: self.slowest(Role::Bystander),
            iteration_ms: workload.job_time().map(millis),
            p99_latency_ms: self.p99_latency(),
            // A stall is known only once it has ended.
            outage_ms: self.first_cut().filter(|_| unfinished == 0).and(stalls.max()).map(millis),
            detection_ms,
            switchover_ms,
            paused_ms: self.plan.settings.pfc.then_some(rounded(paused)),
            efficiency: workload
                .job_time()
                .filter(|_| !self.plan.scenario.jobs.is_empty())
                .map(|time| rounded(workload.ideal.div_duration_f64(time))),
            goodput_mbps: self.goodput(),
            retransmitted: sum(|sender, _| sender.retransmitted),
            lost: accounts.lost(),
            out_of_order: sum(|_, receiver| receiver.out_of_order),
            timeouts: sum(|sender, _| sender.timeouts),
            deflected: accounts.sum_over_nodes(|node| node.received - node.bounced),
            bounced: accounts.sum_over_nodes(|node| node.bounced),
            diverted: accounts.sum_over_queues(|queue| queue.diverted),
            switch_cnps: accounts.sum_over_queues(|queue| queue.cnps),
            trimmed: accounts.sum_over_queues(|queue| queue.trimmed),
            unplanned_drops: vanished.max(self.host_drops + accounts.kernel_drops()),
            unfinished,
            corrupt: workload.total(|host| host.corrupt),
            ..Figures::default()
        }
    }

    fn of_role(&self, role: Role) -> impl Iterator<Item = (&Sender, &Receiver)> {
        self.workload.connections().filter(move |it| it.0 == role).map(|it| (it.1, it.2))
    }

    /// The time of each flow of `role` that has an end, if all have finished.
    fn times(&self, role: Role) -> Option<Vec<Duration>> {
        let finite = self.of_role(role).filter(|(sender, _)| !sender.connection.is_endless);
        finite.map(|(sender, _)| sender.completion_time()).collect()
    }

    fn slowest(&self, role: Role) -> Option<f64> {
        self.times(role)?.into_iter().max().map(millis)
    }

    fn mean(&self, role: Role) -> Option<f64> {
        let times = self.times(role)?;
        times.iter().sum::<Duration>().checked_div(times.len() as u32).map(millis)
    }

    /// The 99th percentile of the bystanders' transfer times in ms, if there are at least 100.
    fn p99_latency(&self) -> Option<f64> {
        let mut latencies =
            Vec::from_iter(self.of_role(Role::Bystander).flat_map(|it| it.0.latencies()));
        latencies.sort();
        self.slowest(Role::Bystander).filter(|_| latencies.len() >= 100)?;
        Some(millis(latencies[(latencies.len() * 99).div_ceil(100) - 1]))
    }

    /// The goodput of all main flows in Mbit/s, from their first delivery to their last.
    fn goodput(&self) -> Option<f64> {
        let receivers = || self.of_role(Role::Main).map(|(_, receiver)| receiver);
        let first = receivers().filter_map(|it| it.deliveries.first()).map(|(at, _)| *at).min()?;
        let time =
            receivers().map(|it| it.delivered_at).max().filter(|last| *last > first)? - first;
        let bytes: u64 = receivers().flat_map(|it| &it.deliveries).map(|(_, bytes)| bytes).sum();
        Some(rounded(bytes as f64 * 8e-6 / time.as_secs_f64()))
    }

    /// The time from the first cut to the next change of any link.
    fn first_cut(&self) -> Option<std::ops::Range<Time>> {
        let mut changes = self.faults.iter().filter_map(|&(at, fault)| match fault {
            Fault::Link(_, is_up) => Some((at, is_up)),
            Fault::Node(..) => None,
        });
        let (start, _) = changes.next()?;
        // Links that are cut together are one failure.
        let next = changes.find(|&(at, is_up)| is_up || at - start > Duration::from_millis(1));
        Some(start..next.map_or(Time::NEVER, |(at, _)| at))
    }

    /// Returns two times in ms for the first cut. Detection is how long the slower end took to
    /// notice the cut. Switchover is the longest time from a detection to a route change that it
    /// caused. Their sum bounds the whole failover.
    fn first_failover(&self) -> Option<(f64, f64)> {
        let cut = self.first_cut()?;
        let reroutes = self.accounts.switches.iter().flat_map(|switch| &switch.reroutes);
        let times = reroutes.map(|it| [it.detected_ns, it.rerouted_ns].map(Time::from_nanos));
        let times = times.filter(|[detected, _]| cut.contains(detected));
        let detection = times.clone().map(|[detected, _]| detected - cut.start).max()?;
        let switchover = times.map(|[detected, rerouted]| rerouted - detected).max()?;
        Some((millis(detection), millis(switchover)))
    }
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
