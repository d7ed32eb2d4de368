//! The process that holds a standing fabric.

use super::{DOWN, Device, Directory, Up};
use crate::live::Fabric;
use crate::live::privilege::{self, Privilege};
use crate::model::plan::Plan;
use rustix::process::geteuid;
use spill_node::{Command, Reply};
use spillway::{Context, Error, Result};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

/// The line that tells `up` that it may leave.
pub(super) const READY: &str = "ready";

pub(crate) fn keep(flags: &Up) -> Result<()> {
    let scenario = flags.changes.load(&flags.scenario)?;
    let variants = scenario.variants(&flags.changes.overrides(), flags.variant.as_slice())?;
    let variant = variants.iter().find(|it| it.settings.use_nodes).unwrap_or(&variants[0]);
    variant.scenario.check_fits_the_lab()?;
    // Bound before leaving the machine's namespace, since that is where callers are.
    let listener = UnixListener::bind_addr(&flags.which.address()?).map_err(|error| {
        Error::new(format!("cannot claim the name `{}`: {error}", flags.which.name))
            .fix("end that fabric with `spill-lab down`, or pass another --name")
    })?;
    let privilege = privilege::leave_host_network()?;
    let plan = Plan { is_standing: true, ..Plan::new(variant) };
    let fabric = Fabric::build(&plan)?;
    let directory = serde_json::to_string(&describe(flags, &plan, &fabric, privilege)?)
        .context("cannot write JSON")?;
    eprintln!("{READY}");

    let asks_for_down = |caller: &UnixStream| serve(caller, &directory).unwrap_or(false);
    let last_caller = listener.incoming().flatten().find(asks_for_down);
    drop((fabric, listener));
    drop(last_caller);
    Ok(())
}

/// Tells the caller what there is. Returns whether it wants the fabric down.
fn serve(mut caller: &UnixStream, directory: &str) -> io::Result<bool> {
    if rustix::net::sockopt::socket_peercred(caller)?.uid != geteuid() {
        return Ok(false);
    }
    caller.set_read_timeout(Some(Duration::from_secs(1)))?;
    caller.set_write_timeout(Some(Duration::from_secs(1)))?;
    writeln!(caller, "{directory}")?;
    let mut request = [0; DOWN.len()];
    caller.read_exact(&mut request)?;
    Ok(request == DOWN.as_bytes())
}

fn describe(
    flags: &Up,
    plan: &Plan<'_>,
    fabric: &Fabric,
    privilege: Privilege,
) -> Result<Directory> {
    let pid = std::process::id();
    let device = |i: usize| Device {
        name: plan.topology.devices[i].name.clone(),
        kind: format!("{:?}", plan.kind(i)).to_lowercase(),
        addresses: plan
            .ports(i)
            .flat_map(|port| [false, true].map(|ipv6| port.address(ipv6).to_string()))
            .collect(),
        namespace: format!("/proc/{pid}/fd/{}", fabric.namespaces[i].as_fd().as_raw_fd()).into(),
    };
    let io =
        match fabric.switches.first().map(|switch| switch.request(Command::Status)).transpose()? {
            Some(Reply::Forwarder(status)) => status.io,
            _ => String::new(),
        };
    Ok(Directory {
        version: 1,
        name: flags.which.name.clone(),
        pid,
        io,
        in_user_namespace: privilege == Privilege::UserNamespace,
        devices: (0..plan.topology.devices.len())
            .filter(|&i| plan.includes(i))
            .map(device)
            .collect(),
    })
}
