//! Tests jobs, and flows that wait for each other, against times that can be calculated by hand.

use crate::*;

/// Four hosts on one switch. A frame of 4,154 bytes takes 1 ms on their links.
const FOUR_HOSTS: &str = r#"version = 2
    topology = { kind = "leaf-spine", leaves = 1, spines = 1, hosts_per_leaf = 4, rate = "33.232Mbit" }
    "#;

fn iteration(traffic: &str) -> f64 {
    let [run] = sim_text(&format!("{FOUR_HOSTS}{traffic}"), &[]);
    assert_zero(&run, &HARM);
    figure(&run, "iteration_ms")
}

#[test]
fn each_kind_of_job_takes_its_steps_and_compression_shortens_them() {
    // Each step sends 100 packets for each share.
    for (kind, keys, ms) in [
        ("all-reduce", "", 6.0 * 100.0),
        ("reduce-scatter", "", 3.0 * 100.0),
        ("all-gather", "", 3.0 * 100.0),
        ("send-recv", "", 400.0),
        ("all-gather", ", compression = 4", 3.0 * 25.0),
    ] {
        let job = format!(r#"job = [{{ name = "j", kind = "{kind}", size = "1600KiB"{keys} }}]"#);
        assert_within(iteration(&job), 0.01, ms);
    }
}

#[test]
fn a_flow_starts_when_enough_of_what_it_waits_for_has_happened() {
    let flows = |wait: &str| {
        iteration(&format!(
            r#"barrier = [{{ name = "both", after = ["short", "long"] }}]
            flow = [
              {{ name = "short", from = "h1", to = "h2", size = "40KiB" }},
              {{ name = "long", from = "h2", to = "h3", size = "80KiB" }},
              {{ from = "h4", to = "h1", size = "160KiB", {wait} }},
            ]"#
        ))
    };
    let waits = [
        (r#"after = ["short.sent"]"#, 9.0),
        (r#"after = ["short.received"]"#, 10.0),
        (r#"after = ["short", "long"], wait_for = 1"#, 10.0),
        (r#"after = ["both"]"#, 20.0),
        (r#"after = ["both"], start = "30ms""#, 30.0),
    ];
    for (wait, start) in waits {
        assert_within(flows(wait), 0.005, start + 40.0);
    }
}

#[test]
fn an_idle_stretch_changes_no_figure_and_still_has_its_rows_in_the_csv() {
    let directory = tempfile::tempdir().unwrap();
    let scenario = format!(
        r#"{FOUR_HOSTS}flow = [
          {{ from = "h1", to = "h2", size = "40KiB" }},
          {{ from = "h1", to = "h2", size = "40KiB", start = "9s" }},
        ]"#
    );
    let [run] = sim_text(&scenario, &["--csv", directory.path().to_str().unwrap()]);
    assert_within(figure(&run, "fct_ms"), 0.01, 10.0);
    let csv = std::fs::read_to_string(directory.path().join("default.csv")).unwrap();
    let goodput = csv.lines().skip(1).map(|row| row.split(',').nth(1).unwrap() != "0.0");
    let busy = Vec::from_iter(goodput.enumerate().filter(|it| it.1).map(|it| it.0));
    assert_eq!(busy, Vec::from_iter((1..11).chain(9001..9011)));
}
