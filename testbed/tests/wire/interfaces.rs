//! Tests a node on interfaces that differ from a plain veth in their queues, speed or layering.

use crate::rig::*;
use rustix::process::Signal;
use spill_lab::{End, NodeProcess};
use spill_node::Command;
use spillway::port::{self, Intake, Io, Options};
use spillway::units::ByteCount;
use std::path::Path;
use std::process;

/// Runs a command line in the namespace of `end`.
pub fn run(end: &End, line: &str) {
    let (program, arguments) = line.split_once(' ').unwrap();
    let run = || spill_lab::output(process::Command::new(program).args(arguments.split(' ')));
    end.namespace.enter(run).unwrap();
}

fn skip_without_tools() -> bool {
    spill_lab::skip_without_root() || spill_lab::skip_without(&["ip", "tc", "ethtool"])
}

#[test]
fn with_fewer_tx_than_rx_queues_every_packet_still_leaves() {
    if skip_without_tools() {
        return;
    }
    let cable = Cable::new(1500, 2);
    run(&cable.pair.node, "ethtool -L node0 tx 1");
    let node = cable.start(&["--workers=2", "--max-hold=10min"]);
    assert!(node.banner().contains("an RX and a TX queue, so there are 1"), "{}", node.banner());
    let mut packets = Vec::from_iter((1..=100).flat_map(|to| flow(to, 2, 64)));
    cable.deflect(&node, &packets, 100);
    let mut returned = cable.expect(200);
    returned.sort();
    packets.sort();
    assert!(returned == packets);
    assert!(settle(&node).ports[0].rx_queues.iter().all(|queue| queue.packets > 0));
}

#[test]
fn the_rate_follows_a_speed_that_is_known_only_after_the_start() {
    if skip_without_tools() {
        return;
    }
    let cable = Cable::new(1500, 1);
    let mut tap = cable.pair.node.clone();
    tap.name = "tap0".into();
    run(&tap, "ip tuntap add tap0 mode tap");
    run(&tap, "ip link set tap0 up");
    run(&tap, "ethtool -s tap0 speed 0");
    let node = NodeProcess::start(Path::new(LAB), &tap, &["--pool=8MiB"]).unwrap();
    assert!(node.banner().contains("does not know its speed"), "{}", node.banner());
    run(&tap, "ethtool -s tap0 speed 100000");
    assert_eq!(status(&node).rate_bps, 100_000_000_000);
    logged(&node, "tap0 runs at 100 Gbit/s");
}

#[test]
fn a_stalled_port_counts_its_overdue_packets_and_withdraws_anycast_until_they_leave() {
    if skip_without_tools() {
        return;
    }
    let cable = Cable::new(1500, 1);
    let mut bridge = cable.pair.node.clone();
    bridge.name = "upper".into();
    run(&bridge, "ip link add upper up type bridge mcast_snooping 0");
    run(&bridge, "ip link set node0 master upper");
    let file = tempfile::NamedTempFile::new().unwrap();
    let hold = |time| std::fs::write(&file, format!("version = 2\nmax_hold = '{time}'")).unwrap();
    hold("10min");
    let config = format!("--config={}", file.path().display());
    let flags = ["--pool=8MiB", "--feedback=none", "--anycast=198.18.255.1", &config];
    let node = NodeProcess::start(Path::new(LAB), &bridge, &flags).unwrap();
    assert!(node.banner().contains("upper is a layer on top of node0"), "{}", node.banner());
    wait_for(&node, |status| status.ports[0].carrier);
    node.ask(Command::Pause).unwrap();
    let packets = flow(1, 40, 1024);
    cable.deflect(&node, &packets, 40);

    // The first packet uses up the bucket, and the next would have to wait for two minutes.
    run(&bridge, "tc qdisc add dev node0 root handle 1: tbf rate 64bit burst 1600 limit 1mb");
    node.ask(Command::Resume).unwrap();
    wait_for(&node, |status| status.held == 0);
    hold("100ms");
    node.request(Command::Reload).unwrap();
    let stalled = wait_for(&node, |it| it.dropped["send_timeout"] == it.frames["sending"]);
    let overdue = stalled.dropped["send_timeout"];
    assert!(overdue >= 30 && stalled.reinjected == 40 - overdue, "{stalled}");
    assert!(stalled.warnings[0].contains("send_timeout"), "{stalled}");
    assert_eq!(stalled.ports[0].overdue, overdue);
    assert_eq!(stalled.anycast.unwrap().withdrawn_for.unwrap(), "a port has stopped sending");

    run(&bridge, "tc qdisc change dev node0 root handle 1: tbf rate 1gbit burst 1mb limit 1mb");
    let wake = |it| Ok(port::PacketSocket::open(&it)?.send(&[0; 60]));
    cable.pair.node.with_interface(wake).unwrap().unwrap();
    assert!(cable.expect(40) == packets);
    assert_eq!(settle(&node).ports[0].sent_late, overdue);
    wait_for(&node, |it| it.anycast.as_ref().unwrap().announced);
}

#[test]
fn drain_does_not_finish_while_the_kernel_still_has_the_nodes_packets() {
    if skip_without_tools() {
        return;
    }
    // Under AF_XDP, the second worker's queue is not a direct one, so its packets are copied.
    for flags in [&["--io=packet"][..], &["--io=xdp", "--workers=2", "--direct-queues=1"]] {
        let cable = Cable::new(1500, 1);
        let mut bridge = cable.pair.node.clone();
        bridge.name = "upper".into();
        run(
            &bridge,
            "ip link add upper numrxqueues 2 numtxqueues 2 up type bridge mcast_snooping 0",
        );
        run(&bridge, "ip link set node0 master upper");
        let file = tempfile::NamedTempFile::new().unwrap();
        let hold =
            |time| std::fs::write(&file, format!("version = 2\nmax_hold = '{time}'")).unwrap();
        hold("10min");
        let config = format!("--config={}", file.path().display());
        let flags = [flags, &["--pool=32MiB", "--feedback=none", &config]].concat();
        let node = NodeProcess::start(Path::new(LAB), &bridge, &flags).unwrap();
        wait_for(&node, |status| status.ports[0].carrier);
        run(&bridge, "tc qdisc add dev node0 root handle 1: tbf rate 64bit burst 1600 limit 1mb");
        cable.deflect(&node, &Vec::from_iter((1..=60).flat_map(|to| flow(to, 1, 1024))), 60);
        let stuck = wait_for(&node, |it| it.held == 0 && it.reinjected == 60).ports[0].sending;
        assert!((50..=60).contains(&stuck), "{stuck} with {flags:?}");

        let drain = finish(cable.spawn(&["drain", CONTROL, "--settle=1ms", "--timeout=200ms"]));
        assert!(!drain.status.success(), "{flags:?}");
        hold("100ms");
        node.request(Command::Reload).unwrap();
        wait_for(&node, |it| it.dropped["send_timeout"] == stuck);
    }
}

#[test]
fn the_one_busy_queue_of_63_gets_enough_frames_to_survive_a_stall() {
    needs_root!();
    let cable = Cable::new(4400, 63);
    let node = cable.start(&["--pool", "256MiB", "--workers=1", "--max-hold=10min"]);
    assert!(node.banner().contains("ethtool -X node0 equal 1"), "{}", node.banner());
    node.ask(Command::Pause).unwrap();
    // An even share of the frames would be 449 for each queue, which the 1,500 packets that arrive
    // during the stall would overflow.
    let packets = flow(1, 2500, 64);
    cable.deflect(&node, &packets[..1000], 100);
    node.signal(Signal::STOP).unwrap();
    packets[1000..].iter().for_each(|packet| cable.send(&cable.plain(packet)));
    node.signal(Signal::CONT).unwrap();
    node.ask(Command::Resume).unwrap();
    assert!(cable.expect(2500) == packets);
    settle(&node);
}

#[test]
fn a_port_may_have_a_whole_transmit_ring_of_full_packets_in_the_driver() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    for (io, packets) in [(Io::Xdp, 1024), (Io::Packet, 128)] {
        let mut options = Options::new(Intake::Nothing, ByteCount(8 << 20));
        options.io = io;
        let opened =
            cable.pair.node.with_interface(|it| port::open(&[it], &options, &mut drop)).unwrap();
        let allowed =
            rustix::net::sockopt::socket_send_buffer_size(opened.ports[0][0].as_fd()).unwrap();
        // The kernel charges about twice a packet's length.
        assert!(allowed >= packets * 2 * 4400, "{io}: {allowed}");
    }
}
