//! `spill-lab service` installs the Debian package in a guest that runs systemd, and tests it.
//!
//! The unit's hardening options can break AF_XDP in ways that show only when the unit runs.

mod root;
mod steps;

use crate::guest::{self, Guest, GuestFlags, Image, Kernel, Source};
use crate::live::memory_file::MemoryFile;
use crate::live::{End, Namespace, privilege};
use crate::report::{Progress, Table};
use clap::Args;
use serde::Serialize;
use spillway::port::PacketSocket;
use spillway::{Error, Result};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use steps::{STEPS, Server};

#[derive(Args)]
pub(crate) struct Flags {
    /// The Debian package to test, as packaging/build-deb builds it
    #[arg(value_name = "DEB")]
    package: PathBuf,
    /// The guest's kernel: a series that apt has, or a linux-image .deb
    #[arg(long, value_name = "SERIES|FILE", default_value = "6.1")]
    kernel: Source,
    #[command(flatten)]
    guests: GuestFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `spill-lab service --json` prints.
#[derive(Serialize)]
struct Results {
    /// The version of this format.
    version: u32,
    /// Each step of the test.
    steps: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    /// Its name.
    step: &'static str,
    /// Whether it passed.
    passed: bool,
    /// What it saw.
    found: String,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if !flags.package.is_file() {
        return Err(Error::new(format!("{} is no file", flags.package.display()))
            .fix("build the package with packaging/build-deb, and give the path that it prints"));
    }
    if !rustix::process::geteuid().is_root() {
        return Err(Error::new("a guest's taps need root").fix("run it with sudo"));
    }
    guest::check_installed()?;
    let cache = flags.guests.cache();
    let kernel =
        Kernel::get(&flags.kernel, &cache, &|doing| eprintln!("{doing}"))?.ok_or_else(|| {
            Error::new(format!("apt has no Linux {}", flags.kernel))
                .fix("name another with --kernel")
        })?;
    let (root, boot) = (root::get(&cache)?, MemoryFile::new(include_bytes!("boot.sh"))?);
    let script = PathBuf::from(boot.path());
    let image = Image::build(
        &kernel,
        &[("root.tar", &root), ("package.deb", &flags.package), ("boot", &script)],
    )?;
    privilege::leave_host_network_as_root("the guest")?;

    let progress = Progress::new(STEPS.len() + 1);
    progress.step("boot");
    let accelerator = flags.guests.accelerator();
    let mut guest = Guest::start("server", &image, accelerator, &[steps::NODE_MAC])?;
    guest.wait_until_ready()?;
    guest.run("exec boot")?;
    let switch = End {
        namespace: Arc::new(Namespace::new()?),
        name: "switch0".into(),
        mac: steps::SWITCH_MAC,
    };
    let _bridge_port = guest.cable_ends[0].connect_to(&switch)?;
    let mut server =
        Server { guest, switch: switch.with_interface(|it| PacketSocket::open(&it))?, sent: 0 };

    let mut results = Results { version: 1, steps: Vec::new() };
    // Each step depends on the steps before it, so the first failure ends the run.
    let outcome = STEPS.into_iter().try_for_each(|(step, work)| {
        progress.step(step);
        let outcome = work(&mut server);
        let found = outcome.clone().unwrap_or_else(|error| error.to_string());
        results.steps.push(Outcome { step, passed: outcome.is_ok(), found });
        outcome.map(drop).map_err(|_| {
            Error::new(format!("`{step}` failed. The journal ends:\n{}", server.journal()))
        })
    });
    drop(progress);
    spillway::report(&results, flags.json).and(outcome)
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(3, ["step", "", "found"]);
        for Outcome { step, passed, found } in &self.steps {
            table.add([*step, if *passed { "ok" } else { "FAILED" }, found]);
        }
        table.fmt(f)
    }
}
