use crate::rig::*;
use serde_json::Value;
use std::process::Command;

#[test]
fn the_quick_faults_and_a_short_soak_leave_no_packet_or_frame_unaccounted_for() {
    needs_root!();
    if spill_lab::skip_without(&["bird", "setpriv", "prlimit", "nsenter"]) {
        return;
    }
    let _turn = take_turn();
    for (flags, count) in [(&["--quick"][..], 23), (&["--variant=soak", "--duration=8s"], 1)] {
        let output = Command::new(LAB).args(["faults", "--json"]).args(flags).output().unwrap();
        let results: Value = serde_json::from_slice(&output.stdout).unwrap();
        let runs = results["runs"].as_array().unwrap();
        for run in runs {
            assert!(
                run["passed"] == true && run["unaccounted"] == 0 && run["leaked_frames"] == 0,
                "{run}"
            );
        }
        assert!(output.status.success() && runs.len() == count);
    }
}
