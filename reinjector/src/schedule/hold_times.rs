//! Counts departures by how long they were held. Packets that leave together have mostly waited about as
//! long, so the histogram is updated once for each run of them that falls in one bucket.

use crate::counters::Counters;

#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    /// The bucket's shortest hold time, and its width, in nanoseconds.
    from: u64,
    width: u64,
    packets: u64,
}

impl Run {
    /// Counts a packet that was held for `nanos`.
    #[inline(always)]
    pub fn add(&mut self, nanos: u64, counters: &mut Counters) {
        if nanos.wrapping_sub(self.from) >= self.width {
            *self = self.then(nanos, counters);
        }
        self.packets += 1;
    }

    #[cold]
    fn then(mut self, nanos: u64, counters: &mut Counters) -> Self {
        self.flush(counters);
        let (times, micros) = (&counters.hold_times, nanos / 1000);
        let (from, width) = (times.lowest_equivalent(micros), times.equivalent_range(micros));
        Self { from: 1000 * from, width: 1000 * width, packets: 0 }
    }

    #[inline]
    pub fn flush(&mut self, counters: &mut Counters) {
        if self.packets > 0 {
            counters
                .hold_times
                .saturating_record_n(self.from / 1000, std::mem::take(&mut self.packets));
        }
    }
}
