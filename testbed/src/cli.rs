//! Defines the `spill-lab` command line, and dispatches to each subcommand.

use crate::checks::{faults, interop, service};
use crate::live::{process, replay, standing};
use crate::model::scenario;
use crate::run::Backend;
use crate::sim::{advise, hunt};
use crate::{import, run};
use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};
use spill_node::manual;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs real Spillway nodes in network namespaces, or in virtual time. It never touches this
/// machine's own interfaces.
#[derive(Parser)]
#[command(name = "spill-lab", version, max_term_width = 100)]
enum Cli {
    /// Run each variant of a scenario, and compare them
    Run(run::Flags),
    /// Simulate each variant of a scenario in virtual time, at any speed and scale, without
    /// privilege
    Sim(run::Flags),
    /// Say whether to deploy, where, and how many servers, by simulating each remedy
    Advise(advise::Flags),
    /// Make a scenario from an htsim, HPCC or MSCCL file, a flow-size CDF, a CSV or a capture
    Import(import::Flags),
    /// Search simulated workloads and faults for a broken invariant, or a case where nodes do badly
    Hunt(hunt::Flags),
    /// Print a built-in scenario, as a starting point for your own
    Show {
        #[arg(help = scenario::built_in_names().join(", "))]
        name: String,
    },
    /// Build a scenario's fabric, and leave it running for your own programs
    Up(standing::Up),
    /// Run a program on a device of the fabric that `up` built
    Exec(standing::Exec),
    /// Remove the fabric that `up` built
    Down(standing::Which),
    /// Run as the background process that `up` starts to keep its fabric alive
    #[command(hide = true)]
    Keep(standing::Up),
    /// Send a capture through a real node, and verify every packet that comes back
    Replay(replay::Settings),
    /// Check Spillway against Linux's Soft-RoCE, a stock Linux router and other kernels, in guests
    Interop(interop::Flags),
    /// Break links, nodes and switches under load, and account for every packet
    Faults(faults::Flags),
    /// Install the Debian package in a systemd guest, and test its service
    Service(service::Flags),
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

/// The commands that the help lists apart from those that answer a user's question.
pub const GROUPS: &[manual::Group] = &[
    ("For running your own programs on a fabric", &["up", "exec", "down"]),
    ("For testing Spillway itself", &["hunt", "replay", "faults", "interop", "service"]),
];

/// The command line of `spill-lab`.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Names the replacement, if `error` is about a command or a value that is gone.
fn explain(error: clap::Error) -> clap::Error {
    let word = error.get(ContextKind::InvalidValue).or(error.get(ContextKind::InvalidSubcommand));
    match word.map(ToString::to_string).as_deref() {
        Some("size") if error.kind() == ErrorKind::InvalidSubcommand => {
            let text = "`advise` has replaced `size`\n  fix: run `spill-lab advise SCENARIO --remedy nodes`\n";
            clap::Error::raw(ErrorKind::InvalidSubcommand, text)
        }
        Some(old @ ("steered" | "stock-steered")) => {
            let new = old.replace("steered", "echo");
            let text =
                format!("echo mode has replaced steered mode\n  fix: write {new} for {old}\n");
            clap::Error::raw(ErrorKind::InvalidValue, text)
        }
        _ => error,
    }
}

/// Runs `spill-lab` with the process's arguments.
pub fn main() -> ExitCode {
    let cli = manual::parse(std::env::args_os(), GROUPS);
    spillway::exit_code(match cli.unwrap_or_else(|error| explain(error).exit()) {
        Cli::Run(flags) => run::run(&flags, Backend::Live),
        Cli::Sim(flags) => run::run(&flags, Backend::Simulated),
        Cli::Advise(flags) => advise::run(&flags),
        Cli::Import(flags) => import::run(&flags),
        Cli::Hunt(flags) => hunt::run(&flags),
        Cli::Show { name } => scenario::built_in(&name).and_then(spillway::print),
        Cli::Up(flags) => standing::up(&flags),
        Cli::Exec(flags) => standing::exec(&flags),
        Cli::Down(which) => standing::down(&which),
        Cli::Keep(flags) => standing::keep(&flags),
        Cli::Replay(settings) => replay::run(&settings),
        Cli::Interop(flags) => interop::run(&flags),
        Cli::Faults(flags) => faults::run(&flags),
        Cli::Service(flags) => service::run(&flags),
        Cli::Manual { share } => spill_node::write_manual(Cli::command(), &share),
        Cli::Node { arguments } => return process::be_node(arguments),
    })
}
