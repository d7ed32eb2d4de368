//! Tests the routes that a node holds under `--serve`. `spill-lab faults` tests that routing
//! daemons announce them.

use crate::rig::*;
use crate::site::shell;
use rustix::process::Signal;
use spill_node::Command;
use std::process;

const FLAGS: [&str; 2] = ["--rate=10G", "--worker-rate=10G"];
const BOTH: [&str; 2] = ["198.18.2.0/24", "2001:db8:2::/64"];

fn cable() -> Option<Cable> {
    let is_skipped = spill_lab::skip_without_root() || spill_lab::skip_without(&["ip"]);
    (!is_skipped).then(|| Cable::new(1500, 1))
}

fn until_routes_are(cable: &Cable, wanted: &[&str]) {
    let routes = |family| {
        let mut ip = process::Command::new("ip");
        ip.args([family, "route", "show", "table", "all"]);
        cable.pair.node.namespace.enter(|| spill_lab::output(&mut ip)).unwrap()
    };
    poll(&format!("routes to {wanted:?}"), || {
        let routes = routes("-4") + &routes("-6");
        let served = routes.lines().filter(|line| line.contains("table 179"));
        served.filter_map(|line| line.split(' ').next()).eq(wanted.iter().copied()).then_some(())
    });
}

#[test]
fn routes_are_held_only_while_the_node_can_work() {
    let Some(cable) = cable() else { return };
    let node = cable.start(&[&FLAGS[..], &["--serve", &BOTH.join(",")]].concat());
    let ask = |command| drop(node.ask(command).unwrap());
    let signal = |signal| node.signal(signal).unwrap();
    let set_link = |is_up| cable.pair.switch.set_up(is_up).unwrap();
    let faults: [[&dyn Fn(); 2]; 4] = [
        [&|| ask(Command::Pause), &|| ask(Command::Resume)],
        [&|| ask(Command::Drain), &|| ask(Command::Resume)],
        [&|| set_link(false), &|| set_link(true)],
        [&|| signal(Signal::STOP), &|| signal(Signal::CONT)],
    ];
    for [begin, end] in faults {
        until_routes_are(&cable, &BOTH);
        begin();
        until_routes_are(&cable, &[]);
        end();
    }
    logged(&node, "hung for longer than --serve-timeout");
    until_routes_are(&cable, &BOTH);
    assert!(warns_of(&status(&node), "hung for longer than --serve-timeout"));
    drop(node);
    until_routes_are(&cable, &[]);
}

#[test]
fn a_prefix_whose_rate_does_not_fit_goes_direct_until_a_reload_makes_room() {
    let Some(cable) = cable() else { return };
    let serving = |rate| format!("serve = ['{}={rate}', '{}=4G']", BOTH[0], BOTH[1]);
    let (node, file) = start_with_file(&cable, &serving("6G"), &FLAGS);
    until_routes_are(&cable, &BOTH[..1]);
    let status = status(&node);
    let warning = "traffic to 2001:db8:2::/64 goes direct, because its rate does not fit";
    assert!(status.warnings.iter().any(|it| it.starts_with(warning)), "{status}");

    reload(&node, &file, &serving("5G"), "reloaded");
    until_routes_are(&cable, &BOTH);
}

#[test]
fn a_prefix_whose_hosts_answer_no_ping_is_given_up_and_its_packets_are_passed_on() {
    let Some(cable) = cable() else { return };
    let node = cable.start(&[&FLAGS[..], &["--serve", &BOTH.join(",")]].concat());
    until_routes_are(&cable, &BOTH);
    let packets = flow(1, 100, 1000);
    cable.route(&node, &packets);
    assert_eq!(cable.expect(100), packets);
    let status = wait_for(&node, |status| {
        cable.send(&cable.routed(&packets[0]));
        status.serve[0].retry_in_s.is_some()
    });
    assert!(
        status.serve[0].withdrawn_for.as_ref().unwrap().contains("answered no ping"),
        "{status}"
    );
    until_routes_are(&cable, &BOTH[1..]);
}

#[test]
fn routes_that_another_program_removes_are_put_back_with_a_warning() {
    let Some(cable) = cable() else { return };
    let flags = ["--serve-timeout=60s", "--serve", &BOTH.join(",")];
    let node = cable.start(&[&FLAGS[..], &flags].concat());
    for removal in
        ["route flush table 179", "-6 route flush table 179", "link set spill-route0 down"]
    {
        until_routes_are(&cable, &BOTH);
        shell(&cable.pair.node, &format!("ip {removal}"));
        logged(&node, "another program removed the route");
    }
    until_routes_are(&cable, &BOTH);
    assert!(warns_of(&status(&node), "another program removed the route"));

    shell(
        &cable.pair.node,
        &format!("ip route replace blackhole {} table 179 metric 4791", BOTH[0]),
    );
    let status = wait_for(&node, |status| !status.serve[0].announced);
    assert!(warns_of(&status, "another node or program on this server has a route"), "{status}");
}

#[test]
fn a_reload_adds_the_first_network_and_a_hang_then_withdraws_it() {
    let Some(cable) = cable() else { return };
    let (node, file) = start_with_file(&cable, "", &FLAGS);
    reload(&node, &file, &format!("serve = {BOTH:?}"), "reloaded serve");
    until_routes_are(&cable, &BOTH);
    // The routes go only under a lease, which begins when the workers are next seen to progress.
    poll("the routes to go while the node is stopped", || {
        node.signal(Signal::CONT).unwrap();
        status(&node);
        node.signal(Signal::STOP).unwrap();
        std::thread::sleep(4 * QUIET_TIME);
        (!shell(&cable.pair.node, "ip route show table all").contains(BOTH[0])).then_some(())
    });
}

#[test]
fn refused_traffic_and_frames_that_the_kernel_counts_as_dropped_withdraw_nothing() {
    let Some(cable) = cable() else { return };
    let flags = ["--io=packet", "--serve-timeout=60s", "--serve", BOTH[1], "--allow-to", BOTH[1]];
    let node = cable.start(&[&FLAGS[..], &flags].concat());
    until_routes_are(&cable, &BOTH[1..]);
    let forbidden = cable.routed(&flow(1, 1, 100)[0]);
    // The kernel counts a frame with two VLAN tags as dropped, although a packet socket has got it.
    let tagged = [&forbidden[..12], &[0x81, 0, 0, 10, 0x81, 0, 0, 20], &forbidden[12..]].concat();
    for _ in 0..10 {
        (0..50).for_each(|_| cable.send(&tagged));
        status(&node);
        std::thread::sleep(QUIET_TIME);
    }
    let status = status(&node);
    assert_eq!(status.dropped["forbidden"], 500, "{status}");
    assert!(status.ports[0].kernel_drops["interface_rx_dropped"] >= 500, "{status}");
    assert!(status.serve[0].announced, "{status}");
}
