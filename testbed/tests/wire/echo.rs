//! Tests that a real node carries routed traffic, with a Linux router and a Linux receiver.

use crate::rig::*;
use crate::site::*;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use rustix::process::Signal;
use spill_lab::{NodeProcess, Pair};
use spill_node::Losses;
use spillway::units::Time;
use spillway::wire::marker::{Form, Marker, Signer};
use spillway::wire::{Ethernet, Ip, Mac, TunnelKind};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The router's queue holds 48 KB, and the node is told nothing about it.
fn a_burst_arrives_in_order(is_ipv6: bool, flags: &[&str]) {
    let Some(mut site) = Site::new(2) else { return };
    site.is_ipv6 = is_ipv6;
    site.slow_port(48_000);
    let node = site.cable.start(flags);
    site.burst(&node, 1500);
    let queue = shell(&site.cable.pair.switch, "tc -s qdisc show dev rack");
    assert!(queue.contains("(dropped 0,"), "the router has dropped pings: {queue}");
    let status = settle(&node);
    assert_eq!(
        (status.received, status.reinjected, status.losses),
        (1500, 1500, Losses::default())
    );
    assert_eq!((echo(&status).markers_lost, echo(&status).forged_replies), (0, 0));
}

#[test]
fn a_burst_of_thirty_times_the_routers_queue_arrives_in_order_with_no_window_given() {
    a_burst_arrives_in_order(false, &["--io=xdp", "--workers=1"]);
}

#[test]
fn a_burst_arrives_in_order_over_ipv6_and_two_workers() {
    a_burst_arrives_in_order(true, &["--io=xdp", "--workers=2"]);
}

#[test]
fn a_burst_arrives_in_order_over_packet_sockets_whatever_allow_from_says_of_the_hosts() {
    a_burst_arrives_in_order(false, &["--io=packet", "--workers=2", "--allow-from=198.18.0.254"]);
}

#[test]
fn the_hosts_own_pings_and_other_steered_traffic_get_through() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--io=xdp"]);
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
fn steered_tcp_gets_through_in_both_io_modes_although_the_port_would_merge_it() {
    if spill_lab::skip_without(&["ethtool"]) {
        return;
    }
    for io in ["--io=xdp", "--io=packet"] {
        let Some(site) = Site::new(1) else { return };
        shell(&site.cable.pair.node, "ethtool -K node0 gro on");
        let node = site.cable.start(&[io]);
        // The router then cuts the segments, so that they reach the node together.
        site.cable.pair.switch.with_interface(|it| it.finish_packets()).unwrap();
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
fn a_node_that_is_given_only_its_interface_takes_deflected_and_routed_traffic() {
    let Some(site) = Site::new(1) else { return };
    let cable = &site.cable;
    let node = NodeProcess::start(LAB.as_ref(), &cable.pair.node, &[]).unwrap();
    assert!(node.banner().contains("feedback auto"), "{}", node.banner());

    // These packets are for a host that does not exist, so they end at the router.
    let mut packets = flow(9, 20, 256);
    packets.iter().for_each(|it| cable.send(&cable.tunnelled(TunnelKind::Gre, 0, false, it)));
    assert!(cable.expect(20) == packets);
    let ip = Ip::parse(Ip::ether_type_of(&packets[19]), &packets[19]).unwrap();
    Ip { ttl: ip.ttl - 1, ..ip }.update(&mut packets[19]);
    cable.send(&cable.tunnelled(TunnelKind::Gre, 0, false, &packets[19]));
    cable.expect(1);
    let status = settle(&node);
    assert_eq!((status.bounced, echo(&status).markers, status.warnings.len()), (1, 0, 0));
    assert!(!status.to_string().contains("markers"), "{status}");

    site.burst(&node, 500);
    wait_for(&node, |it| echo(it).replies > 0);
    let status = settle(&node);
    assert_eq!((status.reinjected, status.bounced, echo(&status).window_bytes), (521, 1, 0));
    assert!(status.to_string().contains("markers"), "{status}");
}

#[test]
fn a_backlog_that_outgrows_the_pool_is_sent_beyond_the_window_and_not_dropped() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--pool", "8MiB"]);
    site.burst(&node, 100);
    site.drop_markers();
    let psns = site.next_psns(2 * status(&node).pool.frames as u32);
    site.send(&node, psns.clone(), TTL);
    site.filter("accept");
    site.expect(&node, psns, TTL);
    let status = settle(&node);
    assert!(echo(&status).sent_beyond_window > 0 && status.dropped_total() == 0, "{status}");
}

#[test]
fn a_node_that_stops_while_a_port_is_blocked_sends_its_backlog_and_drops_nothing() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--drain-timeout=100ms"]);
    site.burst(&node, 100);
    site.drop_markers();
    let psns = site.next_psns(1000);
    site.send(&node, psns.clone(), TTL);
    assert!(status(&node).held > 0);
    node.signal(Signal::TERM).unwrap();
    let (exit, report) = node.wait().unwrap();
    assert!(exit.success() && !report.contains("abandoned"), "{report}");
    assert!(site.arrivals().take(psns.len()).eq(psns.map(|psn| (psn, TTL))), "{report}");
}

#[test]
fn a_limit_on_the_window_reloads_and_replies_may_come_by_another_port() {
    let Some(site) = Site::new(1) else { return };
    site.slow_port(96_000);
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
    let flags = ["--max-hold=60s", "--iface=eth0", "--marker-source=198.18.3.1", &config];
    let node = site.cable.start(&flags);
    assert_eq!(echo(&status(&node)).window_bytes, 1_000_000);

    set_window("48KB");
    node.request(spill_node::Command::Reload).unwrap();
    site.burst(&node, 300);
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
            let marker = Marker {
                destination,
                dscp,
                priority: 3,
                count: 1,
                serial: 1,
                sent_at: Time::ZERO,
                form: Form::Whole,
            };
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
