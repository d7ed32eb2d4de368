//! Tests `spill-bench throughput`. The tests assert only bounds that hold however slow the machine
//! is.

use crate::generate::generate;
use crate::*;
use spill_lab::{NodeProcess, Pair, skip_without_root};

/// `node` are the flags of the node at the far end, if there is one.
fn throughput(node: Option<&[&str]>, flags: &[&str]) -> (Output, Option<spill_node::Status>) {
    let (pair, file) = (Pair::new(1500, 1).unwrap(), generate(&["incast", "-n100"]));
    let start = |flags| {
        NodeProcess::start(env!("CARGO_BIN_EXE_spill-bench").as_ref(), &pair.node, flags).unwrap()
    };
    let node = node.map(start);
    let fixed = [
        "throughput",
        "--json",
        "-i",
        "switch0",
        "--trial=400ms",
        "--resolution=5",
        file.path().to_str().unwrap(),
    ];
    let output = pair.switch.namespace.enter(|| Ok(bench(&[&fixed, flags].concat()))).unwrap();
    (output, node.map(|node| node.ask(spill_node::Command::Status).unwrap()))
}

#[test]
fn a_rate_that_only_the_pool_absorbs_does_not_pass() {
    if skip_without_root() {
        return;
    }
    let flags = ["--max-rate=60Mbit", "--to=198.18.3.1", "--encap=gre"];
    let (output, node) = throughput(Some(&["--rate=30Mbit", "--max-hold=60s"]), &flags);
    let (report, node) = (json(&output), node.unwrap());
    // Either verdict is possible here. The unit tests of `Verdict` separate them with fixed counts.
    let first = &report["trials"][0];
    assert!(["backlog_grew", "sender_behind"].contains(&first["verdict"].text()), "{first}");
    assert!(first["lost"] == 0 && report["mbps"].figure() < 32.0, "{report}");
    assert!(report["histogram"][0]["packets"].count() > 0);
    assert_eq!((node.bounced, node.dropped_total()), (0, 0), "every packet was renumbered");
}

#[test]
fn throughput_reports_that_no_node_answered() {
    if skip_without_root() {
        return;
    }
    assert!(failure(&throughput(None, &["--max-rate=1Mbit"]).0).contains("check that a node runs"));
}
