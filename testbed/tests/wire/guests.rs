//! Tests `spill-lab interop`. The first test that boots a guest makes apt fetch a kernel.

use crate::rig::*;
use crate::support::stall::unless_stalled;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// The ACK timeout that the lab gives Soft-RoCE's senders.
const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 18);

fn interop(flags: &[&str]) -> Command {
    let mut command = Command::new(LAB);
    command.args(["interop", "--cache", env!("CARGO_TARGET_TMPDIR")]).args(flags);
    command
}

fn skip_without_guests() -> bool {
    spill_lab::skip_without_root()
        || spill_lab::skip_without(&[
            "apt-get",
            "qemu-system-x86_64",
            "ib_write_bw",
            "rstream",
            "busybox",
            "depmod",
            "rdma",
        ])
}

#[test]
fn soft_roce_notices_nothing_under_spill_and_a_stock_router_accounts_for_every_packet() {
    if skip_without_guests() {
        return;
    }
    let _lock = serial_lock();
    let flags = ["--short", "--json", "--variant=drop,spill,stock-spill,stock-echo"];
    // Only a stall that outlasts Soft-RoCE's ACK timeout makes a sender resend. Not even that can
    // change the packet counts or the order.
    unless_stalled(ACK_TIMEOUT, || {
        let output = interop(&flags).output().unwrap();
        let results = Json::printed(&output);
        let runs @ [drop, spill, stock_spill, echo] = results["runs"].list() else {
            panic!("{results}")
        };
        for transfer in runs.iter().flat_map(|run| run["transfers"].list()) {
            let faults = &transfer["faults"];
            assert!(transfer["completed"] == true && faults.list().is_empty(), "{faults}");
        }
        for run in [spill, echo] {
            assert!(run["out_of_seq_request"] == 0 && run["deflected"] != 0, "{run}");
        }
        let none = ["duplicate_request", "completer_retry_err", "resent"];
        let none = [spill, echo].map(|run| none.map(|key| &run[key])).concat();
        let some =
            [&drop["out_of_seq_request"], &drop["completer_retry_err"], &stock_spill["bounced"]];
        let holds = none.iter().all(|it| it.count() == 0) && some.iter().all(|it| it.count() > 0);
        (holds && output.status.success())
            .then_some(())
            .ok_or(format!("{none:?} should be none, {some:?} some; {}", results["failures"]))
    });
}

#[test]
fn guests_end_with_a_lab_that_is_killed() {
    if skip_without_guests() {
        return;
    }
    let _lock = serial_lock();
    let mut lab = interop(&["--short"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(lab.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("drop:")));
    // The lab's guests are the QEMU processes whose command lines name its image.
    let image = format!("/proc/{}/fd/", lab.id());
    let guests = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let commands =
            processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
        commands.filter(|it| it.starts_with("qemu-system") && it.contains(&image)).count()
    };
    assert_eq!(guests(), 2);
    lab.kill().and_then(|()| lab.wait()).unwrap();
    let deadline = Instant::now() + TIMEOUT;
    while guests() > 0 {
        assert!(Instant::now() < deadline, "a guest has outlived its lab");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn missing_packages_are_named_in_one_install_command() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("apt-get"), "").unwrap();
    let output = interop(&[]).env("PATH", directory.path()).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let command = error.lines().find(|line| line.contains("apt-get install"));
    let names_all = |command: &str| {
        ["perftest", "qemu-system-x86", "rdmacm-utils"].iter().all(|it| command.contains(it))
    };
    assert!(
        !output.status.success()
            && (command.is_some_and(names_all) || !cfg!(target_arch = "x86_64")),
        "{error}"
    );
}
