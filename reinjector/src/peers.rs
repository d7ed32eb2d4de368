//! One shard's links to the other shards of its port. They decide which shard owns a queue of
//! deflected packets or a flow of a mirror, and carry those packets and all feedback to the shard that
//! needs them.

use crate::queue::QueueKey;
use spillway::hash::{Keyed, keyed};
use spillway::pool::{Inbox, Mailbox, Packet, Pool};
use spillway::port::MAX_BATCH;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

pub(crate) struct Peers {
    own: usize,
    hasher: Keyed,
    /// Every shard, this one included.
    shards: Vec<Peer>,
    /// Receives the frames that other shards hand over, as they came from the port.
    pub inbox: Inbox,
    /// The data packets that this shard has handed over.
    pub data_handed_over: u64,
}

struct Peer {
    mailbox: Mailbox,
    outbox: Vec<Packet>,
    needs_waking: bool,
}

impl Peers {
    /// Makes one `Peers` for each of `count` shards, all connected to each other.
    pub fn all(pool: &Arc<Pool>, count: usize, seed: u64) -> Vec<Self> {
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| Mailbox::new(pool)).unzip();
        let peer = |mailbox: &Mailbox| Peer {
            mailbox: mailbox.clone(),
            outbox: Vec::with_capacity(MAX_BATCH),
            needs_waking: false,
        };
        let view = |(own, inbox)| Self {
            own,
            hasher: keyed(!seed),
            shards: mailboxes.iter().map(peer).collect(),
            inbox,
            data_handed_over: 0,
        };
        inboxes.into_iter().enumerate().map(view).collect()
    }

    /// This shard's number.
    pub fn own(&self) -> usize {
        self.own
    }

    /// How many shards there are.
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// The shard that owns the queue of `key`, unless that is this one.
    #[inline(always)]
    pub fn other_owner(&self, key: &QueueKey) -> Option<usize> {
        self.other_owner_of(key.destination())
    }

    /// The shard that `key` hashes to, unless that is this one. With the same seed, it is the same shard
    /// on every port.
    #[inline(always)]
    pub fn other_owner_of(&self, key: impl Hash) -> Option<usize> {
        if self.shards.len() == 1 {
            return None;
        }
        // The key is hashed twice, since neighbouring addresses must spread over very few shards.
        let hash = self.hasher.hash_one(self.hasher.hash_one(key));
        Some((((hash >> 32) * self.shards.len() as u64) >> 32) as usize)
            .filter(|it| *it != self.own)
    }

    #[inline]
    pub fn hand_over(&mut self, shard: usize, packet: Packet) {
        self.shards[shard].outbox.push(packet);
    }

    #[inline]
    pub fn hand_over_data(&mut self, shard: usize, packet: Packet) {
        self.data_handed_over += 1;
        self.hand_over(shard, packet);
    }

    /// Hands each other shard a packet that `copy` makes.
    pub fn hand_to_all(&mut self, mut copy: impl FnMut() -> Option<Packet>) {
        let others = self.shards.iter_mut().enumerate().filter(|(shard, _)| *shard != self.own);
        others.for_each(|(_, peer)| peer.outbox.extend(copy()));
    }

    pub fn wake_all(&mut self) {
        self.shards.iter_mut().for_each(|peer| peer.needs_waking = true);
    }

    /// Sends the other shards what was handed over.
    pub fn post(&mut self) {
        for peer in &mut self.shards {
            peer.needs_waking |= !peer.outbox.is_empty() && peer.mailbox.post(&mut peer.outbox);
        }
    }

    /// The other shards that may need waking, because of events since the last call.
    pub fn shards_to_wake(&mut self) -> impl Iterator<Item = usize> {
        let own = self.own;
        let flags = self.shards.iter_mut().map(|peer| std::mem::take(&mut peer.needs_waking));
        flags
            .enumerate()
            .filter(move |&(shard, needs_waking)| needs_waking && shard != own)
            .map(|it| it.0)
    }

    /// How many frames are on their way to this shard.
    pub fn frames_in_handover(&self) -> usize {
        self.inbox.frames()
    }
}
