//! A frame's way through the switch: read, routed, then queued, deflected or dropped.

use crate::deflect::Away;
use crate::egress::cost;
use crate::forwarder::{Class, Forwarder};
use crate::neighbours::Waiting;
use crate::routes::Hop;
use crate::status::DropReason;
use crate::steer;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::{Ethernet, Ip, Mac, Opcode, Reject, Roce, Tunnel, neighbour};

/// A packet that is to be forwarded, and what has been decided about it.
struct Transit {
    packet: Packet,
    ip: Ip,
    flow: u64,
    hop: Hop,
    class: Class,
    /// Its Ethernet header toward `hop`.
    header: Ethernet,
    /// The node that it was steered through: its port, and the tunnel for mirrored copies.
    paced_by: Option<(usize, Tunnel)>,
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
        cache.truncate(&mut packet, Ethernet::MIN_LEN + ip.total_len);
        let head = &cache.pool().head(&packet)[Ethernet::MIN_LEN..];
        let mut class = self.classes[usize::from(ip.dscp())];
        // A node would drop anything else, and take a CNP for feedback.
        let roce = Roce::parse(ip.ether_type, head, ip.total_len).ok();
        class.deflect &= roce.is_some_and(|roce| roce.opcode != Opcode::CNP);
        // The DSCP goes in too, so that a flow has one queue and one account.
        let flow = ip.flow_hash(head, u64::from(self.config.seed) << 8 | u64::from(ip.dscp()));
        let away = self.deflector.as_ref().filter(|_| class.deflect).and_then(|it| it.away(flow));
        let paced_by = self.steering_node(ingress, ethernet.source);
        let steering = self.steering.as_ref().filter(|_| class.deflect && paced_by.is_none());
        let fixed = away.map(|it| it.hop).or_else(|| steering?.hop(ip.destination));
        let hop = match fixed.or_else(|| self.routes.choose(now, ip.destination, flow)) {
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
            flow,
            hop,
            class,
            header,
            paced_by,
        };
        self.admit(now, transit, self.node_at(ingress, ethernet.source), cache);
    }

    /// The node that has this MAC on this port.
    fn node_at(&self, port: usize, mac: Mac) -> Option<usize> {
        self.deflector
            .as_ref()?
            .nodes
            .iter()
            .position(|it| it.port == port && self.neighbours.mac(it.address) == Some(mac))
    }

    /// Queues the packet, deflects it, or drops it.
    fn admit(&mut self, now: Time, transit: Transit, from_node: Option<usize>, cache: &mut Cache) {
        let Transit { flow, hop, class, .. } = transit;
        let len = cost(&transit.packet);
        let mut deflector = self.deflector.as_mut().filter(|_| class.deflect);
        let (is_granted, follows_detour) = match (&mut deflector, from_node) {
            (Some(it), Some(node)) => {
                (it.on_returned(now, node, flow, (hop, class), len, &mut self.egress), false)
            }
            (Some(it), None) => (false, it.has_detours() && it.away(flow).is_some()),
            (None, _) => (false, false),
        };
        if is_granted
            || (!follows_detour && self.egress[hop.port].room(class.priority, class.alpha) >= len)
        {
            return self.enqueue(now, transit, cache);
        }
        // As in Linux, marking comes first, so a node hears of a packet that is then dropped too.
        if let Some(node) = transit.paced_by {
            let copy = steer::excerpt(&cache.pool().head(&transit.packet)[Ethernet::MIN_LEN..]);
            self.mirror(now, node, &transit.header, &copy, cache);
            return self.overflow(transit, DropReason::BufferFull, cache);
        }
        match deflector.and_then(|deflector| deflector.plan(now, flow, hop, class)) {
            Some(away) => self.deflect(now, transit, away, cache),
            None => self.overflow(transit, DropReason::BufferFull, cache),
        }
    }

    fn enqueue(&mut self, now: Time, mut transit: Transit, cache: &mut Cache) {
        let egress = &mut self.egress[transit.hop.port];
        let queue = &mut egress.queues[transit.class.priority];
        let queued = queue.status.queued_bytes;
        let is_filling = self.steering.as_ref().is_some_and(|it| queued > it.mark_above);
        let to_warn = transit.paced_by.filter(|_| is_filling);
        if self.config.ecn.is_some_and(|it| queue.marker.should_mark(it, queued))
            || to_warn.is_some()
        {
            queue.status.marked += u64::from(transit.ip.mark());
        }
        let frame = cache.pool().head_mut(&mut transit.packet);
        transit.header.write(frame);
        transit.ip.update(&mut frame[Ethernet::MIN_LEN..]);
        let mirror = to_warn.map(|node| (node, steer::excerpt(&frame[Ethernet::MIN_LEN..])));
        egress.push(now, transit.class.priority, transit.packet);
        if let Some((node, copy)) = mirror {
            self.mirror(now, node, &transit.header, &copy, cache);
        }
    }

    fn deflect(&mut self, now: Time, mut transit: Transit, away: Away, cache: &mut Cache) {
        let Some(deflector) = &self.deflector else {
            return self.overflow(transit, DropReason::BufferFull, cache);
        };
        let (node, tunnel) = deflector.tunnel(away);
        let (port, sequence) =
            (deflector.nodes[node].port, deflector.nodes[node].status.deflected as u32);
        let Some(outer) = self.header_toward(now, port, tunnel.destination) else {
            return self.overflow(transit, DropReason::NoNeighbour, cache);
        };
        self.scratch.clear();
        outer.append(&mut self.scratch);
        tunnel.append(
            &transit.header,
            transit.ip.total_len,
            sequence,
            transit.flow as u16,
            &mut self.scratch,
        );
        let (Class { priority, alpha, .. }, len) = (transit.class, transit.ip.total_len);
        let outer_len = self.scratch.len() - Ethernet::MIN_LEN + len;
        if outer_len > self.ports[port].wiring.mtu {
            return self.overflow(transit, DropReason::TooBig, cache);
        }
        if self.egress[port].room(priority, alpha) < outer_len as u64 {
            return self.overflow(transit, DropReason::NodeLinkFull, cache);
        }
        let pool = cache.pool();
        pool.strip(&mut transit.packet, Ethernet::MIN_LEN);
        transit.ip.update(pool.head_mut(&mut transit.packet));
        pool.prepend(&mut transit.packet, &self.scratch);
        self.egress[port].push(now, priority, transit.packet);
        self.egress[transit.hop.port].queues[priority].status.deflected += 1;
        self.deflector
            .iter_mut()
            .for_each(|it| it.on_deflected(now, transit.flow, away, len as u64));
    }

    /// Drops a packet that its own queue had no room for.
    fn overflow(&mut self, transit: Transit, reason: DropReason, cache: &mut Cache) {
        self.egress[transit.hop.port].queues[transit.class.priority].status.dropped += 1;
        self.discard(transit.packet, reason, cache);
    }
}
