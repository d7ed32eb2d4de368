//! Real routing daemons, and the kernel router that they program.

use super::fixture::Fixture;
use crate::guest;
use crate::live::{KillOnDrop, Namespace, output};
use clap::ValueEnum;
use spillway::{Context, Error, Result};
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Stdio};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Routing {
    Bird,
    Frr,
}

/// The routing daemons of the steered variants.
#[derive(Clone, Copy)]
pub(super) struct Daemons {
    pub switch: Routing,
    pub servers: Routing,
}

impl Routing {
    pub fn check_installed(self) -> Result<()> {
        let (name, program, package) = match self {
            Self::Bird => ("BIRD", "bird", "bird2"),
            Self::Frr => ("FRR", "vtysh", "frr"),
        };
        guest::find(program).map(drop).ok_or_else(|| {
            Error::new(format!("some variants need {name}, which is not installed")).fix(format!(
                "sudo apt-get install --no-install-recommends {package}, or name others with --variant"
            ))
        })
    }
}

impl Fixture {
    /// Starts a routing daemon, which the kernel ends together with the calling thread. It cannot
    /// be started from a short-lived thread in the namespace, so `nsenter` takes it there.
    pub fn start_routing(
        &mut self,
        routing: Routing,
        namespace: &Namespace,
        config: &str,
    ) -> Result<()> {
        let path = self.directory.path().join(format!("routing{}", self.keep_alive.len()));
        fs::write(&path, config.replace("log syslog all;", "")).context("cannot write a config")?;
        let place = format!("--net=/proc/{}/fd/{}", process::id(), namespace.as_fd().as_raw_fd());
        let mut command = guest::command("setpriv");
        command.args(["--pdeathsig", "KILL", "nsenter", &place]);
        match routing {
            Routing::Bird => (command.args(guest::find("bird")).args(["-f", "-s"]))
                .arg(path.with_extension("socket"))
                .arg("-c"),
            Routing::Frr => (command.args(["unshare", "--mount", "--pid", "--kill-child"]))
                .args(["sh", "-c", include_str!("frr.sh"), "frr"])
                .stderr(Stdio::null()),
        };
        let child = command.arg(&path).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        self.keep_alive.push(Box::new(KillOnDrop(child.context("cannot run the routing daemon")?)));
        Ok(())
    }
}

/// Makes `namespace` a router that spreads flows over equal routes, and lets packets come back.
pub(super) fn make_router(namespace: &Namespace) -> Result<()> {
    let set = |(name, value)| fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
    let settings = [
        ("ip_forward", "1"),
        ("fib_multipath_hash_policy", "1"),
        ("conf/all/rp_filter", "0"),
        ("conf/default/rp_filter", "0"),
    ];
    namespace
        .enter(|| settings.into_iter().try_for_each(set).context("cannot make a router with ECMP"))
}

/// Runs a `line` of words, such as an `ip` command, and returns what it prints.
pub(super) fn run_in(namespace: &Namespace, line: &str) -> Result<String> {
    let words = Vec::from_iter(line.split_whitespace());
    namespace.enter(|| output(guest::command(words[0]).args(&words[1..])))
}
