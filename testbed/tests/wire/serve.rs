//! Tests the routes that a node holds under `--serve`. `spill-lab faults` tests that routing
//! daemons announce them.

use crate::rig::*;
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
