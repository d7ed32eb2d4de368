//! Tests the simulator on fabrics whose outcome can be calculated by hand.

use crate::*;

#[test]
fn an_uncongested_flow_takes_its_bytes_over_the_rate_and_a_round_trip() {
    for (gbit, mib, delay_ms) in
        [(0.2, 1, 10.0), (10.0, 8, 0.05), (400.0, 64, 0.0), (400.0, 64, 2.5)]
    {
        let [run] = sim_text(
            &format!(
                r#"version = 2
                hosts = ["a", "b"]
                switches = ["s"]
                link = [
                  {{ ends = ["a", "s"], rate = "{gbit}Gbit", delay = "{delay_ms}ms" }},
                  {{ ends = ["s", "b"], rate = "{gbit}Gbit" }},
                ]
                flow = [{{ from = "a", to = "b", size = "{mib}MiB" }}]"#
            ),
            &[],
        );
        // A frame has 58 bytes of headers and ICRC, and the last is stored and forwarded once.
        let bits = f64::from(mib * 256 + 1) * (4096.0 + 58.0) * 8.0;
        assert_within(figure(&run, "fct_ms"), 0.01, bits / gbit / 1e6 + 2.0 * delay_ms);
    }
}

#[test]
fn each_step_of_a_ring_waits_for_the_one_before() {
    let scenario = r#"version = 2
        job = [{ name = "sum", kind = "all-reduce", size = "16KiB", rounds = 3, compute = "5ms" }]
        topology = { kind = "leaf-spine", leaves = 1, spines = 1, hosts_per_leaf = 4, rate = "100Gbit", delay = "1ms" }"#;
    let [run] = sim_text(scenario, &[]);
    // Each of six steps crosses two links, and so does the last one's ACK.
    assert_within(figure(&run, "iteration_ms"), 0.01, 3.0 * (5.0 + 7.0 * 2.0));
}

#[test]
fn a_dragonfly_carries_an_all_to_all_under_every_balancer() {
    let scenario = r#"version = 2
        job = [{ name = "mix", kind = "all-to-all", size = "256KiB" }]
        topology = { kind = "dragonfly", groups = 4, leaves = 2, hosts_per_leaf = 2, rate = "10Gbit" }
        settings = { receiver = "selective-repeat", gap_delay = "220ms", unlimited_buffer = true }"#;
    for run in sim_text::<5>(scenario, &["--sweep=balance=ecmp,flowlet,spray,adaptive,planned"]) {
        assert_zero(&run, &["lost", "retransmitted", "unfinished"]);
        // Four hosts send to four others over one link, where each host's own link carries 15 parts.
        assert!(figure(&run, "efficiency") <= 15.0 / 16.0, "{run}");
    }
}

#[test]
fn the_watchdog_breaks_a_ring_of_pauses() {
    let ring = |table: &dyn Fn(usize) -> String| Vec::from_iter((0..5).map(table)).join(", ");
    let link =
        |a: String, b: usize| format!(r#"{{ ends = ["{a}", "s{}"], rate = "1Gbit" }}"#, b % 5);
    let scenario = format!(
        "version = 2\nhosts = [{}]\nswitches = [{}]\nlink = [{}, {}]\nflow = [{}]\n\
         class = [{{ dscp = 26, lossless = true }}]\n\
         settings = {{ pfc = true, ack_timeout = \"30ms\", time_limit = \"2s\" }}",
        ring(&|i| format!("\"h{i}\"")),
        ring(&|i| format!("\"s{i}\"")),
        ring(&|i| link(format!("h{i}"), i)),
        ring(&|i| link(format!("s{i}"), i + 1)),
        ring(&|i| format!(r#"{{ from = "h{i}", to = "h{}", size = "1MiB" }}"#, (i + 2) % 5)),
    );
    let [watched, left] = sim_text(&scenario, &["--sweep=pfc_watchdog=10ms,10s"]);
    assert!(figure(&watched["lost_by_reason"], "switch_pfc_watchdog") > 0.0);
    assert_eq!([&watched, &left].map(|run| figure(run, "unfinished")), [0.0, 5.0]);
}

#[test]
fn an_outage_that_never_ends_has_no_length() {
    let [run] = sim(&["failover", "--variant=fast", "--set=failover=off"]);
    assert!(figure(&run, "unfinished") > 0.0 && run["outage_ms"].is_null(), "{run}");
}

#[test]
fn a_cut_within_a_longer_one_does_not_end_it() {
    let lost = |more: &str| {
        let scenario = format!(
            r#"version = 2
            topology = {{ kind = "leaf-spine", leaves = 2, spines = 1, hosts_per_leaf = 1, rate = "1Gbit" }}
            flow = [{{ from = "h1", to = "h2", size = "8MiB" }}]
            cut = [{{ ends = ["leaf2", "spine1"], at = "10ms", lasts = "30ms" }}, {more}]"#
        );
        let [run] = sim_text(&scenario, &[]);
        figure(&run, "lost")
    };
    // The link would carry 903 packets in 30 ms.
    assert_within(lost(""), 0.01, 903.0);
    assert_eq!(lost(r#"{ ends = ["spine1", "leaf2"], at = "15ms", lasts = "5ms" }"#), lost(""));
}

#[test]
fn an_outage_counts_for_a_flow_that_has_not_begun_to_arrive() {
    let [run] = sim(&["failover", "--variant=routing", "--set=cut.1.at=0ms"]);
    assert_within(figure(&run, "outage_ms"), 0.1, 200.0);
}

#[test]
fn the_end_of_a_short_cut_is_not_taken_for_its_detection() {
    let [run] = sim(&["failover", "--variant=fast", "--set=cut.1.lasts=900us"]);
    assert_zero(&run, &["detection_ms"]);
}

#[test]
fn a_heartbeat_that_one_frame_would_make_late_is_refused() {
    let output = lab(&["sim", "failover", "--set=heartbeat=50us"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("give 88µs or more"));
    let [run] = sim(&["failover", "--variant=silent", "--set=heartbeat=88µs"]);
    assert!(figure(&run, "detection_ms") < 1.0 && figure(&run, "lost") < 10.0, "{run}");
}
