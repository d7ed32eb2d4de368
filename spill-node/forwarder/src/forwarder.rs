//! Holds the switch's state, and has the calls by which a driver passes in frames and time.

use crate::Config;
use crate::balance::{Balancer, balancer};
use crate::buffers::Buffers;
use crate::deflect::{Deflector, Node};
use crate::egress::{DelayLine, Egress};
use crate::failover::LinkMonitor;
use crate::marking::Marking;
use crate::neighbours::Neighbours;
use crate::pfc::FlowControl;
use crate::routes::{Hop, Routes};
use crate::status::{DropReason, NodeStatus, PortStatus, Status};
use crate::steer::Steering;
use foldhash::HashSet;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::credit::Grant;
use spillway::wire::{Address, Mac};

/// The properties of the interface that a port uses.
#[derive(Debug, Clone, Copy)]
pub struct Wiring {
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its MTU.
    pub mtu: usize,
}

/// How one DSCP is queued, with the config's defaults filled in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResolvedClass {
    pub priority: usize,
    pub alpha: f64,
    pub deflect: bool,
    pub lossless: bool,
}

pub(crate) struct PortState {
    pub wiring: Wiring,
    pub has_carrier: bool,
    /// Packets that came in to be routed.
    pub routed: u64,
    arriving: DelayLine,
    received: u64,
    sent: u64,
}

/// The switch, as a state machine.
pub struct Forwarder {
    pub(crate) config: Config,
    pub(crate) ports: Vec<PortState>,
    pub(crate) epoch: u32,
    pub(crate) buffers: Buffers,
    pub(crate) balancer: Box<dyn Balancer>,
    pub(crate) marking: Option<Marking>,
    pub(crate) flow_control: Option<FlowControl>,
    pub(crate) link_monitor: Option<LinkMonitor>,
    /// The ports toward other switches, if packets are deflected to those.
    pub(crate) neighbour_hops: Vec<Hop>,
    pub(crate) neighbours: Neighbours,
    pub(crate) deflector: Option<Deflector>,
    pub(crate) steering: Option<Steering>,
    pub(crate) dropped: [u64; DropReason::NAMES.len()],
    pub(crate) scratch: Vec<u8>,
    pub(crate) grants: Vec<(usize, Grant)>,
    pub(crate) classes: [ResolvedClass; 64],
    pub(crate) own: HashSet<Address>,
    pub(crate) routes: Routes,
}

impl Forwarder {
    /// `wiring` has an entry for each port of `config`. `epoch` must differ from that of the
    /// switch's previous run.
    pub fn new(now: Time, config: &Config, wiring: &[Wiring], epoch: u32) -> Self {
        assert_eq!(wiring.len(), config.ports.len(), "each port needs its wiring");
        let classes = std::array::from_fn(|dscp| {
            let class =
                config.classes.iter().find(|class| usize::from(*class.dscp.get_ref()) == dscp);
            ResolvedClass {
                priority: class.and_then(|it| it.priority).map_or(dscp >> 3, usize::from),
                alpha: class.and_then(|it| it.alpha).unwrap_or(1.0),
                deflect: class.is_some_and(|it| it.deflect),
                lossless: class.is_some_and(|it| it.lossless) && config.pfc.is_some(),
            }
        });
        let deflector =
            config.deflect.as_ref().map(|it| Deflector::new(now, config, it, &classes, epoch));
        let mut neighbours = Neighbours::new(config);
        // A deflected packet cannot wait for its node's MAC, so ask now.
        for node in deflector.iter().flat_map(|it| &it.nodes) {
            neighbours.look_up(now, node.address);
        }
        let port = |&wiring| PortState {
            wiring,
            has_carrier: true,
            routed: 0,
            arriving: DelayLine::default(),
            received: 0,
            sent: 0,
        };
        let routes = Routes::new(config);
        Self {
            config: config.clone(),
            ports: wiring.iter().map(port).collect(),
            epoch,
            buffers: Buffers::new(config),
            balancer: balancer(config, routes.groups.len()),
            marking: config.ecn.map(|thresholds| Marking::new(config, thresholds)),
            flow_control: config
                .pfc
                .as_ref()
                .map(|it| FlowControl::new(config, it, &classes, wiring)),
            link_monitor: config
                .failover
                .as_ref()
                .map(|it| LinkMonitor::new(it, &routes, wiring.len())),
            neighbour_hops: if config.deflect_to_neighbours {
                routes.gateways()
            } else {
                Vec::new()
            },
            neighbours,
            deflector,
            steering: config.steer.as_ref().map(|it| Steering::new(config, it)),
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
            routes,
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
        // As in the node, a batch is dropped if no frame is free, which gives the port its frames
        // back.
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
        self.buffers.advance(now);
        self.settle_credit(now);
        // Take one frame from each port in turn, since after a stall all seem to have come at once.
        while (0..self.ports.len())
            .fold(false, |any, port| self.take_arrival(now, port, cache) | any)
        {}
        self.settle_credit(now);
        self.send_grants(now, cache);
        self.ask_neighbours(now, cache);
        self.control_flow(now, cache);
        // This comes after the arrivals, so that a stall of this process is not mistaken for a
        // neighbour's silence.
        self.watch_links(now);
        self.send_heartbeats(now, cache);
        self.clear_dead_cables(now, cache);
    }

    fn clear_dead_cables(&mut self, now: Time, cache: &mut Cache) {
        for port in 0..self.ports.len() {
            while !self.ports[port].has_carrier
                && let Some(packet) = self.buffers.ports[port].cable.pop(now)
            {
                self.discard(packet, DropReason::LinkDown, cache);
            }
        }
    }

    fn settle_credit(&mut self, now: Time) {
        self.deflector.iter_mut().for_each(|deflector| deflector.settle(now, &mut self.buffers));
    }

    fn take_arrival(&mut self, now: Time, port: usize, cache: &mut Cache) -> bool {
        let Some(packet) = self.ports[port].arriving.pop(now) else { return false };
        self.ports[port].arriving.next().inspect(|next| cache.pool().prefetch(next));
        self.handle_frame(now, port, packet, cache);
        true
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
        leaving.extend(std::iter::from_fn(|| self.buffers.ports[port].cable.pop(now)).take(room));
        self.ports[port].sent += (leaving.len() - before) as u64;
    }

    /// The interface refused this many frames.
    pub fn on_send_failed(&mut self, frames: u64) {
        self.dropped[DropReason::SendFailed as usize] += frames;
    }

    /// When the switch next has something to do. `can_send` says which ports have room.
    pub fn next_deadline(&self, can_send: impl Fn(usize) -> bool) -> Time {
        let of_port = |(i, (port, egress)): (usize, (&PortState, &Egress))| {
            let leaving = if can_send(i) || !port.has_carrier {
                egress.cable.next_deadline()
            } else {
                Time::NEVER
            };
            port.arriving.next_deadline().min(egress.next_deadline()).min(leaving)
        };
        let ports = self.ports.iter().zip(&self.buffers.ports).enumerate().map(of_port);
        ports
            .chain(self.deflector.iter().map(Deflector::next_deadline))
            .chain(self.flow_control.iter().map(FlowControl::next_deadline))
            .chain(self.link_monitor.iter().map(LinkMonitor::next_deadline))
            .fold(self.neighbours.next_deadline(), Time::min)
    }

    /// The IP bytes in all its queues.
    pub fn queued_bytes(&self) -> u64 {
        self.buffers.ports.iter().map(|egress| egress.queued_bytes).sum()
    }

    /// The switch's status. The driver fills in `io` and `kernel_drops`, which only it knows.
    pub fn status(&self, now: Time) -> Status {
        let port = |(i, port): (usize, &PortState)| PortStatus {
            iface: self.config.ports[i].iface.get_ref().clone(),
            received: port.received,
            sent: port.sent,
            kernel_drops: 0,
            routed_in: port.routed,
            routed_out: self.buffers.ports[i].routed,
            queues: self.buffers.ports[i].queues.iter().map(|queue| queue.status(now)).collect(),
        };
        let nodes = self.deflector.iter().flat_map(|deflector| {
            let node = move |(i, node): (usize, &Node)| NodeStatus {
                answers: deflector.is_alive(now, i),
                ..node.status.clone()
            };
            deflector.nodes.iter().enumerate().map(node)
        });
        let in_transit = self
            .ports
            .iter()
            .zip(&self.buffers.ports)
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
            detours: self.deflector.as_ref().map_or(0, |it| it.deflected_flow_count() as u64),
            detours_timed_out: self.deflector.as_ref().map_or(0, |it| it.detours_timed_out),
            refused_for_capacity: self.deflector.as_ref().map_or(0, |it| it.refused_for_capacity),
            refused_for_distance: self.deflector.as_ref().map_or(0, |it| it.refused_for_distance),
            ports: self.ports.iter().enumerate().map(port).collect(),
            nodes: nodes.collect(),
            reroutes: self
                .link_monitor
                .iter()
                .flat_map(|it| it.reroutes.iter().rev().cloned())
                .collect(),
        }
    }
}
