//! Takes in a batch of frames.

use super::shard::{Admission, Engine};
use crate::accounts::TapPoint;
use crate::classify::{Origin, Sorted};
use crate::counters::DropReason;
use crate::observe::Observer;
use crate::queue::Room;
use spillway::pool::{Cache, Packet};
use spillway::port::MAX_BATCH;
use spillway::trace::Decoded;
use spillway::units::Time;

impl Engine {
    /// Empties `arrived`. Each frame is held, handed to its shard, used as feedback, or dropped.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>, cache: &mut Cache) {
        self.accounts.show(now, TapPoint::Arriving, arrived, cache.pool());
        self.take(now, Origin::Port, arrived, cache);
    }

    /// Empties `arrived`, which are frames of a mirror. Each is shown to `observer` and freed, or handed
    /// to its shard.
    pub fn observe_frames(
        &mut self,
        now: Time,
        observer: &mut Observer,
        arrived: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        self.accounts.show(now, TapPoint::Arriving, arrived, cache.pool());
        self.observe(now, Origin::Port, observer, arrived, cache);
    }

    /// Like [`Self::handle_handovers`], for frames of a mirror.
    pub fn observe_handovers(
        &mut self,
        now: Time,
        observer: &mut Observer,
        (limit, packets): (usize, &mut Vec<Packet>),
        cache: &mut Cache,
    ) -> usize {
        self.peers.inbox.collect(limit, packets);
        let count = packets.len();
        self.observe(now, Origin::OtherShard, observer, packets, cache);
        count
    }

    /// One worker must see all copies of a flow. A NIC does not see to that if they come in different
    /// tunnels or by different ports, so each frame goes to the shard that owns its flow.
    fn observe(
        &mut self,
        now: Time,
        origin: Origin,
        observer: &mut Observer,
        frames: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        let is_pool_empty = cache.available() == 0;
        for packet in frames.drain(..) {
            let (head, len) = (cache.pool().head(&packet), packet.wire_len());
            let decoded = Decoded::new(head, len.saturating_sub(head.len()));
            if origin == Origin::Port
                && let Ok(roce) = &decoded.roce
                && let Some(owner) = self.peers.other_owner_of(roce.flow())
            {
                // A stalled shard must not collect the frames that this shard needs for receiving.
                match is_pool_empty {
                    true => self.accounts.refuse(packet, DropReason::PoolFull),
                    false => self.peers.hand_over_data(owner, packet),
                }
                continue;
            }
            self.accounts.on_received(1, len as u64);
            observer.look(now, head, decoded, &mut self.accounts.counters.mirror);
            cache.free(packet);
        }
        self.peers.post();
        self.accounts.settle(now, cache);
    }

    /// Takes up to `limit` packets that other shards have handed over, and returns how many it took.
    /// `packets` is scratch space: it must be empty, and is left empty.
    pub fn handle_handovers(
        &mut self,
        now: Time,
        limit: usize,
        packets: &mut Vec<Packet>,
        cache: &mut Cache,
    ) -> usize {
        self.peers.inbox.collect(limit, packets);
        let count = packets.len();
        if count > 0 {
            self.take(now, Origin::OtherShard, packets, cache);
        }
        count
    }

    /// Takes a reply that came in by this port but answers another port's marker, with the number
    /// of that port. The caller passes it to [`Self::handle_stray_reply`] of the same shard there.
    #[inline]
    pub fn poll_stray_reply(&mut self) -> Option<(usize, Packet)> {
        self.stray_replies.pop_front()
    }

    /// Handles and empties `reply`, which holds a reply to one of this engine's markers that came
    /// in by another port.
    pub fn handle_stray_reply(&mut self, now: Time, reply: &mut Vec<Packet>, cache: &mut Cache) {
        self.take(now, Origin::OtherShard, reply, cache);
    }

    /// The other shards that this one has handed something to, or must tell of a pause, since the
    /// last call. The caller wakes their workers, which may be asleep.
    pub fn shards_to_wake(&mut self) -> impl Iterator<Item = usize> {
        self.peers.shards_to_wake()
    }

    fn take(&mut self, now: Time, origin: Origin, frames: &mut Vec<Packet>, cache: &mut Cache) {
        frames.chunks_mut(MAX_BATCH).for_each(|batch| self.take_batch(now, origin, batch, cache));
        frames.clear();
    }

    fn take_batch(&mut self, now: Time, origin: Origin, frames: &mut [Packet], cache: &mut Cache) {
        let Self { classifier, sorted, queues, accounts, peers, .. } = self;
        classifier.sort((frames, origin), sorted, (peers, accounts), cache);

        // The free frames are counted once, after the port has refilled its ring. If there are none, the
        // whole batch is dropped, which gives the port its frames back.
        let (config, pool) = (&classifier.rules().config, cache.pool());
        let mut room = Room::new(now, config, pool.view(), cache.available(), pool.frames());
        let Sorted { routed, deflected, feedback } = sorted;
        if let Some(routed) = routed.drain() {
            self.routed.hold(routed, queues, &room, accounts);
        }
        if let Some(deflected) = deflected.drain() {
            if self.admission == Admission::BouncesOnly {
                (room.frames, room.refusal) = (0, DropReason::Stopping);
            }
            self.deflected.hold(deflected, queues, &room, accounts);
        }
        if !feedback.is_empty() {
            self.handle_feedback(now, origin, cache);
        }
        self.peers.post();
        self.accounts.settle(now, cache);
    }
}
