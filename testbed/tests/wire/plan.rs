//! Tests `spill-node plan` as a separate process, beside a real forwarder.

use crate::rig::*;
use spill_lab::NodeProcess;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const SOCKET: &str = "@spillway/lab";
/// A switch with two paths to the hosts. One path is so slow that none of the 16 flows should use
/// it.
const SWITCH: &str = r#"
version = 2
balance = "planned"
port = [
  { iface = "node0", addresses = ["198.18.3.1/24"] },
  { iface = "slow", addresses = ["198.18.4.1/24"], rate = "100kbit", buffer = "2KB" },
  { iface = "fast", addresses = ["198.18.5.1/24"], rate = "10Mbit" },
]
route = [{ prefix = "198.18.2.0/24", via = ["198.18.4.2", "198.18.5.2"] }]
neighbour = [
  { address = "198.18.4.2", mac = "02:00:00:00:04:02" },
  { address = "198.18.5.2", mac = "02:00:00:00:05:02" },
]
"#;

#[test]
fn the_controller_moves_flows_and_outlives_its_switch() {
    needs_root!();
    if spill_lab::skip_without(&["ip"]) {
        return;
    }
    let (cable, config) = (Cable::new(1500, 1), tempfile::NamedTempFile::new().unwrap());
    let namespace = &cable.pair.node.namespace;
    for words in ["link add slow up type veth peer name fast", "link set fast up"] {
        namespace.enter(|| spill_lab::output(Command::new("ip").args(words.split(' ')))).unwrap();
    }
    std::fs::write(&config, SWITCH).unwrap();
    let forward = ["forward", "--config", config.path().to_str().unwrap()];
    let switch = NodeProcess::launch(Path::new(LAB), namespace, &forward).unwrap();

    let mut controller = cable.spawn(&["plan", SOCKET]);
    let (sender, log) = mpsc::channel();
    let lines = BufReader::new(controller.stderr.take().unwrap()).lines();
    std::thread::spawn(move || lines.map(Result::unwrap).try_for_each(|line| sender.send(line)));
    let send_until_it_logs = |text: &str| {
        let deadline = Instant::now() + TIMEOUT;
        while !log.recv_timeout(Duration::from_millis(5)).is_ok_and(|line| line.contains(text)) {
            assert!(Instant::now() < deadline, "it never logged {text:?}");
            (1..=16).for_each(|to| cable.send(&cable.routed(&flow(to, 1, 200)[0])));
        }
    };
    send_until_it_logs("moved");
    drop(switch);
    send_until_it_logs(SOCKET);
    let _restarted = NodeProcess::launch(Path::new(LAB), namespace, &forward).unwrap();
    assert!(controller.try_wait().unwrap().is_none());
    controller.kill().unwrap();
    controller.wait().unwrap();
}

#[test]
fn the_controller_refuses_a_socket_that_is_missing_or_is_a_nodes() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let said = cable.output_of(&["plan", SOCKET]);
    assert!(said.starts_with("error") && said.contains(SOCKET), "{said}");
    let _node = cable.start(&[]);
    let said = cable.output_of(&["plan", SOCKET]);
    assert!(said.starts_with("error") && said.contains("forwarder"), "{said}");
}
