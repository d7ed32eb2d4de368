//! Tests `spill-bench` through its command line.

mod compare;
#[cfg(feature = "dpdk")]
mod dpdk;
mod field;
mod generate;
mod inspect;
mod loss;
mod memory;
mod replay;
#[path = "../../../testbed/tests/support/mod.rs"]
mod support;
mod throughput;

use spillway::trace::{Reader, Writer};
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;
use support::Json;
use support::stall::unless_stalled;
use tempfile::NamedTempFile;

fn bench(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_spill-bench")).args(arguments).output().unwrap()
}

fn json(output: &Output) -> Json {
    Json::of(output)
}

fn failure(output: &Output) -> String {
    assert!(!output.status.success());
    String::from_utf8_lossy(&output.stderr).into()
}

fn trace(name: &str) -> String {
    format!("{}/../tests/traces/{name}.pcap", env!("CARGO_MANIFEST_DIR"))
}

fn field(name: &str) -> String {
    format!("{}/../tests/traces/field/{name}.cap", env!("CARGO_MANIFEST_DIR"))
}

fn frames(name: &str) -> Vec<Vec<u8>> {
    Reader::open(Path::new(&trace(name))).unwrap().map(|it| it.unwrap().frame.unwrap()).collect()
}

/// A capture of the first `snap_len` bytes of each frame.
fn capture(frames: &[Vec<u8>], snap_len: usize) -> NamedTempFile {
    let mut writer = Writer::new(NamedTempFile::new().unwrap()).unwrap();
    for frame in frames {
        writer.write(Duration::ZERO, &frame[..snap_len.min(frame.len())], frame.len()).unwrap();
    }
    writer.finish().unwrap()
}

fn inspect(frames: &[Vec<u8>], snap_len: usize) -> Json {
    json(&bench(&["inspect", "--json", capture(frames, snap_len).path().to_str().unwrap()]))
}

fn counts<const N: usize>(summary: &Json, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| summary[key].count())
}
