//! Handing packets from one worker to another, by descriptor.

use super::chute::Chute;
use super::slots::NONE;
use super::{Packet, Pool};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Where any worker can leave packets for the one that has the [`Inbox`].
#[derive(Clone)]
pub struct Mailbox(Arc<CachePadded<Shared>>);

struct Shared {
    pool: Arc<Pool>,
    chute: Chute,
    frames: AtomicUsize,
}

/// The receiving end of a [`Mailbox`]. Each sender's packets come out in the order it posted them.
pub struct Inbox {
    mailbox: Mailbox,
    /// The oldest packet that has left the chute but has not been collected.
    oldest: u32,
}

impl Mailbox {
    /// Both ends of a new mailbox.
    pub fn new(pool: &Arc<Pool>) -> (Self, Inbox) {
        let shared = Shared { pool: Arc::clone(pool), chute: Chute::new(), frames: 0.into() };
        let mailbox = Self(Arc::new(shared.into()));
        (mailbox.clone(), Inbox { mailbox, oldest: NONE })
    }

    /// Empties `packets` into the mailbox. Returns whether its reader may need waking.
    pub fn post(&self, packets: &mut Vec<Packet>) -> bool {
        let Shared { pool, chute, frames } = &**self.0;
        frames.fetch_add(packets.iter().map(Packet::frames).sum(), Relaxed);
        chute.add(&pool.slots, packets.drain(..).map(|packet| pool.first_frame(&packet)))
    }
}

impl Inbox {
    /// Moves up to `limit` packets to `out`.
    pub fn collect(&mut self, limit: usize, out: &mut Vec<Packet>) {
        if self.is_empty() {
            return;
        }
        let Shared { pool, chute, frames } = &**self.mailbox.0;
        if self.oldest == NONE {
            self.oldest = chute.take_all(&pool.slots);
        }
        let before = out.len();
        while self.oldest != NONE && out.len() - before < limit {
            // SAFETY: `post` consumed this packet's handle, and the list is now ours alone.
            out.push(unsafe { pool.packet_at(self.oldest) });
            self.oldest = pool.slots.get(self.oldest).link();
        }
        frames.fetch_sub(out[before..].iter().map(Packet::frames).sum(), Relaxed);
    }

    /// Whether nothing is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.oldest == NONE && self.mailbox.0.chute.is_empty()
    }

    /// How many frames are waiting.
    pub fn frames(&self) -> usize {
        self.mailbox.0.frames.load(Relaxed)
    }
}
