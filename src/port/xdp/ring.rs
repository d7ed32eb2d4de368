//! The single-producer, single-consumer rings that an AF_XDP socket shares with the kernel.
//!
//! The producer's and the consumer's cursors only count up, and wrap at 2³². Each side keeps a
//! private copy of its own cursor, and touches the shared cursors once a batch.

use memmap2::{MmapOptions, MmapRaw};
use rustix::net::xdp::{XdpRingFlags, XdpRingOffset};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::slice;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The shared memory of a ring of `T`, which must be valid for any bits.
pub(super) struct Ring<T> {
    map: MmapRaw,
    offsets: XdpRingOffset,
    size: u32,
    entries: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// Maps the ring that `socket` keeps at `page_offset`. `size` is a power of two.
    pub fn map(
        socket: BorrowedFd<'_>,
        page_offset: u64,
        offsets: XdpRingOffset,
        size: u32,
    ) -> io::Result<Self> {
        let len = offsets.desc as usize + size as usize * size_of::<T>();
        let map = MmapOptions::new()
            .offset(page_offset)
            .len(len)
            .populate()
            .map_raw(socket.as_raw_fd())?;
        Ok(Self { map, offsets, size, entries: PhantomData })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's offsets are of aligned words before the entries, in the mapping.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(offset as usize).cast()) }
    }

    #[inline]
    fn entry(&self, cursor: u32) -> *mut T {
        let entries = self.map.as_mut_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>();
        entries.wrapping_add((cursor & (self.size - 1)) as usize)
    }

    /// How many entries are adjacent in memory, from that of `cursor` on.
    #[inline]
    fn until_wrap(&self, cursor: u32) -> u32 {
        self.size - (cursor & (self.size - 1))
    }
}

/// Our end of a fill or transmit ring.
pub(super) struct Producer<T> {
    ring: Ring<T>,
    cursor: u32,
}

impl<T: Copy> Producer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        let cursor = ring.word(ring.offsets.producer).load(Relaxed);
        Self { ring, cursor }
    }

    /// How many entries the other side has not yet taken, according to its shared cursor. Before
    /// Linux 6.17 the kernel updates that cursor late in copy mode: only once it has taken every
    /// entry that it had seen.
    #[inline]
    pub fn backlog(&self) -> u32 {
        self.cursor.wrapping_sub(self.ring.word(self.ring.offsets.consumer).load(Acquire))
    }

    /// The last `count` entries that were added, newest first. The ring must hold that many.
    pub fn newest(&self, count: u32) -> impl Iterator<Item = T> {
        // SAFETY: the entries are in the mapping, and only this side ever writes them.
        (1..=count).map(|age| unsafe { self.ring.entry(self.cursor.wrapping_sub(age)).read() })
    }

    /// How many more entries there is room for.
    #[inline]
    pub fn room(&self) -> u32 {
        self.ring.size - self.backlog()
    }

    /// Adds an entry, which the other side sees after [`Producer::publish`].
    #[inline]
    pub fn push(&mut self, entry: T) {
        self.fill(|free| {
            *free.first_mut().expect("the ring is full") = entry;
            1
        });
    }

    /// Gives `write` the free entries up to where the ring wraps. It fills some from the start on,
    /// and returns how many, as this does.
    #[inline(always)]
    pub fn fill(&mut self, write: impl FnOnce(&mut [T]) -> usize) -> usize {
        let len = self.room().min(self.ring.until_wrap(self.cursor)) as usize;
        // SAFETY: the entries are in the mapping, and the consumer has finished with them.
        let free = unsafe { slice::from_raw_parts_mut(self.ring.entry(self.cursor), len) };
        let count = write(free).min(len);
        self.cursor = self.cursor.wrapping_add(count as u32);
        count
    }

    #[inline]
    pub fn publish(&self) {
        self.ring.word(self.ring.offsets.producer).store(self.cursor, Release);
    }

    /// Whether the driver has gone to sleep, and needs a system call to look at the ring again.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        let wakeup = XdpRingFlags::XDP_RING_NEED_WAKEUP.bits();
        self.ring.offsets.flags.is_none_or(|at| self.ring.word(at).load(Relaxed) & wakeup != 0)
    }
}

/// Our end of a receive or completion ring.
pub(super) struct Consumer<T> {
    ring: Ring<T>,
    cursor: u32,
}

impl<T: Copy> Consumer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        Self { cursor: ring.word(ring.offsets.consumer).load(Relaxed), ring }
    }

    /// How many entries are waiting.
    #[inline]
    pub fn available(&self) -> u32 {
        self.ring.word(self.ring.offsets.producer).load(Acquire).wrapping_sub(self.cursor)
    }

    /// Passes up to `limit` entries to `take`, and returns how many there were.
    #[inline]
    pub fn consume(&mut self, limit: u32, mut take: impl FnMut(T)) -> usize {
        self.consume_all(limit, |entries| entries.iter().copied().for_each(&mut take))
    }

    /// Like [`Consumer::consume`], but passes the entries as slices, split where the ring wraps.
    #[inline]
    pub fn consume_all(&mut self, limit: u32, mut take: impl FnMut(&[T])) -> usize {
        let mut left = self.available().min(limit) as usize;
        let total = left;
        while left > 0 {
            left -= self.consume_some(|entries| {
                let count = entries.len().min(left);
                take(&entries[..count]);
                count
            });
        }
        total
    }

    /// The waiting entries, up to where the ring wraps.
    #[inline(always)]
    pub fn peek(&self) -> &[T] {
        let len = self.available().min(self.ring.until_wrap(self.cursor));
        // SAFETY: the entries are in the mapping, and the producer has published them.
        unsafe { slice::from_raw_parts(self.ring.entry(self.cursor), len as usize) }
    }

    /// Gives `take` the waiting entries up to where the ring wraps. It takes some from the start on,
    /// and returns how many, as this does.
    #[inline(always)]
    pub fn consume_some(&mut self, take: impl FnOnce(&[T]) -> usize) -> usize {
        let len = self.available().min(self.ring.until_wrap(self.cursor));
        // SAFETY: the entries are in the mapping, and the producer has published them.
        let entries = unsafe { slice::from_raw_parts(self.ring.entry(self.cursor), len as usize) };
        let mut taken = Taken { count: len, owner: self };
        taken.count = len.min(take(entries) as u32);
        taken.count as usize
    }
}

/// Counts the entries that have been handed out, and releases them when dropped, even if the
/// callback panics. Each entry stands for the ownership of a frame, so it must never be handed out
/// twice.
struct Taken<'a, T: Copy> {
    owner: &'a mut Consumer<T>,
    count: u32,
}

impl<T: Copy> Drop for Taken<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let Consumer { ring, cursor } = self.owner;
        if self.count > 0 {
            *cursor = cursor.wrapping_add(self.count);
            ring.word(ring.offsets.consumer).store(*cursor, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
    use std::collections::VecDeque;
    use std::os::fd::AsFd;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    const SIZE: u32 = 8;

    /// Both ends of one ring, whose cursors are `before_wrap` short of 2³².
    fn ends(before_wrap: u32) -> (Producer<u64>, Consumer<u64>) {
        let memory = memfd_create("ring", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&memory, 4096).unwrap();
        let offsets = XdpRingOffset { producer: 0, consumer: 64, flags: Some(128), desc: 192 };
        let [ours, theirs] = [0, 0].map(|at| Ring::map(memory.as_fd(), at, offsets, SIZE).unwrap());
        for cursor in [offsets.producer, offsets.consumer] {
            ours.word(cursor).store(before_wrap.wrapping_neg(), Relaxed);
        }
        (Producer::new(ours), Consumer::new(theirs))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ring_behaves_like_a_bounded_queue_across_the_wrap(
            before_wrap in 1..20u32,
            steps in prop::collection::vec((1..12u32, 1..12u32), 20..60),
        ) {
            let (mut producer, mut consumer) = ends(before_wrap);
            let (mut model, mut next) = (VecDeque::new(), 0);
            for (pushes, pops) in steps {
                for _ in 0..pushes {
                    prop_assert_eq!(producer.room() > 0, model.len() < SIZE as usize);
                    if producer.room() > 0 {
                        producer.push(next);
                        model.push_back(next);
                        next += 1;
                    }
                }
                producer.publish();
                prop_assert_eq!(producer.backlog() as usize, model.len());
                prop_assert!(producer.newest(producer.backlog()).eq(model.iter().rev().copied()));
                let mut taken = Vec::new();
                match pops % 2 {
                    0 => consumer.consume(pops, |entry| taken.push(entry)),
                    _ => consumer.consume_all(pops, |entries| taken.extend_from_slice(entries)),
                };
                prop_assert_eq!(taken, Vec::from_iter(model.drain(..model.len().min(pops as usize))));
            }
            prop_assert!(consumer.cursor < 1000, "the cursors have wrapped");
        }
    }

    #[test]
    fn no_entry_is_handed_out_again_after_the_callback_has_panicked() {
        let (mut producer, mut consumer) = ends(4);
        (0..6).for_each(|entry| producer.push(entry));
        producer.publish();
        // The callback is given the four entries before the wrap, and may have taken any of them.
        let second_fails = || consumer.consume(SIZE, |entry| assert_eq!(entry, 0));
        assert!(catch_unwind(AssertUnwindSafe(second_fails)).is_err());
        let mut rest = Vec::new();
        consumer.consume(SIZE, |entry| rest.push(entry));
        assert_eq!(rest, [4, 5]);
    }

    #[test]
    fn entries_are_invisible_until_published() {
        let (mut producer, mut consumer) = ends(1);
        producer.push(7);
        assert_eq!(consumer.consume(SIZE, drop), 0);
        producer.publish();
        assert_eq!(consumer.consume(SIZE, |entry| assert_eq!(entry, 7)), 1);
    }
}
