//! Tests the files, plots and warnings that a simulation produces.

use crate::*;
use std::fs;

#[test]
fn a_seed_gives_the_same_bytes_in_every_file_and_another_seed_does_not() {
    let outputs = |seed| {
        let directory = tempfile::tempdir().unwrap();
        let into = directory.path().to_str().unwrap();
        let report = format!("{into}/report.html");
        let flags = ["--json", "--csv", into, "--pcap", into, "--report", &report, "--seed", seed];
        let printed = stdout(&[&["sim", "failover", "--variant=fast,silent"], &flags[..]].concat());
        let mut files = Vec::from_iter(fs::read_dir(into).unwrap().map(|it| it.unwrap().path()));
        files.sort();
        let runs = Json::parse(&printed)["runs"].clone();
        (runs, printed, Vec::from_iter(files.iter().map(|it| fs::read(it).unwrap())))
    };
    let first = outputs("1");
    assert!(first.2.len() > 20 && first == outputs("1"));
    assert!(first.0 != outputs("2").0);
}

#[test]
fn a_sweep_runs_each_variant_at_each_value_and_plots_them() {
    let report = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    let path = report.path().to_str().unwrap();
    let runs: [_; 4] =
        sim(&["collision", "--variant=drop,spill", "--sweep=buffer=600KB,9MB", "--report", path]);
    let seen = runs.each_ref().map(|run| {
        (run["value"].text(), figure(run, "lost") > 0.0, figure(run, "deflected") > 0.0)
    });
    let expected = [
        ("600KB", true, false),
        ("600KB", false, true),
        ("9MB", false, false),
        ("9MB", false, false),
    ];
    assert_eq!(seen, expected);
    let plot = fs::read_to_string(path).unwrap();
    assert!(plot.contains(">9MB<") && plot.matches("<circle").count() == 4 * runs.len());
}

#[test]
fn user_text_is_escaped_in_the_html_report_of_a_sweep() {
    let report = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let path = report.path().to_str().unwrap();
    sim::<2>(&["collision", "--variant=ideal", "--sweep=title=<script>,<b>&", "--report", path]);
    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains("script") && !page.contains("<script") && !page.contains("<b>&"));
}

#[test]
fn a_sweep_that_a_flag_would_cancel_is_refused() {
    let output = lab(&["sim", "collision", "--gap-delay=1ms", "--sweep=gap_delay=1ms,2ms"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("--gap-delay would override"), "{said}");
    let output = lab(&["sim", "collision", "--set=buffer=1MB", "--sweep=settings.buffer=2MB,3MB"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("override --set buffer=1MB"));
}

#[test]
fn a_run_whose_figures_would_mislead_says_why() {
    let cases: [(&[&str], &str); 6] = [
        (&["failover", "--variant=fast"], ""),
        (&["failover", "--variant=fast", "--set=time_limit=200ms"], "stopped at its `time_limit`"),
        (&["failover", "--variant=fast", "--set=cut.1.at=5s"], "ended before the first cut"),
        (&["failover", "--variant=fast", "--set=topology.spines=1"], "some flows no route"),
        (&["failover", "--variant=fast", "--set=failover=off"], "gives up after eight"),
        (&["alternatives", "--variant=pfc", "--set=pfc_xoff=5MB"], "more memory than the others"),
    ];
    for (arguments, expected) in cases {
        let [run] = sim(arguments);
        let said = &run["warnings"];
        let is_right =
            if expected.is_empty() { said.list().is_empty() } else { said.mentions(expected) };
        assert!(is_right, "{said}");
    }
}

#[test]
fn a_released_scenario_in_steered_mode_runs_as_echo_mode_with_a_note() {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/f3f333a/scenarios/collision.toml");
    let output = lab(&["sim", path, "--variant=stock-steered,stock-echo", "--json"]);
    let runs = &Json::of(&output)["runs"];
    assert_eq!(runs[0]["fct_ms"].figure(), runs[1]["fct_ms"].figure());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("line 37: echo mode has replaced steered mode, so"), "{said}");
}

#[test]
fn asking_for_steered_mode_is_refused_with_the_fix() {
    for (arguments, fix) in [
        (&["sim", "collision", "--feedback=steered"][..], "fix: write echo"),
        (&["sim", "collision", "--set=feedback=steered"], "fix: write feedback = \"echo\""),
        (&["sim", "collision", "--variant=stock-steered"], "fix: did you mean `stock-echo`?"),
        (&["hunt", "--mode=steered"], "fix: write echo"),
        (&["interop", "--variant=stock-steered"], "fix: write stock-echo"),
    ] {
        let output = lab(arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(fix), "{said}");
    }
}

#[test]
fn no_two_boxes_of_a_fabric_overlap_wherever_its_nodes_are() {
    let scenario = r#"version = 2
        class = [{ dscp = 26, deflect = true }]
        flow = [{ from = "h1", to = "h4", size = 1 }]
        topology = { kind = "three-tier", leaves = 2, spines = 4, borders = 4, hosts_per_leaf = 1, rate = "1Gbit", long_haul_delay = "1ms" }"#;
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    for place in ["borders", "spines", "leaves"] {
        let place = format!("--set=node_place={place}");
        sim_text::<1>(scenario, &[&place, "--report", page.path().to_str().unwrap()]);
        let page = std::fs::read_to_string(&page).unwrap();
        let rects = page.split("<rect ").filter(|it| it.contains("</title></rect>"));
        // The first four attributes are x, y, width and height.
        let numbers =
            |rect: &str| [1, 3, 5, 7].map(|at| rect.split('"').nth(at).unwrap().parse().unwrap());
        let boxes: Vec<[f64; 4]> = rects.map(numbers).collect();
        assert!(boxes.len() >= 28, "{boxes:?}");
        for (i, [x, y, width, height]) in boxes.iter().enumerate() {
            let is_clear =
                |it: &[f64; 4]| (it[0] - x).abs() >= *width || (it[1] - y).abs() >= *height;
            assert!(boxes[..i].iter().all(is_clear), "{place}: {x}, {y}");
        }
    }
}
