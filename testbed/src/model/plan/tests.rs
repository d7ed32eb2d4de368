//! Tests which packets a plan steers, and through which nodes.

use super::Plan;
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

/// For each node, the receivers that are routed to it.
fn served(variant: &Variant) -> Vec<Vec<usize>> {
    let plan = Plan::new(variant);
    let of_node = |node| {
        let routes = &plan.policies[&plan.own_port(node).peer].routes;
        let own = routes.iter().filter(|it| it.node == node).map(|it| it.to);
        Vec::from_iter(std::collections::BTreeSet::from_iter(own))
    };
    plan.all(Kind::Node).map(of_node).collect()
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
    assert_eq!(Vec::from_iter(served(&echo_of("training", &[])).iter().map(Vec::len)), [2; 32]);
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
    assert_eq!(served(&variant)[2..], [vec![6], vec![4, 5, 7]]);
}

#[test]
fn a_receiver_is_split_only_if_one_node_cannot_carry_it() {
    let edits = ["nodes_per_switch=2", "link.1.rate=300Mbit", "link.6.rate=600Mbit"];
    let nodes =
        |edits| served(&echo_of("collision", edits)).iter().filter(|it| it.contains(&3)).count();
    assert_eq!([nodes(&edits), nodes(&edits[..2])], [1, 2]);
}

#[test]
fn a_node_has_the_daemons_defaults_and_each_gets_the_whole_limit_on_the_window() {
    let configs = |edits| {
        let variant = echo_of("fan-in", edits);
        let plan = Plan::new(&variant);
        Vec::from_iter(plan.all(Kind::Node).map(|it| (plan.engine_config(it), plan.pool(it))))
    };
    for (config, pool) in configs(&[]) {
        assert_eq!((config.feedback, config.window), (reinjector::Feedback::Auto, None));
        assert_eq!(pool.0 >> 20, 2385);
    }
    assert!(configs(&["window=6MB"]).iter().all(|it| it.0.window.unwrap().0 == 6_000_000));
}

#[test]
fn a_node_serves_the_receivers_that_fit_nine_tenths_of_its_link_and_of_its_core() {
    let direct = |name, edits| Plan::new(&echo_of(name, edits)).receivers_left_out();
    // Each border has 32 receivers of 48 Gbit/s.
    assert_eq!(direct("training", &["nodes_per_switch=1"]), 2 * 27);
    assert_eq!(direct("training", &["nodes_per_switch=1", "node_cost=0ns"]), 2 * 25);
    assert_eq!(direct("training", &["nodes_per_switch=1", "serve_all=true"]), 0);
    // The receiver gets 200 Mbit/s.
    assert_eq!(direct("collision", &["link.6.rate=220Mbit"]), 1);
    assert_eq!(direct("collision", &["link.6.rate=225Mbit"]), 0);
}
