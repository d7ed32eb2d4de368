//! Tests `spill-bench` on DPDK: it loads a node over vhost, and compares one over memif.

use crate::generate::generate;
use crate::*;
use spill_lab::{End, Namespace, NodeProcess, skip_without, skip_without_root};
use std::sync::Arc;

#[test]
fn replay_and_throughput_find_a_node_by_arp_and_load_it() {
    if skip_without_root() {
        return;
    }
    let (folder, file) = (tempfile::tempdir().unwrap(), generate(&["incast", "-n100"]));
    let [node_side, sender] = [(); 2].map(|()| Arc::new(Namespace::new().unwrap()));
    let end = End { namespace: node_side, name: "node0".into(), mac: Default::default() };
    let socket = folder.path().join("vhost").display().to_string();
    let flags = [&*format!("--dpdk-device=net_vhost0,iface={socket}"), "--max-hold=60s"];
    let program = env!("CARGO_BIN_EXE_spill-bench");
    let node = NodeProcess::start(program.as_ref(), &end, &flags).unwrap();
    end.add_address([198, 18, 3, 1].into(), 24).unwrap();
    let load = |command: &[&str]| {
        let device = format!("--dpdk-device=virtio_user0,path={socket},queue_size=1024");
        let to = ["--to=198.18.3.1", "--from=198.18.3.254", "--encap=gre"];
        let rest = ["--json", "--iface=switch0", &device, file.path().to_str().unwrap()];
        json(&sender.enter(|| Ok(bench(&[command, &to, &rest].concat()))).unwrap())
    };
    let status = || node.ask(spill_node::Command::Status).unwrap();

    let report = load(&["throughput", "--max-rate=5Mbit", "--trial=300ms", "--resolution=50"]);
    assert!(report["io"] == "dpdk" && report["trials"][0]["lost"] == 0, "{report}");
    let before = status().received;
    assert!(before >= report["trials"][0]["sent"].count() && before > 0);
    let report = load(&["replay", "--pps=500"]);
    assert!(report["io"] == "dpdk" && report["packets"] == 100, "{report}");
    assert!(status().received > before, "{}", status());
}

#[test]
fn both_sides_of_the_comparison_move_packets_and_none_is_changed() {
    if skip_without_root() || skip_without(&["dpdk-testpmd"]) {
        return;
    }
    unless_stalled(Duration::from_millis(100), || {
        let only = "--only=dpdk-roundtrip-4170,dpdk-burst";
        let output = bench(&["compare", "--json", "--pairs=1", "--duration=100ms", only]);
        if !output.status.success() {
            return Err(failure(&output));
        }
        let report = json(&output);
        let figure = |name| {
            report["figures"].list().iter().find(|it| it["name"] == name).unwrap()["value"].figure()
        };
        assert_eq!(["dpdk-burst-changed", "dpdk-burst-reordered"].map(figure), [0.0; 2]);
        let rates = ["ours", "peer"].map(|side| report["results"][0][side].figure());
        let moved = rates.iter().all(|it| *it > 0.0) && figure("dpdk-burst-backlog") > 0.0;
        moved.then_some(()).ok_or(report.to_string())
    });
}
