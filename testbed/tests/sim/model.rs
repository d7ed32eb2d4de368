//! Tests the simulator against a formula and against another simulator, and the parts of its model
//! that describe real fabrics.

use crate::*;

/// A flow of 400 Mbit/s with 100 packets in flight, which takes 4.2 s if none is lost.
const LONG_FLOW: &str = r#"version = 2
    hosts = ["a", "b"]
    switches = ["s", "t"]
    link = [
      { ends = ["a", "s"], rate = "400Mbit" },
      { ends = ["s", "t"], rate = "1Gbit", delay = "830.8km" },
      { ends = ["t", "b"], rate = "1Gbit" },
    ]
    flow = [{ from = "a", to = "b", size = "200MiB" }]
    settings = { obey_every_nak = true, ack_timeout = "12ms", time_limit = "60s" }"#;

/// Five hosts on one switch, as in the runs of htsim.
fn star(traffic: &str) -> String {
    let link = |it| format!(r#"{{ ends = ["{it}", "s"], rate = "100Gbit", delay = "1.25ms" }}"#);
    format!(
        r#"version = 2
        hosts = ["a", "b", "c", "d", "r"]
        switches = ["s"]
        link = [{}]
        class = [{{ dscp = 26 }}, {{ dscp = 40, alpha = 8 }}]
        variant = [{{ name = "ideal", unlimited_buffer = true }}, {{ name = "drop", buffer = "8192000B" }}]
        settings = {{ ack_timeout = "67ms", obey_every_nak = true }}
        {traffic}"#,
        ["a", "b", "c", "d", "r"].map(link).join(", ")
    )
}

/// The figures are from Broadcom's htsim, patched for a drop-tail queue and one NAK for each gap.
#[test]
fn three_runs_end_within_a_hundredth_of_their_times_in_htsim() {
    let incast =
        r#"job = [{ name = "in", kind = "incast", hosts = ["r", "a..d"], size = "16MiB" }]"#;
    let [incast] = sim_text(&star(incast), &["--variant=ideal"]);
    assert_within(figure(&incast, "fct_ms"), 0.01, 10.453);
    let burst = r#"flow = [
        { from = "a", to = "r", size = "16MiB", local = true, dscp = 40 },
        { from = "b", to = "r", size = "256MiB" }]"#;
    let [ideal, drop] = sim_text(&star(burst), &[]);
    assert_within(figure(&ideal, "fct_ms"), 0.01, 28.17);
    assert_within(figure(&drop, "fct_ms"), 0.01, 33.50);
    assert_within(figure(&drop, "retransmitted"), 0.01, 19_123.0);
}

#[test]
fn under_random_loss_go_back_n_gets_what_its_formula_says_and_selective_repeat_nearly_all() {
    let [clean, lossy] = sim_text(LONG_FLOW, &["--sweep=long_haul_loss=0,0.005"]);
    let share = |run| figure(&clean, "fct_ms") / figure(run, "fct_ms");
    assert_within(share(&lossy), 0.05, 1.0 / (1.0 + 0.005 * 100.0));
    assert!(lossy["lost_by_reason"]["long_haul_loss"] == lossy["lost"], "{lossy}");
    assert!(lossy["warnings"].list().is_empty(), "{lossy}");

    // A burst costs one round trip, however many packets it takes.
    let [bursty] = sim_text(LONG_FLOW, &["--set=link.2.loss=0.005", "--set=loss_burst=5"]);
    assert_within(share(&bursty), 0.05, 1.0 / (1.0 + 0.001 * 100.0));

    let selective = ["--receiver=selective-repeat", "--set=ack_timeout=67ms"];
    let [selective] = sim_text(LONG_FLOW, &[&selective[..], &["--set=link.2.loss=0.005"]].concat());
    assert!(share(&selective) > 0.97, "{selective}");
}

#[test]
fn a_selective_repeat_receiver_asks_at_once_whatever_the_nodes_settings_are() {
    let run = ["collision", "--variant=drop", "--receiver=selective-repeat"];
    let [short, long] = sim(&[&run[..], &["--sweep=max_hold=10ms,1s"]].concat());
    assert!(short["fct_ms"] == long["fct_ms"] && short["retransmitted"] == short["lost"]);
    assert_zero(&short, &["timeouts"]);
    let [silent] = sim(&["collision", "--variant=drop", "--receiver=timeout-only"]);
    assert!(silent["timeouts"] == 2 && figure(&silent, "fct_ms") > 268.0, "{silent}");
}

#[test]
fn a_round_robin_nic_shares_its_link_whatever_the_classes() {
    let flows = r#"flow = [
        { from = "a", to = "b", size = "12.5MB", local = true, dscp = 40 },
        { from = "a", to = "r", size = "12.5MB" }]"#;
    let flags = ["--variant=drop", "--sweep=nic_scheduler=by-class,round-robin"];
    let [by_class, in_turn] = sim_text(&star(flows), &flags);
    // Each flow takes a millisecond of the link, and then a round trip of five.
    assert_within(figure(&by_class, "local_fct_ms"), 0.01, 6.0);
    assert_within(figure(&in_turn, "local_fct_ms"), 0.01, 7.0);
}

#[test]
fn several_queue_pairs_spread_a_job_over_parallel_long_haul_links() {
    let scenario = r#"version = 2
        job = [{ name = "copy", kind = "send-recv", size = "10MB" }]
        settings = { unlimited_buffer = true }
        [topology]
        kind = "three-tier"
        leaves = 1
        spines = 1
        hosts_per_leaf = 1
        rate = "8Gbit"
        long_haul_links = 2
        long_haul_delay = "20km""#;
    let [one, many] = sim_text(scenario, &["--sweep=job.copy.queue_pairs=1,64"]);
    // Each of the two links has half of a host's rate.
    assert_within(figure(&one, "fct_ms"), 0.01, 20.5);
    assert!((10.0..13.0).contains(&figure(&many, "fct_ms")), "{many}");
}

#[test]
fn a_reserved_buffer_that_holds_the_backlog_prevents_the_loss() {
    let run = ["collision", "--variant=drop", "--set=buffer=2MB", "--set=class.1.alpha=0.1"];
    let [none, enough] = sim(&[&run[..], &["--sweep=class.1.reserved=0,1.1MB"]].concat());
    assert!(none["lost"] != 0 && enough["lost"] == 0, "{none} {enough}");
}

#[test]
fn seeds_vary_the_traffic_only_if_asked_to_and_the_first_is_the_scenario_as_written() {
    let [fixed, varied] =
        sim(&["collision", "--variant=ideal", "--set=seeds=3", "--sweep=vary=false,true"]);
    let times = |run: &Json| [0, 1, 2].map(|it| figure(&run["repeats"].list()[it], "fct_ms"));
    let [first, second, third] = times(&varied);
    assert!(times(&fixed) == [first; 3] && first != second && second != third, "{varied}");
    assert_within(second, 0.02, first);
}
