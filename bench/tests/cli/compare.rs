//! That each kind of comparison runs. How fast either side is, is for `spill-bench compare` to report.

use crate::*;
use spill_lab::{skip_without, skip_without_root};

#[test]
fn both_sides_of_each_kind_of_comparison_move_packets() {
    if skip_without_root() || skip_without(&["dpdk-testpmd", "tcpreplay", "cc", "pkg-config"]) {
        return;
    }
    let names = ["roundtrip-122", "engine-hot", "replay-1082", "forward-122"];
    let report = json(&bench(&[
        "compare",
        "--json",
        "--pairs=1",
        "--duration=100ms",
        "--only",
        &names.join(","),
    ]));
    let results = report["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|it| &it["name"])), names);
    for result in results {
        let [ours, peer, ratio] =
            ["ours", "peer", "ratio"].map(|key| result[key].as_f64().unwrap());
        assert!(ours > 0.0 && peer > 0.0 && (ours / peer - ratio).abs() < 1e-9, "{result}");
    }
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
