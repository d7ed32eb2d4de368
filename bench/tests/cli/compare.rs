//! Tests that each kind of comparison runs. These tests do not check how fast either side is.

use crate::*;
use spill_lab::{skip_without, skip_without_root};

#[test]
fn both_sides_of_each_kind_of_comparison_move_packets() {
    if skip_without_root() || skip_without(&["dpdk-testpmd", "tcpreplay", "cc", "pkg-config"]) {
        return;
    }
    let names = ["roundtrip-122", "engine-hot", "replay-1082", "forward-122"];
    // A stall can take up the whole of a measurement.
    unless_stalled(Duration::from_millis(100), || {
        let flags = ["--json", "--pairs=1", "--duration=100ms", "--only", &names.join(",")];
        let output = bench(&[&["compare"], &flags[..]].concat());
        if !output.status.success() {
            return Err(failure(&output));
        }
        let report = json(&output);
        let results = report["results"].list();
        assert_eq!(Vec::from_iter(results.iter().map(|it| it["name"].text())), names);
        results.iter().try_for_each(|result| {
            let [ours, peer] = ["ours", "peer"].map(|key| result[key].figure());
            let moved = ours > 0.0 && peer > 0.0;
            assert!(!moved || (ours / peer - result["ratio"].figure()).abs() < 1e-9, "{result}");
            moved.then_some(()).ok_or(result.to_string())
        })
    });
}

#[test]
fn callgrind_counts_the_engines_instructions() {
    if skip_without_root() || skip_without(&["valgrind"]) {
        return;
    }
    let report = json(&bench(&["compare", "--json", "--only=instructions-echo"]));
    let figures = report["figures"].list();
    assert!(figures[0]["value"].figure() > 100.0, "{report}");
}

#[test]
fn a_missing_peer_is_named_with_its_install_command() {
    if skip_without_root() {
        return;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_spill-bench"));
    let output = command
        .args(["compare", "--only=replay-122"])
        .env("PATH", "/nonexistent")
        .output()
        .unwrap();
    assert!(failure(&output).contains("apt-get install --no-install-recommends tcpreplay"));
}
