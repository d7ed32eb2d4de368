//! Tests that a simulation which does not fit in memory is refused, and that the error names the
//! limit.

use crate::support::{refusal, under_ulimit};
use crate::*;

const LAB: &str = env!("CARGO_BIN_EXE_spill-lab");
const THREE_HUNDRED_NODES: &str = r#"version = 2
    nodes_per_switch = 50
    topology = { kind = "leaf-spine", leaves = 6, spines = 1, hosts_per_leaf = 2, rate = "1Gbit" }
    class = [{ dscp = 26, deflect = true }]
    job = [{ name = "in", kind = "incast", size = "16KiB" }]"#;

#[test]
fn a_simulation_that_outgrows_a_ulimit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, THREE_HUNDRED_NODES).unwrap();
    for limit in ["-v", "-d"] {
        let mut command = under_ulimit(&format!("{limit} 400000"), LAB);
        command.env("RAYON_NUM_THREADS", "1").arg("sim").arg(file.path());
        let said = refusal(&command.output().unwrap());
        assert!(
            said.contains(&format!("`ulimit {limit}`")) && said.contains("fewer nodes"),
            "{said}"
        );
    }
}

#[test]
fn an_allocation_that_no_check_foresaw_ends_in_an_error_too() {
    // Parsing this takes many times its 4 MB.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("version = 2\nhosts = [{}]", "1,".repeat(2_000_000))).unwrap();
    let output = under_ulimit("-d 30000", LAB).arg("sim").arg(file.path()).output().unwrap();
    assert!(refusal(&output).starts_with("error: out of memory"));
}

#[test]
fn every_command_that_simulates_respects_its_cgroup_memory_limit() {
    if spill_lab::skip_without_root() || spill_lab::skip_without(&["unshare", "mount"]) {
        return;
    }
    // In a private mount namespace, this fakes a root cgroup (v1 and v2) with 16 MiB left.
    let script = r#"mount -t tmpfs groups /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory &&
        echo 16777216 | tee memory.max > memory/memory.limit_in_bytes &&
        echo 0 | tee memory.current > memory/memory.usage_in_bytes && exec "$0" "$@""#;
    for arguments in [&["sim", "collision"][..], &["advise", "collision"], &["hunt", "--seeds=5"]] {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, LAB]).args(arguments);
        let said = refusal(&command.output().unwrap());
        assert!(said.contains("limit of /sys/fs/cgroup/") && said.contains("16 MiB"), "{said}");
    }
}
