//! Brings each kind of feedback (pauses, CNPs, grants and replies) to the queues that it concerns, on
//! whichever shard they are.

use super::shard::{Admission, Engine, is_nearly_full};
use crate::classify::{Move, Origin, Rules, Signal};
use crate::control::Context;
use crate::queue::{QueueKey, Queues};
use crate::view::Egress;
use spillway::host::MacMove;
use spillway::pool::{Cache, Packet, Pool};
use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use spillway::wire::marker::{Marker, Reply};
use spillway::wire::{Address, Ethernet, Ip, Tenant};
use std::time::Duration;

/// A queue that holds packets and has sent none for this long has stalled.
const STALL: Duration = Duration::from_millis(1);

impl Engine {
    /// Handles the feedback of the batch that has just been sorted.
    #[inline(never)]
    pub(super) fn handle_feedback(&mut self, now: Time, origin: Origin, cache: &mut Cache) {
        let mut feedback = std::mem::take(&mut self.sorted.feedback);
        for (packet, signal) in feedback.drain(..) {
            let used = self.route_feedback(now, origin == Origin::Port, packet, signal, cache);
            used.into_iter().for_each(|packet| cache.free(packet));
        }
        self.sorted.feedback = feedback;
    }

    /// Returns the packet, unless it has been passed on.
    fn route_feedback(
        &mut self,
        now: Time,
        is_from_port: bool,
        packet: Packet,
        signal: Signal,
        cache: &mut Cache,
    ) -> Option<Packet> {
        let (counters, own) = (&mut self.accounts.counters, self.markers.signer);
        let mut owner = None;
        match signal {
            Signal::Pause(pause) => {
                counters.pfc += 1;
                self.link.handle_pause(now, &pause);
                self.peers.wake_all();
            }
            Signal::Cnp(host, tenant) => {
                // Any shard may have routed packets for the host, or a named queue that leads to it.
                if is_from_port {
                    counters.cnp += 1;
                    self.tell_all(&packet, cache);
                }
                self.handle_cnp(now, host, tenant);
            }
            Signal::Grant(grant, ethernet, ip) => {
                counters.grants += u64::from(is_from_port);
                let key = QueueKey::named(Egress { switch: ip.source, queue: grant.queue });
                if !self.classifier.rules().config.feedback.takes_credit() {
                    return Some(packet);
                }
                // Every shard must learn that this switch's tunnels name queues.
                let is_for_all = self.note_granting(ip.source) && is_from_port;
                if is_for_all {
                    self.tell_all(&packet, cache);
                }
                match self.peers.other_owner(&key) {
                    None => self.handle_grant(now, (&key, &grant), (ethernet, &ip), cache),
                    shard => owner = shard.filter(|_| is_from_port && !is_for_all),
                }
            }
            Signal::Reply(ip, start) => match own.verify(&ip, &cache.pool().head(&packet)[start..])
            {
                None => counters.echo.forged_replies += 1,
                Some(reply) if reply.shard != own.shard => owner = Some(reply.shard.into()),
                Some(reply) if reply.port == own.port => {
                    self.look_for_move(now, &reply, &packet, cache.pool());
                    self.handle_reply(now, &reply);
                }
                Some(reply) if self.stray_replies.len() < self.stray_replies.capacity() => {
                    self.stray_replies.push_back((reply.port.into(), packet));
                    return None;
                }
                // The list is full. Dropping this reply is safe: the next one confirms the same bytes.
                Some(_) => {}
            },
        }
        let Some(shard) = owner else { return Some(packet) };
        self.peers.hand_over(shard, packet);
        None
    }

    fn tell_all(&mut self, packet: &Packet, cache: &mut Cache) {
        cache.pool().copy_out(packet, &mut self.scratch);
        self.peers.hand_to_all(|| cache.store(&self.scratch));
    }

    /// Notes that `switch` sends grants. Returns whether that is news.
    fn note_granting(&mut self, switch: Address) -> bool {
        let is_news = !self.classifier.rules().names_queues(switch);
        if is_news {
            let granting = &mut self.classifier.rules_mut().granting;
            granting.truncate(Rules::MAX_GRANTING - 1);
            granting.push_front(switch);
        }
        is_news
    }

    /// A CNP travels in its own traffic class and does not say which class is congested, so every queue
    /// toward its host slows.
    fn handle_cnp(&mut self, now: Time, host: Address, tenant: Tenant) {
        let (key, table) = (QueueKey::toward(host, (0, 0), tenant), &mut self.queues.table);
        let network = Some(self.classifier.rules().network_of(key)).filter(|it| *it != key);
        for key in [key].into_iter().chain(network) {
            table.each_toward(key, |queue| queue.limits.on_cnp(now));
        }
        if let Some(id) = self.deflected.named_queue_of(host).filter(|id| table[*id].key.is_named())
        {
            table[id].limits.on_cnp(now);
        }
    }

    fn handle_grant(
        &mut self,
        now: Time,
        (key, grant): (&QueueKey, &Grant),
        headers: (Ethernet, &Ip),
        cache: &mut Cache,
    ) {
        let (rules, counters) = (self.classifier.rules(), &mut self.accounts.counters);
        let Some((id, sent)) = self.queues.find_or_add(now, key, &rules.config).and_then(|id| {
            Some((id, self.queues.table[id].control.on_grant(now, grant, &rules.config)?))
        }) else {
            return counters.stale_grants += 1;
        };
        self.queues.wake(id);
        if grant.wants_report {
            let wanted = sent.saturating_add(self.queues.table[id].bytes);
            let is_closed = self.admission != Admission::Open
                || is_nearly_full(cache.available() as u64, cache.pool().frames() as u64);
            let (received, shards) = (counters.received_bytes, self.peers.count());
            let spare_bps = self.reports.spare_bps(now, received, shards, &self.link, rules);
            let Grant { queue, epoch, .. } = *grant;
            let report = Report { queue, epoch, sent, wanted, is_closed, spare_bps };
            self.reports.add(report, headers, rules, cache);
        }
    }

    /// Notices a router that has changed its MAC, or has taken another's place, without telling the
    /// kernel. The queue has then stalled on packets for one MAC, while another MAC brings both its new
    /// packets and the replies to its probes. A port with a gateway sends where the operator says.
    fn look_for_move(&mut self, now: Time, reply: &Reply, frame: &Packet, pool: &Pool) {
        if self.classifier.rules().gateway().is_some() {
            return;
        }
        let Queues { table, packets, .. } = &self.queues;
        let probed = reply.marker.is_probe().then(|| table.find(&queue_of(reply))).flatten();
        let Some(queue) = probed.map(|id| &table[id]).filter(|it| now >= it.idle_since + STALL)
        else {
            return;
        };
        let headers = [packets.next(queue), packets.newest(queue), Some(frame)]
            .map(|packet| Ethernet::parse(pool.head(packet?)).ok());
        if let [Some(next), Some(newest), Some(replied)] = headers
            && newest.destination == replied.source
            && next.destination != replied.source
        {
            let (from, to) = (next.destination, replied.source);
            self.classifier.follow(Move::Mac(MacMove { vlans: reply.tenant, from, to }));
        }
    }

    fn handle_reply(&mut self, now: Time, reply: &Reply) {
        let key = queue_of(reply);
        let (queues, counters) = (&mut self.queues, &mut self.accounts.counters.echo);
        let config = &self.classifier.rules().config;
        let context = Context { now, config, markers: &self.marker_budget };
        let Some((id, sample)) = queues.table.find(&key).and_then(|id| {
            let backlog = queues.backlog(id);
            Some((id, queues.table[id].control.on_reply(reply, backlog.as_ref(), &context)?))
        }) else {
            return counters.stale_replies += 1;
        };
        counters.replies += 1;
        queues.record(id, sample, counters);
        queues.wake(id);
    }
}

fn queue_of(reply: &Reply) -> QueueKey {
    let Marker { destination, dscp, priority, .. } = reply.marker;
    QueueKey::toward(destination, (dscp, priority), reply.tenant).routed()
}
