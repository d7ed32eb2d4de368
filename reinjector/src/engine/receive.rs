//! Takes in a batch of frames, in two passes. The first reads and rewrites headers, and the second
//! puts the packets in their queues. Each packet's cache misses thus overlap the work on others.

use super::classify::{Content, EchoContent, Rules, classify, classify_fast, classify_for_echo};
use super::{Admission, DropReason, Engine, Origin, Seen, decapsulation};
use crate::{Arrival, Bounce, Egress, Feedback, Located};
use spillway::pool::{Cache, OwnsFrames, Packet};
use spillway::units::Time;
use spillway::wire::{Address, Encapsulation, Ethernet, Flow, Ip, Roce};

/// Headers are prefetched this many packets ahead, which covers about one trip to memory.
const LOOKAHEAD: usize = 16;

/// A packet between the passes. It is ready to leave, unless it turns out to be a bounce.
pub(super) struct Staged {
    packet: Option<Packet>,
    located: Located,
    /// Whether it came to the node's own MAC, with no tunnel.
    was_routed: bool,
}

impl OwnsFrames for Staged {
    fn frames(&self) -> usize {
        self.packet.as_ref().map_or(0, Packet::frames)
    }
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
        let rules = Rules {
            mark_tunnel: self.steering.mark_tunnel,
            mark_address: self.steering.mark_address,
            steered_to: self.feedback.is_steered().then_some(self.return_path.own),
            is_echo: self.feedback == Feedback::Echo,
        };
        arrived.iter().take(LOOKAHEAD).for_each(|packet| cache.pool().prefetch(packet));
        let mut packets = arrived.drain(..);
        while let Some(packet) = packets.next() {
            if let Some(later) = packets.as_slice().get(LOOKAHEAD - 1) {
                cache.pool().prefetch(later);
            }
            match classify_fast(cache.pool().head(&packet), packet.wire_len(), &rules) {
                Some((encap, roce)) => self.take(&batch, packet, &encap, roce, cache),
                None => self.handle_slow_path(&batch, packet, &rules, cache),
            }
        }
        self.peers.post(cache, |Staged { packet, .. }, cache| {
            let Some(packet) = packet else { return };
            self.counters.received += 1;
            self.counters.received_bytes += packet.wire_len() as u64;
            self.counters.discard(packet, DropReason::PoolFull, cache, &mut self.tap);
        });
        self.hold_staged(&batch, cache);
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

    #[inline(never)]
    fn handle_slow_path(
        &mut self,
        batch: &Batch,
        packet: Packet,
        rules: &Rules,
        cache: &mut Cache,
    ) {
        let (head, len) = (cache.pool().head(&packet), packet.wire_len());
        match rules.is_echo.then(|| classify_for_echo(head, len, rules, &self.echo)).flatten() {
            Some((EchoContent::Reply, ethernet, ip)) => {
                return self.handle_reply(batch.now, packet, (&ip, ethernet.header_len()), cache);
            }
            Some((EchoContent::Other, ethernet, ip)) => {
                return self.take_other(batch, packet, ethernet, ip, cache);
            }
            None => {}
        }
        match classify(head, len, rules) {
            Ok(Content::Deflected(encap, roce)) => self.take(batch, packet, &encap, roce, cache),
            Ok(Content::Feedback(signal)) => {
                self.hold_staged(batch, cache);
                self.handle_feedback(batch.now, batch.origin, packet, signal, cache);
            }
            Err(reject) => self.refuse(packet, reject.into(), cache),
        }
    }

    #[inline(always)]
    fn take(
        &mut self,
        batch: &Batch,
        packet: Packet,
        encap: &Encapsulation,
        roce: Roce,
        cache: &mut Cache,
    ) {
        if self.forbids(roce.ip.destination) {
            return self.refuse(packet, DropReason::Forbidden, cache);
        }
        match self.owner(batch.origin, encap, &roce) {
            // A stalled shard must not collect the frames that this shard needs for receiving.
            Some(_) if batch.free_frames == 0 => self.refuse(packet, DropReason::PoolFull, cache),
            // The owner of a named queue parses the frame itself, because it must learn the
            // destination in order to find the queue for a CNP.
            Some(shard) if self.egress(encap).is_some() => self.peers.hand_over(shard, packet),
            owner => self.stage(owner, packet, encap, roce, cache),
        }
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

    /// The egress queue that the packet's tunnel names, if the node runs in credit mode.
    #[inline(always)]
    fn egress(&self, encap: &Encapsulation) -> Option<Egress> {
        let tunnel = encap.tunnel.filter(|_| self.feedback == Feedback::Credit)?;
        Some(Egress { switch: tunnel.source, queue: tunnel.id })
    }

    #[inline(always)]
    fn owner(&self, origin: Origin, encap: &Encapsulation, roce: &Roce) -> Option<usize> {
        match self.egress(encap) {
            _ if origin == Origin::OtherShard || self.peers.is_alone() => None,
            Some(egress) => self.peers.other_owner(egress),
            None => self.owner_toward(roce.ip.destination),
        }
    }

    #[inline]
    pub(super) fn owner_toward(&self, destination: Address) -> Option<usize> {
        self.peers.other_owner(self.reinjector.representative(destination))
    }

    /// Makes the packet ready to leave while its headers are still in the CPU's cache.
    #[inline(always)]
    fn stage(
        &mut self,
        owner: Option<usize>,
        mut packet: Packet,
        encap: &Encapsulation,
        mut roce: Roce,
        cache: &mut Cache,
    ) {
        let class = decapsulation::traffic_class(cache.pool().head(&packet), encap, &roce.ip);
        let Some(class) = class else { return self.refuse(packet, DropReason::NotEct, cache) };
        let is_remarked = (std::mem::replace(&mut roce.ip.traffic_class, class) != class)
            | self.steering.remark(&mut roce.ip);
        let header = self.return_path.header(encap);
        let header = decapsulation::with_own_priority(header, encap, &roce.ip);
        let icrc = cache.pool().read(&packet, encap.start + roce.icrc_start());
        let mut arrival = Arrival::new(&roce, icrc, header.priority());
        arrival.egress = self.egress(encap);
        let located = self.reinjector.locate(&arrival);

        if encap.start + roce.ip.total_len < packet.wire_len() {
            packet = without_padding(packet, encap.start + roce.ip.total_len, cache);
        }
        cache.pool().strip(&mut packet, encap.start - header.header_len());
        let frame = cache.pool().head_mut(&mut packet);
        header.write(frame);
        if is_remarked {
            let class = roce.ip.traffic_class;
            edit_ip_header(frame, move |ip| ip.traffic_class = class);
        }
        let was_routed = encap.tunnel.is_none() && encap.outer.destination == self.return_path.own;
        let staged = match owner {
            Some(shard) => self.peers.staged_for(shard),
            None => {
                self.reinjector.prefetch_flow(&located);
                &mut self.staged
            }
        };
        staged.push(Staged { packet: Some(packet), located, was_routed });
    }

    fn hold_staged(&mut self, &Batch { now, free_frames, .. }: &Batch, cache: &mut Cache) {
        let mut staged = std::mem::take(&mut self.staged);
        self.reinjector.prefetch(staged.iter().map(|it| &it.located));
        self.counters.received += staged.len() as u64;
        for Staged { packet, located, was_routed } in &mut staged {
            let bounce = self.reinjector.recognise_at(now, located);
            let is_taken = self.admission != Admission::BouncesOnly || bounce.is_some();
            let should_mark = is_taken && self.reinjector.should_mark_at(located);
            if (should_mark || bounce.is_some())
                && let Some(packet) = packet
            {
                self.restore_ttl_and_mark(
                    cache.pool().head_mut(packet),
                    bounce,
                    should_mark,
                    *was_routed,
                );
            }
            let Some(packet) = packet.take() else { continue };
            self.counters.received_bytes += packet.wire_len() as u64;
            let name = |packet: &Packet| flow_of(cache.pool().head(packet), packet.wire_len());
            if !is_taken {
                self.counters.discard(packet, DropReason::Stopping, cache, &mut self.tap);
            } else if let Err((packet, refusal)) =
                self.reinjector.hold_named(now, packet, located, bounce, free_frames, name)
            {
                self.counters.discard(packet, refusal.into(), cache, &mut self.tap);
            }
        }
        staged.clear();
        self.staged = staged;
    }

    /// Restores the original TTL of a bounce, and marks the packet with ECN if `should_mark`.
    #[inline(never)]
    fn restore_ttl_and_mark(
        &mut self,
        frame: &mut [u8],
        bounce: Option<Bounce>,
        should_mark: bool,
        was_routed: bool,
    ) {
        self.counters.bounced += u64::from(bounce.is_some());
        self.counters.routed_back += u64::from(bounce.is_some() && was_routed);
        edit_ip_header(frame, |ip| {
            ip.ttl = bounce.map_or(ip.ttl, |bounce| bounce.ttl());
            self.counters.marked += u64::from(should_mark && ip.mark());
        });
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

/// Changes the IP header of a frame that is ready to leave.
#[inline(never)]
fn edit_ip_header(frame: &mut [u8], change: impl FnOnce(&mut Ip)) {
    let ethernet = Ethernet::parse(frame).expect("the node wrote it");
    let packet = &mut frame[ethernet.header_len()..];
    let mut ip = Ip::parse(ethernet.ether_type, packet).expect("it has been read before");
    change(&mut ip);
    ip.update(packet);
}

/// The flow of a frame of `len` bytes that is ready to leave.
#[inline(never)]
fn flow_of(head: &[u8], len: usize) -> Option<Flow> {
    Encapsulation::parse(head, len).and_then(|it| it.roce(head)).ok().map(|roce| roce.flow())
}
