//! Names the programs that Spillway is compared with, and checks that they are installed.

use super::Bench;
use spill_lab::output;
use std::ffi::OsStr;
use std::process::Command;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Testpmd,
    Mempool,
    Scheduler,
    Tcpreplay,
    Kernel,
    /// Not a peer, but a tool that some benchmarks need.
    Valgrind,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Testpmd => "dpdk-testpmd",
            Self::Mempool => "rte_mempool + rte_ring",
            Self::Scheduler => "rte_sched + rte_hash",
            Self::Tcpreplay => "tcpreplay",
            Self::Kernel => "kernel forwarding",
            Self::Valgrind => "valgrind",
        }
    }

    /// Returns the command that installs the peer, or `None` if it is installed.
    pub fn missing(self) -> Option<String> {
        let runs = |program: &str, flag: &str| Command::new(program).arg(flag).output().is_ok();
        let (is_there, packages) = match self {
            Self::Testpmd => (runs("dpdk-testpmd", "--help"), "dpdk-dev"),
            Self::Mempool | Self::Scheduler => {
                let has_headers =
                    output(Command::new("pkg-config").args(["--exists", "libdpdk"])).is_ok();
                (has_headers && runs("cc", "--version"), "dpdk-dev gcc pkgconf")
            }
            Self::Tcpreplay => (runs("tcpreplay", "--version"), "tcpreplay"),
            Self::Kernel => (true, ""),
            Self::Valgrind => (runs("valgrind", "--version"), "valgrind"),
        };
        (!is_there).then(|| format!("sudo apt-get install --no-install-recommends {packages}"))
    }
}

/// A DPDK program that needs no huge pages, touches no device, and leaves no files.
pub(super) fn dpdk(program: impl AsRef<OsStr>, bench: &Bench, cores: &str) -> Command {
    dpdk_on(program, bench, cores, false)
}

/// Like [`dpdk`], on huge pages if `is_huge`.
pub(super) fn dpdk_on(
    program: impl AsRef<OsStr>,
    bench: &Bench,
    cores: &str,
    is_huge: bool,
) -> Command {
    let mut command = Command::new(program);
    command.env("RUNTIME_DIRECTORY", bench.scratch.path()).arg(format!("--lcores={cores}"));
    command.args(if is_huge { &["--in-memory"][..] } else { &["--no-huge", "--no-shconf"] });
    command.args(["--no-pci", "--no-telemetry"]);
    command
}
