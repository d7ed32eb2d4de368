//! Decides what becomes of a routed packet: it is queued, deflected to a node, handed to a
//! neighbouring switch, or dropped.

use crate::deflect::DeflectedFlow;
use crate::egress::{Charge, cost};
use crate::forwarder::{Forwarder, ResolvedClass};
use crate::routes::Hop;
use crate::status::DropReason;
use crate::transit::Transit;
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::Ethernet;

impl Forwarder {
    /// Queues the packet, deflects it, or drops it.
    pub(crate) fn admit(
        &mut self,
        now: Time,
        transit: Transit,
        from_node: Option<usize>,
        cache: &mut Cache,
    ) {
        let Transit { flow, hop, class, .. } = transit;
        let len = cost(&transit.packet);
        let mut deflector = self.deflector.as_mut().filter(|_| class.deflect);
        let (is_granted, follows_detour) = match (&mut deflector, from_node) {
            (Some(it), Some(node)) => {
                (it.on_returned(now, node, flow, (hop, class), len, &mut self.buffers), false)
            }
            (Some(it), None) => (false, it.on_arrival(now, flow, len)),
            // A lossless class that can be deflected to nodes is deflected instead of paused.
            (None, _) if class.lossless => return self.admit_lossless(now, transit, cache),
            (None, _) => (false, false),
        };
        if is_granted
            || (!follows_detour && self.buffers.room(hop.port, class.priority, class.alpha) >= len)
        {
            return self.enqueue(now, transit, Charge::Lossy, cache);
        }
        match deflector.and_then(|deflector| deflector.plan(now, flow, hop, class)) {
            Some(deflected) => self.deflect(now, transit, deflected, cache),
            None => self.divert(now, transit, cache),
        }
    }

    fn admit_lossless(&mut self, now: Time, transit: Transit, cache: &mut Cache) {
        let queued = self.buffers.lossless[transit.ingress][transit.class.priority];
        let limit = self.flow_control.as_ref().map_or(0, |it| it.limit(transit.ingress));
        let charge = Charge::Lossless(transit.ingress as u8);
        match queued + cost(&transit.packet) <= limit {
            true => self.enqueue(now, transit, charge, cache),
            false => self.overflow(transit, DropReason::HeadroomFull, cache),
        }
    }

    fn enqueue(&mut self, now: Time, mut transit: Transit, charge: Charge, cache: &mut Cache) {
        let (port, priority) = (transit.hop.port, transit.class.priority);
        let should_mark = self.signal_congestion(now, &transit, cache);
        if should_mark {
            self.buffers.ports[port].queues[priority].status.marked += u64::from(transit.ip.mark());
        }
        let frame = cache.pool().head_mut(&mut transit.packet);
        transit.header.write(frame);
        transit.ip.update(&mut frame[Ethernet::MIN_LEN..]);
        self.buffers.push(now, port, priority, transit.packet, charge);
    }

    /// Signals congestion if the packet's queue calls for it. A switch that is configured for CNPs
    /// sends one to the sender of a RoCEv2 packet. Otherwise this returns true, and the caller
    /// marks the packet with ECN.
    fn signal_congestion(&mut self, now: Time, transit: &Transit, cache: &mut Cache) -> bool {
        let &Transit {
            mut ip,
            qp,
            flow,
            hop: Hop { port, .. },
            class: ResolvedClass { priority, .. },
            ..
        } = transit;
        let Some(marking) = &mut self.marking else { return false };
        let is_picked = marking.thresholds(&self.config.ports[port], ip.dscp()).is_some_and(|it| {
            marking.should_signal(now, &mut self.buffers.ports, (port, priority), it)
        });
        let Some(qp) = qp.filter(|_| is_picked && marking.sends_cnps()) else { return is_picked };
        if ip.mark()
            && marking.allows_cnp(now, flow)
            && self.send_cnp(now, &ip, qp, flow, cache).is_some()
        {
            self.buffers.ports[port].queues[priority].status.cnps += 1;
        }
        false
    }

    /// Hands a packet that its queue has no room for to the neighbouring switch whose port has the
    /// most room. That switch will route it back. If no neighbour can take the packet, it is
    /// dropped.
    fn divert(&mut self, now: Time, mut transit: Transit, cache: &mut Cache) {
        let ResolvedClass { priority, alpha, deflect, .. } = transit.class;
        let (full, len) = (transit.hop.port, cost(&transit.packet));
        let room = |hop: &Hop| self.buffers.room(hop.port, priority, alpha);
        let fits = |hop: &Hop| {
            deflect && room(hop) >= len && self.ports[hop.port].wiring.mtu as u64 >= len
        };
        let roomiest = self.neighbour_hops.iter().copied().filter(fits).max_by_key(room);
        let way =
            roomiest.and_then(|hop| Some((hop, self.header_toward(now, hop.port, hop.gateway?)?)));
        let Some((hop, header)) = way else {
            // A CNP, unlike a mark, has an effect even though the packet is dropped.
            self.signal_congestion(now, &transit, cache);
            if self.config.trim {
                self.trim(now, &transit, cache);
            }
            return self.overflow(transit, DropReason::BufferFull, cache);
        };
        self.buffers.ports[full].queues[priority].status.diverted += 1;
        transit.hop = hop;
        transit.header = Ethernet::new(header.destination, header.source, transit.ip.ether_type);
        self.enqueue(now, transit, Charge::Lossy, cache);
    }

    fn deflect(
        &mut self,
        now: Time,
        mut transit: Transit,
        deflected: DeflectedFlow,
        cache: &mut Cache,
    ) {
        let Some(deflector) = &self.deflector else {
            return self.overflow(transit, DropReason::BufferFull, cache);
        };
        let (node, tunnel) = deflector.tunnel(deflected);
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
        let (ResolvedClass { priority, alpha, .. }, len) = (transit.class, transit.ip.total_len);
        let outer_len = self.scratch.len() - Ethernet::MIN_LEN + len;
        if outer_len > self.ports[port].wiring.mtu {
            return self.overflow(transit, DropReason::TooBig, cache);
        }
        if self.buffers.room(port, priority, alpha) < outer_len as u64 {
            return self.overflow(transit, DropReason::NodeLinkFull, cache);
        }
        let pool = cache.pool();
        pool.strip(&mut transit.packet, Ethernet::MIN_LEN);
        transit.ip.update(pool.head_mut(&mut transit.packet));
        pool.prepend(&mut transit.packet, &self.scratch);
        self.buffers.push(now, port, priority, transit.packet, Charge::Lossy);
        self.buffers.ports[transit.hop.port].queues[priority].status.deflected += 1;
        self.deflector
            .iter_mut()
            .for_each(|it| it.on_deflected(now, transit.flow, deflected, len as u64));
    }

    /// Drops a packet that its own queue had no room for.
    fn overflow(&mut self, transit: Transit, reason: DropReason, cache: &mut Cache) {
        self.buffers.ports[transit.hop.port].queues[transit.class.priority].status.dropped += 1;
        self.discard(transit.packet, reason, cache);
    }
}
