//! Handing packets from one worker to another, by descriptor.
//!
//! Every line that crosses between cores costs a long wait, and the links of a list are waited for
//! one after another. So only every dozenth packet is linked. It is a carrier: its headroom holds
//! its own handle and those of the packets after it.

use super::chute::Chute;
use super::packet::Segment;
use super::slots::NONE;
use super::{HEADROOM, Packet, Pool};
use crate::sys::prefetch;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// At the start of a carrier's frame there is a count, and then that many handles.
const COUNT_LEN: usize = size_of::<u32>();

/// Where any worker can leave packets for the one that has the [`Inbox`].
#[derive(Clone)]
pub struct Mailbox(Arc<Shared>);

struct Shared {
    pool: Arc<Pool>,
    chute: CachePadded<Chute>,
    /// Frames, since the start.
    posted: CachePadded<AtomicUsize>,
}

/// The receiving end of a [`Mailbox`]. Each sender's packets come out in the order it posted them.
pub struct Inbox {
    mailbox: Mailbox,
    /// The oldest carrier that has left the chute but has not been unloaded.
    oldest: u32,
    /// What has been unloaded but not collected, last first.
    unloaded: Vec<Packet>,
    collected: usize,
}

impl Mailbox {
    /// Both ends of a new mailbox.
    pub fn new(pool: &Arc<Pool>) -> (Self, Inbox) {
        let shared = Shared {
            pool: Arc::clone(pool),
            chute: Chute::new().into(),
            posted: Default::default(),
        };
        let mailbox = Self(Arc::new(shared));
        let unloaded = Vec::with_capacity(HEADROOM / size_of::<Packet>());
        (mailbox.clone(), Inbox { mailbox, oldest: NONE, unloaded, collected: 0 })
    }

    /// Empties `packets`, which must have 24 bytes of headroom left, into the mailbox. Returns
    /// whether its reader may need waking.
    pub fn post(&self, packets: &mut Vec<Packet>) -> bool {
        let Shared { pool, chute, posted } = &*self.0;
        posted.fetch_add(packets.iter().map(Packet::frames).sum(), Relaxed);
        let mut packets = packets.drain(..);
        let load = || {
            let head = pool.first_segment(packets.as_slice().first()?);
            let room = head.offset.min(HEADROOM).saturating_sub(COUNT_LEN) / size_of::<Packet>();
            assert!(room > 0, "the headroom is used up");
            let (count, handles) = cargo(pool, head.frame);
            let loaded = packets.by_ref().take(room).enumerate().map(|(i, packet)| {
                // SAFETY: this lies in the carrier's headroom, and the carrier is ours to give away.
                unsafe { handles.add(i).write_unaligned(packet) }
            });
            // SAFETY: as above.
            unsafe { count.write_unaligned(loaded.count() as u32) };
            Some(head.frame)
        };
        chute.add(&pool.slots, std::iter::from_fn(load))
    }
}

/// Where a carrier's count and handles are.
fn cargo(pool: &Pool, frame: u32) -> (*mut u32, *mut Packet) {
    let start = pool.start_of(Segment { frame, offset: 0, len: 0 });
    (start.cast(), start.wrapping_add(COUNT_LEN).cast())
}

impl Inbox {
    /// Moves up to `limit` packets to `out`.
    #[inline]
    pub fn collect(&mut self, limit: usize, out: &mut Vec<Packet>) {
        let (before, mut wanted) = (out.len(), limit);
        while wanted > 0 && (!self.unloaded.is_empty() || self.unload()) {
            let kept = self.unloaded.len().saturating_sub(wanted);
            wanted -= self.unloaded.len() - kept;
            out.extend(self.unloaded.drain(kept..).rev());
        }
        self.collected =
            self.collected.wrapping_add(out[before..].iter().map(Packet::frames).sum());
    }

    /// Returns whether there was a carrier.
    fn unload(&mut self) -> bool {
        let Shared { pool, chute, .. } = &*self.mailbox.0;
        if self.oldest == NONE {
            if chute.is_empty() {
                return false;
            }
            self.oldest = chute.take_all(&pool.slots, |frame| {
                (0..HEADROOM)
                    .step_by(64)
                    .for_each(|at| prefetch(cargo(pool, frame).0.wrapping_byte_add(at)));
            });
        }
        let (count, handles) = cargo(pool, self.oldest);
        // SAFETY: `post` wrote these and gave up the packets, and the carrier is now ours alone.
        let read = |i| unsafe { handles.add(i).read_unaligned() };
        // SAFETY: as above.
        self.unloaded.extend((0..unsafe { count.read_unaligned() } as usize).rev().map(read));
        self.oldest = pool.slots.get(self.oldest).link();
        true
    }

    /// Whether nothing is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unloaded.is_empty() && self.oldest == NONE && self.mailbox.0.chute.is_empty()
    }

    /// How many frames are waiting.
    pub fn frames(&self) -> usize {
        self.mailbox.0.posted.load(Relaxed).wrapping_sub(self.collected)
    }
}
