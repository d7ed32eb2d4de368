//! A histogram of lengths of time that is cheap enough to update for every packet.

use hdrhistogram::Histogram;

/// There are 128 buckets for each doubling, so a bucket is under 1% wide. They reach to over an hour.
const BUCKETS: usize = 32 * 128;
/// This many nanoseconds are added to each time, so that no buckets are spent on less than 1 µs.
const OFFSET: u64 = 1 << 10;

/// Counts lengths of time.
#[derive(Clone)]
pub struct Times {
    buckets: Box<[u64; BUCKETS]>,
    /// The sum of all times, in nanoseconds.
    sum: u128,
}

/// The exponent and the first seven bits of a float make a logarithmic scale in one instruction.
#[inline(always)]
fn scale(nanos: u64) -> u32 {
    ((nanos + OFFSET) as i64 as f32).to_bits() >> 16
}

impl Default for Times {
    fn default() -> Self {
        Self { buckets: vec![0; BUCKETS].try_into().expect("it is that long"), sum: 0 }
    }
}

impl Times {
    #[inline(always)]
    pub(crate) fn record(&mut self, nanos: u64) {
        self.buckets[scale(nanos) as usize % BUCKETS] += 1;
        self.sum += u128::from(nanos);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(&*other.buckets).for_each(|(sum, count)| *sum += count);
        self.sum += other.sum;
    }

    /// The sum of all times, in nanoseconds.
    pub fn sum_nanos(&self) -> u128 {
        self.sum
    }

    /// The times in microseconds.
    pub fn histogram(&self) -> Histogram<u64> {
        let mut micros =
            Histogram::new_with_max(u32::MAX.into(), 2).expect("these bounds are valid");
        for scale in scale(0)..scale(0) + BUCKETS as u32 {
            let middle = f32::from_bits(scale << 16 | 1 << 15) as u64 - OFFSET;
            if let count @ 1.. = self.buckets[scale as usize % BUCKETS] {
                micros.saturating_record_n(middle / 1000, count);
            }
        }
        micros
    }
}
