//! Tests what nodes do with routed traffic, apart from the times that `targets.rs` has.

use crate::*;

const HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/awkward/hosts.toml");

#[test]
fn a_queue_that_has_no_room_for_one_round_trip_loses_packets_and_all_are_counted() {
    let [echo] =
        sim(&[HOSTS, "--variant=stock-echo", "--set=buffer=64KB", "--set=echo_delay=100us"]);
    assert!(figure(&echo["lost_by_reason"], "switch_buffer_full") > 0.0, "{echo}");
    assert!(!echo["warnings"].mentions("invariant"), "{}", echo["warnings"]);
}

#[test]
fn an_upper_limit_holds_a_flow_to_one_window_a_round_trip() {
    let [echo] = sim(&[
        "collision",
        "--variant=stock-echo",
        "--set=echo_delay=2ms",
        "--set=window=16KB",
        "--set=ack_timeout=1s",
        "--set=serve_all=true",
    ]);
    assert_zero(&echo, &HARM);
    // 16 KB in 2 ms is 64 Mbit/s.
    assert!((35.0..64.0).contains(&figure(&echo, "goodput_mbps")), "{echo}");
}

#[test]
fn a_node_names_a_limit_on_ping_from_the_start_or_midway() {
    for from in ["--set=ping_limit_from=0ms", "--set=ping_limit_from=10ms"] {
        for run in sim::<2>(&[HOSTS, "--variant=stock-echo", "--sweep=ping_limit=0,1000", from]) {
            assert!(run["warnings"].mentions("ping"), "{from}: {}", run["warnings"]);
        }
    }
}

#[test]
fn a_run_in_which_no_flow_passes_a_node_says_so() {
    let [echo] = sim(&["collision", "--variant=stock-echo", "--set=link.5.delay=1ms"]);
    assert!(echo["warnings"].mentions("no flow passes a node"), "{echo}");
}

#[test]
fn a_window_below_the_ecn_threshold_draws_no_marks_and_so_beats_an_unlimited_buffer() {
    let scenario = r#"version = 2
        class = [{ dscp = 26, deflect = true }, { dscp = 40, alpha = 8 }]
        nodes_per_switch = 1
        flow = [
          { from = "h1", to = "h3", size = "100MB", rate = "48Gbit" },
          { from = "h4", to = "h3", size = "128MiB", start = "5ms", dscp = 40, local = true },
        ]
        variant = [
          { name = "drop", use_nodes = false },
          { name = "ideal", use_nodes = false, unlimited_buffer = true },
          { name = "echo", feedback = "echo", node_place = "borders" },
        ]
        [topology]
        kind = "two-datacenters"
        leaves = 1
        spines = 1
        hosts_per_leaf = 2
        rate = "400Gbit"
        delay = "1us"
        long_haul_delay = "4ms"
        [settings]
        buffer = "8MB"
        node_pool = "256MiB"
        ecn = true
        ecn_thresholds = "400KB..1600KB"
        dcqcn_period = "55us""#;
    let [drop, ideal, echo] = sim_text(scenario, &[]);
    assert_zero(&echo, &HARM);
    let times = [echo, ideal, drop].map(|run| figure(&run, "fct_ms"));
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
fn four_senders_reach_one_receiver_through_a_node_each() {
    let [echo] = sim(&["fan-in", "--variant=stock-echo"]);
    // One burst at each of four nodes at the receiver's border. The ACKs at the other never wait.
    assert_eq!(echo["episodes"].list().len(), 4);
}
