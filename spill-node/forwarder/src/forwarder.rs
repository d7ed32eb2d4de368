//! A frame's way through the switch.

use crate::Config;
use crate::deflect::{Away, Deflector};
use crate::egress::{DelayLine, Egress, cost};
use crate::neighbours::{Neighbours, Waiting};
use crate::routes::{Hop, Routes};
use crate::status::{DropReason, NodeStatus, PortStatus, QueueStatus, Status};
use foldhash::HashSet;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::credit::Grant;
use spillway::wire::{Address, Ethernet, Ip, Mac, Opcode, Reject, Roce, neighbour};

/// What a port's interface is like.
#[derive(Debug, Clone, Copy)]
pub struct Wiring {
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its MTU.
    pub mtu: usize,
}

/// How one DSCP is queued.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Class {
    pub priority: usize,
    pub alpha: f64,
    pub deflect: bool,
}

pub(crate) struct Port {
    pub wiring: Wiring,
    arriving: DelayLine,
    received: u64,
    sent: u64,
}

/// A packet that is to be forwarded, and what has been decided about it.
struct Transit {
    packet: Packet,
    ip: Ip,
    flow: u64,
    hop: Hop,
    class: Class,
    /// Its Ethernet header toward `hop`.
    header: Ethernet,
}

/// The switch, as a state machine.
pub struct Forwarder {
    pub(crate) config: Config,
    pub(crate) ports: Vec<Port>,
    pub(crate) egress: Vec<Egress>,
    pub(crate) neighbours: Neighbours,
    pub(crate) deflector: Option<Deflector>,
    pub(crate) dropped: [u64; DropReason::NAMES.len()],
    pub(crate) scratch: Vec<u8>,
    pub(crate) grants: Vec<(usize, Grant)>,
    classes: [Class; 64],
    own: HashSet<Address>,
    routes: Routes,
}

impl Forwarder {
    /// `wiring` has an entry for each port of `config`. `epoch` must differ from that of the
    /// switch's previous run.
    pub fn new(now: Time, config: &Config, wiring: &[Wiring], epoch: u32) -> Self {
        assert_eq!(wiring.len(), config.ports.len(), "each port needs its wiring");
        let classes = std::array::from_fn(|dscp| {
            let class =
                config.classes.iter().find(|class| usize::from(*class.dscp.get_ref()) == dscp);
            Class {
                priority: class.and_then(|it| it.priority).map_or(dscp >> 3, usize::from),
                alpha: class.and_then(|it| it.alpha).unwrap_or(1.0),
                deflect: class.is_some_and(|it| it.deflect),
            }
        });
        let deflector =
            config.deflect.as_ref().map(|it| Deflector::new(now, config, it, &classes, epoch));
        let mut neighbours = Neighbours::new(config);
        deflector
            .iter()
            .flat_map(|it| &it.nodes)
            .for_each(|node| neighbours.seek(now, node.address));
        let port = |&wiring| Port { wiring, arriving: DelayLine::default(), received: 0, sent: 0 };
        Self {
            config: config.clone(),
            ports: wiring.iter().map(port).collect(),
            egress: config.ports.iter().map(Egress::new).collect(),
            neighbours,
            deflector,
            dropped: Default::default(),
            scratch: Vec::new(),
            grants: Vec::new(),
            classes,
            own: config
                .ports
                .iter()
                .flat_map(|port| &port.addresses)
                .map(|own| own.address)
                .collect(),
            routes: Routes::new(config),
        }
    }

    /// Empties `arrived`, which came in on `port`. [`Forwarder::advance`] then forwards them.
    pub fn handle_frames(
        &mut self,
        now: Time,
        port: usize,
        arrived: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        self.ports[port].received += arrived.len() as u64;
        // As in the node: with no frame to spare, dropping the batch gives the port its frames back.
        let is_full = cache.available() == 0;
        for packet in arrived.drain(..) {
            match is_full {
                true => self.discard(packet, DropReason::PoolFull, cache),
                false => self.ports[port]
                    .arriving
                    .push(now + self.config.ports[port].ingress_delay.0, packet),
            }
        }
    }

    /// Does all that is due by `now`.
    pub fn advance(&mut self, now: Time, cache: &mut Cache) {
        self.egress.iter_mut().for_each(|egress| egress.advance(now));
        self.settle_credit(now);
        // A frame from each port in turn, since after a stall they all seem to have come at once.
        while (0..self.ports.len())
            .fold(false, |any, port| self.take_arrival(now, port, cache) | any)
        {}
        self.settle_credit(now);
        self.send_grants(now, cache);
        self.ask_neighbours(now, cache);
    }

    fn settle_credit(&mut self, now: Time) {
        self.deflector.iter_mut().for_each(|deflector| deflector.settle(now, &mut self.egress));
    }

    fn take_arrival(&mut self, now: Time, port: usize, cache: &mut Cache) -> bool {
        self.ports[port]
            .arriving
            .pop(now)
            .map(|packet| self.handle_frame(now, port, packet, cache))
            .is_some()
    }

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
            Ok((_, ip)) => self.route(now, ingress, packet, ip, cache),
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

    fn route(&mut self, now: Time, ingress: usize, mut packet: Packet, ip: Ip, cache: &mut Cache) {
        cache.truncate(&mut packet, Ethernet::MIN_LEN + ip.total_len);
        let head = &cache.pool().head(&packet)[Ethernet::MIN_LEN..];
        let mut class = self.classes[usize::from(ip.dscp())];
        // A node would drop anything else, and take a CNP for feedback.
        let roce = Roce::parse(ip.ether_type, head, ip.total_len).ok();
        class.deflect &= roce.is_some_and(|roce| roce.opcode != Opcode::CNP);
        // The DSCP goes in too, so that a flow has one queue and one account.
        let flow = ip.flow_hash(head, u64::from(self.config.seed) << 8 | u64::from(ip.dscp()));
        let away = self.deflector.as_ref().filter(|_| class.deflect).and_then(|it| it.away(flow));
        let hop =
            match away.map(|it| it.hop).or_else(|| self.routes.choose(now, ip.destination, flow)) {
                _ if ip.ttl <= 1 => return self.discard(packet, DropReason::TtlExpired, cache),
                None => return self.discard(packet, DropReason::NoRoute, cache),
                Some(hop) if ip.total_len > self.ports[hop.port].wiring.mtu => {
                    return self.discard(packet, DropReason::TooBig, cache);
                }
                Some(hop) => hop,
            };
        let neighbour = hop.gateway.unwrap_or(ip.destination);
        let Some(mut header) = self.header_toward(hop.port, neighbour) else {
            let refused = self.neighbours.wait(Waiting { packet, ingress, neighbour, since: now });
            return refused
                .unwrap_or_else(|packet| self.discard(packet, DropReason::NoNeighbour, cache));
        };
        header.ether_type = ip.ether_type;
        let sender = Ethernet::parse(cache.pool().head(&packet)).map(|it| it.source).ok();
        let transit =
            Transit { packet, ip: Ip { ttl: ip.ttl - 1, ..ip }, flow, hop, class, header };
        self.admit(now, transit, self.node_at(ingress, sender), cache);
    }

    /// The node that has this MAC on this port.
    fn node_at(&self, port: usize, mac: Option<Mac>) -> Option<usize> {
        self.deflector
            .as_ref()?
            .nodes
            .iter()
            .position(|it| it.port == port && self.neighbours.mac(it.address) == mac)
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
        match deflector.and_then(|deflector| deflector.plan(flow, hop, class)) {
            Some(away) => self.deflect(now, transit, away, cache),
            None => self.overflow(transit, DropReason::BufferFull, cache),
        }
    }

    fn enqueue(&mut self, now: Time, mut transit: Transit, cache: &Cache) {
        let egress = &mut self.egress[transit.hop.port];
        let queue = &mut egress.queues[transit.class.priority];
        if self.config.ecn.is_some_and(|it| queue.marker.should_mark(it, queue.status.queued_bytes))
        {
            queue.status.marked += u64::from(transit.ip.mark());
        }
        let frame = cache.pool().head_mut(&mut transit.packet);
        transit.header.write(frame);
        transit.ip.update(&mut frame[Ethernet::MIN_LEN..]);
        egress.push(now, transit.class.priority, transit.packet);
    }

    fn deflect(&mut self, now: Time, mut transit: Transit, away: Away, cache: &mut Cache) {
        let Some(deflector) = &self.deflector else {
            return self.overflow(transit, DropReason::BufferFull, cache);
        };
        let (node, tunnel) = deflector.tunnel(away);
        let (port, sequence) =
            (deflector.nodes[node].port, deflector.nodes[node].status.deflected as u32);
        let Some(outer) = self.header_toward(port, tunnel.destination) else {
            self.neighbours.seek(now, tunnel.destination);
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

    pub(crate) fn discard(&mut self, packet: Packet, reason: DropReason, cache: &mut Cache) {
        self.dropped[reason as usize] += 1;
        cache.free(packet);
    }

    /// Adds to `leaving` up to `room` frames that have reached the end of the cable on `port`.
    pub fn poll_transmit(
        &mut self,
        now: Time,
        port: usize,
        room: usize,
        leaving: &mut Vec<Packet>,
    ) {
        let before = leaving.len();
        leaving.extend(std::iter::from_fn(|| self.egress[port].cable.pop(now)).take(room));
        self.ports[port].sent += (leaving.len() - before) as u64;
    }

    /// The interface refused this many frames.
    pub fn on_send_failed(&mut self, frames: u64) {
        self.dropped[DropReason::SendFailed as usize] += frames;
    }

    /// When it next has something to do. `can_send` says which ports have room.
    pub fn next_deadline(&self, can_send: impl Fn(usize) -> bool) -> Time {
        let of_port = |(i, (port, egress)): (usize, (&Port, &Egress))| {
            let leaving = if can_send(i) { egress.cable.next_deadline() } else { Time::NEVER };
            port.arriving.next_deadline().min(egress.next_deadline()).min(leaving)
        };
        let ports = self.ports.iter().zip(&self.egress).enumerate().map(of_port);
        ports
            .chain(self.deflector.iter().map(Deflector::next_deadline))
            .fold(self.neighbours.next_deadline(), Time::min)
    }

    /// The IP bytes in all its queues.
    pub fn queued_bytes(&self) -> u64 {
        self.egress.iter().map(Egress::queued_bytes).sum()
    }

    /// Its status, but for what only its driver knows: `io` and `kernel_drops`.
    pub fn status(&self, now: Time) -> Status {
        let port = |(i, port): (usize, &Port)| PortStatus {
            iface: self.config.ports[i].iface.get_ref().clone(),
            received: port.received,
            sent: port.sent,
            kernel_drops: 0,
            queues: self.egress[i]
                .queues
                .iter()
                .map(|it| QueueStatus { granted_bytes: it.reserved, ..it.status })
                .collect(),
        };
        let nodes = self.deflector.iter().flat_map(|deflector| {
            let node = move |(i, node): (usize, &crate::deflect::Node)| NodeStatus {
                answers: deflector.is_alive(now, i),
                ..node.status.clone()
            };
            deflector.nodes.iter().enumerate().map(node)
        });
        let in_transit = self
            .ports
            .iter()
            .zip(&self.egress)
            .map(|(port, egress)| port.arriving.len() + egress.packets());
        Status {
            version: 1,
            io: String::new(),
            in_transit: in_transit.sum::<usize>() as u64,
            dropped: DropReason::NAMES
                .iter()
                .map(|name| name.to_string())
                .zip(self.dropped)
                .collect(),
            detours: self.deflector.as_ref().map_or(0, |it| it.flows_away() as u64),
            detours_timed_out: self.deflector.as_ref().map_or(0, |it| it.detours_timed_out),
            ports: self.ports.iter().enumerate().map(port).collect(),
            nodes: nodes.collect(),
        }
    }
}
