//! One shard of the node, as a state machine: frames and the time in, frames and a deadline out.

mod counters;
mod peers;
mod return_path;
#[cfg(test)]
mod tests;

pub(crate) use counters::{Counters, DropReason};
pub(crate) use peers::Peers;
pub(crate) use return_path::ReturnPath;

use reinjector::{Arrival, Config, Departure, Link, Reinjector};
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::{Envelope, Ip, Opcode, Pause, Reject, Roce, ether_type};
use std::sync::Arc;

pub(crate) struct Node {
    reinjector: Reinjector<Packet>,
    link: Arc<Link>,
    pub peers: Peers,
    pub return_path: ReturnPath,
    pub counters: Counters,
    /// Cleared when the node is stopping. It then takes back only its own packets.
    pub takes_new: bool,
}

enum Content {
    Roce(Envelope, Roce),
    Pause(Pause),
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
            reinjector: Reinjector::new(config, Arc::clone(link), pool_frames),
            link: Arc::clone(link),
            peers,
            return_path,
            takes_new: true,
        }
    }

    /// Empties `arrived`. Each frame is held, handed to its shard, heeded as feedback, or dropped.
    pub fn handle_frames(&mut self, now: Time, arrived: &mut Vec<Packet>, cache: &mut Cache) {
        // Read once, after the port has refilled its ring: with none to spare the whole batch is
        // dropped, which gives the port its frames back.
        let spare = cache.available();
        arrived.iter().for_each(|packet| cache.pool().prefetch(packet));
        for packet in arrived.drain(..) {
            match classify(cache.pool().head(&packet), packet.wire_len()) {
                Ok(Content::Roce(envelope, roce)) => {
                    self.handle_roce(now, packet, &envelope, &roce, spare, cache)
                }
                Ok(Content::Pause(pause)) => {
                    self.link.handle_pause(now, &pause);
                    self.peers.wake_all();
                    self.counters.pfc += 1;
                    cache.free(packet);
                }
                Err(reject) => self.refuse(packet, reject.into(), cache),
            }
        }
    }

    #[inline]
    fn handle_roce(
        &mut self,
        now: Time,
        packet: Packet,
        envelope: &Envelope,
        roce: &Roce,
        spare: usize,
        cache: &mut Cache,
    ) {
        // A CNP travels against the traffic that it is about.
        let is_cnp = roce.opcode == Opcode::CNP;
        let congested = if is_cnp { roce.ip.source } else { roce.ip.destination };
        match self.peers.other_owner(congested) {
            // A stalled shard must not soak up the frames that this one needs to receive.
            Some(_) if spare == 0 && !is_cnp => self.refuse(packet, DropReason::PoolFull, cache),
            Some(shard) => self.peers.hand_over(shard, packet),
            None if is_cnp => {
                self.reinjector.handle_cnp(now, congested);
                self.counters.cnp += 1;
                cache.free(packet);
            }
            None => self.hold(now, packet, envelope, roce, spare, cache),
        }
    }

    /// Makes the packet ready to leave while its headers are still in the CPU's cache.
    #[inline]
    fn hold(
        &mut self,
        now: Time,
        mut packet: Packet,
        envelope: &Envelope,
        roce: &Roce,
        spare: usize,
        cache: &mut Cache,
    ) {
        let header = self.return_path.header(envelope);
        let icrc = cache.pool().read(&packet, envelope.start + roce.icrc_start());
        let arrival = Arrival::new(roce, icrc, header.priority());
        let bounce = self.reinjector.recognise(now, &arrival);
        if bounce.is_none() && !self.takes_new {
            return self.refuse(packet, DropReason::Stopping, cache);
        }

        cache.truncate(&mut packet, envelope.start + roce.ip.total_len);
        let pool = cache.pool();
        pool.strip(&mut packet, envelope.start - header.header_len());
        let frame = pool.head_mut(&mut packet);
        header.write(frame);
        if let Some(bounce) = bounce {
            Ip { ttl: bounce.ttl(), ..roce.ip }.update(&mut frame[header.header_len()..]);
            self.counters.bounced += 1;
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
        self.reinjector.poll(now, room, |departure| match departure {
            Departure::Reinject(packet, held_for) => {
                self.counters.on_reinjected(held_for);
                leaving.push(packet);
            }
            Departure::Expired(packet) => self.counters.discard(packet, DropReason::Expired, cache),
        });
    }

    pub fn next_deadline(&self, can_send: bool) -> Time {
        self.reinjector.next_deadline(can_send)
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
        self.reinjector.held_frames()
    }
}

#[inline]
fn classify(head: &[u8], len: usize) -> Result<Content, Reject> {
    let envelope = Envelope::parse(head, len)?;
    match envelope.outer.ether_type {
        ether_type::MAC_CONTROL => Pause::parse(&head[envelope.start..]).map(Content::Pause),
        _ => Ok(Content::Roce(envelope, envelope.roce(head)?)),
    }
}
