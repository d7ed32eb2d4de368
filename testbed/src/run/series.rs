//! A run's course in time, a value for each millisecond.

use super::traffic::Traffic;
use spillway::history::Sample;
use spillway::units::Time;
use std::fmt::Write;

pub(super) struct Series {
    /// Payload that receivers accepted for the first time, in Mbit/s.
    pub goodput: Vec<f64>,
    pub local_goodput: Vec<f64>,
    /// Bytes in all switches' queues.
    pub queued: Vec<f64>,
    /// Packets in all nodes.
    pub held: Vec<f64>,
}

impl Series {
    pub fn new(
        traffic: &Traffic<'_>,
        end: Time,
        switches: &[Vec<Sample>],
        nodes: &[Vec<Sample>],
    ) -> Self {
        let len = (end - traffic.start).as_millis() as usize + 1;
        let mut goodput = [vec![0.0; len], vec![0.0; len]];
        for (flow, _, receiver) in traffic.connections() {
            for &(at, bytes) in &receiver.deliveries {
                let slot = goodput[usize::from(flow.local)]
                    .get_mut((at - traffic.start).as_millis() as usize);
                slot.into_iter().for_each(|mbps| *mbps += bytes as f64 * 8e-3);
            }
        }
        let [goodput, local_goodput] = goodput;
        Self {
            goodput,
            local_goodput,
            queued: total(switches, traffic.start, len),
            held: total(nodes, traffic.start, len),
        }
    }

    pub fn csv(&self) -> String {
        let mut csv = String::from(
            "time_ms,goodput_mbps,local_goodput_mbps,switch_queue_bytes,held_packets\n",
        );
        for ms in 0..self.goodput.len() {
            let Self { goodput, local_goodput, queued, held } = self;
            writeln!(
                csv,
                "{ms},{:.1},{:.1},{},{}",
                goodput[ms], local_goodput[ms], queued[ms], held[ms]
            )
            .expect("a string takes any text");
        }
        csv
    }
}

/// The sum of several levels at the start of each millisecond.
fn total(histories: &[Vec<Sample>], start: Time, len: usize) -> Vec<f64> {
    let level = |history: &Vec<Sample>, nanos| {
        history[..history.partition_point(|(at, _)| *at <= nanos)].last().map_or(0, |it| it.1)
    };
    let sum_at = |ms| {
        histories
            .iter()
            .map(|history| level(history, start.as_nanos() + ms * 1_000_000))
            .sum::<u64>() as f64
    };
    (0..len as u64).map(sum_at).collect()
}
