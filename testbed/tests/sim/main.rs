//! Tests `spill-lab sim`, `hunt`, `advise` and `import`. The times that these tests assert are virtual.

mod advice;
mod built_in;
mod echo;
mod fabrics;
mod import;
mod memory;
mod model;
mod never_worse;
mod output;
mod qos;
mod searches;
#[path = "../support/mod.rs"]
mod support;
mod targets;
mod workloads;

use std::path::Path;
use std::process::{Command, Output, Stdio};
use support::Json;

fn lab(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_spill-lab")).args(arguments).output().unwrap()
}

fn stdout(arguments: &[&str]) -> String {
    let output = lab(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that `spill-node check` accepts the file, with nothing to say about it.
fn assert_node_takes(config: &Path) {
    let mut check = Command::new(env!("CARGO_BIN_EXE_spill-lab"));
    check.args(["node", "check"]).arg(config).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut check = check.spawn().unwrap();
    let _keeps_it_alive = check.stdin.take();
    let output = check.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !said.contains("warning"), "{said}");
}

fn json(arguments: &[&str]) -> Json {
    Json::of(&lab(&[arguments, &["--json"]].concat()))
}

/// Runs a simulation and returns its runs. Asserts that each accounts for every packet.
fn sim<const N: usize>(arguments: &[&str]) -> [Json; N] {
    let runs = json(&[&["sim"], arguments].concat())["runs"].list().to_vec();
    runs.iter().for_each(|run| assert_zero(run, &["unplanned_drops", "corrupt"]));
    runs.try_into().unwrap()
}

fn sim_text<const N: usize>(scenario: &str, flags: &[&str]) -> [Json; N] {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    sim(&[&[file.path().to_str().unwrap()], flags].concat())
}

#[track_caller]
fn figure(run: &Json, key: &str) -> f64 {
    run[key].figure()
}

#[track_caller]
fn assert_zero(run: &Json, keys: &[&str]) {
    keys.iter().for_each(|key| assert_eq!(figure(run, key), 0.0, "{key} in {run}"));
}

#[track_caller]
fn assert_within(value: f64, share: f64, of: f64) {
    assert!((value / of - 1.0).abs() <= share, "{value} is not within {share} of {of}");
}

/// The figures that are all zero when a run has done no harm.
const HARM: [&str; 4] = ["lost", "retransmitted", "out_of_order", "unfinished"];
