//! `spill-lab up`, `exec` and `down`: a fabric that stays, for people's own programs.
//!
//! A keeper process holds the namespaces and the switches, and listens on an abstract socket.
//! When it ends, so does the fabric.

mod keeper;

pub(crate) use keeper::keep;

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

const PATIENCE: Duration = Duration::from_secs(30);
const DOWN: &str = "down\n";

#[derive(Args)]
pub(crate) struct Up {
    /// A built-in scenario or a file. Its flows, jobs and faults are not run
    #[arg(default_value = "ecmp")]
    scenario: PathBuf,
    /// The variant to build [default: the first that uses the nodes]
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
    /// The host, switch or node to run it on
    device: String,
    /// The program and its arguments
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Which {
    /// The fabric's name, where more than one is to stand
    #[arg(long, default_value = "default")]
    name: String,
}

/// What a keeper tells each caller.
#[derive(Serialize, Deserialize)]
struct Directory {
    version: u32,
    name: String,
    /// The keeper's.
    pid: u32,
    io: String,
    in_user_namespace: bool,
    devices: Vec<Device>,
}

#[derive(Serialize, Deserialize)]
struct Device {
    name: String,
    kind: String,
    addresses: Vec<String>,
    /// A path to its network namespace, for `nsenter --net`.
    namespace: PathBuf,
}

pub(crate) fn up(flags: &Up) -> Result<()> {
    let mut command = Command::new(crate::live::this_program()?);
    command.arg("keep").args(std::env::args_os().skip(2)).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut keeper = command.spawn().context("cannot start the fabric's keeper")?;
    let mut said = Vec::new();
    for line in BufReader::new(keeper.stderr.take().expect("it was piped"))
        .lines()
        .map_while(io::Result::ok)
    {
        if line == keeper::READY {
            said.iter().for_each(|line| eprintln!("{line}"));
            return spillway::report(&flags.which.call()?.1, flags.json);
        }
        said.push(line);
    }
    keeper.wait().context("cannot wait for the fabric's keeper")?;
    Err(Error::new(said.join("\n").replacen("error: ", "", 1)))
}

pub(crate) fn exec(flags: &Exec) -> Result<()> {
    let (_, directory) = flags.which.call()?;
    let Some(device) = directory.devices.iter().find(|device| device.name == flags.device) else {
        let fix = suggest(&flags.device, directory.devices.iter().map(|device| &device.name));
        return Err(Error::new(format!("the fabric has no device `{}`", flags.device)).fix(fix));
    };
    let enter = || -> io::Result<()> {
        let network = File::open(&device.namespace)?;
        if directory.in_user_namespace {
            let user = File::open(format!("/proc/{}/ns/user", directory.pid))?;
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
    let (keeper, _) = which.call()?;
    // The keeper hangs up only when all is gone.
    let ask = |()| io::copy(&mut &keeper, &mut io::sink());
    (&keeper)
        .write_all(DOWN.as_bytes())
        .and_then(ask)
        .map(drop)
        .context("the fabric's keeper does not answer")
}

impl Which {
    fn address(&self) -> Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("spill-lab/{}/{}", geteuid().as_raw(), self.name))
            .map_err(|_| Error::new("the fabric's name is too long").fix("use 80 bytes or fewer"))
    }

    fn call(&self) -> Result<(UnixStream, Directory)> {
        let is_own = |stream: &UnixStream| {
            rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
        };
        let Some(stream) = UnixStream::connect_addr(&self.address()?).ok().filter(is_own) else {
            return Err(Error::new(format!("you have no fabric called `{}`", self.name))
                .fix("start one with `spill-lab up`, as the same user"));
        };
        let read = || -> io::Result<Directory> {
            let mut line = String::new();
            stream.set_read_timeout(Some(PATIENCE))?;
            BufReader::new(&stream).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        let directory = read().context("the fabric's keeper does not answer")?;
        Ok((stream, directory))
    }
}

impl fmt::Display for Directory {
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
