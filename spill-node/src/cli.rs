//! The command line.

use crate::control::{Command, ControlAddress};
use crate::daemon::{self, Settings};
use clap::{Args, Parser};
use spillway::Result;
use std::ffi::OsString;
use std::process::ExitCode;

/// Holds the RoCEv2 packets that a congested switch deflects, and reinjects them when it has room.
#[derive(Parser)]
#[command(name = "spill-node", version, max_term_width = 100)]
enum Cli {
    /// Serve one interface until SIGTERM or Ctrl-C
    Run(Settings),
    /// Show what a running node has received, reinjected, held and dropped
    Status {
        #[command(flatten)]
        node: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop reinjecting. The node goes on receiving, and held packets go on ageing
    Pause(Target),
    /// Reinject again after a pause
    Resume(Target),
}

#[derive(Args)]
struct Target {
    /// The node's control socket [default: that of the only running node]
    #[arg(long, value_name = "PATH")]
    control: Option<ControlAddress>,
    /// Pick the node by its interface instead
    #[arg(short, long, value_name = "IF", conflicts_with = "control")]
    iface: Option<String>,
}

impl Target {
    fn ask(self, command: Command) -> Result<crate::Status> {
        match self.control {
            Some(address) => address.ask(command),
            None => ControlAddress::discover(self.iface.as_deref())?.ask(command),
        }
    }
}

/// Runs `spill-node` with these arguments, the first of which is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    spillway::exit_code(run(Cli::parse_from(arguments)))
}

fn run(cli: Cli) -> Result<()> {
    match cli {
        Cli::Run(settings) => daemon::run(&settings),
        Cli::Status { node, json: false } => spillway::print(node.ask(Command::Status)?),
        Cli::Status { node, json: true } => spillway::print_json(&node.ask(Command::Status)?),
        Cli::Pause(node) => spillway::print(node.ask(Command::Pause)?.summary()),
        Cli::Resume(node) => spillway::print(node.ask(Command::Resume)?.summary()),
    }
}
