//! Remembers a little about each recent flow, in a set-associative table. A flow may use any entry of
//! its set. When a set has more flows than entries, an evicted flow looks new on its return. So the
//! table has a fixed size, yet refuses no packet.

use super::state::QueueId;
use spillway::units::Time;
use std::time::Duration;

const WAYS: usize = 4;
const ENTRIES: std::ops::RangeInclusive<usize> = 1 << 12..=1 << 18;

/// `T` is what a branch keeps of each flow. It must fit in 8 bytes, so that a set is one cache line.
pub(crate) struct FlowTable<T> {
    sets: Vec<Set<T>>,
    len: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Set<T> {
    /// The flows' hashes.
    flows: [u32; WAYS],
    entries: [FlowEntry<T>; WAYS],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct FlowEntry<T> {
    pub state: T,
    /// Where the flow's queue was last found.
    pub queue: QueueId,
    seen: u16,
}

impl<T> FlowEntry<T> {
    /// Times are kept in ticks of 2²⁴ ns, about 17 ms. Their count wraps after 18 minutes.
    pub const TICK_BITS: u32 = 24;

    #[inline(always)]
    pub fn touch(&mut self, now: Time) {
        self.seen = Self::ticks(now);
    }

    /// About how long ago the entry was touched.
    pub fn age(&self, now: Time) -> Duration {
        Duration::from_nanos(u64::from(Self::ticks(now).wrapping_sub(self.seen)) << Self::TICK_BITS)
    }

    #[inline(always)]
    fn ticks(time: Time) -> u16 {
        (time.as_nanos() >> Self::TICK_BITS) as u16
    }
}

impl<T: Copy + Default> FlowTable<T> {
    /// The table has room for a flow in every four frames of the pool, and for four in each queue.
    pub fn new(pool_frames: usize, max_queues: usize) -> Self {
        const { assert!(size_of::<Set<T>>() == 64) };
        let entries = (pool_frames / 4).max(4 * max_queues).next_power_of_two();
        let len = entries.clamp(*ENTRIES.start(), *ENTRIES.end()) / WAYS;
        Self { sets: spillway::sys::large_table(len), len }
    }

    /// Call this before each batch. The table's memory stays untouched until its branch is first used.
    #[inline]
    pub fn prepare(&mut self) {
        if self.sets.is_empty() {
            self.sets.resize(self.len, Set::default());
        }
    }

    #[inline(always)]
    fn set(&self, flow: u32) -> usize {
        flow as usize & (self.len - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, flow: u32) {
        spillway::sys::prefetch(self.sets.as_ptr().wrapping_add(self.set(flow)));
    }

    #[inline(always)]
    pub fn get(&mut self, flow: u32) -> Option<&mut FlowEntry<T>> {
        let set = self.set(flow);
        let Set { flows, entries } = &mut self.sets[set];
        // This takes no branch, since which way a flow has cannot be predicted.
        let ways = (0..WAYS).fold(0u32, |ways, way| ways | u32::from(flows[way] == flow) << way);
        entries.get_mut(ways.trailing_zeros() as usize)
    }

    /// Gives the flow an entry: its own, an unused one, or else the least recently seen of its set.
    #[cold]
    pub fn insert(&mut self, now: Time, flow: u32, queue: QueueId, state: T) {
        let set = self.set(flow);
        let Set { flows, entries } = &mut self.sets[set];
        let merit = |&way: &usize| (flows[way] == flow, flows[way] == 0, entries[way].age(now));
        let way = (0..WAYS).max_by_key(merit).unwrap_or(0);
        (flows[way], entries[way]) =
            (flow, FlowEntry { state, queue, seen: FlowEntry::<T>::ticks(now) });
    }
}
