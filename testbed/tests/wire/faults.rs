use crate::rig::*;
use std::process::Command;

#[test]
fn the_quick_faults_and_a_short_soak_leave_no_packet_or_frame_unaccounted_for() {
    needs_root!();
    if spill_lab::skip_without(&["bird", "setpriv", "prlimit", "nsenter"]) {
        return;
    }
    let _turn = take_turn();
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
