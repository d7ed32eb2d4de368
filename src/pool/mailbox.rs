//! A [`Mailbox`] hands packets from any worker to one other, without copying their bytes.
//!
//! Posting needs no free frame and cannot fail, so feedback gets through even when the pool is
//! empty.
//!
//! Reading a cache line that another core wrote is slow, and the links of a list can only be read
//! one after another. So only every tenth packet is linked into the list. That packet is called a
//! carrier: its headroom holds its own handle and the handles of up to nine packets after it, and
//! its slot holds their number.

use super::mpsc_list::MpscList;
use super::packet::Segment;
use super::slots::NONE;
use super::{HEADROOM, Packet, Pool};
use crate::sys::prefetch;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The sending end of a mailbox. Any worker can post packets here for the worker that has the
/// [`Inbox`].
#[derive(Clone)]
pub struct Mailbox(Arc<Shared>);

struct Shared {
    pool: Arc<Pool>,
    list: CachePadded<MpscList>,
    /// How many frames have ever been posted. The count wraps.
    posted: CachePadded<AtomicUsize>,
}

/// The receiving end of a [`Mailbox`]. Each sender's packets come out in the order that they were
/// posted.
pub struct Inbox {
    mailbox: Mailbox,
    /// The oldest carrier that has been taken off the list but not yet unpacked, or `NONE`.
    oldest: u32,
    /// Packets that have been unpacked but not yet collected, newest first.
    unpacked: Vec<Packet>,
    collected: usize,
}

impl Mailbox {
    /// Both ends of a new mailbox.
    pub fn new(pool: &Arc<Pool>) -> (Self, Inbox) {
        let shared = Shared {
            pool: Arc::clone(pool),
            list: MpscList::new().into(),
            posted: Default::default(),
        };
        let mailbox = Self(Arc::new(shared));
        let unpacked = Vec::with_capacity(HEADROOM / size_of::<Packet>());
        (mailbox.clone(), Inbox { mailbox, oldest: NONE, unpacked, collected: 0 })
    }

    /// Moves all of `packets` into the mailbox. Each must have at least 24 bytes of headroom left.
    /// Returns whether the receiver may need waking.
    pub fn post(&self, packets: &mut Vec<Packet>) -> bool {
        let Shared { pool, list, posted } = &*self.0;
        posted.fetch_add(packets.iter().map(Packet::frames).sum(), Relaxed);
        let mut packets = packets.drain(..);
        let pack = || {
            let head = pool.first_segment(packets.as_slice().first()?);
            let room = (head.offset - pool.reserved).min(HEADROOM) / size_of::<Packet>();
            assert!(room > 0, "the headroom is used up");
            let handles = handles_in(pool, head.frame);
            let written = packets.by_ref().take(room).enumerate().map(|(i, packet)| {
                // SAFETY: this lies in the carrier's headroom, and the carrier is ours to give
                // away.
                unsafe { handles.add(i).write_unaligned(packet) }
            });
            pool.slots.get(head.frame).set_next(written.count() as u32);
            Some(head.frame)
        };
        list.add(&pool.slots, std::iter::from_fn(pack))
    }
}

/// A pointer to the first handle in the carrier `frame`.
fn handles_in(pool: &Pool, frame: u32) -> *mut Packet {
    pool.start_of(Segment { frame, offset: pool.reserved, len: 0 }).cast()
}

impl Inbox {
    /// Moves up to `limit` packets to `out`.
    #[inline]
    pub fn collect(&mut self, limit: usize, out: &mut Vec<Packet>) {
        let (before, mut wanted) = (out.len(), limit);
        while wanted > 0 && (!self.unpacked.is_empty() || self.unpack()) {
            let kept = self.unpacked.len().saturating_sub(wanted);
            wanted -= self.unpacked.len() - kept;
            out.extend(self.unpacked.drain(kept..).rev());
        }
        self.collected =
            self.collected.wrapping_add(out[before..].iter().map(Packet::frames).sum());
    }

    /// Moves the handles in the oldest carrier to `unpacked`. Returns false if no carrier was
    /// waiting.
    fn unpack(&mut self) -> bool {
        let Shared { pool, list, .. } = &*self.mailbox.0;
        if self.oldest == NONE {
            if list.is_empty() {
                return false;
            }
            self.oldest = list.take_all(&pool.slots, |frame| {
                (0..HEADROOM)
                    .step_by(64)
                    .for_each(|at| prefetch(handles_in(pool, frame).wrapping_byte_add(at)));
            });
        }
        let (slot, handles) = (pool.slots.get(self.oldest), handles_in(pool, self.oldest));
        // SAFETY: `post` wrote these and gave up the packets, and the carrier is now ours alone.
        let read = |i| unsafe { handles.add(i).read_unaligned() };
        self.unpacked.extend((0..slot.next() as usize).rev().map(read));
        self.oldest = slot.link();
        true
    }

    /// Whether nothing is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unpacked.is_empty() && self.oldest == NONE && self.mailbox.0.list.is_empty()
    }

    /// How many frames are waiting.
    pub fn frames(&self) -> usize {
        self.mailbox.0.posted.load(Relaxed).wrapping_sub(self.collected)
    }
}
