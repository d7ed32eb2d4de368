//! The background process that `spill-lab up` leaves running owns the fabric's namespaces and
//! processes, and answers `exec` and `down`.

use super::{DOWN, Device, FabricInfo, Up};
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

/// The background process prints this line when the fabric is built, and `up` then exits.
pub(super) const READY: &str = "ready";

pub(crate) fn keep(flags: &Up) -> Result<()> {
    let scenario = flags.changes.load(&flags.scenario)?;
    let variants = scenario.variants(&flags.changes.overrides(), flags.variant.as_slice())?;
    let variant = variants.iter().find(|it| it.settings.use_nodes).unwrap_or(&variants[0]);
    variant.check_fits_the_lab()?;
    // An abstract socket belongs to a network namespace. Clients are in the machine's namespace, so
    // the socket is bound before this process leaves it.
    let listener = UnixListener::bind_addr(&flags.which.address()?).map_err(|error| {
        Error::new(format!("cannot claim the name `{}`: {error}", flags.which.name))
            .fix("end that fabric with `spill-lab down`, or pass another --name")
    })?;
    let privilege = privilege::leave_host_network()?;
    let plan = Plan { is_standing: true, ..Plan::new(variant) };
    let fabric = Fabric::build(&plan)?;
    let info = serde_json::to_string(&describe(flags, &plan, &fabric, privilege)?)
        .context("cannot write JSON")?;
    eprintln!("{READY}");

    let asks_for_down = |client: &UnixStream| serve(client, &info).unwrap_or(false);
    let last_client = listener.incoming().flatten().find(asks_for_down);
    drop((fabric, listener));
    drop(last_client);
    Ok(())
}

/// Sends the client the fabric's description. Returns whether the client asks to end the fabric.
fn serve(mut client: &UnixStream, info: &str) -> io::Result<bool> {
    if rustix::net::sockopt::socket_peercred(client)?.uid != geteuid() {
        return Ok(false);
    }
    client.set_read_timeout(Some(Duration::from_secs(1)))?;
    client.set_write_timeout(Some(Duration::from_secs(1)))?;
    writeln!(client, "{info}")?;
    let mut request = [0; DOWN.len()];
    client.read_exact(&mut request)?;
    Ok(request == DOWN.as_bytes())
}

fn describe(
    flags: &Up,
    plan: &Plan<'_>,
    fabric: &Fabric,
    privilege: Privilege,
) -> Result<FabricInfo> {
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
    Ok(FabricInfo {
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
