//! `spill-bench`: sends captures, and says what is in them.

#![forbid(unsafe_code)]

mod inspect;
mod replay;

use clap::Parser;
use std::process::ExitCode;

/// Replays and inspects RoCEv2 captures.
#[derive(Parser)]
#[command(name = "spill-bench", version, max_term_width = 100)]
enum Cli {
    /// Send captures out of an interface, over AF_XDP
    Replay(replay::Settings),
    /// Count a capture's packets, flows, tunnels, bad ICRCs, PSN gaps, resends and NAKs
    Inspect(inspect::Settings),
}

fn main() -> ExitCode {
    spillway::exit_code(match Cli::parse() {
        Cli::Replay(settings) => replay::run(&settings),
        Cli::Inspect(settings) => inspect::run(&settings),
    })
}
