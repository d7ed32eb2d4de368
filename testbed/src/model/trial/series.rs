//! Builds a run's time series of goodput, queue lengths and held packets.

use crate::model::plan::Plan;
use crate::model::scenario::Role;
use crate::model::workload::Workload;
use spillway::history::Sample;
use spillway::units::Time;
use std::fmt::Write;
use std::time::Duration;

pub(crate) struct Series {
    /// The time from one value to the next.
    pub step: Duration,
    /// For each [`Role`], the payload that receivers accepted for the first time, in Mbit/s.
    pub goodput: [Vec<f64>; 3],
    /// Bytes in all switches' queues.
    pub queued: Vec<f64>,
    /// Packets in all nodes.
    pub held: Vec<f64>,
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
        let mut goodput = [(); 3].map(|()| vec![0.0; len]);
        for (role, _, receiver) in workload.connections() {
            for &(at, bytes) in &receiver.deliveries {
                if let Some(mbps) = goodput[role as usize].get_mut(slot(at)) {
                    *mbps += bytes as f64 * 8.0 / step.as_micros() as f64;
                }
            }
        }
        let total = |parts: &[Vec<Sample>]| {
            let at = |i| parts.iter().map(|it| level(it, workload.start + step * i)).sum::<u64>();
            (0..len as u32).map(|i| at(i) as f64).collect()
        };
        Self { step, goodput, queued: total(&levels.queued), held: total(&levels.held) }
    }

    /// The time in ms at which value number `i` begins.
    pub fn ms_at(&self, i: usize) -> f64 {
        (self.step * i as u32).as_micros() as f64 / 1e3
    }

    pub fn csv(&self) -> String {
        let mut csv = String::from(
            "time_ms,goodput_mbps,local_goodput_mbps,switch_queue_bytes,held_packets,bystander_goodput_mbps\n",
        );
        for (i, (queued, held)) in self.queued.iter().zip(&self.held).enumerate() {
            let [main, local, bystander] = [Role::Main, Role::Local, Role::Bystander]
                .map(|role| self.goodput[role as usize][i]);
            writeln!(csv, "{},{main:.1},{local:.1},{queued},{held},{bystander:.1}", self.ms_at(i))
                .expect("a string takes any text");
        }
        csv
    }
}

fn level(history: &[Sample], now: Time) -> u64 {
    history[..history.partition_point(|(at, _)| *at <= now.as_nanos())].last().map_or(0, |it| it.1)
}
