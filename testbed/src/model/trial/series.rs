//! Builds a run's time series of goodput, queue lengths and held packets.

use crate::model::plan::Plan;
use crate::model::scenario::Role;
use crate::model::workload::Workload;
use spillway::history::Sample;
use spillway::units::Time;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

pub(crate) struct Series {
    /// The time from one value to the next.
    pub step: Duration,
    /// The number of steps.
    pub len: usize,
    /// For each [`Role`], the payload that receivers accepted for the first time, in Mbit/s.
    pub goodput: [Values; 3],
    /// Bytes in all switches' queues.
    pub queued: Values,
    /// Packets in all nodes.
    pub held: Values,
}

/// One measure's value in each step. Only changes are stored, so an idle stretch takes no memory.
#[derive(Default)]
pub(crate) struct Values {
    /// The step at which each value begins. The value before the first is 0.
    changes: Vec<(usize, f64)>,
    len: usize,
}

/// Samples over time of the bytes queued in switches and the packets held in nodes. Each field has
/// several histories, whose sum is the total.
#[derive(Default)]
pub(crate) struct Levels {
    pub queued: Vec<Vec<Sample>>,
    pub held: Vec<Vec<Sample>>,
}

impl Series {
    /// The sampling step: 1 ms, or 100 µs in a simulation with a link of 10 Gbit/s or more.
    pub fn step_for(plan: &Plan<'_>) -> Duration {
        let is_fast = plan.scenario.links.iter().any(|link| link.rate.bps() >= 10_000_000_000);
        Duration::from_micros(if is_fast && plan.is_simulated { 100 } else { 1000 })
    }

    pub(super) fn new(step: Duration, workload: &Workload, end: Time, levels: &Levels) -> Self {
        let slot = |at: Time| ((at - workload.start).as_nanos() / step.as_nanos()) as usize;
        let len = slot(end) + 1;
        let mut goodput: [BTreeMap<usize, f64>; 3] = Default::default();
        for (role, _, receiver) in workload.connections() {
            for &(at, bytes) in &receiver.deliveries {
                *goodput[role as usize].entry(slot(at)).or_default() +=
                    bytes as f64 * 8.0 / step.as_micros() as f64;
            }
        }
        let goodput = goodput.map(|mbps| {
            Values::new(len, mbps.keys().copied(), |i| mbps.get(&i).copied().unwrap_or(0.0))
        });
        let total = |parts: &[Vec<Sample>]| {
            let changes = parts.iter().flatten().map(|(at, _)| slot(Time::from_nanos(*at)));
            Values::new(len, changes, |i| {
                let now = workload.start + step * i as u32;
                parts.iter().map(|it| level(it, now)).sum::<u64>() as f64
            })
        };
        Self { step, len, goodput, queued: total(&levels.queued), held: total(&levels.held) }
    }

    /// The time in ms at which value number `i` begins.
    pub fn ms_at(&self, i: usize) -> f64 {
        (self.step * i as u32).as_micros() as f64 / 1e3
    }

    pub fn write_csv(&self, mut out: impl Write) -> io::Result<()> {
        writeln!(
            out,
            "time_ms,goodput_mbps,local_goodput_mbps,switch_queue_bytes,held_packets,bystander_goodput_mbps"
        )?;
        let [main, local, bystander] =
            [Role::Main, Role::Local, Role::Bystander].map(|role| &self.goodput[role as usize]);
        for i in 0..self.len {
            let [main, local, queued, held, bystander] =
                [main, local, &self.queued, &self.held, bystander].map(|values| values.at(i));
            writeln!(out, "{},{main:.1},{local:.1},{queued},{held},{bystander:.1}", self.ms_at(i))?;
        }
        out.flush()
    }
}

impl Values {
    /// `value` gives the value in a step. It can change only in one of `busy`, or in the step after.
    fn new(len: usize, busy: impl Iterator<Item = usize>, value: impl Fn(usize) -> f64) -> Self {
        let steps = BTreeSet::from_iter(busy.flat_map(|i| [i, i + 1]).filter(|i| *i < len));
        let mut changes = Vec::from_iter(steps.into_iter().map(|i| (i, value(i))));
        changes.dedup_by_key(|(_, value)| *value);
        Self { changes, len }
    }

    /// The value in step `i`. It is 0 after the end.
    fn at(&self, i: usize) -> f64 {
        let before = &self.changes[..self.changes.partition_point(|(from, _)| *from <= i)];
        before.last().filter(|_| i < self.len).map_or(0.0, |(_, value)| *value)
    }

    pub fn highest(&self) -> f64 {
        self.changes.iter().map(|(_, value)| *value).fold(0.0, f64::max)
    }

    /// Folds the values of each `steps` steps into one, starting from 0.
    pub fn fold_every(&self, steps: usize, fold: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let of_chunk = |start| (start..start + steps).map(|i| self.at(i)).fold(0.0, &fold);
        (0..self.len).step_by(steps).map(of_chunk).collect()
    }
}

fn level(history: &[Sample], now: Time) -> u64 {
    history[..history.partition_point(|(at, _)| *at <= now.as_nanos())].last().map_or(0, |it| it.1)
}
