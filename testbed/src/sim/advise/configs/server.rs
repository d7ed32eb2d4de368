//! Writes the files of a buffer server: its node's config, its BIRD config, and a script that
//! installs both.
//!
//! One node has all of the server's ports, and each port has a BGP session of its own. Every port
//! announces all of the server's networks. The MED (BGP's multi-exit discriminator, of which the
//! lowest wins) makes the switch send each network to the port that carried it in the simulation.

use super::{SERVER_AS, SWITCH_AS, common_part, mtu, text};
use crate::model::plan::Plan;
use crate::model::scenario::{Kind, Port};
use spillway::document::VERSION;
use spillway::port::Io;
use spillway::port::dpdk::huge_pages_for;
use spillway::units::{ByteCount, Rate};
use spillway::wire::Prefix;

const BIRD: &str = include_str!("../../../../../packaging/routing/bird-node.conf");
/// The MED of a network at another port of its server, and at a spare. At its own port it is 0.
const OTHER_PORT_MED: u32 = 10;
const SPARE_MED: u32 = 20;
/// The most networks that `serve` takes.
const MAX_NETWORKS: usize = 1024;

pub(super) struct Server<'a> {
    plan: &'a Plan<'a>,
    pub name: String,
    pub ports: Vec<ServerPort>,
    /// The networks of `serve`, with their rates. A spare states none, since it cannot know which
    /// networks it will have to take over.
    networks: Vec<(Prefix, Option<Rate>)>,
    is_spare: bool,
}

pub(super) struct ServerPort {
    /// The simulated node whose settings the port has.
    node: usize,
    /// The server's end of the link.
    pub end: Port,
    /// The networks that the switch sends to this port while nothing has failed.
    networks: Vec<(Prefix, Rate)>,
}

impl<'a> Server<'a> {
    /// The simulated servers at `switch`. A server's ports are consecutive nodes of the plan.
    pub fn all_at(plan: &'a Plan<'a>, switch: usize) -> Vec<Self> {
        let nodes = plan.all(Kind::Node).filter(|&it| plan.own_port(it).peer == switch);
        let nodes = Vec::from_iter(nodes);
        let name = |number| format!("{}-node{number}", plan.topology.devices[switch].name);
        let servers = nodes.chunks(plan.ports_per_server()).zip(1..);
        servers.map(|(nodes, number)| Self::new(plan, name(number), nodes)).collect()
    }

    fn new(plan: &'a Plan<'a>, name: String, nodes: &[usize]) -> Self {
        let ports = Vec::from_iter(nodes.iter().map(|&node| ServerPort::new(plan, node)));
        let mut networks = Vec::<(Prefix, Option<Rate>)>::new();
        for &(network, rate) in ports.iter().flat_map(|port| &port.networks) {
            match networks.iter_mut().find(|it| it.0 == network) {
                Some((_, sum)) => *sum = sum.map(|it| Rate::from_bps(it.bps() + rate.bps())),
                None => networks.push((network, Some(rate))),
            }
        }
        Self { plan, name, ports, networks, is_spare: false }
    }

    /// A server like the first of `others`, which takes any network that they do not announce. Its
    /// links are numbered from `first_link`.
    pub fn spare(name: String, others: &[Self], first_link: usize) -> Self {
        let port = |(like, link): (&ServerPort, _)| {
            let mut end = like.end;
            end.link = link;
            ServerPort { node: like.node, end, networks: Vec::new() }
        };
        let mut networks = Vec::new();
        for network in others.iter().flat_map(|it| &it.networks).map(|it| (it.0, None)) {
            if networks.len() < MAX_NETWORKS && !networks.contains(&network) {
                networks.push(network);
            }
        }
        let ports = others[0].ports.iter().zip(first_link..).map(port).collect();
        Self { plan: others[0].plan, name, ports, networks, is_spare: true }
    }

    pub fn has(&self, node: usize) -> bool {
        self.ports.iter().any(|port| port.node == node)
    }

    /// Each port with the name of its interface.
    pub fn interfaces(&self) -> impl Iterator<Item = (String, &ServerPort)> {
        (2..).map(|number| format!("eth{number}")).zip(&self.ports)
    }

    fn pool_mib(&self) -> u64 {
        (self.plan.pool(self.ports[0].node).0 * self.ports.len() as u64).div_ceil(1 << 20)
    }

    pub fn node_config(&self) -> String {
        let (plan, node, ports) = (self.plan, self.ports[0].node, self.ports.len());
        let engine = plan.engine_config(node);
        let mbit = |rate: Rate| format!("{}Mbit", rate.bps().div_ceil(1_000_000));
        let serve = |&(network, rate): &(Prefix, Option<Rate>)| {
            rate.map_or(network.to_string(), |rate| format!("{network}={}", mbit(rate)))
        };
        let mut lines = vec![
            format!("version = {VERSION}"),
            format!("iface = {:?}", Vec::from_iter(self.interfaces().map(|it| it.0))),
            "# These are the scenario's networks. Put in those of your receivers.".into(),
            format!("serve = {:?}", Vec::from_iter(self.networks.iter().map(serve))),
            "# For Prometheus on another machine, put in the server's management address.".into(),
            "metrics = \"127.0.0.1:9791\"".into(),
            format!("pool = \"{}MiB\"", self.pool_mib()),
            format!("workers = {}", plan.settings.workers() * ports),
            format!("max_hold = \"{}ms\"", engine.max_hold.as_micros() as f64 / 1e3),
        ];
        lines.extend((plan.settings.io == Io::Dpdk).then(|| "io = \"dpdk\"".into()));
        // A node knows its own I/O path, so only a cost that the scenario states overrides it.
        let worker_rate = plan.settings.span_of("node_cost").and(plan.worker_rate(node));
        lines.extend(worker_rate.map(|it| format!("worker_rate = \"{}\"", mbit(it))));
        lines.extend(engine.ecn.map(|thresholds| format!("ecn = \"{thresholds}\"")));
        lines.extend(engine.window.map(|it| format!("window = \"{}KB\"", it.0 as f64 / 1e3)));
        text(lines)
    }

    pub fn bird_config(&self) -> String {
        let mut lines = vec![
            format!("# BIRD 2 on {}. It announces the networks that the node can carry.", self.name),
            format!("\n{}\n", common_part(BIRD)),
            "# Each port has a session, so its routes go with its link. The switch sends a network to".into(),
            format!("# the lowest MED: 0 at its own port, {OTHER_PORT_MED} at its server's other ports, and {SPARE_MED} at a spare."),
            format!("router id {};", self.ports[0].end.address(false)),
        ];
        lines.extend(self.interfaces().map(|(name, port)| self.session(&name, port)));
        text(lines)
    }

    fn session(&self, name: &str, port: &ServerPort) -> String {
        let ipv6 = self.plan.settings.ipv6;
        let (own, switch) = (port.end.address(ipv6), port.switch_end().address(ipv6));
        let (family, med) = (
            if ipv6 { "ipv6" } else { "ipv4" },
            if self.is_spare { SPARE_MED } else { OTHER_PORT_MED },
        );
        let preferred = match Vec::from_iter(port.networks.iter().map(|it| it.0.to_string())) {
            networks if networks.is_empty() => String::new(),
            networks => format!("    if net ~ [ {} ] then bgp_med = 0;\n", networks.join(", ")),
        };
        format!(
            "protocol bgp {name} from to_switch {{\n  \
               local {own} as {SERVER_AS};\n  \
               neighbor {switch} as {SWITCH_AS};\n  \
               {family} {{ import none; export filter {{\n    \
                 bgp_med = {med};\n{preferred}    \
                 if is_live() then accept; else reject;\n  \
               }}; }};\n\
             }}"
        )
    }

    pub fn script(&self) -> String {
        let Self { plan, name, .. } = self;
        let is_dpdk = plan.settings.io == Io::Dpdk;
        let package = if is_dpdk { "spillway-dpdk" } else { "spillway" };
        let ifaces = Vec::from_iter(self.interfaces().map(|it| it.0));
        let mut lines = vec![
            "#!/bin/sh".into(),
            format!(
                "# Run this as root on {name}, in this directory, with {package} and bird2 installed."
            ),
            "# It replaces their configs. Put in your own interfaces and addresses first, and add"
                .into(),
            "# those to the server's network config too, so that they outlast a reboot.".into(),
        ];
        lines.extend(
            self.is_spare
                .then(|| "# This server is optional, and can be added at any time.".into()),
        );
        lines.push("set -e".into());
        if is_dpdk {
            let pages = huge_pages_for(ByteCount(self.pool_mib() << 20));
            lines.push(format!("ifaces='{}' huge_pages={pages}", ifaces.join(" ")));
            lines.extend(include_str!("dpdk.sh").lines().skip(1).map(String::from));
        }
        let workers = plan.settings.workers() * self.ports.len();
        for (iface, port) in self.interfaces() {
            lines.extend([
                format!("ip link set dev {iface} mtu {} up", mtu(plan)),
                format!("ip address replace {} dev {iface}", port.end.prefix(plan.settings.ipv6)),
                format!("ethtool -L {iface} combined {workers} || echo '{iface} keeps its queues'"),
            ]);
        }
        let (instance, config) = (ifaces.join(":"), "/etc/spillway/spill-node.toml");
        lines.push(format!("install -m 644 ./{name}.toml {config}"));
        lines.extend(is_dpdk.then(|| format!("echo \"dpdk_device = [$devices]\" >>{config}")));
        lines.extend([
            format!("install -m 644 ./{name}.bird.conf /etc/bird/bird.conf"),
            format!("systemctl enable spill-node@{instance} bird"),
            format!("systemctl restart spill-node@{instance} bird"),
        ]);
        text(lines)
    }
}

impl ServerPort {
    fn new(plan: &Plan<'_>, node: usize) -> Self {
        let served = plan.steering_of(node).into_iter().flat_map(|policy| policy.served_by(node));
        let networks = served.filter_map(|(host, rate)| Some((plan.network(host), rate?)));
        Self { node, end: plan.own_port(node), networks: networks.collect() }
    }

    pub fn switch_end(&self) -> Port {
        self.end.opposite(self.node)
    }
}
