//! Tests that nodes in echo mode match an unlimited buffer, and shows where they do not.

use crate::*;

/// Runs `drop`, `ideal` and `stock-echo` of a built-in scenario.
fn compare(scenario: &str, flags: &[&str]) -> [Json; 3] {
    sim(&[&[scenario, "--variant=drop,ideal,stock-echo"], flags].concat())
}

/// Checks that dropping does harm, and that with nodes the time `key` is at most `limit` times the
/// ideal.
#[track_caller]
fn assert_matches_ideal([drop, ideal, echo]: &[Json; 3], key: &str, limit: f64) {
    let most = limit * figure(ideal, key);
    assert!(figure(drop, "retransmitted") > 0.0 && figure(drop, key) > most, "{drop}");
    assert_zero(echo, &HARM);
    assert!(figure(echo, key) <= most, "{} ms, against {} ms", echo[key], ideal[key]);
    assert!(!echo["warnings"].mentions("invariant"), "{}", echo["warnings"]);
}

#[test]
fn the_collision_loses_nothing_with_half_the_buffer_or_over_ipv6() {
    for edit in ["--set=buffer=600KB", "--set=buffer=300KB", "--set=ipv6=true"] {
        assert_matches_ideal(&compare("collision", &[edit]), "fct_ms", 1.02);
    }
}

#[test]
fn a_window_that_the_queue_has_no_room_for_loses_packets_and_all_are_counted() {
    let [echo] = sim(&["collision", "--variant=stock-echo", "--set=window=400KB"]);
    assert!(figure(&echo["lost_by_reason"], "switch_buffer_full") > 0.0, "{echo}");
    assert!(!echo["warnings"].mentions("invariant"), "{}", echo["warnings"]);
}

#[test]
fn hosts_that_answer_slowly_hold_a_flow_to_one_window_a_round_trip() {
    let [echo] = sim(&[
        "collision",
        "--variant=stock-echo",
        "--set=echo_delay=10ms",
        // At this rate the last packets wait for a third of a second.
        "--set=max_hold=500ms",
        "--set=ack_timeout=1s",
        "--set=serve_all=true",
    ]);
    assert_zero(&echo, &HARM);
    // 64 KB in 10 ms is 51.2 Mbit/s.
    assert!((35.0..51.2).contains(&figure(&echo, "goodput_mbps")), "{echo}");
}

#[test]
fn a_run_in_which_no_flow_passes_a_node_says_so() {
    let [echo] = sim(&["collision", "--variant=stock-echo", "--set=link.5.delay=1ms"]);
    assert!(echo["warnings"].mentions("no flow passes a node"), "{echo}");
}

/// `training` with one leaf a side, and so half as many nodes.
const HALF: [&str; 2] = ["--set=topology.leaves=1", "--set=nodes_per_switch=8"];

#[test]
fn nodes_at_the_border_carry_training_even_with_a_small_buffer() {
    for buffer in ["--set=shared_buffer=64MB", "--set=shared_buffer=16MB"] {
        let runs = compare("training", &[HALF[0], HALF[1], buffer]);
        assert_matches_ideal(&runs, "iteration_ms", 1.02);
    }
}

#[test]
fn under_dcqcn_nodes_at_the_border_nearly_match_an_unlimited_buffer() {
    let dcqcn = ["--ecn", "--set=dcqcn_period=55us", "--set=ecn_thresholds=400KB..1600KB"];
    assert_matches_ideal(&compare("training", &[&HALF[..], &dcqcn].concat()), "iteration_ms", 1.03);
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
          { name = "echo", feedback = "echo", node_place = "borders", window = "380KB" },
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
    assert_matches_ideal(&sim_text(scenario, &[]), "fct_ms", 1.0);
}

#[test]
fn four_senders_reach_one_receiver_through_several_nodes_that_share_its_window() {
    for spines in ["--set=topology.spines=1", "--set=topology.spines=2"] {
        let runs = compare("fan-in", &[spines]);
        assert_matches_ideal(&runs, "fct_ms", 1.05);
        // An episode for each of four nodes at the receiver's border, and for the ACKs at the other.
        assert_eq!(runs[2]["episodes"].list().len(), 4 + 4);
    }
}
