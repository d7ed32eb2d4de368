//! A shard's view of the others: who owns a destination, and the packets on their way there.

use foldhash::quality::FixedState;
use spillway::pool::{Mailbox, Packet};
use spillway::port::MAX_BATCH;
use std::hash::{BuildHasher, Hash};

pub(crate) struct Peers {
    own: usize,
    hasher: FixedState,
    /// Every shard, this one included.
    shards: Vec<Peer>,
}

struct Peer {
    mailbox: Mailbox,
    outbox: Vec<Packet>,
    needs_waking: bool,
}

impl Peers {
    /// All shards must be given the same `mailboxes` and `seed`.
    pub fn new(own: usize, mailboxes: &[Mailbox], seed: u64) -> Self {
        let peer = |mailbox: &Mailbox| Peer {
            mailbox: mailbox.clone(),
            outbox: Vec::with_capacity(MAX_BATCH),
            needs_waking: false,
        };
        Self {
            own,
            hasher: FixedState::with_seed(seed),
            shards: mailboxes.iter().map(peer).collect(),
        }
    }

    /// The shard that owns a destination or a named queue, unless that is this one.
    #[inline]
    pub fn other_owner(&self, queue: impl Hash) -> Option<usize> {
        if self.shards.len() == 1 {
            return None;
        }
        let owner = (self.hasher.hash_one(queue) >> 32) * self.shards.len() as u64;
        Some((owner >> 32) as usize).filter(|&owner| owner != self.own)
    }

    #[inline]
    pub fn hand_over(&mut self, shard: usize, packet: Packet) {
        self.shards[shard].outbox.push(packet);
    }

    /// Hands each other shard a packet that `copy` makes.
    pub fn hand_to_all(&mut self, mut copy: impl FnMut() -> Option<Packet>) {
        let others = self.shards.iter_mut().enumerate().filter(|(shard, _)| *shard != self.own);
        others.for_each(|(_, peer)| peer.outbox.extend(copy()));
    }

    pub fn wake_all(&mut self) {
        self.shards.iter_mut().for_each(|peer| peer.needs_waking = true);
    }

    /// Posts what was handed over, and calls `wake` with each shard that may be asleep.
    pub fn flush(&mut self, mut wake: impl FnMut(usize)) {
        for (shard, peer) in self.shards.iter_mut().enumerate() {
            let has_mail = !peer.outbox.is_empty() && peer.mailbox.post(&mut peer.outbox);
            if (std::mem::take(&mut peer.needs_waking) || has_mail) && shard != self.own {
                wake(shard);
            }
        }
    }
}
