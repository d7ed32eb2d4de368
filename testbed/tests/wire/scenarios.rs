//! Tests `spill-lab run`, `up`, `exec` and `down`. The results of the built-in scenarios depend on
//! time, so `tests/sim` asserts them. These tests check that each mechanism works on real
//! interfaces, and that every packet is accounted for.

use crate::lab::{as_nobody, json};
use crate::rig::*;
use crate::support::stall::unless_stalled;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};
use std::time::Duration;

const OVERLOAD: &str = include_str!("overload.toml");
/// The packets in each of the two long-haul flows of `overload.toml`.
const PACKETS: u64 = 50;
const HARM: [&str; 6] =
    ["lost", "retransmitted", "out_of_order", "timeouts", "bounced", "unfinished"];

fn lab(arguments: &[&str]) -> Output {
    Command::new(LAB).args(arguments).output().unwrap()
}

/// Runs each variant once, and checks that every packet is accounted for.
fn run<const N: usize>(arguments: &[&str]) -> [Json; N] {
    let _lock = serial_lock();
    let results = json(&lab(&[&["run", "--json", "--repeat=1"], arguments].concat()));
    for run in results["runs"].list() {
        assert_zero(run, &["unplanned_drops", "corrupt"]);
        // A flow gives up after eight timeouts in a row.
        assert!(run["timeouts"].count() >= 8 * run["unfinished"].count(), "{run}");
    }
    results["runs"].list().to_vec().try_into().unwrap()
}

fn overload<const N: usize>(variants: [&str; N]) -> [Json; N] {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/overload.toml");
    run(&[path, "--variant", &variants.join(",")])
}

#[track_caller]
fn assert_zero(run: &Json, keys: &[&str]) {
    keys.iter().for_each(|key| assert_eq!(run[*key].count(), 0, "{key} in {run}"));
}

fn sum<'a>(all: impl IntoIterator<Item = &'a Json>, key: &str) -> u64 {
    all.into_iter().map(|it| it[key].count()).sum()
}

#[test]
fn credit_carries_an_overload_that_dropping_does_not() {
    needs_root!();
    let [drop, ideal, pooled, per_flow] = overload(["drop", "ideal", "pooled", "per-flow"]);
    assert!(drop["lost_by_reason"]["switch_buffer_full"] == drop["lost"], "{drop}");
    assert!(drop["unfinished"] != 0 || drop["retransmitted"].count() >= drop["lost"].count());
    assert_zero(&ideal, &HARM);
    for run in [pooled, per_flow] {
        assert_zero(&run, &HARM);
        assert!(run["deflected"] != 0, "{run}");
    }
}

#[test]
fn echo_carries_the_collision_with_no_loss() {
    needs_root!();
    // A stall makes packets pile up in the switches. So every port but the receiver's has room for
    // all of them, and there the long-haul queue holds from 115 to 154 KB whatever the burst does.
    let edits = [
        "--set=ack_timeout=20s",
        "--set=max_hold=60s",
        "--set=buffer=64MB",
        "--set=link.5.buffer=4MB",
        "--set=class.1.alpha=0.04",
    ];
    let [run] = run(&[&["collision", "--variant=stock-echo"], &edits[..]].concat());
    assert!(run["deflected"].count() >= 500, "{run}");
    assert_zero(&run, &HARM);
}

#[test]
fn weights_trimming_and_flows_that_wait_work_on_real_interfaces() {
    needs_root!();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/overload.toml");
    let edits = ["--set=trim=true", "--set=long_haul_weight=90", "--set=ack_timeout=20s"];
    let wait = ["--set=flow.1.name=first", "--set=flow.3.after=['first.received']"];
    let [run] = run(&[&[path, "--variant=drop"], &edits[..], &wait].concat());
    assert!(run["trimmed"] != 0 && run["trimmed"] == run["lost"], "{run}");
    assert!(run["iteration_ms"].figure() > run["local_fct_ms"].figure(), "{run}");
    assert_zero(&run, &["timeouts", "unfinished"]);
}

#[test]
fn under_steering_the_episodes_name_the_two_flows_that_the_scenario_sends() {
    needs_root!();
    let [run] = overload(["echo"]);
    assert_zero(&run, &["unfinished"]);
    // The node gets both long-haul flows, and none of the local burst. Its episodes have the part of
    // them that came while packets waited.
    let episodes = || run["episodes"].list().iter().filter(|it| it["destination"] == "198.18.5.2");
    let resent = run["retransmitted"].count();
    assert!(
        (run["peak_held"].count() / 2..=2 * PACKETS + resent).contains(&sum(episodes(), "packets")),
        "{run}"
    );
    let mut bytes = BTreeMap::new();
    for flow in episodes().flat_map(|it| it["flows"].list()) {
        assert_zero(flow, &["error_bytes"]);
        *bytes.entry(flow["source"].text()).or_insert(0) += flow["bytes"].count();
    }
    let is_part = |bytes: &u64| (1..=PACKETS + resent).contains(&(bytes / 4140));
    assert!(bytes.len() == 2 && bytes.values().all(is_part), "{bytes:?}, {resent} resent");
}

#[test]
fn under_bounce_an_out_of_order_receiver_loses_nothing_and_the_episodes_count_every_packet() {
    needs_root!();
    let [out_of_order, go_back_n] = overload(["out-of-order", "go-back-n"]);
    assert_zero(&out_of_order, &["lost", "retransmitted", "timeouts", "unfinished"]);
    assert!(out_of_order["deflected"] != 0 && go_back_n["deflected"] != 0);
    assert_eq!(
        ["packets", "bounces"].map(|key| sum(out_of_order["episodes"].list(), key)),
        ["deflected", "bounced"].map(|key| out_of_order[key].count())
    );
}

/// Without failover the flows over the cut link never end, as `tests/sim` shows.
#[test]
fn every_flow_outlasts_a_cut_that_is_noticed_by_carrier_or_by_silence() {
    needs_root!();
    // The cut comes before the first packet, and 128 packets fit every ring.
    let edits = ["--set=cut.1.at=0ms", "--set=flow.1.size=32KiB", "--set=flow.2.size=32KiB"];
    for run in run::<2>(&[&["failover", "--variant=fast,silent"], &edits[..]].concat()) {
        assert_zero(&run, &["unfinished"]);
    }
}

#[test]
fn pfc_switch_cnps_and_deflection_to_neighbours_work_on_real_interfaces() {
    needs_root!();
    let [pfc, cnp, neighbour] = overload(["pfc", "fast-cnp", "neighbour"]);
    assert_zero(&pfc, &HARM);
    assert!(pfc["paused_ms"].figure() > 0.0, "{pfc}");
    assert!(cnp["switch_cnps"] != 0, "{cnp}");
    assert!(neighbour["diverted"] != 0, "{neighbour}");
}

#[test]
fn real_switches_lose_nothing_while_the_controller_plans_for_them() {
    needs_root!();
    let [planned] = run(&[
        "balance",
        "--variant=planned",
        "--set=job.forward.size=384KiB",
        "--set=job.backward.size=384KiB",
        "--set=unlimited_buffer=true",
        "--set=gap_delay=20s",
        "--set=ack_timeout=20s",
    ]);
    assert_zero(&planned, &["lost", "retransmitted", "unfinished"]);
}

#[test]
fn a_scenario_of_ones_own_runs_over_ipv6_with_two_nodes_and_writes_its_files() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let text = OVERLOAD
        .replace("Two flows", "<script>alert(1)</script>")
        .replace("nodes = [\"node\"]", "nodes = [\"node\", \"second\"]")
        .replace(
            "link = [",
            "link = [\n{ ends = [\"second\", \"near\"], rate = \"400Mbit\", delay = \"100us\" },",
        )
        .replace("size = \"200KiB\" }", "size = \"25KiB\", count = 8 }");
    fs::write(path("mine.toml"), text + "ipv6 = true\ntunnel = \"vxlan\"\n").unwrap();
    let files = ["--csv", &path("csv"), "--pcap", &path("pcap"), "--report", &path("report.html")];
    let [pooled] = run(&[&[&path("mine.toml"), "--variant=pooled", "--ecn"][..], &files].concat());
    assert_zero(&pooled, &HARM);

    let page = fs::read_to_string(path("report.html")).unwrap();
    assert!(page.contains("<svg") && page.contains("alert(1)") && !page.contains("<script"));
    let csv = fs::read_to_string(path("csv/pooled.csv")).unwrap();
    let megabits: f64 = csv
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(1).unwrap().parse::<f64>().unwrap() / 1e3)
        .sum();
    assert!(
        (megabits - 400.0 * 1024.0 * 8e-6).abs() < 0.01,
        "the goodput adds up to the flows: {megabits}"
    );
    for node in ["node", "second"] {
        let capture = spillway::trace::Reader::open(
            path(&format!("pcap/pooled-near-to-{node}.pcap")).as_ref(),
        )
        .unwrap();
        let frames = capture.map(|record| record.unwrap().frame.unwrap());
        assert!(
            frames
                .filter_map(|it| spillway::wire::Encapsulation::with_roce(&it).ok()?.0.tunnel)
                .count()
                > 0
        );
    }
}

#[test]
fn the_lab_runs_without_root() {
    needs_root!();
    let _lock = serial_lock();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, OVERLOAD).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    let path = file.path().to_str().unwrap();
    let result = json(&as_nobody(&["run", path, "--json", "--repeat=1", "--variant=pooled"]));
    assert_eq!(result["io"], "packet");
    assert_zero(&result["runs"][0], &[&HARM[..], &["unplanned_drops", "corrupt"]].concat());
}

/// Takes the fabric down even if the test fails.
struct FabricGuard(String);

impl Drop for FabricGuard {
    fn drop(&mut self) {
        lab(&["down", &self.0]);
    }
}

#[test]
fn ping_and_iperf3_cross_a_standing_ecmp_fabric_by_both_paths() {
    needs_root!();
    if spill_lab::skip_without(&["ping", "iperf3"]) {
        return;
    }
    let _lock = serial_lock();
    for io in BOTH_IO_MODES {
        let fabric = FabricGuard(format!("--name=test-{}", std::process::id()));
        let info = json(&lab(&["up", "ecmp", "--json", "--io", io, &fabric.0]));
        let addresses = &info["devices"][1]["addresses"];
        let on = |device: &str, command: &[&str]| {
            let mut exec = Command::new(LAB);
            exec.args(["exec", &fabric.0, device]).args(command);
            exec
        };
        for address in [addresses[0].text(), addresses[1].text(), "198.18.1.1", "2001:db8:1::1"] {
            assert!(
                on("h1", &["ping", "-c1", "-w10", address]).output().unwrap().status.success(),
                "{address}"
            );
        }
        let mut server = on("h1", &["iperf3", "--server", "--one-off", "--idle-timeout=20"])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let client = [
            "iperf3",
            "--json",
            "--client",
            info["devices"][0]["addresses"][0].text(),
            // The client then receives, and ends only when it has all the bytes.
            "--reverse",
            "--bytes=8M",
            "--parallel=24",
            "--connect-timeout=5000",
        ];
        let report = poll("the iperf3 server", || {
            Some(Json::printed(&on("h2", &client).output().unwrap()))
                .filter(|report| report.get("error").is_none())
        });
        server.kill().and_then(|()| server.wait()).unwrap();
        let received = report["end"]["sum_received"]["bytes"].count();
        assert!(received >= 8 << 20, "{received}");
        for spine in ["spine1", "spine2"] {
            let mut status = on(spine, &[LAB, "node", "status", "--json"])
                .stdin(std::process::Stdio::piped())
                .stdout(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            let _keeps_it_alive = status.stdin.take();
            let status = json(&status.wait_with_output().unwrap());
            assert!(status["ports"][1]["sent"].count() > 20, "{spine}");
        }

        assert!(!lab(&["up", &fabric.0]).status.success(), "the name is taken");
        assert!(lab(&["down", &fabric.0]).status.success());
        let error = on("h1", &["true"]).output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&error).contains("spill-lab up"));
    }
}

#[test]
fn links_too_fast_for_the_machine_cause_a_warning() {
    needs_root!();
    let file = tempfile::NamedTempFile::new().unwrap();
    let scenario = r#"version = 2
        flow = [{ from = "h1", to = "h2", size = "128MiB" }]
        topology = { kind = "leaf-spine", leaves = 1, spines = 1, hosts_per_leaf = 2, rate = "400Gbit" }
        settings = { time_limit = "300ms" }"#;
    fs::write(&file, scenario).unwrap();
    let _lock = serial_lock();
    // A stall as long as the run leaves the hosts no time in which to fall behind.
    unless_stalled(Duration::from_millis(300), || {
        let results = json(&lab(&["run", "--json", "--repeat=1", file.path().to_str().unwrap()]));
        let said = &results["runs"][0]["warnings"];
        said.mentions("could not send at the links' rates").then_some(()).ok_or(said.to_string())
    });
}
