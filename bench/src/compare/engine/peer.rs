//! Builds and runs the DPDK programs that the engine is compared with.

use super::Workload;
use crate::compare::Bench;
use crate::compare::peers;
use spill_lab::output;
use spillway::{Context, Error, Result};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub(in crate::compare) struct DpdkPeer(PathBuf);

impl DpdkPeer {
    /// Builds the peer that has only a pool and a ring.
    pub fn mempool(bench: &Bench) -> Result<Self> {
        Self::build(bench, "peer", include_str!("peer.c"))
    }

    /// Builds the peer that classifies and schedules, with `rte_hash` and `rte_sched`.
    pub fn scheduler(bench: &Bench) -> Result<Self> {
        Self::build(bench, "sched_peer", include_str!("sched_peer.c"))
    }

    fn build(bench: &Bench, name: &str, text: &str) -> Result<Self> {
        let program = bench.scratch.path().join(name);
        let source = program.with_extension("c");
        fs::write(&source, text)
            .and_then(|()| fs::write(program.with_file_name("peer.h"), include_str!("peer.h")))
            .context("cannot write the peer's source")?;
        let flags = output(Command::new("pkg-config").args(["--cflags", "--libs", "libdpdk"]))?;
        let mut cc = Command::new("cc");
        cc.args(["-O3", "-DALLOW_EXPERIMENTAL_API"])
            .arg(source)
            .arg("-o")
            .arg(&program)
            .args(flags.split_whitespace())
            .arg("-march=native");
        output(&mut cc).map(|_| Self(program))
    }

    /// Runs the peer, and returns millions of packets a second. `own` has the arguments that only
    /// this peer takes.
    pub fn run(&self, bench: &Bench, workload: Workload, burst: u32, own: &[u32]) -> Result<f64> {
        let mut command = peers::dpdk(&self.0, bench, &format!("0@{}", bench.cores[1]));
        let shared = [
            workload.depth as u32,
            burst,
            workload.is_cold.into(),
            workload.on_huge_pages.into(),
            bench.length.as_millis() as u32,
        ];
        let arguments = shared.iter().chain(own).map(u32::to_string);
        let printed = output(command.args(["-m512", "--"]).args(arguments))?;
        let rate = printed.lines().last().and_then(|line| line.parse().ok());
        rate.ok_or_else(|| Error::new(format!("the DPDK peer printed no rate: {printed}")))
    }
}
