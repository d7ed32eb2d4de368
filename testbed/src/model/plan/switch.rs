//! Derives each switch's configuration from a plan.

use super::Plan;
use super::steering;
use crate::model::host::cnp_interval;
use crate::model::scenario::MTU;
use crate::model::scenario::Port;
use crate::model::scenario::{Failover, Feedback, Kind};
use forwarder::Config;
use forwarder::config::{self, Credit, Deflect, Neighbour, Pfc, Route, Steer, SteerRule};
use spillway::units::{ByteCount, Span};
use spillway::wire::Address;
use std::time::Duration;

const BASE_POOL: u64 = 32 << 20;
/// Represents an unlimited buffer. It is larger than any pool.
const UNLIMITED: ByteCount = ByteCount(1 << 40);
/// How long a real process may take to act on a pause.
const PAUSE_SLACK: Duration = Duration::from_millis(20);

impl Plan<'_> {
    pub fn switch_config(&self, switch: usize) -> Config {
        let mut config = Config::default();
        config.io = self.settings.io;
        config.balance = self.settings.balance;
        config.flowlet_gap = self.settings.flowlet_gap;
        config.seed = self.seed(switch);
        config.shared_buffer =
            self.settings.shared_buffer.filter(|_| !self.settings.unlimited_buffer);
        config.deflect_to_neighbours = self.settings.deflect_to_neighbours;
        config.trim = self.settings.trim;
        self.set_signals(&mut config);
        config.failover = self.failover();
        config.classes = self.scenario.classes.clone();
        config.ports = self.ports(switch).map(|port| self.port_config(switch, port)).collect();
        config.pool = self.pool_for(&config);
        config.routes = self.routes(switch);
        match self.settings.steers() {
            true => config.steer = self.steer(switch),
            false => config.deflect = self.deflect(switch),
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

    /// Configures the congestion signals: ECN, CNPs and PFC.
    fn set_signals(&self, config: &mut Config) {
        let settings = self.settings;
        config.ecn = settings.ecn.then_some(settings.ecn_thresholds);
        config.tune_ecn = settings.tune_ecn.then_some(settings.tune_period);
        config.cnp_interval =
            settings.switch_cnp.then(|| Span(cnp_interval(settings.dcqcn_period.0)));
        if settings.pfc && self.scenario.classes.iter().any(|class| class.lossless) {
            let pfc = config.pfc.insert(Pfc::default());
            (pfc.xoff, pfc.watchdog) = (settings.pfc_xoff, settings.pfc_watchdog);
        }
    }

    fn failover(&self) -> Option<config::Failover> {
        let mut failover = config::Failover::default();
        (failover.carrier, failover.heartbeat) = (self.settings.carrier, self.settings.heartbeat);
        failover.delay = match self.settings.failover {
            Failover::Off => return None,
            Failover::Fast => Span::default(),
            Failover::Routing => self.settings.convergence,
        };
        Some(failover)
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
            link.buffer.unwrap_or(self.settings.port_buffer())
        };
        let is_local = !self.scenario.is_long_haul(link, self.settings);
        config.pfc = link.pfc.or(Some(is_local || self.settings.long_haul_pfc));
        config.ecn = link.ecn.or(Some(is_local || self.settings.long_haul_ecn));
        config.ecn_thresholds = link.ecn_thresholds;
        if self.settings.pfc && config.pfc == Some(true) {
            let slack = if self.is_simulated { 6 * self.settings.tick.0 } else { PAUSE_SLACK };
            let most = self.settings.pfc_headroom.unwrap_or(UNLIMITED);
            config.headroom = Some(config.headroom_for(MTU, slack).min(most));
        }
        config.capture = self.capture_path(switch, port);
        config
    }

    /// The bytes in a switch when every buffer and cable is full.
    pub fn capacity(config: &Config) -> u64 {
        let in_flight = |port: &config::Port| {
            port.rate.map_or(0, |rate| rate.bytes_in(port.delay.0 + port.ingress_delay.0))
        };
        let lossless = |port: &config::Port| {
            let classes = config.classes.iter().filter(|class| class.lossless).count() as u64;
            config
                .pfc
                .as_ref()
                .zip(port.headroom)
                .map_or(0, |(pfc, it)| classes * (pfc.xoff.0 + it.0))
        };
        let buffers: u64 = config.ports.iter().map(|port| port.buffer.min(UNLIMITED).0).sum();
        let others: u64 = config.ports.iter().map(|port| in_flight(port) + lossless(port)).sum();
        buffers.min(config.shared_buffer.map_or(u64::MAX, |it| it.0)) + others
    }

    /// Sizes a switch's pool for its capacity, or for twice the scenario's traffic if that is less.
    fn pool_for(&self, config: &Config) -> ByteCount {
        let capacity = Self::capacity(config);
        let traffic: u64 = self.scenario.demands().map(|demand| demand.bytes()).sum();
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
        for owner in self.all(Kind::Switch).filter(|&it| it != switch) {
            let distances = self.topology.distances(owner);
            let hops: Vec<_> = self
                .ports(switch)
                .filter(|port| distances[port.peer] < distances[switch])
                .collect();
            // A link between two switches is routed through the one with the lower number.
            let own_links = self.ports(owner).filter(|port| {
                port.peer != switch && (self.kind(port.peer) != Kind::Switch || port.peer > owner)
            });
            for (link, ipv6) in own_links
                .filter(|_| !hops.is_empty())
                .flat_map(|link| [(link, false), (link, true)])
                .filter(|&(_, ipv6)| !self.is_simulated || ipv6 == self.settings.ipv6)
            {
                let via = hops.iter().map(|hop| hop.opposite(switch).address(ipv6));
                routes.push(Route::new(link.prefix(ipv6).network(), via.collect()));
            }
        }
        routes
    }

    fn node_ports(&self, switch: usize) -> impl Iterator<Item = Port> {
        self.ports(switch).filter(|port| self.kind(port.peer) == Kind::Node)
    }

    fn node_addresses(&self, switch: usize) -> Vec<Address> {
        let address = |port: Port| port.opposite(switch).address(self.settings.ipv6);
        self.node_ports(switch).map(address).collect()
    }

    fn steer(&self, switch: usize) -> Option<Steer> {
        let (policy, ipv6) = (self.policies.get(&switch)?, self.settings.ipv6);
        let network = |host| self.network(host);
        let rule = |route: &steering::Route| {
            let node = self.own_port(route.node).address(ipv6);
            SteerRule::new(network(route.to), route.from.map(network), node)
        };
        let mut steer = Steer::default();
        *steer.nodes.get_mut() = self.node_addresses(switch);
        steer.from = policy.senders.iter().copied().map(network).collect();
        steer.rules = policy.routes.iter().filter(|it| it.refusal.is_none()).map(rule).collect();
        // With no rule, a switch would steer everything.
        Some(steer).filter(|it| !it.rules.is_empty())
    }

    fn deflect(&self, switch: usize) -> Option<Deflect> {
        let mut deflect = Deflect::default();
        *deflect.nodes.get_mut() = self.node_addresses(switch);
        *deflect.tunnel.get_mut() = self.settings.tunnel;
        deflect.credit = if self.settings.feedback == Feedback::Credit {
            self.settings.credit
        } else {
            Credit::Off
        };
        deflect.timeout = self.settings.credit_timeout;
        deflect.heartbeat = Span(deflect.timeout.0 / 10);
        (deflect.detour, deflect.node_choice) = (self.settings.detour, self.settings.node_choice);
        // Granted packets must have time to cross the node's link.
        let delays = self.node_ports(switch).map(|port| self.scenario.links[port.link].delay.0);
        deflect.timeout.0 += 2 * delays.max()?;
        Some(deflect)
    }
}
