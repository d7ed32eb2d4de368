//! Tests captures that would take more memory than `ulimit` allows.

use crate::generate::generate;
use crate::support::{refusal, under_ulimit};
use crate::*;
use flate2::{Compression, write::GzEncoder};
use spill_lab::{Pair, skip_without_root};
use spillway::trace::Block;
use std::io::Write;

/// Runs `spill-bench` on `file`, with the `ulimit` option `limit` set to `mib` MiB.
fn within(limit: &str, mib: usize, arguments: &[&str], file: &NamedTempFile) -> Output {
    let mut command =
        under_ulimit(&format!("{limit} {}", mib << 10), env!("CARGO_BIN_EXE_spill-bench"));
    command.args(arguments).arg(file.path()).output().unwrap()
}

/// A gzip file that expands to `start`, followed by `times` copies of `body`.
fn expanding(start: &[u8], body: &[u8], times: usize) -> NamedTempFile {
    let [start, body] = [start, body].map(|bytes| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    });
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, [start, body.repeat(times)].concat()).unwrap();
    file
}

#[test]
fn a_gzip_that_expands_beyond_the_limit_is_streamed() {
    if skip_without_root() {
        return;
    }
    let pcap = std::fs::read(capture(&vec![vec![0; 4000]; 250], usize::MAX).path()).unwrap();
    let (pair, file) = (Pair::new(4400, 1).unwrap(), expanding(&pcap[..24], &pcap[24..], 1000));
    // The second packet is due after the end.
    let arguments = ["replay", "--json", "-i", "switch0", "--pps=0.01", "--duration=20"];
    let output = pair.switch.namespace.enter(|| Ok(within("-v", 300, &arguments, &file))).unwrap();
    assert_eq!(json(&output)["packets"], 1);
    assert!(String::from_utf8_lossy(&output.stderr).contains("too large to load"));
}

#[test]
fn endless_interface_blocks_are_refused() {
    let interfaces = Block::Interface("").encode().repeat(10_000);
    let file = expanding(&Block::Section("").encode(), &interfaces, 1000);
    let said = refusal(&within("-v", 300, &["inspect"], &file));
    assert!(said.contains("over 262144 interfaces"), "{said}");
}

#[test]
fn more_flows_than_memory_holds_are_refused() {
    let file = generate(&["all-to-all", "--hosts=1000", "-n100000", "--mtu=4"]);
    for arguments in [&["inspect"][..], &["inspect", "--json"]] {
        let said = refusal(&within("-d", 32, arguments, &file));
        assert!(said.contains("`ulimit -d`") && said.contains("flows, which take more"), "{said}");
    }
}

#[test]
fn json_needs_no_more_memory_than_the_flows_do() {
    let file = generate(&["all-to-all", "--hosts=1000", "-n50000", "--mtu=4"]);
    assert_eq!(
        json(&within("-d", 32, &["inspect", "--json"], &file))["flows"].list().len(),
        50_000
    );
}
