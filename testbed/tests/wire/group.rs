//! Tests what a node needs in a group of nodes: anycast, draining, and limits on where it sends.

use crate::rig::*;
use spill_node::Command;
use spillway::wire::{Tunnel, TunnelKind};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process;

#[test]
fn anycast_addresses_follow_the_nodes_health_and_go_with_its_process() {
    needs_root!();
    if spill_lab::skip_without(&["ip"]) {
        return;
    }
    let cable = Cable::new(1500, 1);
    let held = || {
        let list = || spill_lab::output(process::Command::new("ip").args(["-brief", "address"]));
        let list = cable.pair.node.namespace.enter(list).unwrap();
        ["198.18.255.1/32", "2001:db8:ff::1/128"].map(|it| list.contains(it))
    };
    let node = cable.start(&["--anycast=198.18.255.1,2001:db8:ff::1"]);
    assert!(status(&node).anycast.unwrap().announced && held() == [true; 2]);

    assert!(
        cable.output_of(&["drain", CONTROL, "--settle=50ms"]).starts_with("withdrawn, holding 0")
    );
    assert_eq!(held(), [false; 2]);
    // A packet that was on its way is still taken.
    let (packet, source) = (&flow(1, 1, 64)[0], spill_lab::Pair::endpoints(false).0);
    let tunnel =
        Tunnel { kind: TunnelKind::Gre, id: 1, source, destination: [198, 18, 255, 1].into() };
    cable.send(&tunnel.wrap(cable.header(packet), &cable.header(packet), packet, 0));
    cable.expect(1);

    node.ask(Command::Resume).unwrap();
    wait_for(&node, |it| it.anycast.as_ref().unwrap().announced);
    cable.pair.switch.set_up(false).unwrap();
    assert_eq!(status(&node).anycast.unwrap().withdrawn_for.unwrap(), "no carrier");
    cable.pair.switch.set_up(true).unwrap();
    wait_for(&node, |it| it.anycast.as_ref().unwrap().announced);
    let remove =
        || spill_lab::output(process::Command::new("ip").args(["link", "delete", "spill-any0"]));
    cable.pair.node.namespace.enter(remove).unwrap();
    wait_for(&node, |_| held() == [true; 2]);
    drop(node);
    assert_eq!(held(), [false; 2]);
}

#[test]
fn a_drain_that_cannot_finish_says_why() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, file) = start_with_file(&cable, "max_hold = '60s'", &["--rate=1kbit"]);
    cable.deflect(&node, &flow(1, 5, 1400), 5);
    cable.expect(1);
    let said = cable.output_of(&["drain", CONTROL, "--settle=10ms", "--timeout=100ms"]);
    assert!(
        said.contains("holding 4 packets") && said.contains("it is not empty\n  fix: "),
        "{said}"
    );

    // The packets expire only once the second drain has begun.
    node.ask(Command::Resume).unwrap();
    let drain = cable.spawn(&["drain", CONTROL, "--settle=10ms"]);
    wait_for(&node, |status| status.state == "withdrawn");
    reload(&node, &file, "max_hold = '10ms'", "reloaded max_hold");
    let said = String::from_utf8(finish(drain).stderr).unwrap();
    assert!(said.contains("but 4 packets were lost"), "{said}");
}

#[test]
fn the_node_relays_only_roce_and_only_where_it_may() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--allow-to=198.18.2.0/30"]);
    let mut not_roce = flow(1, 1, 64).remove(0);
    not_roce[23] = 53;
    for packet in
        [&flow(4, 1, 64)[0], &packet(host(true, 1), 7, 0, 64), &not_roce, &flow(3, 1, 64)[0]]
    {
        cable.send(&cable.tunnelled(TunnelKind::Gre, 1, false, packet));
    }
    assert!(cable.expect(1) == flow(3, 1, 64));
    let dropped = settle(&node).dropped;
    assert_eq!([dropped["forbidden"], dropped["not_roce"]], [2, 1]);
}

#[test]
fn slow_and_oversized_control_requests_hold_up_no_other() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&[]);
    let address = SocketAddr::from_abstract_name("spillway/lab").unwrap();
    let connect = || {
        cable.pair.node.namespace.enter(|| Ok(UnixStream::connect_addr(&address).unwrap())).unwrap()
    };
    let mut slow = Vec::from_iter((0..300).map(|_| connect()));
    slow.last().unwrap().write_all(b"{\"command\":").unwrap();
    assert!(connect().write_all(&vec![b' '; 16 << 20]).is_err(), "the node hangs up");
    assert_eq!(status(&node).state, "running");
    assert!(std::fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().count() < 200);
    assert_eq!(slow[0].read(&mut [0]).unwrap(), 0);
}
