//! Tests a real node in echo mode, with a Linux router and a Linux receiver.
//!
//! ```text
//! sender ── wan ─ router ─ rack ── receiver, 198.18.2.1
//!                    └─ switch0 ── node, 198.18.3.1
//! ```

use crate::rig::*;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use spill_lab::{End, Namespace, NodeProcess, Pair};
use spill_node::{EchoStatus, Status};
use spillway::port::PacketSocket;
use spillway::units::{Rate, Time};
use spillway::wire::marker::{Marker, Signer};
use spillway::wire::{Address, Encapsulation, Ethernet, Ip, Mac, Psn, RoceBuilder};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PORT_RATE: Rate = Rate::from_mbps(16);
const WAN: Mac = Mac([2, 0, 0, 0, 1, 254]);
const ECHO: [&str; 4] = ["--feedback=echo", "--window=48KB", "--max-hold=60s", "--rate=1G"];

/// The rule matches the DSCP alone, as on a switch that cannot match ports. Linux's `tos` selector
/// knows only the low bits of a DSCP, so the class here is 4.
const DSCP: u8 = 4;
const ROUTER: &str = "
    sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
    sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.switch0.rp_filter=0
    tc qdisc add dev rack root tbf rate 16mbit burst 10kb limit 96000
    ip rule add iif wan tos 0x10 table 100
    ip route add 198.18.2.0/24 via 198.18.3.1 table 100
    ip -6 rule add iif wan tos 0x10 table 100
    ip route add 2001:db8:2::/64 via 2001:db8:3::1 table 100
    ip neighbour add 198.18.3.1 lladdr 02:00:00:00:03:01 dev switch0
    ip neighbour add 2001:db8:3::1 lladdr 02:00:00:00:03:01 dev switch0";

struct Site {
    cable: Cable,
    sender: End,
    receiver: End,
}

pub fn shell(end: &End, script: &str) {
    end.namespace.enter(|| spill_lab::output(Command::new("sh").args(["-ec", script]))).unwrap();
}

/// Gives a host the address 198.18.`network`.1 on `eth0`, and connects that interface to a new port
/// of the `router`, called `name`.
pub fn attach(host: Arc<Namespace>, router: &End, name: &str, network: u8) -> End {
    let mut end = router.clone();
    (end.namespace, end.name) = (host, "eth0".into());
    let namespace =
        format!("/proc/{}/fd/{}", std::process::id(), end.namespace.as_fd().as_raw_fd());
    let [v4, v6, mac] = [
        format!("198.18.{network}."),
        format!("2001:db8:{network}::"),
        format!("02:00:00:00:0{network}"),
    ];
    shell(router, &format!(
        "ip link add {name} address {mac}:fe up type veth peer eth0 address {mac}:01 netns {namespace}
        ip address add {v4}254/24 dev {name}
        ip address add {v6}254/64 dev {name} nodad
        ip neighbour add {v4}1 lladdr {mac}:01 dev {name}
        ip neighbour add {v6}1 lladdr {mac}:01 dev {name}"
    ));
    shell(
        &end,
        &format!(
            "ip link set eth0 up
        ip address add {v4}1/24 dev eth0
        ip address add {v6}1/64 dev eth0 nodad
        ip neighbour add {v6}254 lladdr {mac}:fe dev eth0
        ip route add 198.18.0.0/15 via {v4}254
        ip route add 2001:db8::/32 via {v6}254"
        ),
    );
    end
}

impl Site {
    /// `None` if the test must be skipped.
    fn new(queues: u32) -> Option<Self> {
        if spill_lab::skip_without_root()
            || spill_lab::skip_without(&["ip", "tc", "sysctl", "ping"])
        {
            return None;
        }
        let cable = Cable::new(1500, queues);
        let router = &cable.pair.switch;
        let [sender, receiver] = [("wan", 1), ("rack", 2)].map(|(name, network)| {
            attach(Arc::new(Namespace::new().unwrap()), router, name, network)
        });
        shell(router, ROUTER);
        shell(&cable.pair.node, "ip route add 198.18.0.0/15 via 198.18.3.254");
        Some(Self { cable, sender, receiver })
    }

    /// Sends a burst of full packets, and checks that all arrive in order. Returns how busy they
    /// kept the router's port until the last one arrived, as a fraction of the time.
    fn burst(&self, node: &NodeProcess, ipv6: bool, count: u32) -> f64 {
        let open = |end: &End| end.with_interface(|it| PacketSocket::open(&it)).unwrap();
        let (sender, receiver) = (open(&self.sender), open(&self.receiver));
        sockopt::set_socket_recv_buffer_size_force(&receiver, 64 << 20).unwrap();
        // Without a listener the receiver would answer each packet with an ICMP error.
        let _listener = self.receiver.namespace.enter(|| Ok(UdpSocket::bind("[::]:4791").unwrap()));
        let from: Address = if ipv6 { "2001:db8:1::1" } else { "198.18.1.1" }.parse().unwrap();
        let frame = |psn| {
            let mut builder = RoceBuilder::new(from, host(ipv6, 1), 7, Psn::new(psn));
            builder.traffic_class = DSCP << 2;
            Ethernet::new(WAN, Mac([2, 0, 0, 0, 1, 1]), from.ether_type())
                .frame(&builder.packet(&[0; 1024]))
        };
        let next_psn = || loop {
            let frame = receiver.receive(TIMEOUT).unwrap();
            let frame = frame.unwrap_or_else(|| panic!("a packet is missing:\n{}", status(node)));
            if let Ok((_, roce)) = Encapsulation::with_roce(&frame) {
                break roce.psn.get();
            }
        };
        status(node);
        let started = Instant::now();
        for psn in 0..count {
            sender.send(&frame(psn)).unwrap();
            // A status request waits for the workers, so that no stall can overflow a receive ring.
            if psn % 100 == 99 {
                status(node);
            }
        }
        (0..count).for_each(|psn| assert_eq!(next_psn(), psn));
        PORT_RATE
            .time_for(frame(0).len() as u64 * u64::from(count))
            .div_duration_f64(started.elapsed())
    }
}

fn echo(status: &Status) -> &EchoStatus {
    status.echo.as_ref().unwrap()
}

fn a_burst_arrives_in_order(ipv6: bool, flags: &[&str]) {
    let Some(site) = Site::new(2) else { return };
    let node = site.cable.start(&[&ECHO, flags].concat());
    let busy = site.burst(&node, ipv6, 1500);
    wait_for(&node, |it| {
        echo(it).replies + echo(it).stale_replies == echo(it).markers + echo(it).probes
    });
    let status = settle(&node);
    assert_eq!((status.received, status.reinjected), (1500, 1500));
    assert_eq!((echo(&status).markers_lost, echo(&status).forged_replies), (0, 0));
    println!("the port was {:.1}% busy\n{status}", 100.0 * busy);
}

#[test]
fn a_burst_of_seventeen_times_the_routers_queue_arrives_in_order() {
    a_burst_arrives_in_order(false, &["--io=xdp", "--workers=1"]);
}

#[test]
fn a_burst_arrives_in_order_over_ipv6_and_two_workers() {
    a_burst_arrives_in_order(true, &["--io=xdp", "--workers=2"]);
}

#[test]
fn a_burst_arrives_in_order_over_packet_sockets_whatever_allow_from_says_of_the_receiver() {
    a_burst_arrives_in_order(false, &["--io=packet", "--workers=2", "--allow-from=198.18.1.0/24"]);
}

#[test]
fn the_hosts_own_pings_and_other_steered_traffic_get_through() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&[&ECHO[..], &["--io=xdp"]].concat());
    shell(&site.cable.pair.node, "ping -c1 -W20 198.18.2.1; ping -c1 -W20 2001:db8:3::254");
    assert_eq!(status(&node).received, 0);
    // Each of these pings is sent as two fragments.
    shell(
        &site.sender,
        "for to in 198.18.2.1 2001:db8:2::1; do ping -c1 -W20 -Q0x10 -s2000 $to; done",
    );
    let status = settle(&node);
    assert_eq!((echo(&status).other_packets, status.reinjected), (4, 4), "{status}");
}

#[test]
fn steered_tcp_gets_through_in_both_io_modes() {
    for io in ["--io=xdp", "--io=packet"] {
        let Some(site) = Site::new(1) else { return };
        let node = site.cable.start(&[&ECHO[..], &[io]].concat());
        site.sender.with_interface(|it| it.finish_packets()).unwrap();
        let listen = || Ok(TcpListener::bind("198.18.2.1:9000").unwrap());
        let listener = site.receiver.namespace.enter(listen).unwrap();
        let open = || Ok(net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap());
        let socket = site.sender.namespace.enter(open).unwrap();
        sockopt::set_ip_tos(&socket, DSCP << 2).unwrap();
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(TIMEOUT)).unwrap();
        net::connect(&socket, &listener.local_addr().unwrap()).unwrap();
        TcpStream::from(socket).write_all(&[7; 10_000]).unwrap();
        let mut received = Vec::new();
        listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
        assert_eq!(received, [7; 10_000]);
        let status = settle(&node);
        assert!(echo(&status).other_packets >= 8 && status.dropped_total() == 0, "{status}");
    }
}

#[test]
fn a_receiver_that_ignores_pings_gets_its_packets_and_is_named_until_it_answers() {
    let Some(site) = Site::new(1) else { return };
    shell(&site.receiver, "sysctl -qw net.ipv4.icmp_echo_ignore_all=1");
    let node = site.cable.start(&ECHO);
    // 70 packets are more than the window, and less than the router's queue.
    site.burst(&node, false, 70);
    let status = settle(&node);
    assert_eq!(echo(&status).silent, ["198.18.2.1"]);
    assert!(status.warnings.iter().any(|it| it.contains("pings to 198.18.2.1 get no reply")));

    shell(&site.receiver, "sysctl -qw net.ipv4.icmp_echo_ignore_all=0");
    wait_for(&node, |status| {
        site.burst(&node, false, 1);
        echo(status).silent.is_empty()
    });
}

#[test]
fn two_ports_share_a_window_that_reloads_and_replies_may_come_by_either() {
    let Some(site) = Site::new(1) else { return };
    let (router, server) = (&site.cable.pair.switch, &site.cable.pair.node);
    shell(server, "ip route flush 198.18.0.0/15");
    attach(Arc::clone(&server.namespace), router, "switch1", 4);
    // Data goes to the second port, and the markers' source address is that of the first.
    shell(
        router,
        "sysctl -qw net.ipv4.conf.switch1.rp_filter=0; ip route replace 198.18.2.0/24 via 198.18.4.1 table 100",
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let set_window =
        |size| std::fs::write(&file, format!("version = 2\nwindow = '{size}'")).unwrap();
    set_window("1MB");
    let config = format!("--config={}", file.path().display());
    let flags = [
        "--feedback=echo",
        "--max-hold=60s",
        "--iface=eth0",
        "--marker-source=198.18.3.1",
        &config,
    ];
    let node = site.cable.start(&flags);
    assert_eq!(echo(&status(&node)).window_bytes, 500_000);

    set_window("96KB");
    node.request(spill_node::Command::Reload).unwrap();
    site.burst(&node, false, 300);
    let status = settle(&node);
    assert_eq!((echo(&status).window_bytes, echo(&status).silent_count), (48_000, 0));
    assert_eq!(Vec::from_iter(status.ports.iter().map(|it| it.received)), [0, 300]);
}

/// On veth the receiver's kernel runs inside the sender's system call. So this test also prints
/// what a marker costs the receiver: the time to send a marker, less the time to send one that the
/// receiver ignores because of its MAC address.
#[test]
fn linux_answers_every_marker_however_fast_they_come_and_copies_its_class() {
    const BATCH: u16 = 1000;
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (socket, signer) = (&cable.socket, &Signer { key: 1, port: 0, shard: 0 });
    for (source, destination) in [false, true].map(Pair::endpoints) {
        let time_to_send = |mac: Mac, dscp: u8, count: u16| {
            let marker =
                Marker { destination, dscp, priority: 3, count: 1, serial: 1, sent_at: Time::ZERO };
            let mut frame = Vec::new();
            signer.append(
                &marker,
                Ethernet::new(mac, cable.pair.switch.mac, 0),
                source,
                &mut frame,
            );
            let started = Instant::now();
            (0..count).for_each(|_| cable.send(&frame));
            started.elapsed() / count.into()
        };
        let replies = |wanted: u8, timeout| {
            let frames = std::iter::from_fn(move || socket.receive(timeout));
            frames.filter(move |frame| {
                Ip::parse(source.ether_type(), &frame[Ethernet::MIN_LEN..]).is_ok_and(|ip| {
                    let message = &frame[Ethernet::MIN_LEN + ip.header_len..];
                    ip.dscp() == wanted && signer.verify(&ip, message).is_some()
                })
            })
        };
        // On a new interface the kernel drops replies until it has its routes and its neighbour.
        let is_answered = |_| {
            time_to_send(cable.pair.node.mac, 10, 1);
            replies(10, Duration::from_secs(1)).next().is_some()
        };
        assert!((0..60).any(is_answered), "{destination} never answers");
        let (mut answered, mut ignored) = (Duration::MAX, Duration::MAX);
        for _ in 0..20 {
            ignored = ignored.min(time_to_send(WAN, 26, BATCH));
            answered = answered.min(time_to_send(cable.pair.node.mac, 26, BATCH));
            assert_eq!(replies(26, TIMEOUT).take(BATCH.into()).count(), usize::from(BATCH));
        }
        println!("a marker costs {destination} {:?}", answered.saturating_sub(ignored));
    }
}
