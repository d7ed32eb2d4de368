//! Records round-trip times in a histogram, and reports their percentiles.

use hdrhistogram::Histogram;
use serde::Serialize;
use std::time::Duration;

/// A histogram of times in nanoseconds.
#[derive(Clone)]
pub(crate) struct Latencies(Histogram<u64>);

/// Percentiles of time, in microseconds.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The longest.
    pub max: f64,
}

#[derive(Serialize)]
pub(crate) struct Bucket {
    /// The bucket's upper end, in microseconds.
    pub up_to_us: u64,
    /// The packets in it.
    pub packets: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(60_000_000_000, 3).expect("these bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|at| self.0.value_at_quantile(at) as f64 / 1e3);
        Percentiles { p50, p99, p999, max }
    }

    /// Returns buckets that each are twice as wide as the one before, from the first that has a
    /// packet to the last.
    pub fn buckets(&self) -> Vec<Bucket> {
        let mut counts = [0; 32];
        for value in self.0.iter_recorded() {
            let micros = value.value_iterated_to().div_ceil(1000);
            counts[micros.next_power_of_two().trailing_zeros() as usize] += value.count_at_value();
        }
        let end = counts.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
        let all = (0..end).map(|i| Bucket { up_to_us: 1 << i, packets: counts[i] });
        all.skip_while(|bucket| bucket.packets == 0).collect()
    }
}
