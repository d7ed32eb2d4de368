//! The command line.

use crate::{node, replay};
use clap::Parser;
use std::ffi::OsString;
use std::process::ExitCode;

/// Runs real Spillway nodes in network namespaces. It never touches this machine's own interfaces.
#[derive(Parser)]
#[command(name = "spill-lab", version, max_term_width = 100)]
enum Cli {
    /// Send a capture through a real node, and verify every packet that comes back
    Replay(replay::Settings),
    /// Be `spill-node`, for as long as standard input is open
    #[command(hide = true, disable_help_flag = true)]
    Node {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
}

/// Runs `spill-lab` with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse() {
        Cli::Replay(settings) => spillway::exit_code(replay::run(&settings)),
        Cli::Node { arguments } => node::be_node(arguments),
    }
}
