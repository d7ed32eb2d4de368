//! Tests `spill-lab size` and `spill-lab hunt`.

use crate::*;

#[test]
fn size_finds_the_fewest_nodes_and_the_smallest_pool_that_lose_nothing() {
    // One node cannot keep up with the incast at this cost a packet.
    let slow = [
        "incast",
        "--variant=pooled",
        "--set=node_cost=250us",
        "--set=max_hold=1s",
        "--set=ack_timeout=2s",
        "--set=node_choice=load",
    ];
    let sizing = json(&[&["size"], &slow[..]].concat());
    let [nodes, least, pool] =
        ["nodes_per_switch", "least_pool_bytes", "pool_bytes"].map(|key| figure(&sizing, key));
    let loses = |nodes: f64, pool: f64| {
        let edits = [format!("--set=nodes_per_switch={nodes}"), format!("--set=node_pool={pool}")];
        let [run] = sim(&[&slow[..], &[&edits[0], &edits[1]]].concat());
        figure(&run, "lost") > 0.0
    };
    assert!(pool >= 1.25 * least, "{sizing}");
    assert!(!loses(nodes, pool) && !loses(nodes, least) && loses(nodes, least - 1048576.0));
    assert!(loses(nodes - 1.0, 1e9), "{sizing}");
}

#[test]
fn size_prints_a_config_that_a_node_takes() {
    let config = tempfile::NamedTempFile::new().unwrap();
    for variant in ["spill", "stock-echo"] {
        std::fs::write(&config, stdout(&["size", "collision", "--variant", variant])).unwrap();
        assert_node_takes(config.path());
    }
}

#[test]
fn size_says_when_no_node_is_needed_and_when_no_number_is_enough() {
    assert_eq!(json(&["size", "collision", "--set=buffer=9MB"])["nodes"], 0);
    let output = lab(&["size", "collision", "--set=max_hold=5ms"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("raise `max_hold`"));
}

#[test]
fn three_hundred_seeds_break_no_invariant_and_the_worst_case_runs_again_from_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let found = json(&["hunt", "--seeds=300", "--climb=3", "--out", path]);
    let modes = found["modes"].list();
    let counts = modes.iter().map(|mode| ["seeds", "broken"].map(|key| figure(mode, key)));
    assert!(counts.eq([[60.0, 0.0]; 5]), "{found}");
    let [drop, spill, _] = sim(&[path]);
    let worst = &found["worst"];
    assert_eq!([&drop["fct_ms"], &spill["fct_ms"]], [&worst["drop_ms"], &worst["spill_ms"]]);
}

#[test]
fn the_published_worst_cases_still_show_the_harm_that_their_files_describe() {
    for (name, wait_ms) in [("cut", 268.4), ("stall", 150.0)] {
        let path = format!("{}/scenarios/worst/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let [drop, spill, _] = sim(&[&path]).map(|run| figure(&run, "fct_ms"));
        assert!(drop < 1.0, "{name}: {drop}");
        assert_within(spill, 0.02, wait_ms);
    }
}

#[test]
fn size_keeps_a_stall_of_a_node_that_it_replaces_and_stops_at_the_switchs_last_port() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let scenario = r#"version = 2
        nodes = ["n"]
        topology = { kind = "leaf-spine", leaves = 1, spines = 1, hosts_per_leaf = 110, rate = "1Gbit" }
        link = [{ ends = ["leaf1", "n"], rate = "10Gbit" }]
        class = [{ dscp = 26, deflect = true }]
        job = [{ name = "in", kind = "incast", size = "16KiB" }]
        stall = [{ node = "n", at = "100us", lasts = "50ms" }]
        settings = { buffer = "64KB", max_hold = "30ms" }"#;
    std::fs::write(&file, scenario).unwrap();
    let said = String::from_utf8(lab(&["size", file.path().to_str().unwrap()]).stderr).unwrap();
    assert!(said.contains("even with 9 nodes"), "{said}");
}
