//! Tests `spill-lab replay`, as its users run it.

use crate::rig::*;
use crate::support::{refusal, under_ulimit};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};
use std::time::Duration;

pub fn json(output: &Output) -> Json {
    Json::of(output)
}

pub fn as_nobody(arguments: &[&str]) -> Output {
    const NOBODY: u32 = 65534;
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let program = directory.path().join("spill-lab");
    // Another process makes the copy, so that no child of this process can inherit the file while
    // it is open for writing.
    assert!(Command::new("cp").arg(LAB).arg(&program).status().unwrap().success());
    Command::new(program).args(arguments).uid(NOBODY).gid(NOBODY).current_dir("/").output().unwrap()
}

#[test]
fn replay_verifies_every_shipped_capture_over_af_xdp_with_no_other_program() {
    needs_root!();
    let _lock = serial_lock();
    let named = [
        ("deflected-vxlan", 24),
        ("deflected-plain", 24),
        ("send-write-mtu4096", 82),
        ("go-back-n", 150),
    ];
    for (file, packets) in named
        .map(|(name, packets)| (Some(trace_path(name)), packets))
        .into_iter()
        .chain([(None, 24)])
    {
        let result = json(
            &Command::new(LAB)
                .env("PATH", "")
                .args(["replay", "--json"])
                .args(file)
                .output()
                .unwrap(),
        );
        assert_eq!(
            [result["verified"].count(), result["node"]["reinjected"].count()],
            [packets; 2]
        );
        assert_eq!(result["node"]["io"], "xdp-native-copy");
    }
}

#[test]
fn replay_without_root_uses_packet_sockets_and_says_so() {
    needs_root!();
    let _lock = serial_lock();
    let output = as_nobody(&["replay", "--json"]);
    let result = json(&output);
    assert_eq!((result["verified"].count(), result["node"]["io"].text()), (24, "packet"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("not root"));
}

#[test]
fn killing_the_lab_ends_its_node() {
    needs_root!();
    let _lock = serial_lock();
    // The lab cannot finish, because nobody reads what it prints once its node has started.
    let (_unread, full) = full_pipe();
    let mut lab = Command::new(LAB).arg("replay").stderr(full).spawn().unwrap();
    let stat = |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let parent = lab.id().to_string();
    let node = poll("its node", || {
        let mut pids =
            fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.file_name().into_string());
        pids.find(|pid| stat(pid).split(' ').nth(3) == Some(&parent))
    });
    lab.kill().unwrap();
    assert!(!lab.wait().unwrap().success(), "it was killed in mid-run");
    poll("the node's end", || {
        matches!(stat(&node).split(' ').nth(2), None | Some("Z")).then_some(())
    });
}

#[test]
fn replay_of_a_capture_that_memory_cannot_hold_says_so() {
    let mut capture =
        spillway::trace::Writer::new(tempfile::NamedTempFile::new().unwrap()).unwrap();
    let frame = &trace("deflected-plain")[0];
    (0..10_000).for_each(|_| capture.write(Duration::ZERO, frame, frame.len()).unwrap());
    let capture = capture.finish().unwrap();
    let output = under_ulimit("-d 30000", LAB).arg("replay").arg(capture.path()).output().unwrap();
    let said = refusal(&output);
    assert!(said.contains("`ulimit -d`, replaying") && said.contains("editcap"), "{said}");
}

#[test]
fn replay_of_a_capture_without_roce_says_so() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(LAB).arg("replay").arg(file.path()).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("has no whole RoCEv2 packet"));
}

#[test]
fn where_namespaces_are_refused_the_setting_is_named() {
    needs_root!();
    if spill_lab::skip_without(&["unshare"]) {
        return;
    }
    // The limit belongs to the new user namespace, and ends with that namespace.
    let script = r#"echo 0 > /proc/sys/user/max_net_namespaces && exec "$0" replay"#;
    let output = Command::new("unshare").args(["-Ur", "sh", "-c", script, LAB]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && error.contains("sysctl user.max_net_namespaces="),
        "{error}"
    );
}
