//! Takes in a batch of frames, in two passes. The first reads and rewrites headers, and the second
//! (`hold.rs`) puts the packets in their queues. Each packet's cache misses thus overlap the work on others.

use super::classify::{Content, EchoContent, Rules, classify, classify_for_echo};
use super::hold::Staged;
use super::rewrite::Rewrite;
use super::templates::Templates;
use super::{DropReason, Engine, Origin, Seen};
use crate::{Arrival, Egress, Feedback};
use spillway::pool::{Cache, Packet};
use spillway::sys::with_wide_vectors;
use spillway::units::Time;
use spillway::wire::{Address, Ethernet, Ip, Roce};

/// Headers are prefetched this many packets ahead, which covers about one trip to memory.
const LOOKAHEAD: usize = 16;

/// What has been read from a RoCEv2 frame that is to be sent on.
struct Data {
    roce: Roce,
    tunnel_id: u32,
    icrc: [u8; 4],
    /// Whether any bytes follow the ICRC.
    has_padding: bool,
}

/// What the packets of a batch have in common.
struct Batch {
    now: Time,
    origin: Origin,
    /// The pool's free frames.
    free_frames: usize,
}

impl Engine {
    /// Empties `arrived`. Each frame is held, handed to its shard, used as feedback, or dropped.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>, cache: &mut Cache) {
        self.tap.now = now;
        self.tap.show(Seen::Arriving, arrived, cache.pool());
        self.take_frames(now, Origin::Port, arrived, cache);
    }

    pub(super) fn take_frames(
        &mut self,
        now: Time,
        origin: Origin,
        arrived: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        // The count of free frames is read once, after the port has refilled its ring. If it is 0,
        // the whole batch is dropped, which gives the port its frames back.
        let batch = Batch { now, origin, free_frames: cache.available() };
        let mut templates = std::mem::take(&mut self.templates);
        templates.may_learn = self.reinjector.takes_shortcuts();
        with_wide_vectors(
            #[inline(always)]
            || self.stage_all(&batch, arrived, &mut templates, cache),
        );
        self.templates = templates;
        self.peers.post(cache, |Staged { packet, .. }, cache| {
            let Some(packet) = packet else { return };
            self.counters.received += 1;
            self.counters.received_bytes += packet.wire_len() as u64;
            self.counters.discard(packet, DropReason::PoolFull, cache, &mut self.tap);
        });
        self.hold_staged(now, batch.free_frames, cache);
    }

    /// Takes about `limit` staged packets and `limit` unprocessed frames that other shards have
    /// handed over, and returns how many it took. `packets` is scratch space: it must be empty, and
    /// is left empty.
    pub fn handle_handovers(
        &mut self,
        now: Time,
        limit: usize,
        packets: &mut Vec<Packet>,
        cache: &mut Cache,
    ) -> usize {
        self.peers.pipe_receiver.collect(limit, &mut self.staged, cache);
        self.staged.iter().for_each(|it| self.reinjector.prefetch_flow(&it.located));
        self.peers.inbox.collect(limit, packets);
        let count = self.staged.len() + packets.len();
        if count > 0 {
            self.tap.now = now;
            self.take_frames(now, Origin::OtherShard, packets, cache);
        }
        count
    }

    /// The first pass.
    #[inline(always)]
    fn stage_all(
        &mut self,
        batch: &Batch,
        arrived: &mut Vec<Packet>,
        templates: &mut Templates,
        cache: &mut Cache,
    ) {
        arrived.iter().take(LOOKAHEAD).for_each(|packet| cache.pool().prefetch(packet));
        let mut packets = arrived.drain(..);
        while let Some(packet) = packets.next() {
            let pool = cache.pool();
            if let Some(later) = packets.as_slice().get(LOOKAHEAD - 1) {
                pool.prefetch(later);
            }
            match templates.read(pool.head(&packet), packet.wire_len(), self.steering.mark_tunnel) {
                Some((rewrite, roce, tunnel_id)) => {
                    let data =
                        Data { roce, tunnel_id, icrc: pool.read_last(&packet), has_padding: false };
                    self.take(batch, packet, rewrite, data, cache)
                }
                None => self.parse_and_take(batch, packet, templates, cache),
            }
        }
    }

    /// Handles a frame that matches no template.
    #[inline(never)]
    fn parse_and_take(
        &mut self,
        batch: &Batch,
        packet: Packet,
        templates: &mut Templates,
        cache: &mut Cache,
    ) {
        let rules = &Rules {
            mark_tunnel: self.steering.mark_tunnel,
            mark_address: self.steering.mark_address,
            steered_to: self.feedback.is_steered().then_some(self.return_path.own),
        };
        let (head, len) = (cache.pool().head(&packet), packet.wire_len());
        let is_echo = self.feedback == Feedback::Echo;
        match is_echo.then(|| classify_for_echo(head, len, rules, &self.echo)).flatten() {
            Some((EchoContent::Reply, ethernet, ip)) => {
                return self.handle_reply(batch.now, packet, (&ip, ethernet.header_len()), cache);
            }
            Some((EchoContent::Other, ethernet, ip)) => {
                return self.take_other(batch, packet, ethernet, ip, cache);
            }
            None => {}
        }
        let (encap, roce) = match classify(head, len, rules) {
            Ok(Content::Deflected(encap, roce)) => (encap, roce),
            Ok(Content::Feedback(signal)) => {
                self.hold_staged(batch.now, batch.free_frames, cache);
                return self.handle_feedback(batch.now, batch.origin, packet, signal, cache);
            }
            Err(reject) => return self.refuse(packet, reject.into(), cache),
        };
        let Some(rewrite) = self.rewrite_for(head, &encap, &roce.ip) else {
            return self.refuse(packet, DropReason::NotEct, cache);
        };
        // In echo mode, whether a tunnel is opened depends on the server's addresses.
        if !(is_echo && encap.tunnel.is_some()) {
            let needs_id =
                rewrite.switch.is_some() || encap.tunnel.and(rules.mark_tunnel).is_some();
            templates.learn(head, (&encap, &roce), rewrite, needs_id);
        }
        let data = Data {
            roce,
            tunnel_id: encap.tunnel.map_or(0, |tunnel| tunnel.id),
            icrc: cache.pool().read(&packet, encap.start + roce.icrc_start()),
            has_padding: encap.start + roce.ip.total_len < len,
        };
        self.take(batch, packet, &rewrite, data, cache);
    }

    /// Makes the packet ready to leave while its headers are still in the CPU's cache, and stages it
    /// for its shard.
    #[inline(always)]
    fn take(
        &mut self,
        batch: &Batch,
        mut packet: Packet,
        rewrite: &Rewrite,
        data: Data,
        cache: &mut Cache,
    ) {
        let Data { mut roce, tunnel_id, icrc, has_padding } = data;
        if self.forbids(roce.ip.destination) {
            return self.refuse(packet, DropReason::Forbidden, cache);
        }
        let egress = rewrite.switch.map(|switch| Egress { switch, queue: tunnel_id });
        let owner = match egress {
            _ if self.peers.is_alone() || batch.origin == Origin::OtherShard => None,
            Some(egress) => self.peers.other_owner(egress),
            None => self.owner_toward(roce.ip.destination),
        };
        match owner {
            // A stalled shard must not collect the frames that this shard needs for receiving.
            Some(_) if batch.free_frames == 0 => {
                return self.refuse(packet, DropReason::PoolFull, cache);
            }
            // The owner of a named queue reads the frame itself, because it must learn the
            // destination in order to find the queue for a CNP.
            Some(shard) if egress.is_some() => return self.peers.hand_over(shard, packet),
            _ => {}
        }
        if has_padding {
            packet = without_padding(packet, rewrite.packet_start() + roce.ip.total_len, cache);
        }
        rewrite.apply(&mut packet, cache.pool());
        roce.ip.traffic_class = rewrite.traffic_class;
        let arrival = Arrival { egress, ..Arrival::new(&roce, icrc, rewrite.vlan_priority) };
        let located = self.reinjector.locate(&arrival);
        let staged = match owner {
            Some(shard) => self.peers.staged_for(shard),
            None => {
                self.reinjector.prefetch_flow(&located);
                &mut self.staged
            }
        };
        staged.push(Staged { packet: Some(packet), located, was_routed: rewrite.was_routed });
    }

    /// Stages a steered packet that is not RoCEv2. It goes back to the neighbour that sent it, and
    /// never to the gateway, so the node cannot be used to reach a place that the sender could not.
    fn take_other(
        &mut self,
        batch: &Batch,
        mut packet: Packet,
        mut ethernet: Ethernet,
        mut ip: Ip,
        cache: &mut Cache,
    ) {
        if self.forbids(ip.destination) || ethernet.source.0[0] & 1 != 0 {
            return self.refuse(packet, DropReason::Forbidden, cache);
        }
        let owner = self.owner_toward(ip.destination);
        if owner.is_some() && batch.free_frames == 0 {
            return self.refuse(packet, DropReason::PoolFull, cache);
        }
        self.counters.echo.other_packets += 1;
        let frame = cache.pool().head_mut(&mut packet);
        (ethernet.destination, ethernet.source) = (ethernet.source, ethernet.destination);
        ethernet.write(frame);
        if self.steering.remark(&mut ip) {
            ip.update(&mut frame[ethernet.header_len()..]);
        }
        let located = self.reinjector.locate(&Arrival::other(&ip, ethernet.priority()));
        let staged = owner.map_or(&mut self.staged, |shard| self.peers.staged_for(shard));
        staged.push(Staged { packet: Some(packet), located, was_routed: true });
    }

    #[inline(always)]
    fn forbids(&self, destination: Address) -> bool {
        self.allow_to.as_ref().is_some_and(|it| it.find(destination).is_none())
    }

    #[inline]
    pub(super) fn owner_toward(&self, destination: Address) -> Option<usize> {
        self.peers.other_owner(self.reinjector.representative(destination))
    }

    fn refuse(&mut self, packet: Packet, reason: DropReason, cache: &mut Cache) {
        self.counters.received += 1;
        self.counters.received_bytes += packet.wire_len() as u64;
        self.counters.discard(packet, reason, cache, &mut self.tap);
    }
}

/// Cuts the packet to `len` bytes. It is passed by value so that the fast path, which does not call
/// this, can keep the packet in registers.
#[cold]
fn without_padding(mut packet: Packet, len: usize, cache: &mut Cache) -> Packet {
    cache.truncate(&mut packet, len);
    packet
}
