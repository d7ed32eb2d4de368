//! `spill-bench` generates, replays and inspects RoCEv2 captures, and measures nodes.

#![forbid(unsafe_code)]

mod compare;
mod flow_limit;
mod generate;
mod inspect;
mod latency;
mod pace;
mod parse;
mod playlist;
mod ports;
#[cfg(test)]
mod reference;
mod replay;
mod target;
mod throughput;

use clap::{CommandFactory, Parser};
use spill_node::manual;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Makes, replays and inspects RoCEv2 captures, and measures nodes.
#[derive(Parser)]
#[command(name = "spill-bench", version, max_term_width = 100)]
enum Cli {
    /// Send captures out of an interface, over AF_XDP or DPDK
    Replay(replay::Settings),
    /// Count a capture's packets, flows, tunnels and signs of loss, and say what that loss cost
    Inspect(inspect::Settings),
    /// Write a capture of synthetic RoCEv2 traffic
    Generate(generate::Settings),
    /// Search for the highest rate that a node carries without loss or a growing backlog
    Throughput(throughput::Settings),
    /// Measure Spillway beside DPDK, tcpreplay and the kernel, in namespaces of its own
    Compare(compare::Flags),
    /// Run a workload of `compare` whose instructions callgrind counts
    #[command(hide = true)]
    Count { workload: compare::Counted },
    /// Play the network for the benchmarks of `compare` on DPDK
    #[command(hide = true)]
    Network(compare::Role),
    /// Write man pages and shell completions under a package's /usr/share
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Run as `spill-node` until standard input is closed
    #[command(hide = true, disable_help_flag = true)]
    Node {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
}

/// The commands that the help lists apart.
const GROUPS: &[manual::Group] = &[("For testing Spillway itself", &["compare"])];

#[global_allocator]
static ALLOCATOR: spillway::sys::ExitingAllocator = spillway::sys::ExitingAllocator;

fn main() -> ExitCode {
    let cli = manual::parse(std::env::args_os(), GROUPS).unwrap_or_else(|error| error.exit());
    spillway::exit_code(match cli {
        Cli::Replay(settings) => replay::run(&settings),
        Cli::Inspect(settings) => inspect::run(&settings),
        Cli::Generate(settings) => generate::run(&settings),
        Cli::Throughput(settings) => throughput::run(&settings),
        Cli::Compare(flags) => compare::run(&flags),
        Cli::Count { workload } => workload.run(),
        Cli::Network(role) => role.run(),
        Cli::Manual { share } => spill_node::write_manual(Cli::command(), &share),
        Cli::Node { arguments } => return spill_lab::be_node(arguments),
    })
}
