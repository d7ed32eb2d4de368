//! Tests that each built-in scenario shows what the manual says about it.

use crate::*;

#[test]
fn collision() {
    let [drop, spill, ideal, echo] = sim(&["collision"]);
    assert!(figure(&drop, "fct_ms") > 1.15 * figure(&ideal, "fct_ms"));
    for run in [spill, echo] {
        assert_zero(&run, &HARM);
        assert_within(figure(&run, "fct_ms"), 0.05, figure(&ideal, "fct_ms"));
    }
}

#[test]
fn the_collision_drops_or_holds_a_fifth_of_the_long_haul_packets() {
    let [drop, spill, echo] = sim(&["collision", "--variant=drop,spill,stock-echo"]);
    assert!((100.0..figure(&drop, "retransmitted")).contains(&figure(&drop, "lost")), "{drop}");
    assert!(figure(&spill, "deflected") >= 100.0, "{spill}");
    assert_zero(&spill, &["timeouts", "bounced"]);
    // The lab's count of held packets, which includes ACKs, is independent of the node's own record
    // of the episode.
    let recorded = echo["episodes"].list().iter().map(|it| it["peak_bytes"].count() / 4140);
    assert!(figure(&echo, "peak_held") >= 100.0, "{echo}");
    assert_within(recorded.max().unwrap() as f64, 0.1, figure(&echo, "peak_held"));
}

#[test]
fn under_bounce_only_an_out_of_order_receiver_loses_nothing_in_the_collision() {
    let [out_of_order, go_back_n] = ["--receiver=out-of-order", "--receiver=go-back-n"]
        .map(|receiver| {
            sim::<1>(&[
                "collision",
                "--variant=spill",
                "--feedback=bounce",
                "--gap-delay=220ms",
                receiver,
            ])
        })
        .map(|[run]| run);
    assert_zero(&out_of_order, &["lost", "retransmitted", "timeouts", "unfinished"]);
    assert!(out_of_order["bounced"] != 0 && out_of_order["out_of_order"] != 0, "{out_of_order}");
    assert_zero(&go_back_n, &["unfinished"]);
    assert!(go_back_n["lost"] != 0 && go_back_n["warnings"].mentions("go-back-N"), "{go_back_n}");
}

#[test]
fn incast() {
    let [drop, per_flow, pooled] = sim(&["incast"]);
    assert!(drop["lost_by_reason"]["switch_buffer_full"].count() > 100, "{drop}");
    for run in [per_flow, pooled] {
        assert_zero(&run, &HARM);
        assert_zero(&run, &["timeouts", "bounced"]);
        assert!(figure(&drop, "fct_ms") > 2.0 * figure(&run, "fct_ms"));
    }
}

#[test]
fn balance() {
    let [ecmp, _, spray, adaptive, planned] = sim(&["balance", "--repeat=3"]);
    assert!(figure(&ecmp, "efficiency") < 0.6);
    assert_zero(&ecmp, &HARM);
    // Flows that share a link fill its queue, and so are paused.
    assert!(figure(&planned, "paused_ms") < figure(&ecmp, "paused_ms"), "{planned}");
    for run in [&spray, &adaptive, &planned] {
        assert!((0.95..=1.0).contains(&figure(run, "efficiency")), "{run}");
        assert_zero(run, &["lost", "retransmitted"]);
    }
}

#[test]
fn failover() {
    let [fast, silent, routing] = sim(&["failover"]);
    assert!(figure(&fast, "switchover_ms") < 1.0 && figure(&fast, "detection_ms") < 1.0);
    assert!((25.0..36.0).contains(&figure(&silent, "detection_ms")));
    assert!(figure(&routing, "switchover_ms") >= 200.0 && figure(&silent, "switchover_ms") < 1.0);
    for key in ["outage_ms", "lost"] {
        assert!([&fast, &silent, &routing].map(|run| figure(run, key)).is_sorted_by(|a, b| a < b));
    }
}

#[test]
fn alternatives() {
    let [_, pfc, cnp, neighbour, spill, _, weighted, trim] = sim(&["alternatives"]);
    assert!(figure(&weighted, "local_fct_ms") > 1.5 * figure(&spill, "local_fct_ms"));
    assert!(figure(&trim, "trimmed") > 0.0 && figure(&trim, "fct_ms") > figure(&spill, "fct_ms"));
    let slowdown = |run| figure(run, "bystander_fct_ms") / figure(run, "bystander_alone_ms");
    assert!(slowdown(&spill) <= 1.05 && slowdown(&pfc) > 1.5);
    assert_zero(&spill, &HARM);
    assert_zero(&pfc, &HARM);
    assert!(figure(&pfc, "paused_ms") > 0.0);
    assert!(figure(&cnp, "switch_cnps") > 0.0 && figure(&neighbour, "diverted") > 0.0);
}

#[test]
fn tenants() {
    let [fixed, tuned, fixed_spill, tuned_spill] = sim(&["tenants"]);
    assert_zero(&tuned_spill, &HARM);
    for (fixed, tuned) in [(fixed, tuned), (fixed_spill, tuned_spill)] {
        let ratio = |key| figure(&tuned, key) / figure(&fixed, key);
        assert!(ratio("p99_latency_ms") <= 0.8 && ratio("goodput_mbps") >= 0.98, "{fixed} {tuned}");
    }
}

#[test]
fn training_on_one_leaf_a_side() {
    let [drop, spill, ideal] =
        sim(&["training", "--variant=drop,spill,ideal", "--set=topology.leaves=1"]);
    assert!(figure(&drop, "retransmitted") > 0.0 && figure(&spill, "peak_held_bytes") > 0.0);
    assert_zero(&spill, &HARM);
    assert!(figure(&spill, "iteration_ms") < 0.95 * figure(&drop, "iteration_ms"));
    assert_within(figure(&spill, "iteration_ms"), 0.02, figure(&ideal, "iteration_ms"));
}

#[test]
fn paper_on_one_server_a_side() {
    let small = ["--set=topology.hosts_per_leaf=1", "--set=shared_buffer=24MB"];
    let [drop, echo, ideal] =
        sim(&[&["paper", "--variant=drop,stock-echo,ideal"], &small[..]].concat());
    // These are medians of the scenario's own seeds, which vary start times and rates.
    assert!(figure(&drop, "timeouts") > 0.0, "{drop}");
    for run in [echo, ideal] {
        assert!(figure(&run, "gain_percent") > 14.0, "{run}");
    }
}

#[test]
fn incast_of_4096() {
    let [pooled] = sim(&["incast-4096", "--variant=pooled"]);
    assert_zero(&pooled, &HARM);
    assert!(figure(&pooled, "deflected") > 0.0 && figure(&pooled, "goodput_mbps") >= 0.95 * 400e3);
}
