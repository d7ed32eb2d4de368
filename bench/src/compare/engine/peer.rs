//! Builds and runs `peer.c`, the DPDK program that the engine is compared with.

use super::Workload;
use crate::compare::Bench;
use crate::compare::peers;
use spill_lab::output;
use spillway::{Context, Error, Result};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub(in crate::compare) struct Mempool(PathBuf);

impl Mempool {
    pub fn build(bench: &Bench) -> Result<Self> {
        let [source, program] = ["peer.c", "peer"].map(|name| bench.scratch.path().join(name));
        fs::write(&source, include_str!("peer.c")).context("cannot write the peer's source")?;
        let flags = output(Command::new("pkg-config").args(["--cflags", "--libs", "libdpdk"]))?;
        let mut cc = Command::new("cc");
        cc.arg("-O3")
            .arg(source)
            .arg("-o")
            .arg(&program)
            .args(flags.split_whitespace())
            .arg("-march=native");
        output(&mut cc).map(|_| Self(program))
    }

    /// Runs the peer, and returns millions of packets a second.
    pub fn run(&self, bench: &Bench, workload: Workload, burst: usize) -> Result<f64> {
        let mut command = peers::dpdk(&self.0, bench, &format!("0@{}", bench.cores[1]));
        let arguments = [
            workload.depth,
            burst,
            workload.is_cold.into(),
            workload.on_huge_pages.into(),
            bench.length.as_millis() as usize,
        ];
        let printed =
            output(command.args(["-m512", "--"]).args(arguments.map(|it| it.to_string())))?;
        let rate = printed.lines().last().and_then(|line| line.parse().ok());
        rate.ok_or_else(|| Error::new(format!("the DPDK peer printed no rate: {printed}")))
    }
}
