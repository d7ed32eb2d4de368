//! Holds a simulation's devices, and carries packets over the cables between them.

use super::capture::Capture;
use super::event_queue::EventQueue;
use super::loss::RandomLoss;
use super::memory;
use super::node::Server;
use super::serving::Serving;
use crate::model::plan::{Fault, Plan};
use crate::model::scenario::{Kind, MTU, Port};
use crate::model::trial::Accounts;
use crate::model::workload::Workload;
use forwarder::{Config, Forwarder, Wiring};
use spill_node::Episode;
use spill_node::serve::Reason;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::{Error, Result};

/// The most packets that may be in queues and on cables at once.
const MAX_PACKETS: usize = 32 << 20;
/// Room for grants, pauses and heartbeats, and for what a node has in its rings.
const SPARE_PACKETS: usize = 4096;

/// Devices are numbered as in the scenario: hosts, then switches, then nodes.
pub(super) struct World {
    pub now: Time,
    pub workload: Workload,
    pub switches: Vec<Forwarder>,
    servers: Vec<Server>,
    /// One for each node.
    serving: Vec<Option<Serving>>,
    given_up: Vec<(usize, Reason)>,
    /// Indexed by device, and then by port.
    cable_ends: Vec<Vec<CableEnd>>,
    events: EventQueue,
    pub cache: Cache,
    /// Whether each host has work left.
    is_busy: Vec<bool>,
    busy_hosts: usize,
    /// The packets that all nodes hold now. `peak_held` is the most so far.
    pub held: u64,
    pub peak_held: u64,
    pub peak_held_by_one: u64,
    pub faults: Vec<(Time, Fault)>,
    /// Whether a node in echo mode has lost a route at any time.
    pub has_rerouted: bool,
    frame: Vec<u8>,
    packets: Vec<Packet>,
}

/// One end of a cable. Delays and rates are modelled by the devices themselves.
struct CableEnd {
    /// The device at the other end, and its port.
    peer: (usize, usize),
    link: usize,
    /// What befalls the packets that leave by this end.
    loss: Option<RandomLoss>,
    capture: Option<Capture>,
}

enum Device {
    Host(usize),
    Switch(usize),
    Node(usize),
}

impl World {
    pub fn new(plan: &Plan<'_>, now: Time) -> Result<Self> {
        let configs = Vec::from_iter(plan.all(Kind::Switch).map(|it| plan.switch_config(it)));
        let switch = |(device, config): (usize, &Config)| {
            let wiring = plan.ports(device).map(|port| Wiring { mac: port.mac(), mtu: MTU });
            Forwarder::new(now, config, &Vec::from_iter(wiring), 1)
        };
        let devices = (0..plan.topology.devices.len()).filter(|&it| plan.includes(it));
        let cable_ends = devices.map(|it| cable_ends(plan, it)).collect::<Result<Vec<_>>>()?;
        let mut events = EventQueue::new(cable_ends.len(), plan.settings.tick.0);
        (0..cable_ends.len()).for_each(|device| events.wake(device, now));
        // This bounds the packets of a run, since a sender gives up after eight ACK timeouts.
        let tries =
            8.0 * plan.settings.ack_timeout.0.div_duration_f64(plan.settings.resend_after());
        let most = (tries * plan.scenario.packets(plan.settings) as f64) as usize + SPARE_PACKETS;
        let servers = plan
            .all(Kind::Node)
            .map(|it| Server::new(plan, it, most))
            .collect::<Result<Vec<_>>>()?;
        let workload = Workload::new(plan, now);
        Ok(Self {
            now,
            switches: plan.all(Kind::Switch).zip(&configs).map(switch).collect(),
            cache: Cache::new(&memory::pool(plan, pool_for(plan, &configs, most, servers.len()))?),
            servers,
            serving: plan.all(Kind::Node).map(|it| Serving::new(plan, it, now)).collect(),
            given_up: Vec::new(),
            cable_ends,
            events,
            is_busy: vec![true; workload.hosts.len()],
            busy_hosts: workload.hosts.len(),
            workload,
            held: 0,
            peak_held: 0,
            peak_held_by_one: 0,
            faults: Vec::new(),
            has_rerouted: false,
            frame: Vec::new(),
            packets: Vec::new(),
        })
    }

    pub fn is_over(&self) -> bool {
        self.busy_hosts == 0
    }

    /// No device runs before this time.
    pub fn idle_until(&self) -> Time {
        self.events.idle_until()
    }

    /// Runs until `end`. With `may_stop`, it returns early once the hosts are done.
    pub fn run_until(&mut self, end: Time, may_stop: bool) -> Result<()> {
        while let Some((now, device)) = self.events.next_before(end) {
            self.now = now;
            let deadline = match self.device(device) {
                Device::Host(host) => self.run_host(host)?,
                Device::Switch(switch) => self.run_switch(device, switch)?,
                Device::Node(node) => self.run_node(device, node)?,
            };
            self.events.wake(device, deadline);
            if may_stop && self.is_over() {
                return Ok(());
            }
        }
        self.now = end;
        Ok(())
    }

    fn device(&self, number: usize) -> Device {
        let (hosts, switches) = (self.workload.hosts.len(), self.switches.len());
        match number {
            _ if number < hosts => Device::Host(number),
            _ if number < hosts + switches => Device::Switch(number - hosts),
            _ => Device::Node(number - hosts - switches),
        }
    }

    /// Runs a host. Like `run_switch` and `run_node`, it returns when the device should run next.
    fn run_host(&mut self, device: usize) -> Result<Time> {
        let host = &mut self.workload.hosts[device];
        host.advance(self.now);
        while let Some(len) = host.poll_transmit(self.now, &mut self.frame) {
            self.packets
                .push(self.cache.store_abridged(&self.frame, len).ok_or_else(out_of_frames)?);
        }
        if self.is_busy[device] && host.is_over() {
            (self.is_busy[device], self.busy_hosts) = (false, self.busy_hosts - 1);
        }
        let deadline = host.next_deadline();
        self.workload.start_waiting_flows(self.now, device, |it| self.events.wake(it, self.now));
        self.send(device, 0).map(|()| deadline)
    }

    fn run_switch(&mut self, device: usize, switch: usize) -> Result<Time> {
        self.switches[switch].advance(self.now, &mut self.cache);
        for port in 0..self.cable_ends[device].len() {
            self.switches[switch].poll_transmit(self.now, port, usize::MAX, &mut self.packets);
            self.send(device, port)?;
        }
        Ok(self.switches[switch].next_deadline(|_| true))
    }

    fn run_node(&mut self, device: usize, node: usize) -> Result<Time> {
        let server = &mut self.servers[node];
        self.held -= server.held();
        server.advance(self.now, &mut self.cache).ok_or_else(out_of_frames)?;
        self.held += server.held();
        self.peak_held = self.peak_held.max(self.held);
        self.peak_held_by_one = self.peak_held_by_one.max(server.held());
        self.packets.extend(std::iter::from_fn(|| server.poll_transmit(self.now)));
        let deadline = server.next_deadline();
        self.send(device, 0).map(|()| deadline)
    }

    /// Delivers `self.packets` to the device at the other end of a port.
    fn send(&mut self, device: usize, port: usize) -> Result<()> {
        if self.packets.is_empty() {
            return Ok(());
        }
        let (now, (peer, peer_port)) = (self.now, self.cable_ends[device][port].peer);
        self.capture(device, port)?;
        if let Some(loss) = &mut self.cable_ends[device][port].loss {
            let is_lost = |it: &mut Packet| loss.loses(self.cache.pool().head(it), it.wire_len());
            let lost = Vec::from_iter(self.packets.extract_if(.., is_lost));
            lost.into_iter().for_each(|packet| self.cache.free(packet));
        }
        self.capture(peer, peer_port)?;
        match self.device(peer) {
            Device::Host(host) => {
                self.packets.iter().for_each(|packet| self.cache.pool().prefetch(packet));
                for packet in self.packets.drain(..) {
                    self.workload.hosts[host].handle_frame(
                        now,
                        self.cache.pool().head(&packet),
                        packet.wire_len(),
                    );
                    self.cache.free(packet);
                }
            }
            Device::Switch(_) if self.cache.available() == 0 => return Err(out_of_frames()),
            Device::Switch(switch) => self.switches[switch].handle_frames(
                now,
                peer_port,
                &mut self.packets,
                &mut self.cache,
            ),
            Device::Node(node) => self
                .packets
                .drain(..)
                .for_each(|it| self.servers[node].receive(it, &mut self.cache)),
        }
        self.events.wake(peer, now);
        Ok(())
    }

    /// Adds `self.packets` to a port's capture, if it has one.
    fn capture(&mut self, device: usize, port: usize) -> Result<()> {
        let Some(capture) = &mut self.cable_ends[device][port].capture else { return Ok(()) };
        self.packets.iter().try_for_each(|it| capture.add(self.now, it, self.cache.pool()))
    }

    pub fn inject(&mut self, plan: &Plan<'_>, fault: Fault) {
        let hosts = self.workload.hosts.len();
        match fault {
            Fault::Link(link, is_up) => {
                for (device, _) in plan.topology.ends_of(link) {
                    self.switches[device - hosts]
                        .set_carrier(plan.port_number(device, link), is_up);
                    self.events.wake(device, self.now);
                }
            }
            Fault::Node(node, runs) => self.set_running(node, runs),
        }
        self.faults.push((self.now, fault));
    }

    /// Withdraws a node's routes from its switch, or restores them.
    pub fn set_steered(&mut self, node: usize, has_routes: bool) {
        let (switch, port) = self.reroute(node);
        switch.set_steered(port, has_routes);
    }

    /// Has each running node sample its load, and its switch follow the routes that it keeps.
    pub fn follow_loads(&mut self, plan: &Plan<'_>) {
        for node in 0..self.servers.len() {
            let server = &mut self.servers[node];
            let serving = self.serving[node].as_mut().filter(|_| server.is_running);
            for (host, reason) in serving.map(|it| it.follow(self.now, server)).unwrap_or_default()
            {
                self.given_up.extend(reason.map(|reason| (host, reason)));
                let (switch, port) = self.reroute(node);
                switch.set_served(port, plan.network(host), reason.is_none());
            }
        }
    }

    /// Notes that a node's routes change. Returns its switch, and its port there.
    fn reroute(&mut self, node: usize) -> (&mut Forwarder, usize) {
        let hosts = self.workload.hosts.len();
        let (switch, port) = self.cable_ends[hosts + self.switches.len() + node][0].peer;
        self.has_rerouted = true;
        (&mut self.switches[switch - hosts], port)
    }

    pub fn resume_nodes(&mut self) {
        (0..self.servers.len()).for_each(|node| self.set_running(node, true));
    }

    fn set_running(&mut self, node: usize, runs: bool) {
        self.servers[node].is_running = runs;
        self.events.wake(self.workload.hosts.len() + self.switches.len() + node, self.now);
    }

    pub fn accounts(&self, plan: &Plan<'_>) -> Accounts {
        let switch = |switch: &Forwarder| {
            let mut status = switch.status(self.now);
            status.io = "sim".into();
            status
        };
        let nodes = self.servers.iter().flat_map(Server::statuses).collect();
        let mut accounts = Accounts::new(plan, self.switches.iter().map(switch).collect(), nodes);
        accounts.given_up.clone_from(&self.given_up);
        for end in self.cable_ends.iter().flatten() {
            end.loss.iter().for_each(|loss| accounts.add_link_loss(plan, end.link, loss.lost));
        }
        accounts.with_ring_drops(self.servers.iter().map(|it| it.ring_drops).sum())
    }

    pub fn episodes(&mut self, plan: &Plan<'_>) -> Vec<Episode> {
        let of_node = |(device, server): (usize, &mut Server)| {
            let iface =
                plan.topology.interface_name(device, plan.topology.devices[device].ports[0]);
            server.episodes(self.now, &iface)
        };
        plan.all(Kind::Node).zip(&mut self.servers).flat_map(of_node).collect()
    }

    /// Closes the captures and empties the cables. Returns the number of leaked frames.
    pub fn finish(&mut self) -> Result<usize> {
        self.cable_ends
            .iter_mut()
            .flatten()
            .filter_map(|cable_end| cable_end.capture.take())
            .try_for_each(Capture::finish)?;
        let mut owned: usize = self.servers.iter().map(Server::in_rings).sum();
        for (switch, cable_ends) in
            self.switches.iter_mut().zip(&self.cable_ends[self.workload.hosts.len()..])
        {
            (0..cable_ends.len()).for_each(|port| {
                switch.poll_transmit(Time::NEVER, port, usize::MAX, &mut self.packets)
            });
            owned += switch.status(self.now).in_transit as usize;
        }
        self.packets.drain(..).for_each(|packet| self.cache.free(packet));
        let unowned = (self.cache.pool().frames() - self.cache.available()).saturating_sub(owned);
        Ok(unowned + self.servers.iter().map(Server::leaked).sum::<usize>())
    }
}

fn cable_ends(plan: &Plan<'_>, device: usize) -> Result<Vec<CableEnd>> {
    let cable_end = |port: Port| {
        let path = plan.capture_path(device, port).filter(|_| plan.kind(device) == Kind::Switch);
        let peer = (port.peer, plan.port_number(port.peer, port.link));
        let share = plan.scenario.loss_of(&plan.scenario.links[port.link], plan.settings);
        let seed = (plan.seed(device), port.link);
        let loss = (share > 0.0).then(|| RandomLoss::new(share, plan.settings.loss_burst, seed));
        Ok(CableEnd {
            peer,
            link: port.link,
            loss,
            capture: path.map(Capture::create).transpose()?,
        })
    };
    plan.ports(device).map(cable_end).collect()
}

/// The number of packets that the fabric's pool needs: as many as its buffers and cables can hold,
/// but no more than `most`, plus spares.
fn pool_for(plan: &Plan<'_>, switches: &[Config], most: usize, nodes: usize) -> usize {
    let mtu = plan.settings.rdma_mtu.0;
    let shortest =
        plan.scenario.demands().map(|it| it.bytes() / it.packets(mtu)).min().unwrap_or(1);
    let bytes = switches.iter().map(Plan::capacity).fold(0, u64::saturating_add);
    // The factor of two is because each packet may be a duplicate, which causes an ACK.
    let fitting = 2 * (bytes / shortest.max(64)) as usize;
    (fitting.min(most) + (nodes + switches.len()) * SPARE_PACKETS).min(MAX_PACKETS)
}

fn out_of_frames() -> Error {
    Error::new("more packets are in queues and on cables than the simulation has room for")
        .fix("make the transfers, the buffers or the delays smaller")
}
