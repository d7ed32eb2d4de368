//! Takes in a batch of frames, in two passes. The first (`prepare.rs`) reads and rewrites the frames of
//! known kinds. The second puts their packets in queues, in order, and parses any other frame in full.

use super::classify::{Content, EchoContent, Rules, classify, classify_for_echo};
use super::prepare::Prepared;
use super::rewrite::{Rewrite, edit_ip_header};
use super::{Admission, DropReason, Engine, Origin, TapPoint};
use crate::reinjector::{AppendLimits, Shortcut};
use crate::{Arrival, Egress, Feedback, Located};
use spillway::pool::{Cache, Packet, PoolView};
use spillway::units::Time;
use spillway::wire::{Address, Encapsulation, Ethernet, Flow, Ip, Roce, Tenant, icrc};
use std::vec::Drain;

/// What the packets of a batch have in common.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub now: Time,
    pub origin: Origin,
    /// The pool's free frames.
    pub free_frames: usize,
}

impl Engine {
    /// Empties `arrived`. Each frame is held, handed to its shard, used as feedback, or dropped.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>, cache: &mut Cache) {
        self.tap.now = now;
        self.tap.show(TapPoint::Arriving, arrived, cache.pool());
        self.take_frames(now, Origin::Port, arrived, cache);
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
            self.tap.now = now;
            self.take_frames(now, Origin::OtherShard, packets, cache);
        }
        count
    }

    pub(super) fn take_frames(
        &mut self,
        now: Time,
        origin: Origin,
        arrived: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        // The count of free pool frames is read once, after the port has refilled its ring. If it is 0,
        // the whole batch is dropped, which gives the port its frames back.
        let batch = Batch { now, origin, free_frames: cache.available() };
        self.templates.may_learn = self.reinjector.takes_shortcuts();
        let mut scratch = std::mem::take(&mut self.prepared);
        if scratch.len() < arrived.len() {
            scratch.resize(arrived.len(), Prepared::Unread);
        }
        let prepared = &mut scratch[..arrived.len()];
        self.prepare(&batch, arrived, prepared, cache.pool().view());
        self.reinjector.prefetch_all(prepared.iter().filter_map(|it| match it {
            Prepared::Ready { located, .. } => Some(located),
            _ => None,
        }));
        self.hold_prepared(&batch, arrived, prepared, cache);
        self.prepared = scratch;
        self.peers.post();
    }

    /// The second pass, which empties `arrived`.
    fn hold_prepared(
        &mut self,
        batch: &Batch,
        arrived: &mut Vec<Packet>,
        prepared: &[Prepared],
        cache: &mut Cache,
    ) {
        let limits = match self.admission {
            Admission::BouncesOnly => AppendLimits::CLOSED,
            _ => self.reinjector.append_limits(batch.free_frames),
        };
        let (mut packets, mut prepared) = (arrived.drain(..), prepared);
        loop {
            let appended = match self.reads_icrc() {
                true => self.append_run::<true>(
                    batch,
                    limits,
                    &mut packets,
                    prepared,
                    cache.pool().view(),
                ),
                false => self.append_run::<false>(
                    batch,
                    limits,
                    &mut packets,
                    prepared,
                    cache.pool().view(),
                ),
            };
            let (Some(packet), [next, rest @ ..]) = (packets.next(), &prepared[appended..]) else {
                break;
            };
            match *next {
                Prepared::Ready { located, was_routed } => {
                    self.hold(batch, packet, located, was_routed, cache)
                }
                Prepared::ForShard(shard) => self.hand_over(batch, packet, shard, cache),
                Prepared::Unread => self.parse_and_take(batch, packet, cache),
            }
            prepared = rest;
        }
    }

    /// Appends packets to their queues or hands them over, up to the first that needs more thought. Returns how many
    /// it took.
    #[inline(never)]
    fn append_run<const READS_ICRC: bool>(
        &mut self,
        &Batch { now, free_frames, .. }: &Batch,
        limits: AppendLimits,
        packets: &mut Drain<'_, Packet>,
        prepared: &[Prepared],
        pool: PoolView<'_>,
    ) -> usize {
        let (before, held) = (packets.len(), self.held());
        for prepared in &prepared[..before] {
            let (located, next) = match (prepared, packets.as_slice()) {
                (Prepared::Ready { located, .. }, [next, ..]) => (located, next),
                (&Prepared::ForShard(shard), _) if free_frames > 0 => {
                    packets
                        .next()
                        .into_iter()
                        .for_each(|packet| self.peers.hand_over_data(shard, packet));
                    continue;
                }
                _ => break,
            };
            let Some(icrc) = (if READS_ICRC { pool.last_bytes(next) } else { Some([0; 4]) }) else {
                break;
            };
            let name = move || flow_of(pool, next);
            let Some(tail) = self.reinjector.admit_next(now, located, next, limits, name) else {
                break;
            };
            self.counters.received_bytes += next.wire_len() as u64;
            tail.push(packets.next().expect("it has just been seen"), icrc);
        }
        self.counters.received += (self.held() - held) as u64;
        self.reinjector.note_shortcut(Shortcut::Append, self.held() - held);
        before - packets.len()
    }

    #[inline(never)]
    fn parse_and_take(&mut self, batch: &Batch, packet: Packet, cache: &mut Cache) {
        let rules = &Rules {
            mark_tunnel: self.steering.mark_tunnel,
            mark_address: self.steering.mark_address,
            feedback: self.feedback,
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
                return self.handle_feedback(batch.now, batch.origin, packet, signal, cache);
            }
            Err(reject) => return self.refuse(packet, reject.into(), cache),
        };
        let Some(rewrite) = self.rewrite_for(head, &encap, &roce.ip) else {
            return self.refuse(packet, DropReason::NotEct, cache);
        };
        // In echo mode, whether a tunnel is opened depends on the server's addresses.
        if !(is_echo && encap.tunnel.is_some()) {
            self.templates.learn(head, (&encap, &roce), rewrite, rules.mark_tunnel);
        }
        self.take_roce(batch, packet, (&encap, roce), &rewrite, cache);
    }

    fn take_roce(
        &mut self,
        batch: &Batch,
        packet: Packet,
        (encap, mut roce): (&Encapsulation, Roce),
        rewrite: &Rewrite,
        cache: &mut Cache,
    ) {
        let egress =
            rewrite.switch.zip(encap.tunnel).map(|(switch, it)| Egress { switch, queue: it.id });
        let Some(mut packet) = self.keep(batch, packet, roce.ip.destination, egress, cache) else {
            return;
        };
        cache.truncate(&mut packet, encap.start + roce.ip.total_len);
        rewrite.apply(&mut packet, cache.pool().view());
        roce.ip.traffic_class = rewrite.traffic_class;
        let arrival = Arrival::new(&roce, [0; 4], rewrite.class.1);
        let located =
            self.reinjector.locate(&Arrival { egress, tenant: rewrite.tenant, ..arrival });
        self.hold(batch, packet, located, rewrite.was_routed, cache);
    }

    /// Takes a steered packet that is not RoCEv2. It goes back to the neighbour that sent it, and
    /// never to the gateway, so the node cannot be used to reach a place that the sender could not.
    fn take_other(
        &mut self,
        batch: &Batch,
        packet: Packet,
        mut ethernet: Ethernet,
        mut ip: Ip,
        cache: &mut Cache,
    ) {
        if ethernet.source.0[0] & 1 != 0 {
            return self.refuse(packet, DropReason::Forbidden, cache);
        }
        let Some(mut packet) = self.keep(batch, packet, ip.destination, None, cache) else {
            return;
        };
        self.counters.echo.other_packets += 1;
        let frame = cache.pool().head_mut(&mut packet);
        (ethernet.destination, ethernet.source) = (ethernet.source, ethernet.destination);
        ethernet.write(frame);
        if self.steering.remark(&mut ip) {
            ip.update(&mut frame[ethernet.header_len()..]);
        }
        let tenant = Tenant::default().with_vlans_of(&ethernet);
        let located =
            self.reinjector.locate(&Arrival { tenant, ..Arrival::other(&ip, ethernet.priority()) });
        self.hold(batch, packet, located, true, cache);
    }

    /// Returns the packet if this shard is to hold it. Otherwise it drops the packet, or hands it
    /// over unchanged.
    fn keep(
        &mut self,
        batch: &Batch,
        packet: Packet,
        destination: Address,
        egress: Option<Egress>,
        cache: &mut Cache,
    ) -> Option<Packet> {
        match self.owner(batch.origin, destination, egress) {
            _ if self.forbids(destination) => self.refuse(packet, DropReason::Forbidden, cache),
            Some(shard) => self.hand_over(batch, packet, shard, cache),
            None => return Some(packet),
        }
        None
    }

    /// Whether a packet's ICRC is part of its identity. The ICRC tells a bounce from a resend that
    /// has the same TTL. Under steering only a lower TTL shows a bounce, so the cache miss for the
    /// ICRC is saved.
    #[inline(always)]
    pub(super) fn reads_icrc(&self) -> bool {
        !self.feedback.is_steered()
    }

    #[inline(always)]
    pub(super) fn forbids(&self, destination: Address) -> bool {
        self.allow_to.as_ref().is_some_and(|it| it.find(destination).is_none())
    }

    #[inline]
    fn hand_over(&mut self, batch: &Batch, packet: Packet, shard: usize, cache: &mut Cache) {
        match batch.free_frames {
            // A stalled shard must not collect the frames that this shard needs for receiving.
            0 => self.refuse(packet, DropReason::PoolFull, cache),
            _ => self.peers.hand_over_data(shard, packet),
        }
    }

    /// The shard that a packet must be handed to, if it is not this one.
    #[inline(always)]
    pub(super) fn owner(
        &self,
        origin: Origin,
        destination: Address,
        egress: Option<Egress>,
    ) -> Option<usize> {
        self.may_hand_over(origin)
            .then(|| self.peers.owner_of(self.reinjector.representative(destination), egress))?
    }

    #[inline(always)]
    pub(super) fn may_hand_over(&self, origin: Origin) -> bool {
        origin == Origin::Port && self.shards_per_host < self.peers.count()
    }

    /// Holds or refuses a packet that is ready to leave, unless it turns out to be a bounce or to
    /// need an ECN mark. `was_routed` says that it came to the node's own MAC, with no tunnel.
    #[inline(never)]
    fn hold(
        &mut self,
        batch: &Batch,
        mut packet: Packet,
        mut located: Located,
        was_routed: bool,
        cache: &mut Cache,
    ) {
        if self.reads_icrc() {
            located.identity.icrc = cache.pool().read(&packet, packet.wire_len() - icrc::LEN);
        }
        let &Batch { now, free_frames, .. } = batch;
        let mut bounce = self.reinjector.recognise_at(now, &located);
        // With no tunnel, a packet has the VLANs of its own tenant.
        if bounce.is_none() && !was_routed {
            let name = || flow_of(cache.pool().view(), &packet);
            if let Some(sent) = self.reinjector.as_sent_by_other_tenant(&located, name) {
                (bounce, located) = (self.reinjector.recognise_at(now, &sent), sent);
            }
        }
        let located = &located;
        if self.admission == Admission::BouncesOnly && bounce.is_none() {
            return self.refuse(packet, DropReason::Stopping, cache);
        }
        self.counters.on_received(&packet);
        let should_mark = self.reinjector.should_mark_at(located);
        if should_mark || bounce.is_some() {
            self.counters.bounced += u64::from(bounce.is_some());
            self.counters.routed_back += u64::from(bounce.is_some() && was_routed);
            edit_ip_header(cache.pool().head_mut(&mut packet), |ip| {
                ip.ttl = bounce.map_or(ip.ttl, |bounce| bounce.ttl());
                self.counters.marked += u64::from(should_mark && ip.mark());
            });
        }
        let name = |packet: &Packet| flow_of(cache.pool().view(), packet);
        if let Err((packet, refusal)) =
            self.reinjector.hold_named(now, packet, located, bounce, free_frames, name)
        {
            self.counters.discard(packet, refusal.into(), cache, &mut self.tap);
        }
    }

    fn refuse(&mut self, packet: Packet, reason: DropReason, cache: &mut Cache) {
        self.counters.on_received(&packet);
        self.counters.discard(packet, reason, cache, &mut self.tap);
    }
}

/// The flow of a packet that is ready to leave.
#[inline(never)]
fn flow_of(pool: PoolView<'_>, packet: &Packet) -> Option<Flow> {
    let head = pool.head(packet);
    Encapsulation::parse(head, packet.wire_len())
        .and_then(|it| it.roce(head))
        .ok()
        .map(|roce| roce.flow())
}
