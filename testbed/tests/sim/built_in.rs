//! That each built-in scenario shows what the manual says of it.

use crate::*;

#[test]
fn collision() {
    let [drop, spill, ideal, steered, echo] = sim(&["collision"]);
    assert!(figure(&drop, "fct_ms") > 1.15 * figure(&ideal, "fct_ms"));
    for run in [spill, steered, echo] {
        assert_zero(&run, &HARM);
        assert_within(figure(&run, "fct_ms"), 0.05, figure(&ideal, "fct_ms"));
    }
}

#[test]
fn incast() {
    let [drop, per_flow, pooled] = sim(&["incast"]);
    for run in [per_flow, pooled] {
        assert_zero(&run, &HARM);
        assert!(figure(&drop, "fct_ms") > 2.0 * figure(&run, "fct_ms"));
    }
}

#[test]
fn balance() {
    let [ecmp, _, spray, adaptive, planned] = sim(&["balance", "--repeat=3"]);
    assert!(figure(&ecmp, "efficiency") < 0.6);
    assert_zero(&ecmp, &HARM);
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
    assert!(figure(&routing, "switchover_ms") >= 200.0);
    for key in ["outage_ms", "lost"] {
        assert!([&fast, &silent, &routing].map(|run| figure(run, key)).is_sorted_by(|a, b| a < b));
    }
}

#[test]
fn alternatives() {
    let [_, pfc, cnp, neighbour, spill, _] = sim(&["alternatives"]);
    let slowdown = |run| figure(run, "bystander_fct_ms") / figure(run, "bystander_alone_ms");
    assert!(slowdown(&spill) <= 1.05 && slowdown(&pfc) > 1.5);
    assert_zero(&spill, &HARM);
    assert_zero(&pfc, &HARM);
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
fn incast_of_4096() {
    let [pooled] = sim(&["incast-4096", "--variant=pooled"]);
    assert_zero(&pooled, &HARM);
    assert!(figure(&pooled, "deflected") > 0.0 && figure(&pooled, "goodput_mbps") >= 0.95 * 400e3);
}
