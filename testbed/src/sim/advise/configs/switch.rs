//! Writes the files of a Linux router that steers to buffer servers.

use super::server::{Server, ServerPort};
use super::{SERVER_AS, SWITCH_AS, common_part, mtu, text};
use crate::model::plan::Plan;
use std::collections::BTreeSet;

const BIRD: &str = include_str!("../../../../../packaging/routing/bird-switch.conf");

pub(super) struct Switch<'a> {
    plan: &'a Plan<'a>,
    pub device: usize,
    /// The last is a spare. The switch is ready for it, so that adding it changes nothing else.
    pub servers: Vec<Server<'a>>,
}

impl<'a> Switch<'a> {
    /// Every switch that steers.
    pub fn all(plan: &'a Plan<'a>) -> Vec<Self> {
        let mut links = plan.scenario.links.len();
        let switch = |&device: &usize| {
            let mut servers = Server::all_at(plan, device);
            let name = format!("{}-spare", plan.topology.devices[device].name);
            let spare = Server::spare(name, &servers, links);
            links += spare.ports.len();
            servers.push(spare);
            Self { plan, device, servers }
        };
        plan.policies.keys().map(switch).collect()
    }

    pub fn name(&self) -> &str {
        &self.plan.topology.devices[self.device].name
    }

    /// Each port toward a server: its name here, what it is cabled to, and that server's port.
    fn ports(&self) -> impl Iterator<Item = (String, String, &ServerPort)> {
        let ports = self.servers.iter().flat_map(|server| {
            server.interfaces().map(|(iface, port)| (format!("{iface} of {}", server.name), port))
        });
        (1..).zip(ports).map(|(number, (peer, port))| (format!("spill{number}"), peer, port))
    }

    pub fn bird_config(&self) -> String {
        let mut lines = vec![
            format!("# BIRD 2 on {}. It puts the nodes' routes into table 100.", self.name()),
            format!("\n{}\n", common_part(BIRD)),
        ];
        lines.extend(self.ports().map(|(name, peer, port)| {
            let address = port.end.address(self.plan.settings.ipv6);
            format!("protocol bgp {name} from node {{ local as {SWITCH_AS}; neighbor {address} as {SERVER_AS}; }}  # {peer}")
        }));
        text(lines)
    }

    pub fn script(&self) -> String {
        let (name, ipv6) = (self.name(), self.plan.settings.ipv6);
        let mut lines = vec![
            "#!/bin/sh".into(),
            format!("# Run this once as root on {name}, a Linux router with BIRD 2, in this directory."),
            "# Put in your own ports and addresses first, and announce the addresses into the fabric.".into(),
            "# docs/deploying.md has the same for Cumulus Linux, SONiC and Arista EOS.".into(),
            "set -e".into(),
        ];
        for (iface, peer, port) in self.ports() {
            lines.extend([
                format!("# To {peer}"),
                format!("ip link set dev {iface} mtu {} up", mtu(self.plan)),
                format!("ip address replace {} dev {iface}", port.switch_end().prefix(ipv6)),
            ]);
            lines.extend((!ipv6).then(|| format!("sysctl -qw net.ipv4.conf.{iface}.rp_filter=2")));
        }
        let (version, flag) = if ipv6 { ("ipv6", " -6") } else { ("ipv4", "") };
        lines.extend([
            format!("install -m 644 ./{name}.bird.conf /etc/bird/spillway.conf"),
            "echo 'include \"/etc/bird/spillway.conf\";' >> /etc/bird/bird.conf".into(),
            "birdc configure".into(),
            "# Spread flows by their UDP ports, where several ports share a network.".into(),
            format!("sysctl -qw net.{version}.fib_multipath_hash_policy=1"),
            "# Steer. RoCEv2 that finds no route in table 100 is routed as before.".into(),
        ]);
        let rule =
            |iface| format!("ip{flag} rule add iif {iface} ipproto udp dport 4791 table 100");
        lines.extend(self.ports_from_senders().into_iter().map(rule));
        text(lines)
    }

    /// The names of the ports on which the steered traffic arrives.
    fn ports_from_senders(&self) -> BTreeSet<String> {
        let Self { plan, device, .. } = *self;
        let mut names = BTreeSet::new();
        for &sender in &plan.policies[&device].senders {
            let distances = plan.topology.distances(sender);
            let inward = plan.ports(device).filter(|it| distances[it.peer] < distances[device]);
            names.extend(inward.map(|port| plan.topology.interface_name(device, port)));
        }
        names
    }
}
