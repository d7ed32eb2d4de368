//! Handles the messages that the switch itself sends and receives: ARP and NDP, ping, pauses,
//! heartbeats and credit.

use crate::Forwarder;
use crate::config::PRIORITIES;
use crate::egress::Charge;
use crate::failover;
use crate::status::DropReason;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::neighbour::{self, Message, Station};
use spillway::wire::{Address, Ethernet, Ip, credit, echo, ether_type};

impl Forwarder {
    /// Handles a frame that is not unicast IP for this port, such as a pause or a heartbeat.
    pub(crate) fn handle_link_frame(
        &mut self,
        now: Time,
        port: usize,
        packet: Packet,
        cache: &mut Cache,
    ) {
        let mut frame = std::mem::take(&mut self.scratch);
        cache.pool().copy_out(&packet, &mut frame);
        cache.free(packet);
        match Ethernet::parse(&frame).map(|it| (it.ether_type, &frame[it.header_len()..])) {
            Ok((ether_type::MAC_CONTROL, payload)) => self.handle_pause(now, port, payload),
            Ok((failover::ETHER_TYPE, payload)) => self.handle_notice(now, port, payload),
            _ => self.dropped[DropReason::NotForUs as usize] += 1,
        }
        self.scratch = frame;
    }

    pub(crate) fn handle_neighbour(
        &mut self,
        now: Time,
        port: usize,
        message: Message,
        cache: &mut Cache,
    ) {
        let (Message::Question(peer, _) | Message::Answer(peer)) = message;
        if let Message::Question(_, address) = message
            && self.config.ports[port].addresses.iter().any(|own| own.address == address)
        {
            let answer =
                neighbour::answer(Station { address, mac: self.ports[port].wiring.mac }, peer);
            self.originate(now, port, &answer, cache);
        }
        if self.config.port_toward(peer.address).is_some_and(|(toward, _)| toward == port) {
            for waiting in self.neighbours.learn(now, peer.address, peer.mac) {
                // Routing the packet again counts it again, so undo the first count.
                self.ports[waiting.ingress].routed -= 1;
                self.handle_frame(now, waiting.ingress, waiting.packet, cache);
            }
        }
    }

    /// Handles a packet for one of the switch's own addresses.
    pub(crate) fn handle_own(
        &mut self,
        now: Time,
        port: usize,
        packet: Packet,
        (ethernet, ip): (Ethernet, Ip),
        cache: &mut Cache,
    ) {
        cache.pool().copy_out(&packet, &mut self.scratch);
        cache.free(packet);
        let packet = &self.scratch[ethernet.header_len()..];
        if let (Ok(credit::Message::Report(report)), Some(deflector)) =
            (credit::Message::parse(&ip, packet), &mut self.deflector)
        {
            deflector.on_report(now, ip.source, &report);
        } else if let Some(reply) = echo::reply(&ip, packet) {
            let header = Ethernet::new(ethernet.source, ethernet.destination, ethernet.ether_type);
            self.originate(now, port, &header.frame(&reply), cache);
        } else {
            self.dropped[DropReason::NotForUs as usize] += 1;
        }
    }

    pub(crate) fn ask_neighbours(&mut self, now: Time, cache: &mut Cache) {
        while let Some((address, timed_out)) = self.neighbours.poll(now) {
            timed_out
                .into_iter()
                .for_each(|it| self.discard(it.packet, DropReason::NoNeighbour, cache));
            if let Some(address) = address
                && let Some((port, own)) = self.config.port_toward(address)
            {
                let asker = Station { address: own, mac: self.ports[port].wiring.mac };
                self.originate(now, port, &neighbour::question(asker, address), cache);
            }
        }
    }

    pub(crate) fn send_grants(&mut self, now: Time, cache: &mut Cache) {
        let (mut grants, mut frame) =
            (std::mem::take(&mut self.grants), std::mem::take(&mut self.scratch));
        self.deflector.iter_mut().for_each(|deflector| deflector.poll_grants(now, &mut grants));
        for (node, grant) in grants.drain(..) {
            let Some(node) = self.deflector.as_ref().map(|deflector| &deflector.nodes[node]) else {
                break;
            };
            let (port, own, address) = (node.port, node.own, node.address);
            let Some(header) = self.header_toward(now, port, address) else { continue };
            frame.clear();
            header.append(&mut frame);
            credit::Message::Grant(grant).append(own, address, &mut frame);
            self.originate(now, port, &frame, cache);
        }
        (self.grants, self.scratch) = (grants, frame);
    }

    /// The Ethernet header of a packet for `neighbour` itself, if its MAC is known.
    pub(crate) fn header_toward(
        &mut self,
        now: Time,
        port: usize,
        neighbour: Address,
    ) -> Option<Ethernet> {
        let mac = self.neighbours.look_up(now, neighbour)?;
        Some(Ethernet::new(mac, self.ports[port].wiring.mac, neighbour.ether_type()))
    }

    /// Sends a frame of the switch's own, ahead of all data.
    pub(crate) fn originate(&mut self, now: Time, port: usize, frame: &[u8], cache: &mut Cache) {
        const TOP: usize = PRIORITIES - 1;
        match cache.store(frame) {
            None => self.dropped[DropReason::PoolFull as usize] += 1,
            Some(packet) if self.buffers.room(port, TOP, 1000.0) < frame.len() as u64 => {
                self.discard(packet, DropReason::BufferFull, cache);
            }
            Some(packet) => self.buffers.push(now, port, TOP, packet, Charge::Own),
        }
    }
}
