//! Tests the node under load on Debian's kernels, in guests. The first run makes apt fetch them.

use serde::Deserialize;
use std::process::Command;

#[derive(Deserialize)]
struct Results {
    kernels: Vec<Trial>,
    skipped: Vec<String>,
    failures: Vec<String>,
}

#[derive(Deserialize)]
struct Trial {
    kernel: String,
    mtu: usize,
    io: String,
    cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
struct Case {
    case: String,
    sent: u64,
    returned: u64,
    counted: u64,
}

fn trials(flags: &[&str]) -> Vec<Trial> {
    let output = Command::new(env!("CARGO_BIN_EXE_spill-lab"))
        .args(["interop", "--variant=kernels", "--json", "--cache", env!("CARGO_TARGET_TMPDIR")])
        .args(flags)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let last_lines = Vec::from_iter(said.lines().rev().take(6));
    let results: Results =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{last_lines:#?}"));
    let first_failure = said.find("FAILED").map_or("", |at| &said[at..]);
    assert_eq!(results.failures, [""; 0], "{first_failure:.1500}");
    // A case is skipped if spill-bench is not built, which happens only when this package's tests
    // run alone.
    assert!(results.skipped.is_empty() || std::env::var("CI").is_err(), "{:?}", results.skipped);
    results.skipped.iter().for_each(|what| eprintln!("SKIPPED: {what}"));
    results.kernels
}

#[test]
fn every_packet_comes_back_in_order_or_is_counted_on_linux_6_1_and_6_12() {
    let programs =
        ["apt-get", "qemu-system-x86_64", "ib_write_bw", "rstream", "busybox", "depmod", "rdma"];
    if spill_lab::skip_without_root() || spill_lab::skip_without(&programs) {
        return;
    }
    let on = |kernel| {
        let mut all = trials(&[kernel, "--nic=virtio"]);
        all.extend(trials(&[kernel, "--nic=virtio-mq", "--case=two-workers"]));
        all
    };
    let all = Vec::from_iter(std::thread::scope(|scope| {
        let older = scope.spawn(|| on("--kernel=6.1"));
        on("--kernel=6.12").into_iter().chain(older.join().unwrap())
    }));
    assert_eq!(all.len(), 8);
    for Trial { kernel, mtu, io, cases } in all {
        // Linux 6.1 has no AF_XDP for frames in several buffers.
        let expected =
            if kernel.starts_with("6.1.") && mtu == 4200 { "packet" } else { "xdp-native-copy" };
        assert_eq!(io, expected, "{kernel} at MTU {mtu}");
        assert!(!cases.is_empty());
        for it in cases {
            let is_accounted = it.sent > 0 && it.returned + it.counted == it.sent;
            assert!(is_accounted, "{} on {kernel} at MTU {mtu}: {it:?}", it.case);
        }
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn a_node_on_dpdk_carries_a_backlog_and_fails_open_on_linux_6_1_and_6_12() {
    if spill_lab::skip_without_root() || spill_lab::skip_without(&["qemu-system-x86_64", "bird"]) {
        return;
    }
    let on = |kernel| {
        let mut lab = Command::new(env!("CARGO_BIN_EXE_spill-lab"));
        lab.args(["interop", "--variant=dpdk", kernel, "--cache", env!("CARGO_TARGET_TMPDIR")]);
        let output = lab.output().unwrap();
        let [printed, said] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(printed.contains("10000 of 10000 packets came back"), "{printed}{said}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| on("--kernel=6.1"));
        on("--kernel=6.12");
    });
}
