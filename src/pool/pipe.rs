//! A [`Pipe`] hands values of any type from any worker to one other. The node hands over only
//! packets, and uses a [`Mailbox`](super::Mailbox) for that. Pipes remain for other programs.
//!
//! Each batch of values is written into a free frame of the pool, called a carrier. The values are
//! contiguous, so the receiving core can prefetch them.

use super::mpsc_list::MpscList;
use super::packet::Segment;
use super::slots::NONE;
use super::{Cache, Pool};
use crate::sys::prefetch;
use crossbeam_utils::CachePadded;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The sending end of a pipe. Any worker can post values here for the worker that has the
/// [`PipeReceiver`]. Values that are never collected are leaked.
pub struct Pipe<T>(Arc<Shared>, PhantomData<fn(T) -> T>);

struct Shared {
    pool: Arc<Pool>,
    list: CachePadded<MpscList>,
    /// How many frames have ever been posted: the carriers, and the frames that the values own.
    posted: CachePadded<AtomicUsize>,
}

/// The receiving end of a [`Pipe`]. Each sender's values come out in the order that they were
/// posted.
pub struct PipeReceiver<T> {
    pipe: Pipe<T>,
    /// The oldest carrier that has been taken off the list but not yet read, or `NONE`.
    oldest: u32,
    collected: usize,
}

/// A value that a [`Pipe`] can carry.
pub trait OwnsFrames: Send {
    /// How many pool frames the value owns.
    fn frames(&self) -> usize;
}

impl<T> Clone for Pipe<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<T: OwnsFrames> Pipe<T> {
    /// The most values that one carrier frame holds.
    pub const LOAD: usize = {
        assert!(
            size_of::<T>() > 0 && size_of::<T>() <= 2048,
            "a value must fit the smallest frame"
        );
        2048 / size_of::<T>()
    };

    /// Both ends of a new pipe.
    pub fn new(pool: &Arc<Pool>) -> (Self, PipeReceiver<T>) {
        let shared = Shared {
            pool: Arc::clone(pool),
            list: MpscList::new().into(),
            posted: Default::default(),
        };
        let pipe = Self(Arc::new(shared), PhantomData);
        (pipe.clone(), PipeReceiver { pipe, oldest: NONE, collected: 0 })
    }

    /// Moves `values` into the pipe. If the pool has too few free frames to carry them all, the
    /// rest stay in `values`. Returns whether the receiver may need waking.
    pub fn post(&self, values: &mut Vec<T>, cache: &mut Cache) -> bool {
        assert!(!cache.pool().is_abridged(), "these frames are too small to carry a batch");
        let Shared { pool, list, posted } = &*self.0;
        cache.assert_same_pool(pool);
        let count =
            values.len().min(cache.ensure_cached(values.len().div_ceil(Self::LOAD)) * Self::LOAD);
        let owned: usize = values[..count].iter().map(T::frames).sum();
        posted.fetch_add(owned + count.div_ceil(Self::LOAD), Relaxed);
        let mut values = values.drain(..count);
        let pack = || {
            let mut frame = NONE;
            cache.take_many(values.len().min(1), |frames| {
                frame = frames.first().copied().unwrap_or(NONE)
            });
            let start = start_of::<T>(pool, Some(frame).filter(|frame| *frame != NONE)?);
            // SAFETY: the frame is ours, and has room for `LOAD` values.
            let write = |(i, value)| unsafe { start.add(i).write_unaligned(value) };
            pool.slots
                .get(frame)
                .set_next(values.by_ref().take(Self::LOAD).enumerate().map(write).count() as u32);
            Some(frame)
        };
        list.add(&pool.slots, std::iter::from_fn(pack))
    }
}

fn start_of<T>(pool: &Pool, frame: u32) -> *mut T {
    pool.start_of(Segment { frame, offset: 0, len: 0 }).cast()
}

impl<T: OwnsFrames> PipeReceiver<T> {
    /// Moves values to `out` until it has `limit` or the pipe is empty. Carriers are read whole, so
    /// `out` may end up with as many as [`Pipe::LOAD`] more than `limit`.
    #[inline]
    pub fn collect(&mut self, limit: usize, out: &mut Vec<T>, cache: &mut Cache) {
        let Shared { pool, list, .. } = &*self.pipe.0;
        if self.oldest == NONE && !list.is_empty() {
            self.oldest = list.take_all(&pool.slots, drop);
        }
        while self.oldest != NONE && out.len() < limit {
            cache.assert_same_pool(pool);
            let (frame, slot, before) = (self.oldest, pool.slots.get(self.oldest), out.len());
            // In a carrier's slot, `next` holds the number of values instead of a frame number.
            let (start, count) = (start_of::<T>(pool, frame), slot.next() as usize);
            (0..count * size_of::<T>())
                .step_by(64)
                .for_each(|at| prefetch(start.wrapping_byte_add(at)));
            // SAFETY: `post` moved this many values there, and the frame is now ours alone.
            out.extend((0..count).map(|i| unsafe { start.add(i).read_unaligned() }));
            (self.oldest, self.collected) = (slot.link(), self.collected.wrapping_add(1));
            // SAFETY: it has been emptied.
            unsafe { cache.put([frame].into_iter()) };
            // `T::frames` may panic, so it is called last: the values must not be read out again.
            self.collected = self.collected.wrapping_add(out[before..].iter().map(T::frames).sum());
        }
    }

    /// How many frames are in the pipe.
    pub fn frames(&self) -> usize {
        self.pipe.0.posted.load(Relaxed).wrapping_sub(self.collected)
    }
}
