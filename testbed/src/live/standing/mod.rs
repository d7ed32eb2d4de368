//! `spill-lab up`, `exec` and `down` manage a standing fabric: one that keeps running, so that
//! users can run their own programs on it.
//!
//! A background process owns the namespaces and the switches, and listens on an abstract socket.
//! When that process ends, so does the fabric.

mod background;

pub(crate) use background::keep;

use crate::model::scenario::Changes;
use clap::Args;
use rustix::process::geteuid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use spillway::document::suggest;
use spillway::{Context, Error, Result};
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
const DOWN: &str = "down\n";

#[derive(Args)]
pub(crate) struct Up {
    /// The name of a built-in scenario, or a scenario file. Its flows, jobs and faults are not run
    #[arg(default_value = "ecmp")]
    scenario: PathBuf,
    /// The variant to build [default: the first variant that uses nodes]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    #[command(flatten)]
    which: Which,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
pub(crate) struct Exec {
    #[command(flatten)]
    which: Which,
    /// The host, switch or node on which to run the program
    device: String,
    /// The program and its arguments
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Which {
    /// The fabric's name. Give each fabric its own name to run several at once
    #[arg(long, default_value = "default")]
    name: String,
}

/// What `spill-lab up --json` prints.
///
/// The description of the fabric that the background process sends to each client.
#[derive(Serialize, Deserialize)]
struct FabricInfo {
    /// The version of this format.
    version: u32,
    /// The fabric's name.
    name: String,
    /// The id of the background process.
    pid: u32,
    /// The I/O mode of its switches and nodes.
    io: String,
    /// Whether it runs in a user namespace, as it does without root.
    in_user_namespace: bool,
    /// Its hosts, switches and nodes.
    devices: Vec<Device>,
}

#[derive(Serialize, Deserialize)]
struct Device {
    /// Its name.
    name: String,
    /// Whether it is a host, a switch or a node.
    kind: String,
    /// Its IP addresses.
    addresses: Vec<String>,
    /// A path to the device's network namespace, for `nsenter --net`.
    namespace: PathBuf,
}

pub(crate) fn up(flags: &Up) -> Result<()> {
    let mut command = Command::new(crate::live::this_program()?);
    command.arg("keep").args(std::env::args_os().skip(2)).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start the fabric's background process")?;
    let mut said = Vec::new();
    for line in
        BufReader::new(child.stderr.take().expect("it was piped")).lines().map_while(io::Result::ok)
    {
        if line == background::READY {
            said.iter().for_each(|line| eprintln!("{line}"));
            return spillway::report(&flags.which.connect()?.1, flags.json);
        }
        said.push(line);
    }
    child.wait().context("cannot wait for the fabric's background process")?;
    Err(Error::new(said.join("\n").replacen("error: ", "", 1)))
}

pub(crate) fn exec(flags: &Exec) -> Result<()> {
    let (_, info) = flags.which.connect()?;
    let Some(device) = info.devices.iter().find(|device| device.name == flags.device) else {
        let fix = suggest(&flags.device, info.devices.iter().map(|device| &device.name));
        return Err(Error::new(format!("the fabric has no device `{}`", flags.device)).fix(fix));
    };
    let enter = || -> io::Result<()> {
        let network = File::open(&device.namespace)?;
        if info.in_user_namespace {
            let user = File::open(format!("/proc/{}/ns/user", info.pid))?;
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
    };
    enter().context(format!("cannot enter `{}`", device.name))?;
    let error = Command::new(&flags.command[0]).args(&flags.command[1..]).exec();
    Err(Error::new(format!("cannot run {}: {error}", flags.command[0].display()))
        .fix("check its name, and that it is installed"))
}

pub(crate) fn down(which: &Which) -> Result<()> {
    let (stream, _) = which.connect()?;
    // The background process closes the connection only after it has removed the whole fabric.
    let ask = |()| io::copy(&mut &stream, &mut io::sink());
    (&stream)
        .write_all(DOWN.as_bytes())
        .and_then(ask)
        .map(drop)
        .context("the fabric's background process does not answer")
}

impl Which {
    fn address(&self) -> Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("spill-lab/{}/{}", geteuid().as_raw(), self.name))
            .map_err(|_| Error::new("the fabric's name is too long").fix("use 80 bytes or fewer"))
    }

    fn connect(&self) -> Result<(UnixStream, FabricInfo)> {
        let is_own = |stream: &UnixStream| {
            rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
        };
        let Some(stream) = UnixStream::connect_addr(&self.address()?).ok().filter(is_own) else {
            return Err(Error::new(format!("you have no fabric called `{}`", self.name))
                .fix("start one with `spill-lab up`, as the same user"));
        };
        let read = || -> io::Result<FabricInfo> {
            let mut line = String::new();
            stream.set_read_timeout(Some(TIMEOUT))?;
            BufReader::new(&stream).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        let info = read().context("the fabric's background process does not answer")?;
        Ok((stream, info))
    }
}

impl fmt::Display for FabricInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the fabric is up, on {}", self.io)?;
        let width = self.devices.iter().map(|device| device.name.len()).max().unwrap_or(0);
        for Device { name, kind, addresses, .. } in &self.devices {
            writeln!(
                f,
                "  {name:<width$}  {kind:<6}  {}",
                addresses[..addresses.len().min(2)].join("  ")
            )?;
        }
        let which = match self.name.as_str() {
            "default" => String::new(),
            name => format!(" --name '{}'", name.replace('\'', r"'\''")),
        };
        writeln!(
            f,
            "use it with `spill-lab exec{which} DEVICE COMMAND...`, and end it with `spill-lab down{which}`"
        )
    }
}
