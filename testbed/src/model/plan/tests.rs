//! Tests which packets a plan steers, and through which nodes.

use super::Plan;
use super::admission::DirectReason;
use crate::model::scenario::{Kind, Overrides, Scenario, Variant};
use spillway::document::Document;
use std::path::Path;

fn variant(scenario: Scenario, name: &str, edits: &[&str]) -> Variant {
    let edits = Vec::from_iter(edits.iter().map(|it| it.parse().unwrap()));
    let scenario = scenario.edited(&edits).unwrap();
    scenario.variants(&Overrides::default(), &[name.into()]).unwrap().remove(0)
}

fn echo_of(built_in: &str, edits: &[&str]) -> Variant {
    variant(Scenario::load(Path::new(built_in)).unwrap(), "stock-echo", edits)
}

/// For each switch that steers: its name, whose packets it steers, and to whom.
fn steered(variant: &Variant) -> Vec<String> {
    let plan = Plan::new(variant);
    let names = |mut devices: Vec<usize>| {
        devices.sort();
        Vec::from_iter(devices.iter().map(|&it| &plan.topology.devices[it].name[..])).join(" ")
    };
    let describe = |(&switch, policy): (_, &super::steering::Policy)| {
        let to = policy.routes.iter().map(|route| route.to).collect();
        format!("{}: {} to {}", names(vec![switch]), names(policy.senders.clone()), names(to))
    };
    plan.policies.iter().map(describe).collect()
}

/// Each node's `--window` flags for single receivers.
fn shared_windows(variant: &Variant) -> Vec<String> {
    let plan = Plan::new(variant);
    let flags = plan.all(Kind::Node).flat_map(|node| plan.node_flags(node));
    flags.filter_map(|it| Some(it.strip_prefix("--window=")?.split_once('=')?.1.into())).collect()
}

#[test]
fn a_switch_steers_what_comes_from_other_sites_to_its_own() {
    assert_eq!(steered(&echo_of("collision", &[])), ["near: remote1 remote2 to local receiver"]);
    assert_eq!(
        steered(&echo_of("collision", &["node_place=borders"])),
        ["far: local receiver to remote1 remote2", "near: remote1 remote2 to local receiver"]
    );
}

#[test]
fn with_no_long_haul_link_a_switch_steers_everything_even_to_a_distant_node() {
    let all = "remote1 remote2 local receiver";
    for edits in [&["long_haul_threshold=11ms"][..], &["link.3.delay=99us", "link.6.delay=500us"]] {
        assert_eq!(steered(&echo_of("collision", edits)), [format!("near: {all} to {all}")]);
    }
}

#[test]
fn a_variant_moves_and_counts_its_own_nodes_and_the_command_line_overrides_the_count() {
    let switches_of_nodes = |variant: &Variant| {
        let plan = Plan::new(variant);
        let name = |node| plan.topology.devices[plan.own_port(node).peer].name.clone();
        Vec::from_iter(plan.all(Kind::Node).map(name))
    };
    let expected = |count| [vec!["spine1"; count], vec!["spine2"; count]].concat();
    assert_eq!(switches_of_nodes(&echo_of("training", &[])), expected(16));
    assert_eq!(switches_of_nodes(&echo_of("training", &["nodes_per_switch=3"])), expected(3));
}

#[test]
fn equal_loads_are_spread_evenly_over_the_nodes() {
    let variant = echo_of("training", &[]);
    let plan = Plan::new(&variant);
    let served = |node| plan.policies[&plan.own_port(node).peer].shares(node).len();
    assert_eq!(Vec::from_iter(plan.all(Kind::Node).map(served)), [2; 32]);
}

#[test]
fn a_heavy_receiver_gets_a_node_to_itself() {
    let text = r#"version = 2
        nodes_per_switch = 2
        class = [{ dscp = 26, deflect = true }]
        flow = [
          { from = "h1", to = "h5", size = "1MB", rate = "1Gbit" },
          { from = "h2", to = "h6", size = "1MB", rate = "1Gbit" },
          { from = "h3", to = "h7", size = "1MB", rate = "4Gbit" },
          { from = "h4", to = "h8", size = "1MB", rate = "1Gbit" },
        ]
        settings = { feedback = "echo", node_place = "borders" }
        [topology]
        kind = "two-datacenters"
        leaves = 1
        spines = 1
        hosts_per_leaf = 4
        rate = "10Gbit"
        long_haul_delay = "1ms""#;
    let variant = variant(Scenario::read(Document::new("s", text)).unwrap(), "default", &[]);
    let plan = Plan::new(&variant);
    let served = |node| plan.policies[&plan.own_port(node).peer].shares(node).into_keys().collect();
    let served: Vec<Vec<_>> = plan.all(Kind::Node).skip(2).map(served).collect();
    assert_eq!(served, [vec![6], vec![4, 5, 7]]);
}

#[test]
fn a_receiver_is_split_only_if_one_node_cannot_carry_it_and_its_window_is_then_split_by_load() {
    let edits = ["nodes_per_switch=2", "link.1.rate=300Mbit", "link.6.rate=600Mbit"];
    assert_eq!(shared_windows(&echo_of("collision", &edits)), [""; 0]);
    assert_eq!(shared_windows(&echo_of("collision", &edits[..2])), ["48000", "16000"]);
}

#[test]
fn switches_on_equal_paths_divide_a_window_unless_one_flow_keeps_to_one_path() {
    let edits = ["topology.spines=2", "nodes_per_switch=16", "window=800KB", "balance=spray"];
    assert_eq!(shared_windows(&echo_of("training", &edits)), ["400000"; 2 * 64]);
    assert_eq!(shared_windows(&echo_of("training", &edits[..3])), [""; 0]);
}

/// Counts the receivers that go direct: for lack of capacity, and because the window is too small.
fn direct(variant: &Variant) -> [usize; 2] {
    let plan = Plan::new(variant);
    let reasons = || plan.policies.values().flat_map(|policy| policy.direct.values());
    [DirectReason::Capacity, DirectReason::Window]
        .map(|kind| reasons().filter(|it| **it == kind).count())
}

#[test]
fn a_node_serves_the_receivers_that_fit_nine_tenths_of_its_link_and_of_its_core() {
    // Each border has 32 receivers of 48 Gbit/s.
    assert_eq!(direct(&echo_of("training", &["nodes_per_switch=1"])), [2 * 27, 0]);
    assert_eq!(direct(&echo_of("training", &["nodes_per_switch=1", "node_cost=0ns"])), [2 * 25, 0]);
    assert_eq!(direct(&echo_of("training", &["nodes_per_switch=1", "serve_all=true"])), [0, 0]);
    // The receiver gets 200 Mbit/s.
    assert_eq!(direct(&echo_of("collision", &["link.6.rate=220Mbit"])), [1, 0]);
    assert_eq!(direct(&echo_of("collision", &["link.6.rate=225Mbit"])), [0, 0]);
}

#[test]
fn a_receiver_goes_direct_if_the_window_cannot_carry_its_rate_over_the_round_trip() {
    for far in ["echo_delay=3ms", "link.6.delay=1500us"] {
        assert_eq!(direct(&echo_of("collision", &[far])), [0, 1]);
        assert_eq!(direct(&echo_of("collision", &[far, "window=128KB"])), [0, 0]);
    }
}
