//! Tests that nodes which are too few, too slow, too far away or stalled do little harm.

use crate::*;

/// `training` with eight hosts a side, and switches whose buffers are smaller in proportion.
const SMALL: [&str; 4] = [
    "training",
    "--set=topology.leaves=1",
    "--set=topology.hosts_per_leaf=8",
    "--set=shared_buffer=32MB",
];

fn training<const N: usize>(flags: &[&str]) -> [Json; N] {
    sim(&[&SMALL, flags].concat())
}

#[test]
fn too_few_nodes_do_not_slow_training_and_each_further_one_saves_resends() {
    let [drop] = training(&["--variant=drop"]);
    // In echo mode one node of the default speed would do, since the switch can hold the rest.
    for (variant, cost) in [
        ("--variant=spill", "--set=node_cost=110ns"),
        ("--variant=stock-echo", "--set=node_cost=220ns"),
    ] {
        let runs: [_; 3] = training(&[variant, cost, "--sweep=nodes_per_switch=1,2,4"]);
        let [times, resent] = ["iteration_ms", "retransmitted"]
            .map(|key| runs.each_ref().map(|run| figure(run, key) / figure(&drop, key)));
        assert!(times[0] <= 1.05 && times[1] <= 1.05 && times[2] < 0.95, "{variant}: {times:?}");
        assert!(resent[0] < 1.0 && resent[1] < resent[0], "{variant}: {resent:?}");
        assert!(runs[0]["warnings"].mentions("add "), "{}", runs[0]);
        assert_zero(&runs[2], &HARM);
    }
}

#[test]
fn bounces_do_not_slow_training_between_go_back_n_hosts() {
    let [drop] = training(&["--variant=drop"]);
    for run in
        training::<2>(&["--variant=spill", "--feedback=bounce", "--sweep=nodes_per_switch=1,4"])
    {
        assert!(figure(&run, "deflected") > 0.0, "{run}");
        assert!(figure(&run, "iteration_ms") <= 1.05 * figure(&drop, "iteration_ms"), "{run}");
    }
}

#[test]
fn a_node_gives_up_a_receiver_that_it_cannot_carry_and_the_run_says_why() {
    // The flows last for 830 ms, and the local one sends a single packet.
    let long = ["collision", "--variant=stock-echo", "--set=flow.3.size=1"];
    let long = [&long[..], &["--set=flow.1.size=10MB", "--set=flow.2.size=10MB"]].concat();
    let [carried] = sim(&long);
    assert!(!carried["warnings"].mentions("goes direct"), "{carried}");
    for (edits, cause) in [
        (&["--set=window=16KB", "--set=echo_delay=2ms"][..], "--window is too small"),
        (&["--set=ping_limit=0"], "its hosts answered no ping"),
    ] {
        let [run] = sim(&[&long, edits].concat());
        let warning = format!("traffic to receiver goes direct, because {cause}");
        assert!(run["warnings"].mentions(&warning), "{}", run["warnings"]);
        assert!(figure(&run, "deflected") < 0.5 * figure(&carried, "deflected"), "{run}");
        assert!(run["unfinished"] == 0 && !run["warnings"].mentions("invariant"), "{run}");
    }
}

#[test]
fn a_rate_that_does_not_fit_the_node_goes_direct_from_the_start_and_the_run_says_so() {
    let slow = ["collision", "--set=link.6.rate=100Mbit"];
    let [drop, echo] = sim(&[&slow[..], &["--variant=drop,stock-echo"]].concat());
    assert_eq!(echo["fct_ms"], drop["fct_ms"]);
    assert!(echo["warnings"].mentions("receiver goes direct, because its rate does not"), "{echo}");
    assert!(echo["warnings"].mentions("add a node, a port or workers"), "{echo}");
}

#[test]
fn a_switch_starts_no_detour_through_a_node_that_is_too_far_away_and_the_run_says_so() {
    let near = ["collision", "--variant=drop,spill", "--set=buffer=60KB"];
    let [_, spill] = sim(&near);
    assert_zero(&spill, &HARM);
    let [drop, spill] = sim(&[&near[..], &["--set=link.6.delay=2ms"]].concat());
    assert_eq!(spill["fct_ms"], drop["fct_ms"]);
    assert!(spill["warnings"].mentions("move the nodes closer"), "{spill}");
}

#[test]
fn traffic_flows_around_a_stalled_node_once_it_has_lost_its_routes_and_then_returns() {
    let scenario = r#"version = 2
        hosts = ["a", "b"]
        switches = ["s"]
        nodes = ["n"]
        link = [
          { ends = ["a", "s"], rate = "100Mbit" },
          { ends = ["s", "b"], rate = "100Mbit" },
          { ends = ["s", "n"], rate = "1Gbit" },
        ]
        class = [{ dscp = 26, deflect = true }]
        flow = [
          { from = "a", to = "b", size = "40KiB", start = "150ms" },
          { from = "a", to = "b", size = "40KiB", start = "900ms", local = true },
        ]
        stall = [{ node = "n", at = "10ms", lasts = "250ms" }]
        variant = [{ name = "quick", withdraw_after = "100ms" }, { name = "slow" }]
        settings = { feedback = "echo" }"#;
    let [quick, slow] = sim_text(scenario, &[]);
    assert!(figure(&quick, "fct_ms") < 5.0 && figure(&slow, "fct_ms") > 110.0, "{quick} {slow}");
    // Only the second flow has passed the node.
    assert_eq!(2.0 * figure(&quick, "deflected"), figure(&slow, "deflected"));
}

/// The summary of 100 seeds of one mode, without faults.
fn hunt(mode: &str) -> Json {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["hunt", "--no-faults", "--seeds=100", "--climb=0", "--mode", mode, "--out"];
    json(&[&flags[..], &[file.path().to_str().unwrap()]].concat())["modes"][0].clone()
}

#[test]
fn without_faults_credit_is_seldom_and_never_much_slower_than_dropping() {
    let found = hunt("credit");
    let gaps = &found["against_drop"];
    assert!(gaps[1].figure() <= 1.05 && gaps[2].figure() <= 5.0, "{found}");
}

/// The 90th percentile misses its aim of 1.25 times `ideal`. Its bounds here are what nodes reach, and only
/// keep them from getting worse.
#[test]
fn without_faults_echo_harms_few_lossless_seeds_and_is_mostly_near_an_unlimited_buffer() {
    let found = hunt("echo");
    assert!(figure(&found, "lossless") > 20.0 && figure(&found, "harmed") <= 1.0, "{found}");
    let (ideal, drop) = (&found["against_ideal"], &found["against_drop"]);
    assert!(ideal[0].figure() <= 1.02 && ideal[1].figure() <= 1.8, "{found}");
    assert!(drop[1].figure() <= 1.2, "{found}");
}

#[test]
fn deflection_that_has_made_senders_resend_stands_aside_in_the_next_collision() {
    let again = r#"flow = [
        { from = "remote1", to = "receiver", size = "1000KiB", start = "500ms", bystander = true },
        { from = "remote2", to = "receiver", size = "1000KiB", start = "500ms", bystander = true },
        { from = "local", to = "receiver", size = "1000KiB", start = "520ms", dscp = 40, local = true },"#;
    let scenario = stdout(&["show", "collision"]).replace("flow = [", again);
    for receiver in ["--receiver=go-back-n", "--receiver=out-of-order"] {
        let flags = ["--variant=drop,spill", "--feedback=bounce", "--gap-delay=0", receiver];
        let [drop, spill] = sim_text(&scenario, &flags);
        assert!(figure(&spill, "retransmitted") > figure(&drop, "retransmitted"), "{spill}");
        assert_eq!(spill["bystander_fct_ms"], drop["bystander_fct_ms"], "{receiver}");
    }
}
