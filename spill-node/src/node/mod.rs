//! One shard of the node, as a state machine: frames and the time in, frames and a deadline out.

mod classify;
mod counters;
mod feedback;
mod peers;
mod return_path;
mod steering;
#[cfg(test)]
mod tests;

pub(crate) use counters::{Counters, DropReason};
pub(crate) use peers::Peers;
pub(crate) use return_path::ReturnPath;
pub(crate) use steering::Steering;

use classify::{Content, Rules, classify};
use reinjector::{Arrival, Config, Departure, Egress, Feedback, Link, Reinjector};
use spillway::pool::{Cache, Packet};
use spillway::port::BATCH;
use spillway::units::Time;
use spillway::wire::{Address, Envelope, Ip, Roce};
use std::sync::Arc;

pub(crate) struct Node {
    reinjector: Reinjector<Packet>,
    link: Arc<Link>,
    pub peers: Peers,
    pub return_path: ReturnPath,
    pub counters: Counters,
    /// Cleared when the node is stopping. It then takes back only its own packets.
    pub takes_new: bool,
    pub steering: Steering,
    feedback: Feedback,
    /// Credit reports that wait for room in the port.
    reports: Vec<Packet>,
    scratch: Vec<u8>,
}

/// Where a batch of frames came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Port,
    OtherShard,
}

impl Node {
    pub fn new(
        config: Config,
        link: &Arc<Link>,
        peers: Peers,
        return_path: ReturnPath,
        pool_frames: usize,
    ) -> Self {
        Self {
            counters: Counters::new(config.max_hold),
            steering: Steering::new(None, &[]),
            feedback: config.feedback,
            reports: Vec::with_capacity(4 * BATCH),
            scratch: Vec::with_capacity(4096),
            reinjector: Reinjector::new(config, Arc::clone(link), pool_frames),
            link: Arc::clone(link),
            peers,
            return_path,
            takes_new: true,
        }
    }

    /// Empties `arrived`. Each frame is held, handed to its shard, heeded as feedback, or dropped.
    pub fn handle_frames(
        &mut self,
        now: Time,
        origin: Origin,
        arrived: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        // Read once, after the port has refilled its ring: with none to spare the whole batch is
        // dropped, which gives the port its frames back.
        let spare = cache.available();
        arrived.iter().for_each(|packet| cache.pool().prefetch(packet));
        let rules = Rules {
            mark_tunnel: self.steering.mark_tunnel,
            steered_to: (self.feedback == Feedback::Steered).then_some(self.return_path.own),
        };
        for packet in arrived.drain(..) {
            match classify(cache.pool().head(&packet), packet.wire_len(), &rules) {
                Ok(Content::Deflected(envelope, roce)) => match self.owner(&envelope, &roce) {
                    None => self.hold(now, packet, &envelope, roce, spare, cache),
                    // A stalled shard must not soak up the frames that this one needs to receive.
                    Some(_) if spare == 0 => self.refuse(packet, DropReason::PoolFull, cache),
                    Some(shard) => self.peers.hand_over(shard, packet),
                },
                Ok(Content::Feedback(signal)) => {
                    self.handle_feedback(now, origin, packet, signal, cache)
                }
                Err(reject) => self.refuse(packet, reject.into(), cache),
            }
        }
    }

    /// The egress queue that the packet's tunnel names, if the node goes by credit.
    #[inline]
    fn egress(&self, envelope: &Envelope) -> Option<Egress> {
        let tunnel = envelope.tunnel.filter(|_| self.feedback == Feedback::Credit)?;
        Some(Egress { switch: tunnel.source, queue: tunnel.id })
    }

    #[inline]
    fn owner(&self, envelope: &Envelope, roce: &Roce) -> Option<usize> {
        match self.egress(envelope) {
            Some(egress) => self.peers.other_owner(egress),
            None => self.owner_toward(roce.ip.destination),
        }
    }

    #[inline]
    fn owner_toward(&self, destination: Address) -> Option<usize> {
        self.peers.other_owner(self.reinjector.representative(destination))
    }

    /// Makes the packet ready to leave while its headers are still in the CPU's cache.
    #[inline]
    fn hold(
        &mut self,
        now: Time,
        mut packet: Packet,
        envelope: &Envelope,
        mut roce: Roce,
        spare: usize,
        cache: &mut Cache,
    ) {
        let is_remarked = self.steering.remark(&mut roce.ip);
        let header = self.return_path.header(envelope);
        let icrc = cache.pool().read(&packet, envelope.start + roce.icrc_start());
        let mut arrival = Arrival::new(&roce, icrc, header.priority());
        arrival.egress = self.egress(envelope);
        let bounce = self.reinjector.recognise(now, &arrival);
        if bounce.is_none() && !self.takes_new {
            return self.refuse(packet, DropReason::Stopping, cache);
        }

        cache.truncate(&mut packet, envelope.start + roce.ip.total_len);
        let pool = cache.pool();
        pool.strip(&mut packet, envelope.start - header.header_len());
        let frame = pool.head_mut(&mut packet);
        header.write(frame);
        let mut ip = Ip { ttl: bounce.map_or(roce.ip.ttl, |bounce| bounce.ttl()), ..roce.ip };
        let is_marked = self.reinjector.should_mark(&arrival) && ip.mark();
        if is_marked || is_remarked || bounce.is_some() {
            ip.update(&mut frame[header.header_len()..]);
            self.counters.marked += u64::from(is_marked);
            self.counters.bounced += u64::from(bounce.is_some());
            let is_routed_back =
                envelope.tunnel.is_none() && envelope.outer.destination == self.return_path.own;
            self.counters.routed_back += u64::from(bounce.is_some() && is_routed_back);
        }
        match self.reinjector.hold(now, packet, &arrival, bounce, spare) {
            Ok(()) => self.counters.received += 1,
            Err((packet, refusal)) => self.refuse(packet, refusal.into(), cache),
        }
    }

    fn refuse(&mut self, packet: Packet, reason: DropReason, cache: &mut Cache) {
        self.counters.received += 1;
        self.counters.discard(packet, reason, cache);
    }

    /// Adds up to `room` packets to `leaving`, and drops those that have expired.
    pub fn poll_transmit(
        &mut self,
        now: Time,
        room: usize,
        leaving: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        let reports = self.reports.len().min(room);
        leaving.extend(self.reports.drain(..reports));
        self.reinjector.poll(now, room - reports, |departure| match departure {
            Departure::Superseded(packet) => {
                self.counters.discard(packet, DropReason::Superseded, cache)
            }
            Departure::Reinject(packet, held_for) => {
                self.counters.on_reinjected(held_for);
                leaving.push(packet);
            }
            Departure::Expired(packet) => self.counters.discard(packet, DropReason::Expired, cache),
        });
    }

    pub fn next_deadline(&self, can_send: bool) -> Time {
        if can_send && !self.reports.is_empty() {
            Time::ZERO
        } else {
            self.reinjector.next_deadline(can_send)
        }
    }

    /// Drops all that it holds, because time has run out.
    pub fn abandon(&mut self, now: Time, cache: &mut Cache) {
        self.reinjector
            .abandon(now, |packet| self.counters.discard(packet, DropReason::Abandoned, cache));
    }

    pub fn held(&self) -> usize {
        self.reinjector.held()
    }

    pub fn held_frames(&self) -> usize {
        self.reinjector.held_frames() + self.reports.len()
    }

    pub fn went_back(&self) -> u64 {
        self.reinjector.went_back()
    }
}
