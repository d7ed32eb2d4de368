//! The shortcut through admission, for the common packet: the next of a known flow, whose queue has
//! room. It finds the flow and the queue once each, and has the same effect as `admit.rs`.

use super::Reinjector;
use super::admit::largest_share;
use super::echo::RESPONSE_SLOTS;
use crate::list::Entries;
use crate::packet::{Held, Identity, Stamp};
use crate::queue::Queue;
use crate::table::QueueKey;
use crate::{Egress, Feedback, Holdable};
use spillway::units::Time;
use spillway::wire::{Flow, Psn};

/// One packet in this many of a flow renews the note of which named queue its destination has.
/// Another destination may have overwritten that note.
const ASSOCIATION_INTERVAL: u32 = 256;

/// The longest that a queue may be for the shortcut to apply. It holds for a whole batch.
#[derive(Clone, Copy)]
pub(crate) struct AppendLimits {
    /// Beyond this many frames, a packet is refused.
    frames: u32,
    /// Beyond this many bytes, a packet may need an ECN mark.
    bytes: u64,
}

/// What the shortcut needs to know of a packet. The packet must have a PSN of its own, and so not be
/// an ACK.
pub(crate) struct Next {
    pub flow: Flow,
    pub psn: Psn,
    pub ip_len: u16,
    /// Its DSCP and its PFC priority.
    pub class: (u8, u8),
    pub egress: Option<Egress>,
}

/// The end of a queue, where a packet that has been admitted must be put.
#[must_use]
pub(crate) struct Tail<'a, P> {
    queue: &'a mut Queue,
    entries: &'a mut Entries<Held<P>>,
    stamp: Stamp,
    rank: u32,
}

impl<P: Holdable> Tail<'_, P> {
    #[inline(always)]
    pub fn push(self, packet: P, ttl: u8, icrc: [u8; 4]) {
        let Self { queue, entries, mut stamp, rank } = self;
        (stamp.ttl, stamp.identity.icrc) = (ttl, icrc);
        queue.offered += packet.wire_len() as u64;
        queue.push_fresh(Held { packet, stamp, rank }, None, entries);
    }
}

impl<P: Holdable> Reinjector<P> {
    /// `free_frames` is the number of free frames in the pool.
    #[inline]
    pub(crate) fn append_limits(&self, free_frames: usize) -> AppendLimits {
        AppendLimits {
            frames: largest_share(free_frames, self.pool_frames).try_into().unwrap_or(u32::MAX),
            bytes: self.config.ecn.map_or(u64::MAX, |thresholds| thresholds.min().0),
        }
    }

    /// Admits a packet of this many `frames`, or else changes nothing. `name` finds the packet's
    /// flow again, which is cheaper than keeping it for the rare case that the recorder needs it.
    #[inline(always)]
    pub(crate) fn admit_next(
        &mut self,
        now: Time,
        next: &Next,
        frames: usize,
        limits: &AppendLimits,
        name: impl FnOnce() -> Option<Flow>,
    ) -> Option<Tail<'_, P>> {
        let &Next { flow, psn, ip_len, class, egress } = next;
        let hash = self.hash(flow);
        let (entry, step) = self.flows.step(hash, psn)?;
        let (id, rank) = match egress {
            Some(egress) => {
                let id = self.table.confirm(entry.queue, QueueKey::named(egress))?;
                if psn.get().is_multiple_of(ASSOCIATION_INTERVAL) {
                    std::hint::cold_path();
                    self.table.associate(flow.destination, egress);
                }
                (id, 0)
            }
            None => {
                let id = self.table.confirm_toward(entry.queue, flow.destination, class)?;
                (id, if self.config.feedback.is_steered() { 0 } else { step })
            }
        };
        let queue = &mut self.table[id];
        if queue.frames + frames as u32 > limits.frames || queue.bytes > limits.bytes {
            return None;
        }

        entry.advance(now, psn);
        if flow.is_response && self.config.feedback == Feedback::Echo {
            self.responses[hash as usize % RESPONSE_SLOTS] = now;
        }
        queue.on_deflected(now, &self.config);
        if queue.is_empty() {
            self.scheduler.add(id, queue, class.1);
        }
        if let Some(flows) = self.recorder.on_arrival(now, id, queue, class.1) {
            flows.add(hash, ip_len, name);
        }
        self.held += 1;
        self.held_frames += frames;
        let identity = Identity { flow: hash, psn, icrc: [0; 4] };
        let stamp = Stamp { arrived: now, identity, ip_len, ttl: 0, has_bounced: false };
        Some(Tail { queue, entries: &mut self.entries, stamp, rank })
    }

    /// Whether there are too many queues to stay in the CPU's cache, so that prefetching pays.
    #[inline]
    pub(crate) fn has_many_queues(&self) -> bool {
        self.table.nth(256).is_some()
    }

    /// Prefetches the flow table's entry of `flow`, and returns the flow's hash.
    #[inline(always)]
    pub(crate) fn prefetch_entry(&self, flow: Flow) -> u32 {
        let hash = self.hash(flow);
        self.flows.prefetch(hash);
        hash
    }

    /// Prefetches the queues that the flows with these hashes last joined.
    #[inline]
    pub(crate) fn prefetch_queues(&self, flows: impl Iterator<Item = u32> + Clone) {
        let queues =
            flows.filter_map(|flow| Some((self.table.hinted(self.flows.hint(flow))?, flow)));
        queues.clone().for_each(|(queue, _)| queue.prefetch());
        for (queue, flow) in queues {
            self.entries.prefetch_back(&queue.fresh);
            self.recorder.prefetch(queue, flow);
        }
    }
}
