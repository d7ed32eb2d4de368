//! Tests that no packet is lost or doubled on routers and servers as people set them up.

use crate::rig::*;
use crate::site::*;
use rustix::process::Signal;
use spill_lab::{Namespace, NodeProcess};
use spill_node::Command;
use spillway::wire::{Address, Ethernet, Ip, Mac, protocol};
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};

fn cable() -> Option<Cable> {
    let must_skip = spill_lab::skip_without_root() || spill_lab::skip_without(&["ip", "sysctl"]);
    (!must_skip).then(|| Cable::new(1500, 1))
}

#[test]
fn held_packets_go_to_the_mac_that_the_router_has_announced_since() {
    let Some(site) = Site::new(1) else { return };
    let (node, router) = (site.cable.start(&[]), &site.cable.pair.switch);
    let greet = "ip neighbour del 198.18.3.1 dev switch0; ping -c1 -W20 198.18.3.1";
    shell(router, greet);
    node.ask(Command::Pause).unwrap();
    site.send(&node, 0..300, TTL);
    shell(&site.cable.pair.node, "ip neighbour flush all");
    shell(router, "ip link set switch0 address 02:00:00:00:03:aa; ping -c1 -W20 198.18.3.1");
    // The node takes the kernel's news and a request in random order, if both are waiting.
    (0..20).for_each(|_| drop(status(&node)));
    node.ask(Command::Resume).unwrap();
    site.expect(&node, 0..300, TTL);
}

#[test]
fn held_packets_leave_by_an_idle_port_for_the_router_that_the_kernel_has_there() {
    let Some(site) = Site::new(1) else { return };
    let (server, router) = (&site.cable.pair.node, &site.cable.pair.switch);
    shell(server, "ip route del 198.18.0.0/15");
    attach(server.namespace.clone(), router, "switch1", 4);
    shell(router, "sysctl -qw net.ipv4.conf.switch1.rp_filter=0");
    shell(server, "ping -c1 -W20 198.18.4.254");
    let node = site.cable.start(&["--iface=eth0"]);
    node.ask(Command::Pause).unwrap();
    site.send(&node, 0..300, TTL);
    wait_for(&node, |status| status.held == 300);
    router.set_up(false).unwrap();
    wait_for(&node, |status| status.ports[1].moved_in == 300);
    node.ask(Command::Resume).unwrap();
    site.expect(&node, 0..300, TTL);
}

#[test]
fn a_port_keeps_its_vlan_tags_for_as_long_as_a_node_runs() {
    let Some(cable) = cable().filter(|_| !spill_lab::skip_without(&["ethtool"])) else { return };
    let strips = || shell(&cable.pair.node, "ethtool -k node0").contains("rx-vlan-offload: on");
    shell(&cable.pair.node, "ethtool -K node0 rxvlan on");
    let node = cable.start(&[]);
    assert!(!strips());
    node.signal(Signal::TERM).unwrap();
    poll("the port to strip tags again", || strips().then_some(()));
}

#[test]
fn packets_that_are_steered_to_a_virtual_mac_get_a_window_and_arrive() {
    for io in BOTH_IO_MODES {
        let Some(site) = Site::new(1) else { return };
        let mac = "00:00:5e:00:01:07";
        shell(
            &site.cable.pair.node,
            &format!("ip link add link node0 name float address {mac} up type macvlan"),
        );
        shell(
            &site.cable.pair.switch,
            &format!("ip neighbour replace 198.18.3.1 lladdr {mac} dev switch0"),
        );
        let node = site.cable.start(&["--io", io]);
        site.burst(&node, 200);
        wait_for(&node, |status| echo(status).replies > 0);
    }
}

#[test]
fn a_container_gets_its_own_roce_on_a_subinterface_a_bridge_or_a_route() {
    const CONTAINER: Mac = Mac([2, 0, 0, 0, 3, 8]);
    let veth = "ip link add pod up type veth peer eth0 address MAC netns NETNS";
    let setups = [
        ("ip link add link node0 name eth0 address MAC netns NETNS type macvlan".into(), false),
        // This device has the port's MAC, as an ipvlan device has. Fewer kernels can make those.
        ("ip link add link node0 name eth0 type macvlan mode passthru; ip link set eth0 netns NETNS".into(), true),
        (
            format!(
                "{veth}; ip link add br0 up type bridge; ip link set node0 master br0
                ip link set pod master br0; bridge fdb replace MAC dev pod master static"
            ),
            false,
        ),
        (
            format!(
                "{veth}; ip address add 198.18.2.254/24 dev pod; sysctl -qw net.ipv4.ip_forward=1
                sysctl -qw net.ipv4.conf.node0.accept_local=1"
            ),
            true,
        ),
    ];
    for (setup, is_for_ports_mac) in setups {
        let Some(cable) = cable() else { return };
        let mut container = cable.pair.node.clone();
        container.namespace = Namespace::new().unwrap().into();
        let netns =
            format!("/proc/{}/fd/{}", std::process::id(), container.namespace.as_fd().as_raw_fd());
        let _node = cable.start(&[]);
        let setup = setup.replace("MAC", &CONTAINER.to_string()).replace("NETNS", &netns);
        shell(
            &cable.pair.node,
            &format!(
                "sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.node0.rp_filter=0; {setup}"
            ),
        );
        shell(&container, "ip link set eth0 up; ip address add 198.18.2.1/24 dev eth0");
        let socket =
            container.namespace.enter(|| Ok(UdpSocket::bind("0.0.0.0:4791").unwrap())).unwrap();
        socket.set_read_timeout(Some(QUIET_TIME)).unwrap();
        let packet = &flow(1, 1, 64)[0];
        let mut header = cable.header(packet);
        header.destination = if is_for_ports_mac { header.destination } else { CONTAINER };
        // The node looks for new containers once a second.
        poll(&format!("a packet to reach the container of: {setup}"), || {
            cable.send(&header.frame(packet));
            socket.recv(&mut [0; 128]).ok()
        });
    }
}

/// The source of the first ping that the node sends to `receiver`.
fn marker_source(cable: &Cable, node: &NodeProcess, receiver: Address) -> String {
    cable.route(node, &[packet(receiver, 7, 0, 64)]);
    let source = |frame: Vec<u8>| {
        let ip = Ip::parse(receiver.ether_type(), &frame[Ethernet::MIN_LEN..]).ok()?;
        (ip.destination == receiver && ip.protocol != protocol::UDP).then(|| ip.source.to_string())
    };
    std::iter::from_fn(|| cable.socket.receive(TIMEOUT)).find_map(source).unwrap()
}

#[test]
fn markers_come_from_the_address_that_the_kernel_would_choose_for_their_receiver() {
    let Some(cable) = cable() else { return };
    shell(
        &cable.pair.node,
        "ip link set lo up
        ip address add 198.18.0.1/32 dev lo
        ip address add 169.254.31.7/16 scope link dev node0
        ip address add 198.18.4.1/24 dev node0
        ip address add 2001:db8:4::1/64 dev node0 nodad
        ip address add 2001:db8:2:1::1/64 dev node0 nodad preferred_lft 0
        ip route add 198.18.5.0/24 via 198.18.4.254
        ip route add 198.18.6.0/24 via inet6 fe80::254 dev node0 src 198.18.0.1
        ip route add 198.18.7.0/24 via 198.18.3.254
        ip route add 2001:db8::/32 via 2001:db8:3::254",
    );
    let node = cable.start(&[]);
    for receiver in ["198.18.5.1", "198.18.6.1", "198.18.7.1", "2001:db8:2::1", "2001:db8:5::1"] {
        let route = shell(&cable.pair.node, &format!("ip route get {receiver}"));
        let source = marker_source(&cable, &node, receiver.parse().unwrap());
        assert!(route.contains(&format!(" src {source} ")), "{source}: {route}");
    }
    // With no route, the kernel would take the receiver to be on the link.
    assert_eq!(marker_source(&cable, &node, host(false, 1)), "198.18.3.1");
}

#[test]
fn verify_follows_a_policy_rule_and_an_ipv6_next_hop() {
    for (routes, next_hop) in [
        (
            "ip rule add from 198.18.3.1 table 103; ip route add 198.18.0.0/15 via 198.18.3.254 table 103",
            "198.18.3.254",
        ),
        (
            "ip address add fe80::1/64 dev node0 nodad; ip route add 198.18.2.0/24 via inet6 fe80::254 dev node0",
            "fe80::254",
        ),
    ] {
        let Some(site) = Site::new(1) else { return };
        shell(&site.cable.pair.switch, "ip address add fe80::254/64 dev switch0 nodad");
        shell(&site.cable.pair.node, &format!("ip route del 198.18.0.0/15; {routes}"));
        let said = site.cable.output_of(&["verify", "--iface=node0", "--to=198.18.2.1"]);
        assert!(said.contains(&format!("through {next_hop} at")), "{said}");
        assert!(said.contains("it answers pings"), "{said}");
    }
}

#[test]
fn a_node_on_packet_sockets_does_not_share_its_port_with_ip_forwarding() {
    let Some(cable) = cable() else { return };
    for key in ["net.ipv4.conf.node0.forwarding", "net.ipv6.conf.all.forwarding"] {
        let node = cable.start(&["--io=packet"]);
        shell(&cable.pair.node, &format!("sysctl -w {key}=1"));
        assert!(warns_of(&status(&node), "duplicates routed packets"));
        drop(node);
        let said = cable.output_of(&["run", "--iface=node0", "--pool=8MiB", "--io=packet"]);
        assert!(said.contains(&format!("sysctl -w {key}=0")), "{said}");
        drop(cable.start(&["--io=xdp"]));
        shell(&cable.pair.node, &format!("sysctl -w {key}=0"));
    }
}
