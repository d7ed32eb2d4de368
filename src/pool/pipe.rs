//! Handing values from any workers to one, a frame of the pool at a time.
//!
//! With a packet's handle can go all that has been read from its headers. Then the other core need
//! not touch the packet, and what does cross between the cores lies in a row and can be prefetched.

use super::chute::Chute;
use super::packet::Segment;
use super::slots::NONE;
use super::{Cache, Pool};
use crate::sys::prefetch;
use crossbeam_utils::CachePadded;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Where any worker can leave values for the one that has the [`PipeReceiver`]. Values that are never
/// collected are leaked.
pub struct Pipe<T>(Arc<Shared>, PhantomData<fn(T) -> T>);

struct Shared {
    pool: Arc<Pool>,
    chute: CachePadded<Chute>,
    /// Frames since the start: those that carry values, and those that senders say the values own.
    posted: CachePadded<AtomicUsize>,
}

/// The receiving end of a [`Pipe`]. Each sender's values come out in the order it posted them.
pub struct PipeReceiver<T> {
    pipe: Pipe<T>,
    /// The oldest frame that has left the chute but has not been unloaded.
    oldest: u32,
    collected: usize,
}

/// A value that a [`Pipe`] can carry.
pub trait OwnsFrames: Send {
    /// How many frames it owns.
    fn frames(&self) -> usize;
}

impl<T> Clone for Pipe<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<T: OwnsFrames> Pipe<T> {
    /// The most values in one frame.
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
            chute: Chute::new().into(),
            posted: Default::default(),
        };
        let pipe = Self(Arc::new(shared), PhantomData);
        (pipe.clone(), PipeReceiver { pipe, oldest: NONE, collected: 0 })
    }

    /// Moves `values` into the pipe, but for any that the pool has no frame to carry. Returns
    /// whether its reader may need waking.
    pub fn post(&self, values: &mut Vec<T>, cache: &mut Cache) -> bool {
        assert!(!cache.pool().is_abridged(), "these frames are too small to carry a batch");
        let Shared { pool, chute, posted } = &*self.0;
        cache.assert_draws_on(pool);
        let count = values.len().min(cache.gather(values.len().div_ceil(Self::LOAD)) * Self::LOAD);
        let owned: usize = values[..count].iter().map(T::frames).sum();
        posted.fetch_add(owned + count.div_ceil(Self::LOAD), Relaxed);
        let mut values = values.drain(..count);
        let load = || {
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
        chute.add(&pool.slots, std::iter::from_fn(load))
    }
}

fn start_of<T>(pool: &Pool, frame: u32) -> *mut T {
    pool.start_of(Segment { frame, offset: 0, len: 0 }).cast()
}

impl<T: OwnsFrames> PipeReceiver<T> {
    /// Moves values to `out` until it has `limit`, or up to a [`Pipe::LOAD`] more.
    #[inline]
    pub fn collect(&mut self, limit: usize, out: &mut Vec<T>, cache: &mut Cache) {
        let Shared { pool, chute, .. } = &*self.pipe.0;
        if self.oldest == NONE && !chute.is_empty() {
            self.oldest = chute.take_all(&pool.slots, drop);
        }
        while self.oldest != NONE && out.len() < limit {
            cache.assert_draws_on(pool);
            let (frame, slot, before) = (self.oldest, pool.slots.get(self.oldest), out.len());
            // A carrier's slot counts its values where another's names the next frame.
            let (start, count) = (start_of::<T>(pool, frame), slot.next() as usize);
            (0..count * size_of::<T>())
                .step_by(64)
                .for_each(|at| prefetch(start.wrapping_byte_add(at)));
            // SAFETY: `post` moved this many values there, and the frame is now ours alone.
            out.extend((0..count).map(|i| unsafe { start.add(i).read_unaligned() }));
            (self.oldest, self.collected) = (slot.link(), self.collected.wrapping_add(1));
            // SAFETY: it has been emptied.
            unsafe { cache.put([frame].into_iter()) };
            // This comes last, since it may panic, and the values must not be read out again.
            self.collected = self.collected.wrapping_add(out[before..].iter().map(T::frames).sum());
        }
    }

    /// How many frames are in the pipe.
    pub fn frames(&self) -> usize {
        self.pipe.0.posted.load(Relaxed).wrapping_sub(self.collected)
    }
}
