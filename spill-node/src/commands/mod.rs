//! Defines the command line. Most commands have a module here, and `run` starts the
//! [daemon](crate::daemon).

mod capture;
mod doctor;
mod drain;
mod episodes;
mod forward;
pub mod manual;
mod remote;
mod report;
mod status;
mod top;
mod verify;

pub use manual::write_manual;

use crate::protocol::{Command, ControlAddress, Reply};
use crate::settings::{self, ConfigSources};
use crate::{daemon, logging};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, Parser};
use remote::NodeFlags;
use spillway::document::Document;
use spillway::{Error, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const MORE: &str = "\
To start: spill-node doctor --iface eth2, then systemctl enable --now spill-node@eth2

The service reads /etc/spillway/spill-node.toml, and listens on /run/spillway/IF.sock. The manual \
begins at /usr/share/doc/spillway/docs/deploying.md.

It exits with 0 on success, 1 on a failure, 2 for wrong flags, 70 if a worker has failed, and 78 \
if run is given a wrong config file.";

/// A packet buffer for RoCEv2: holds the packets that a congested switch has no room for, and
/// reinjects them when it has.
#[derive(Parser)]
#[command(name = "spill-node", version, max_term_width = 100, after_long_help = MORE)]
enum Cli {
    /// Run a node on one or more interfaces, until SIGTERM or Ctrl-C
    Run(ConfigSources),
    /// Validate a config file, without touching the network
    Check {
        /// The config file
        file: PathBuf,
    },
    /// Check that this server and interface are fit to run a node, and say how to fix any problem
    Doctor(doctor::Flags),
    /// Test the path to some receivers with a few probes, before the node carries traffic to them
    Verify(verify::Flags),
    /// Show what a running node, a group of nodes or a forwarder has received, sent, held and
    /// dropped
    Status {
        #[command(flatten)]
        nodes: NodeFlags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Watch the rates, drops and busiest destinations of a running node, or of several
    Top(WithNodes<top::Flags>),
    /// List recent congestion episodes, and the flows that filled each queue
    Episodes(WithNodes<episodes::Flags>),
    /// Say whether nodes would help here, or what this one has gained
    Report(WithNodes<report::Flags>),
    /// Write a running node's arriving, leaving and dropped packets as pcapng
    Capture(WithNode<capture::Flags>),
    /// Make a node read its config file again, as SIGHUP does, and print the result
    Reload(Target),
    /// Stop a node from sending. It still receives, and held packets still expire after --max-hold
    Pause(Target),
    /// Take a node out of use for maintenance: withdraw its routes, end any pause, and wait until
    /// it is empty
    Drain(WithNode<drain::Flags>),
    /// Put a node back in use after a pause or a drain
    Resume(Target),
    /// Run the forwarder, which is the lab's software switch: route between interfaces, queue, and
    /// deflect to nodes
    Forward(forward::Settings),
    /// Run a controller for the lab's forwarders, which pins large flows to paths so that links are
    /// evenly loaded
    Plan(forward::plan::Flags),
    /// Write man pages and shell completions under a package's /usr/share
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Print the settings, metrics and drop reasons
    #[command(hide = true)]
    Reference,
}

#[derive(Args)]
struct WithNode<T: Args> {
    #[command(flatten)]
    flags: T,
    #[command(flatten)]
    node: Target,
}

#[derive(Args)]
struct WithNodes<T: Args> {
    #[command(flatten)]
    flags: T,
    #[command(flatten)]
    nodes: NodeFlags,
}

#[derive(Args)]
struct Target {
    /// The node's control socket [default: that of the only running node]
    #[arg(long, value_name = "PATH")]
    control: Option<ControlAddress>,
    /// Select the node by the interface that it serves, instead of by --control
    #[arg(short, long, value_name = "IF", conflicts_with = "control")]
    iface: Option<String>,
}

impl Target {
    fn with(self, work: impl FnOnce(&ControlAddress) -> Result<()>) -> Result<()> {
        work(&self.control.map_or_else(|| ControlAddress::discover(self.iface.as_deref()), Ok)?)
    }
}

/// Runs `spill-node` with these arguments, the first of which is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    logging::install();
    spillway::exit_code(match parse(arguments).unwrap_or_else(|error| error.exit()) {
        Cli::Run(sources) => return logging::run(|| daemon::run(sources)),
        Cli::Check { file } => check(&file),
        Cli::Doctor(flags) => doctor::run(&flags),
        Cli::Verify(flags) => verify::run(&flags),
        Cli::Status { nodes, json } => nodes.with(|nodes| status::run(nodes, json)),
        Cli::Top(it) => it.nodes.with(|nodes| top::run(&it.flags, nodes)),
        Cli::Episodes(it) => it.nodes.with(|nodes| episodes::run(&it.flags, nodes)),
        Cli::Report(it) => it.nodes.with(|nodes| report::run(&it.flags, nodes)),
        Cli::Capture(it) => it.node.with(|node| capture::run(&it.flags, node)),
        Cli::Drain(it) => it.node.with(|node| drain::run(&it.flags, node)),
        Cli::Reload(node) => node.with(reload),
        Cli::Pause(node) => node.with(|it| spillway::print(it.ask(Command::Pause)?.summary())),
        Cli::Resume(node) => node.with(|it| spillway::print(it.ask(Command::Resume)?.summary())),
        Cli::Forward(settings) => {
            return logging::run(|| logging::exit_code(forward::run(&settings)));
        }
        Cli::Plan(flags) => return logging::run(|| logging::exit_code(forward::plan::run(&flags))),
        Cli::Manual { share } => manual::write_manual(Cli::command(), &share),
        Cli::Reference => spillway::print(manual::reference()),
    })
}

/// Parses the arguments. The error for a flag that no longer exists says what to do instead.
fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Cli, clap::Error> {
    manual::parse(arguments, manual::GROUPS).map_err(|error| {
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        match flag.as_deref().and_then(settings::removed_flag) {
            Some(why) => clap::Error::raw(ErrorKind::UnknownArgument, format!("{why}\n")),
            None => error,
        }
    })
}

fn check(file: &Path) -> Result<()> {
    let (keys, cautions) = settings::check(&mut Document::open(file)?)?;
    let cautions = String::from_iter(cautions.iter().map(|it| format!("\nwarning: {it}")));
    spillway::print(format!("{} is valid; keys set: {keys}{cautions}", file.display()))
}

fn reload(node: &ControlAddress) -> Result<()> {
    match node.request(Command::Reload)? {
        Reply::Reloaded(summary) => spillway::print(summary),
        other => Err(Error::new(format!("that is no answer to a reload: {other:?}"))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_that_no_longer_exists_is_refused_with_the_fix() {
        for (flag, fix) in [
            ("--mark-tunnel=7", "set feedback to auto"),
            ("--mark-address", "set feedback to auto"),
            ("--split-hosts", "fix: remove the setting"),
            ("--shared-by=4", "fix: remove the setting"),
            ("--feedback=steered", "use auto or echo"),
        ] {
            let arguments = ["spill-node", "run", "--iface=eth2", flag].map(Into::into);
            let error = super::parse(arguments).err().unwrap();
            assert!(error.exit_code() == 2 && error.to_string().contains(fix), "{error}");
        }
    }
}
