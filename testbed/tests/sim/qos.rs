//! Tests weights, trimming, lossless sites and nodes with several ports and cores.

use crate::*;

#[test]
fn a_weight_gives_the_long_haul_class_its_share_of_the_port() {
    for (weight, share) in [(20, 0.8), (50, 0.5)] {
        let weight = format!("--set=long_haul_weight={weight}");
        let [run] = sim(&["collision", "--variant=ideal", &weight, "--set=flow.3.size=500KiB"]);
        // Alone, the burst's 125 packets would take 20.8 ms.
        assert_within(figure(&run, "local_fct_ms"), 0.05, 20.8 / share);
    }
}

#[test]
fn a_host_shares_its_own_link_by_the_same_weights() {
    let scenario = r#"version = 2
        topology = { kind = "leaf-spine", leaves = 1, spines = 1, hosts_per_leaf = 3, rate = "33.232Mbit" }
        class = [{ dscp = 26, weight = 3 }, { dscp = 40, weight = 1 }]
        flow = [
          { from = "h1", to = "h2", size = "1200KiB" },
          { from = "h1", to = "h3", size = "4000KiB", dscp = 40, local = true },
        ]"#;
    let [run] = sim_text(scenario, &[]);
    assert_within(figure(&run, "fct_ms"), 0.02, 400.0);
}

#[test]
fn trimming_saves_the_timeout_after_a_lost_tail_in_either_family_and_with_either_receiver() {
    let tail = [
        "alternatives",
        "--variant=drop,trim",
        "--set=flow.1.size=300KiB",
        "--set=flow.2.size=300KiB",
    ];
    for flag in ["--set=ipv6=false", "--set=ipv6=true", "--receiver=out-of-order"] {
        let [drop, trim] = sim(&[&tail[..], &[flag]].concat());
        assert!(
            figure(&drop, "timeouts") > 0.0 && figure(&trim, "fct_ms") < 130.0,
            "{drop} {trim}"
        );
        assert_zero(&trim, &["timeouts", "unfinished"]);
        assert!(
            trim["trimmed"] == trim["lost"] && !trim["warnings"].mentions("invariant"),
            "{trim}"
        );
    }
}

#[test]
fn a_lossless_site_behind_a_lossy_long_haul_drops_at_its_border_and_says_where() {
    let [lossless, lossy] =
        sim(&["alternatives", "--variant=pfc", "--sweep=long_haul_pfc=true,false"]);
    assert!(lossless["lost_by_port"].list().is_empty(), "{lossless}");
    let [port] = lossy["lost_by_port"].list() else { panic!("{lossy}") };
    assert!(
        port["switch"] == "border" && port["port"] == "to-near" && port["lost"] == lossy["lost"]
    );
}

#[test]
fn nodes_that_receive_nothing_are_named_beside_the_switch_that_drops() {
    let [run] = sim(&["alternatives", "--variant=spill", "--set=node_place=border"]);
    assert!(run["warnings"].mentions("border-node1 received nothing, while near dropped"), "{run}");
}

#[test]
fn a_servers_further_ports_and_cores_carry_what_one_cannot() {
    let slow =
        ["training", "--variant=stock-echo", "--set=nodes_per_switch=1", "--set=node_cost=400ns"];
    let small =
        ["--set=topology.leaves=1", "--set=topology.hosts_per_leaf=8", "--set=shared_buffer=32MB"];
    let run = |shape: &[&str]| sim::<1>(&[&slow[..], &small, shape].concat())[0].clone();
    let (one, ports) = (run(&[]), run(&["--set=node_ports=8", "--set=node_pool=1GiB"]));
    let cores = run(&["--set=node_cores=4", "--set=handover_cost=0ns"]);
    assert_zero(&ports, &HARM);
    assert_eq!([&one, &ports].map(|it| it["servers"].count()), [2, 2]);
    assert!(figure(&cores, "deflected") > 2.0 * figure(&one, "deflected"), "{cores}");
    assert!(!cores["warnings"].mentions("invariant"), "{}", cores["warnings"]);
}

#[test]
fn several_workers_hand_packets_over_and_account_for_all_in_every_mode() {
    for mode in ["echo", "credit", "bounce"] {
        let [run] = sim(&[
            "incast",
            "--variant=pooled",
            "--feedback",
            mode,
            "--set=node_cores=4",
            "--set=serve_all=true",
        ]);
        assert!(run["deflected"] != 0 && !run["warnings"].mentions("invariant"), "{mode}: {run}");
    }
}

#[test]
fn a_weight_moves_the_long_haul_class_out_of_a_queue_that_it_shares() {
    let shared =
        ["collision", "--variant=ideal", "--set=class.2.priority=3", "--set=flow.3.size=500KiB"];
    let [run] = sim(&[&shared[..], &["--set=long_haul_weight=20"]].concat());
    assert_within(figure(&run, "local_fct_ms"), 0.05, 20.8 / 0.8);
}
