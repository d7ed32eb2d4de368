//! Tests `status`, `top` and `episodes` over two real nodes and a dead one.
//!
//! One node is read by its control socket, and the other by its metrics endpoint.

use crate::rig::*;
use crate::site::{attach, shell};
use spill_lab::{End, Namespace, NodeProcess};
use spill_node::Command;
use spillway::wire::{Address, Ethernet, Mac};
use std::path::Path;
use std::sync::Arc;

const FAR: &str = "--from=http://198.18.4.1:9791/metrics";
/// Nothing listens on this port of the second node's server.
const DEAD: &str = "--from=198.18.4.1:9";

struct Group {
    nodes: [NodeProcess; 2],
    far: End,
    cable: Cable,
}

impl Group {
    /// Two nodes on one router. `None` if the test must be skipped.
    fn new(flags: &[&str]) -> Option<Self> {
        if spill_lab::skip_without_root() || spill_lab::skip_without(&["ip", "tc", "sysctl"]) {
            return None;
        }
        let cable = Cable::new(1500, 1);
        let far = attach(Arc::new(Namespace::new().unwrap()), &cable.pair.switch, "switch1", 4);
        shell(
            &cable.pair.switch,
            "sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=0
            sysctl -qw net.ipv4.conf.switch0.rp_filter=0 net.ipv4.conf.switch1.rp_filter=0",
        );
        shell(&cable.pair.node, "ip route add 198.18.0.0/15 via 198.18.3.254");
        let far_flags = [flags, &["--pool=64MiB", "--metrics=198.18.4.1:9791"]].concat();
        let nodes =
            [cable.start(flags), NodeProcess::start(Path::new(LAB), &far, &far_flags).unwrap()];
        Some(Self { nodes, far, cable })
    }

    /// Has the router give each node `count` packets for its own host.
    fn send(&self, hosts: [Address; 2], count: u32) {
        let mut port = self.cable.pair.switch.clone();
        port.name = "switch1".into();
        let socket = SwitchSocket::open(&port);
        let header = Ethernet::new(
            Mac([2, 0, 0, 0, 4, 1]),
            Mac([2, 0, 0, 0, 4, 254]),
            hosts[1].ether_type(),
        );
        for psn in 0..count {
            self.cable.send(&self.cable.routed(&packet(hosts[0], 7, psn, 956)));
            socket.send(&header.frame(&packet(hosts[1], 7, psn, 956))).unwrap();
        }
        for node in &self.nodes {
            wait_for(node, |it| it.received >= count.into());
        }
    }

    /// What a command prints, and its exit code.
    fn run(&self, arguments: &[&str]) -> (String, i32) {
        let output = finish(self.cable.spawn(arguments));
        let text = String::from_utf8(output.stdout).unwrap();
        (text, output.status.code().unwrap())
    }
}

#[test]
fn status_and_top_add_up_the_nodes_and_name_the_one_that_is_missing() {
    let Some(group) = Group::new(&["--max-hold=60s"]) else { return };
    group.nodes.iter().for_each(|node| drop(node.ask(Command::Pause).unwrap()));
    group.send([host(false, 1), host(false, 2)], 20);

    let (text, code) = group.run(&["status", CONTROL, FAR, "--json"]);
    let status = Json::parse(text);
    assert!(
        code == 0 && status["total"]["held"] == 40 && status["total"]["healthy"] == 0,
        "{status}"
    );
    assert!(status["nodes"][1]["status"]["ports"][0]["iface"] == group.far.name, "{status}");

    let (text, code) = group.run(&["status", CONTROL, FAR, DEAD]);
    let row = |name| {
        Vec::from_iter(text.lines().find(|it| it.starts_with(name)).unwrap().split_whitespace())
    };
    assert_eq!(row("198.18.4.1:9791")[1..5], ["paused", "20", "0", "20"]);
    assert_eq!(row("all")[1..8], ["0", "of", "3", "well", "40", "0", "40"]);
    assert!(code == 1 && text.contains("198.18.4.1:9: NO ANSWER: Connection refused"), "{text}");

    let (text, code) = group.run(&["top", "-d0.1", CONTROL, FAR, DEAD]);
    for expected in ["1 with no answer", "#1 198.18.2.1", "#2 198.18.2.2", "#3: Connection refused"]
    {
        assert!(code == 1 && text.contains(expected), "{expected} in\n{text}");
    }

    // A single metrics endpoint is shown in the same format as a single control socket.
    assert!(Json::parse(group.run(&["status", FAR, "--json"]).0)["held"] == 20);
    assert!(group.run(&["top", "-d0.1", FAR]).0.contains("20 packets"));
    assert!(
        group.cable.output_of(&["status", FAR, "--from=198.18.4.1:9791"]).contains("named twice")
    );
}

#[test]
fn episodes_name_the_rack_whose_port_held_up_the_hosts_of_two_nodes() {
    let Some(group) = Group::new(&["--max-hold=60s", "--rate=1G"]) else { return };
    let router = &group.cable.pair.switch;
    let rack = attach(Arc::new(Namespace::new().unwrap()), router, "rack", 2);
    shell(&rack, "ip address add 198.18.2.129/24 dev eth0");
    shell(
        router,
        "ip neighbour add 198.18.2.129 lladdr 02:00:00:00:02:01 dev rack
        tc qdisc add dev rack root tbf rate 1mbit burst 2kb limit 96000",
    );
    group.send([host(false, 1), host(false, 129)], 100);
    group.nodes.iter().for_each(|node| drop(settle(node)));

    let all = Json::parse(group.run(&["episodes", CONTROL, FAR, "--json"]).0);
    let [place] = all["places"].list() else { panic!("{all}") };
    assert!(place["prefix"] == "198.18.2.0/24" && place["likely"] == true, "{place}");
    assert!(place["doubts"].mentions("nearer to the nodes"), "{place}");

    let (text, code) = group.run(&["episodes", CONTROL, FAR, DEAD, "--host=198.18.2.129"]);
    for expected in [
        "by eth0 of 198.18.4.1:9791",
        "the way into 198.18.2.0/24",
        "episodes are missing",
        "NO ANSWER",
    ] {
        assert!(code == 1 && text.contains(expected), "{expected} in\n{text}");
    }
    assert!(!text.contains("by node0"), "{text}");
}
