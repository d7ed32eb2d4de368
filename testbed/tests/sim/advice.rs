//! Tests `spill-lab advise`.

use crate::*;
use std::fs;

fn option<'a>(advice: &'a Json, name: &str) -> &'a Json {
    advice["options"].list().iter().find(|it| it["name"] == name).expect(name)
}

fn advise(arguments: &[&str]) -> Json {
    let advice = json(&[&["advise"], arguments].concat());
    assert!(figure(&advice, "best_ms") <= figure(&advice, "baseline_ms"), "{advice}");
    advice
}

fn advise_text(scenario: &str, flags: &[&str]) -> Json {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, scenario).unwrap();
    advise(&[&[file.path().to_str().unwrap()], flags].concat())
}

/// Runs `collision` with the settings of the advised option, and then with `edits`.
fn run_again(advice: &Json, flags: &[&str], edits: &[&str]) -> Json {
    let settings = option(advice, advice["advised"].text())["settings"].list().iter();
    let sets = settings.map(Json::text).chain(edits.iter().copied()).flat_map(|it| ["--set", it]);
    let first = ["collision", "--variant=drop"].iter().chain(flags).copied();
    let [run] = sim(&Vec::from_iter(first.chain(sets)));
    run
}

#[test]
fn where_a_weight_only_moves_the_delay_nodes_are_advised_with_configs_and_settings_that_work() {
    let directory = tempfile::tempdir().unwrap();
    let advice = advise(&["collision", "--out", directory.path().to_str().unwrap()]);
    assert!(
        advice["verdict"] == "Deploy 1 server at near, in echo mode." && advice["servers"] == 1,
        "{advice}"
    );
    assert!(option(&advice, "weight-20")["ruled_out"].text().contains("other flows take"));
    assert!(advice["switch_config"].text().contains("ip rule add iif to-far"), "{advice}");

    let again = run_again(&advice, &[], &[]);
    assert!(again["fct_ms"] == advice["best_ms"] && again["lost"] == 0, "{again}");

    let config = directory.path().join("near-node1.toml");
    assert!(fs::read_to_string(&config).unwrap().contains("serve = [\"198.18.5.0/24=200Mbit\"]"));
    assert_node_takes(&config);
}

#[test]
fn where_a_weight_does_as_well_no_server_is_advised() {
    let small =
        ["--set=topology.leaves=1", "--set=topology.hosts_per_leaf=8", "--set=shared_buffer=32MB"];
    let advice = advise(&[&["training"], &small[..]].concat());
    assert!(
        advice["verdict"].text().contains("give the long-haul class a weight")
            && advice["servers"] == 0
    );
    assert!(
        advice["switch_config"].text().contains("traffic-class 3 bw-percent")
            && advice["node_config"].is_null()
    );
    assert!(figure(option(&advice, "echo-at-borders"), "gain_percent") > 5.0, "{advice}");
    assert!(advice["options"].list().iter().all(|it| !it["name"].text().contains("bounce")));
}

#[test]
fn where_nothing_is_lost_nothing_is_advised_even_if_the_scenario_names_no_class() {
    for arguments in [&["collision", "--set=buffer=9MB"][..], &["ecmp"]] {
        let advice = advise(arguments);
        assert!(advice["advised"] == "drop" && advice["servers"] == 0, "{advice}");
        assert!(advice["options"].list().iter().any(|it| it["kind"] == "nodes"), "{advice}");
    }
}

#[test]
fn the_page_opens_with_the_verdict_and_keeps_the_users_text_as_text() {
    let report = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let path = report.path().to_str().unwrap();
    for command in ["advise", "sim"] {
        let result = json(&[command, "collision", "--set=title=<script>", "--report", path]);
        let page = fs::read_to_string(path).unwrap();
        let parts =
            ["class=\"verdict\"", "%", "Assumptions", "The fabric", "Results", "does not exist"];
        let body = &page[page.find("<h1>").unwrap()..];
        assert!(parts.map(|it| body.find(it).expect(it)).is_sorted(), "{command}");
        assert!(
            !page.contains("<script")
                && !page.contains("<dt>outage")
                && !result["verdict"].text().is_empty()
        );
    }
}

#[test]
fn the_gain_has_a_range_over_the_seeds_and_prices_turn_it_into_a_payback_time() {
    let advice = advise(&["collision", "--server-cost=$9600", "--gpu-hour-cost=2.5", "--nic=ice"]);
    let [least, most] = [0, 1].map(|end| advice["gain_percent_range"][end].figure());
    let gain = figure(&advice, "gain_percent");
    assert!(advice["seeds"] == 5 && least < most && (least..=most).contains(&gain), "{advice}");
    // Four hosts at 2.5 an hour cost 240 a day.
    assert_within(figure(&advice, "payback_days"), 0.01, 9600.0 / (2.4 * gain));
    assert!(advice["io"] == "xdp-native-zero-copy" && advice["summary"].mentions("pays back"));
    assert!(!lab(&["advise", "collision", "--server-cost=9600"]).status.success());
}

#[test]
fn the_fewest_ports_that_keep_the_gain_are_advised_with_a_spare() {
    // One core carries 166 Mbit/s, and so one of the two flows.
    let slow = ["--set=node_cost=200us", "--set=node_cores=1"];
    let directory = tempfile::tempdir().unwrap();
    let flags = ["collision", "--remedy=nodes", "--out", directory.path().to_str().unwrap()];
    let advice = advise(&[&flags[..], &slow[..]].concat());
    for (key, file) in [("ports", "near-node1.toml"), ("spare_ports", "near-spare.toml")] {
        let config = fs::read_to_string(directory.path().join(file)).unwrap();
        assert!(advice[key] == 2 && config.contains(r#"["eth2", "eth3"]"#), "{advice}{config}");
    }
    let fewer = run_again(&advice, &slow, &["nodes_per_switch=1"]);
    assert!(figure(&fewer, "fct_ms") > 1.02 * figure(&advice, "best_ms"), "{fewer}");
}

#[test]
fn what_gains_in_only_some_seeds_is_not_advised() {
    // This buffer overflows only if the senders keep nearly their full rates.
    let advice = advise(&["collision", "--remedy=nodes", "--set=buffer=3090KB"]);
    let reason = &option(&advice, "echo-at-borders")["ruled_out"];
    assert!(advice["advised"] == "drop" && reason.text().ends_with("of 5 seeds"), "{advice}");
}

#[test]
fn one_stray_packet_does_not_change_the_advice() {
    let scenario = r#"version = 2
        class = [{ dscp = 26, deflect = true }, { dscp = 40, alpha = 8 }]
        topology = { kind = "two-datacenters", leaves = 1, spines = 1, hosts_per_leaf = 2, rate = "100Gbit", delay = "1us", long_haul_delay = "500km" }
        flow = [
          { from = "h1", to = "h3", size = "1MiB", rate = "40Gbit", start = "6ms" },
          { from = "h4", to = "h3", size = "8MiB", start = "8.4ms", dscp = 40, local = true },"#;
    let [without, with] = ["]", r#"{ from = "h1", to = "h3", size = "1KiB" }]"#]
        .map(|end| advise_text(&format!("{scenario}{end}"), &["--remedy=nodes"]));
    assert!(with["servers"] == 1, "{with}");
    ["verdict", "ports", "port_gbps"].iter().for_each(|key| assert_eq!(with[*key], without[*key]));
}

#[test]
fn loss_that_nodes_cannot_prevent_is_named_with_what_helps() {
    let roomy = ["collision", "--set=link.5.buffer=9MB"];
    for (edits, place, help) in [
        (["long_haul_loss=0.02", "obey_every_nak=true"], "long_haul", "error correction"),
        (["link.3.rate=150Mbit", "link.3.buffer=200KB"], "sending_site", "Pace the senders"),
    ] {
        let advice = advise(&[&roomy[..], &["--set", edits[0], "--set", edits[1]]].concat());
        assert!(advice["lost_by_place"][place] != 0 && advice["servers"] == 0, "{advice}");
        assert!(
            advice["summary"].mentions("Nodes do not help") && advice["summary"].mentions(help)
        );
        assert!(option(&advice, "echo-at-borders")["seeds"] == 0, "{advice}");
    }
}

#[test]
fn a_captures_loss_that_the_baseline_lacks_is_not_called_no_loss() {
    let scenario =
        format!("captured = {{ packets = 900, resent = 400 }}\n{}", stdout(&["show", "collision"]));
    assert!(advise_text(&scenario, &["--remedy=qos"])["capture_reproduced"] == true);
    let advice = advise_text(&scenario, &["--set=buffer=9MB"]);
    assert!(advice["capture_reproduced"] == false && advice["summary"].mentions("400 of 900"));
    assert!(advice["verdict"].text().contains("not reproduced"), "{advice}");
}

#[test]
fn size_names_its_replacement() {
    let said = String::from_utf8(lab(&["size", "collision"]).stderr).unwrap();
    assert!(said.contains("spill-lab advise SCENARIO --remedy nodes"), "{said}");
}
