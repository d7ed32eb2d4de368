//! Tests `spill-lab advise`, and that `size` recommends nothing that is slower than no node.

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

    let advised = option(&advice, advice["advised"].text());
    let flags =
        Vec::from_iter(advised["settings"].list().iter().map(|it| format!("--set={}", it.text())));
    let flags = flags.iter().map(String::as_str);
    let [again] = sim(&Vec::from_iter(["collision", "--variant=drop"].into_iter().chain(flags)));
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
    assert!(option(&advice, "bounce-at-leaves")["switch_exists"] == false);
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
fn size_shows_the_baseline_and_gives_no_config_for_nodes_that_would_be_slower() {
    let good = json(&["size", "collision"]);
    assert!(figure(&good, "time_ms") < figure(&good, "baseline_ms"), "{good}");
    let bad = ["size", "collision", "--feedback=bounce", "--set=shed=false"];
    let sizing = json(&bad);
    assert!(sizing["nodes"] == 0 && sizing["node_config"] == "", "{sizing}");
    assert!(figure(&sizing, "slower_ms") > figure(&sizing, "baseline_ms"));
    assert!(stdout(&bad).contains("Do not deploy"));
}
