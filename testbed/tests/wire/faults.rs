//! Runs the variants of `spill-lab faults`, and checks their results.

use crate::rig::*;
use std::process::Command;

#[test]
fn the_quick_faults_and_a_short_soak_leave_no_packet_or_frame_unaccounted_for() {
    needs_root!();
    if spill_lab::skip_without(&["bird", "setpriv", "prlimit", "nsenter"]) {
        return;
    }
    let _lock = serial_lock();
    for (flags, count) in [(&["--quick"][..], 23), (&["--variant=soak", "--duration=6s"], 1)] {
        let output = Command::new(LAB).args(["faults", "--json"]).args(flags).output().unwrap();
        let results = Json::printed(&output);
        let runs = results["runs"].list();
        for run in runs {
            assert!(
                run["passed"] == true && run["unaccounted"] == 0 && run["leaked_frames"] == 0,
                "{run}"
            );
        }
        assert!(output.status.success() && runs.len() == count);
    }
}

/// The length of an outage depends on the machine, so it is not asserted. The manual has those
/// figures.
#[test]
fn traffic_goes_around_a_steered_node_that_fails_under_bird_and_under_frr() {
    const VARIANTS: [&str; 6] =
        ["killed", "hung", "server-hung", "upgraded", "pair-upgraded", "overloaded"];
    needs_root!();
    if spill_lab::skip_without(&["bird", "vtysh", "setpriv", "nsenter", "unshare", "ip", "tc"]) {
        return;
    }
    let _lock = serial_lock();
    // The variants mostly wait for routing, so the runs with BIRD and with FRR go in parallel.
    let start = |routing| {
        let variants = VARIANTS.map(|it| format!("--variant=steered-{it}"));
        Command::new(LAB).args(["faults", "--json", routing]).args(variants).output().unwrap()
    };
    let outputs = std::thread::scope(|scope| {
        let runs = ["--routing=bird", "--routing=frr"].map(|it| scope.spawn(move || start(it)));
        runs.map(|it| it.join().unwrap())
    });
    for output in outputs {
        let results = Json::printed(&output);
        assert_eq!(results["runs"].list().len(), VARIANTS.len());
        for run in results["runs"].list() {
            assert!(run["passed"] == true && run["outage_ms"].figure() >= 0.0, "{run}");
        }
    }
}
