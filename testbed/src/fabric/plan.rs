//! What each switch and node is told, for one variant of a scenario.

use super::topology::{Port, Topology};
use crate::Namespace;
use crate::scenario::{Feedback, Kind, Scenario, Settings};
use forwarder::Config;
use forwarder::config::{self, Credit, Deflect, Neighbour, Route, Steer};
use spillway::units::{ByteCount, Span};
use std::path::Path;
use std::sync::Arc;

/// Room for a full RDMA packet in any tunnel.
pub(super) const MTU: usize = 4400;
const BASE_POOL: u64 = 32 << 20;
/// Stands for no limit, and is more than any pool.
const UNLIMITED: ByteCount = ByteCount(1 << 40);

pub(crate) struct Plan<'a> {
    pub scenario: &'a Scenario,
    pub settings: &'a Settings,
    pub topology: Topology,
    /// Whether hosts' kernels have addresses and routes, for people's own programs. Otherwise the
    /// lab's hosts use the links alone, and switches are told every MAC.
    pub is_standing: bool,
    /// Where switches write a capture of each port.
    pub captures: Option<&'a Path>,
    /// The namespaces of the first hosts, where those are guests.
    pub guests: &'a [Arc<Namespace>],
}

impl<'a> Plan<'a> {
    pub fn new(scenario: &'a Scenario, settings: &'a Settings) -> Self {
        Self {
            scenario,
            settings,
            topology: Topology::new(scenario),
            is_standing: false,
            captures: None,
            guests: &[],
        }
    }

    pub fn kind(&self, device: usize) -> Kind {
        self.topology.devices[device].kind
    }

    /// Whether `device` takes part in this variant.
    pub fn includes(&self, device: usize) -> bool {
        self.settings.use_nodes || self.kind(device) != Kind::Node
    }

    /// Whether the hosts are kernels, which answer ARP and send what they like.
    fn has_kernel_hosts(&self) -> bool {
        self.is_standing || !self.guests.is_empty()
    }

    pub fn ports(&self, device: usize) -> impl Iterator<Item = Port> {
        self.topology.devices[device].ports.iter().copied().filter(|port| self.includes(port.peer))
    }

    pub(super) fn node_flags(&self, node: usize) -> Vec<String> {
        let Settings { node_pool, max_hold, io, .. } = self.settings;
        let own = self.topology.devices[node].ports[0];
        let link = &self.scenario.links[own.link];
        let feedback = match self.settings.feedback {
            _ if self.settings.steer => "steered",
            Feedback::Credit => "credit",
            Feedback::Bounce => "bounce",
        };
        let mut flags = vec![
            format!("--pool={}", node_pool.0),
            format!("--rate={}", link.rate.bps()),
            format!("--max-hold={}ns", max_hold.0.as_nanos()),
            format!("--io={io}"),
            format!("--feedback={feedback}"),
            "--history".into(),
        ];
        flags.extend(self.settings.ecn.then(|| format!("--ecn={}", self.settings.ecn_thresholds)));
        flags.extend((!self.settings.shed).then(|| "--no-shed".into()));
        if self.settings.steer {
            flags.push(format!("--mark-tunnel={}", Steer::MARK_TUNNEL));
            let hosts = self.ports(own.peer).filter(|port| self.kind(port.peer) == Kind::Host);
            flags.extend(hosts.map(|port| {
                let rate = self.scenario.links[port.link].rate.bps();
                format!("--prefix-rate={}={rate}", port.prefix(self.settings.ipv6).network())
            }));
        }
        flags
    }

    pub(super) fn switch_config(&self, switch: usize) -> Config {
        let mut config = Config::default();
        config.io = self.settings.io;
        config.balance = self.settings.balance;
        config.flowlet_gap = self.settings.flowlet_gap;
        config.seed = switch as u32;
        config.ecn = self.settings.ecn.then_some(self.settings.ecn_thresholds);
        config.classes = self.scenario.classes.clone();
        config.ports = self.ports(switch).map(|port| self.port_config(switch, port)).collect();
        config.pool = self.pool_for(&config.ports);
        config.routes = self.routes(switch);
        match self.deflect(switch) {
            Some(Deflect { nodes, tunnel, .. }) if self.settings.steer => {
                let steer = config.steer.insert(Steer::default());
                (steer.nodes, steer.tunnel, steer.mark_above) =
                    (nodes, tunnel, self.settings.mark_above);
            }
            deflect => config.deflect = deflect,
        }
        for peer in self
            .ports(switch)
            .filter(|_| !self.has_kernel_hosts())
            .map(|port| port.opposite(switch))
        {
            config.neighbours.extend(
                [false, true]
                    .map(|ipv6| Neighbour { address: peer.address(ipv6), mac: peer.mac() }),
            );
        }
        config
    }

    fn port_config(&self, switch: usize, port: Port) -> config::Port {
        let (link, name) =
            (&self.scenario.links[port.link], self.topology.interface_name(switch, port));
        let mut config = config::Port::new(&name, vec![port.prefix(false), port.prefix(true)]);
        config.rate = Some(link.rate);
        config.delay = link.delay;
        config.ingress_delay =
            if self.kind(port.peer) == Kind::Switch { Span::default() } else { link.delay };
        config.buffer = if self.settings.unlimited_buffer {
            UNLIMITED
        } else {
            link.buffer.unwrap_or(self.settings.buffer)
        };
        let file =
            format!("{}-{}-{name}.pcap", self.settings.name, self.topology.devices[switch].name);
        config.capture = self.captures.map(|directory| directory.join(file));
        config
    }

    /// Enough for every buffer and cable to be full, or else to hold all the traffic twice.
    fn pool_for(&self, ports: &[config::Port]) -> ByteCount {
        let in_flight = |port: &config::Port| {
            port.rate.map_or(0, |rate| rate.bytes_in(port.delay.0 + port.ingress_delay.0))
        };
        let capacity: u64 =
            ports.iter().map(|port| port.buffer.0.min(UNLIMITED.0) + in_flight(port)).sum();
        let traffic: u64 =
            self.scenario.flows.iter().map(|flow| flow.size.0 * u64::from(flow.count())).sum();
        // A packet of any size takes a whole frame.
        let (bytes, payload) = match self.has_kernel_hosts() {
            true => (capacity.min(256 << 20), 1024),
            false => (capacity.min(2 * traffic), self.settings.rdma_mtu.0 as u64),
        };
        ByteCount(BASE_POOL + bytes * 3 / 2 * (2368 / payload).max(1))
    }

    /// A route to each link of every other switch, by all the shortest paths.
    fn routes(&self, switch: usize) -> Vec<Route> {
        let mut routes = Vec::new();
        for owner in (0..self.topology.devices.len())
            .filter(|&it| it != switch && self.kind(it) == Kind::Switch)
        {
            let distances = self.topology.distances(owner);
            let hops: Vec<_> = self
                .ports(switch)
                .filter(|port| distances[port.peer] < distances[switch])
                .collect();
            // A link between two switches is reached by way of the first.
            let own_links = self.ports(owner).filter(|port| {
                port.peer != switch && (self.kind(port.peer) != Kind::Switch || port.peer > owner)
            });
            for (link, ipv6) in own_links
                .filter(|_| !hops.is_empty())
                .flat_map(|link| [(link, false), (link, true)])
            {
                let via = hops.iter().map(|hop| hop.opposite(switch).address(ipv6));
                routes.push(Route::new(link.prefix(ipv6).network(), via.collect()));
            }
        }
        routes
    }

    fn deflect(&self, switch: usize) -> Option<Deflect> {
        let nodes = || self.ports(switch).filter(|port| self.kind(port.peer) == Kind::Node);
        let mut deflect = Deflect::default();
        *deflect.nodes.get_mut() =
            nodes().map(|port| port.opposite(switch).address(self.settings.ipv6)).collect();
        *deflect.tunnel.get_mut() = self.settings.tunnel;
        deflect.credit = if self.settings.feedback == Feedback::Credit {
            self.settings.credit
        } else {
            Credit::Off
        };
        deflect.detour = self.settings.detour;
        // Granted packets must have time to cross the node's link.
        let delays = nodes().map(|port| self.scenario.links[port.link].delay.0);
        deflect.timeout.0 += 2 * delays.max()?;
        Some(deflect)
    }
}
