//! Parses each arriving frame and chooses its next hop. `admission.rs` then queues it.

use crate::balance::Choice;
use crate::forwarder::{Forwarder, ResolvedClass};
use crate::neighbours::Waiting;
use crate::routes::Hop;
use crate::status::DropReason;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::{Address, Ethernet, Ip, Mac, Opcode, Reject, Roce, neighbour};

/// A packet that is to be forwarded, and what has been decided about it.
pub(crate) struct Transit {
    pub packet: Packet,
    pub ip: Ip,
    /// Its destination queue pair, if it is RoCEv2 and not a CNP.
    pub qp: Option<u32>,
    pub flow: u64,
    pub ingress: usize,
    pub hop: Hop,
    pub class: ResolvedClass,
    /// Its Ethernet header toward `hop`.
    pub header: Ethernet,
}

impl Forwarder {
    pub(crate) fn handle_frame(
        &mut self,
        now: Time,
        ingress: usize,
        packet: Packet,
        cache: &mut Cache,
    ) {
        let head = cache.pool().head(&packet);
        if let Some(message) = neighbour::Message::parse(head) {
            cache.free(packet);
            return self.handle_neighbour(now, ingress, message, cache);
        }
        match self.read(ingress, head, packet.wire_len()) {
            Err(DropReason::NotForUs) => self.handle_link_frame(now, ingress, packet, cache),
            Err(reason) => self.discard(packet, reason, cache),
            Ok(headers) if self.own.contains(&headers.1.destination) => {
                self.handle_own(now, ingress, packet, headers, cache)
            }
            Ok(headers) => self.route(now, ingress, packet, headers, cache),
        }
    }

    /// The headers of an untagged unicast IP frame for this port.
    fn read(&self, ingress: usize, head: &[u8], len: usize) -> Result<(Ethernet, Ip), DropReason> {
        let ethernet = Ethernet::parse(head).map_err(|_| DropReason::Malformed)?;
        if ethernet.destination != self.ports[ingress].wiring.mac
            || ethernet.header_len() != Ethernet::MIN_LEN
        {
            return Err(DropReason::NotForUs);
        }
        match Ip::parse(ethernet.ether_type, &head[Ethernet::MIN_LEN..]) {
            Ok(ip) if ip.destination.is_group() => Err(DropReason::NotForUs),
            Ok(ip) if (ip.header_len..=len - Ethernet::MIN_LEN).contains(&ip.total_len) => {
                Ok((ethernet, ip))
            }
            Err(Reject::NotRoce) => Err(DropReason::NotForUs),
            _ => Err(DropReason::Malformed),
        }
    }

    fn route(
        &mut self,
        now: Time,
        ingress: usize,
        mut packet: Packet,
        (ethernet, ip): (Ethernet, Ip),
        cache: &mut Cache,
    ) {
        self.ports[ingress].routed += 1;
        cache.truncate(&mut packet, Ethernet::MIN_LEN + ip.total_len);
        let head = &cache.pool().head(&packet)[Ethernet::MIN_LEN..];
        let mut class = self.classes[usize::from(ip.dscp())];
        // Only RoCEv2 other than CNPs goes to a node, which would drop other packets and treat a
        // CNP as feedback.
        let roce = Roce::parse(ip.ether_type, head, ip.total_len).ok();
        let qp = roce.filter(|roce| roce.opcode != Opcode::CNP).map(|roce| roce.qp);
        class.deflect &= qp.is_some();
        class.lossless = class.lossless && self.config.ports[ingress].pfc != Some(false);
        // The DSCP is hashed too, so that a flow has one queue and one account.
        let flow = ip.flow_hash(head, u64::from(self.config.seed) << 8 | u64::from(ip.dscp()));
        let deflected = self
            .deflector
            .as_ref()
            .filter(|_| class.deflect)
            .and_then(|it| it.deflected_flow(flow));
        let is_from_node = self.is_steering_node(ingress, ethernet.source);
        let steering = self.steering.as_ref().filter(|_| class.deflect && !is_from_node);
        let detour =
            deflected.map(|it| it.hop).filter(|hop| self.still_leads_to(*hop, ip.destination));
        let fixed = detour.or_else(|| steering?.hop(&ip));
        let hop = match fixed.or_else(|| self.choose(now, &ip, head, flow)) {
            _ if ip.ttl <= 1 => return self.discard(packet, DropReason::TtlExpired, cache),
            None => return self.discard(packet, DropReason::NoRoute, cache),
            Some(hop) if ip.total_len > self.ports[hop.port].wiring.mtu => {
                return self.discard(packet, DropReason::TooBig, cache);
            }
            Some(hop) => hop,
        };
        let neighbour = hop.gateway.unwrap_or(ip.destination);
        let Some(mut header) = self.header_toward(now, hop.port, neighbour) else {
            let refused = self.neighbours.wait(Waiting { packet, ingress, neighbour, since: now });
            return refused
                .unwrap_or_else(|packet| self.discard(packet, DropReason::NoNeighbour, cache));
        };
        header.ether_type = ip.ether_type;
        let transit = Transit {
            packet,
            ip: Ip { ttl: ip.ttl - 1, ..ip },
            qp,
            flow,
            ingress,
            hop,
            class,
            header,
        };
        self.admit(now, transit, self.node_at(ingress, ethernet.source), cache);
    }

    fn choose(&mut self, now: Time, ip: &Ip, head: &[u8], flow: u64) -> Option<Hop> {
        let group = self.routes.find_again(ip.destination)?;
        let first = *group.usable.first()?;
        let choice = Choice { now, ip, head, flow, group, ports: &self.buffers.ports };
        Some(first.gateway.map_or(first, |_| self.balancer.choose(&choice)))
    }

    fn still_leads_to(&self, hop: Hop, destination: Address) -> bool {
        self.routes.changes == 0
            || self.routes.find(destination).is_some_and(|it| it.usable.contains(&hop))
    }

    /// The node that has this MAC on this port.
    fn node_at(&self, port: usize, mac: Mac) -> Option<usize> {
        self.deflector
            .as_ref()?
            .nodes
            .iter()
            .position(|it| it.port == port && self.neighbours.mac(it.address) == Some(mac))
    }
}
