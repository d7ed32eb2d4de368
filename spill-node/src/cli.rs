//! The command line.

use crate::control::{Command, ControlAddress, Reply};
use crate::daemon::{self, Settings};
use crate::forward;
use clap::{Args, Parser};
use spillway::{Error, Result};
use std::ffi::OsString;
use std::process::ExitCode;

/// Holds the RoCEv2 packets that a congested switch deflects, and reinjects them when it has room.
#[derive(Parser)]
#[command(name = "spill-node", version, max_term_width = 100)]
enum Cli {
    /// Serve one interface until SIGTERM or Ctrl-C
    Run(Box<Settings>),
    /// Play the switch in a lab: route between interfaces, queue, and deflect to nodes
    Forward(forward::Settings),
    /// Show what a running node or forwarder has received, sent, held and dropped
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
    fn address(self) -> Result<ControlAddress> {
        self.control.map_or_else(|| ControlAddress::discover(self.iface.as_deref()), Ok)
    }
}

/// Runs `spill-node` with these arguments, the first of which is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    spillway::exit_code(run(Cli::parse_from(arguments)))
}

fn run(cli: Cli) -> Result<()> {
    match cli {
        Cli::Run(settings) => daemon::run(&settings),
        Cli::Forward(settings) => forward::run(&settings),
        Cli::Status { node, json } => match node.address()?.request(Command::Status)? {
            Reply::Status(status) => spillway::report(&status, json),
            Reply::Forwarder(status) => spillway::report(&status, json),
            other => Err(Error::new(format!("that is no status: {other:?}"))),
        },
        Cli::Pause(node) => spillway::print(node.address()?.ask(Command::Pause)?.summary()),
        Cli::Resume(node) => spillway::print(node.address()?.ask(Command::Resume)?.summary()),
    }
}
