//! `spill-node doctor`: checks whether a server and an interface are fit to run a node. It only
//! reads: nothing is attached, sent or changed.

mod io_path;
mod network;
mod server;
mod system;
#[cfg(test)]
mod tests;

use crate::daemon::nic;

use crate::protocol::finding::{Finding, Grade, Verdict, ok, problem, warning};
use crate::settings::ConfigSources;
use clap::Args;
use serde::Serialize;
use spillway::port::Io;
use spillway::port::dpdk::DeviceArguments;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::fmt;
use std::path::PathBuf;
use system::SystemInfo;

type Check = fn(&SystemInfo) -> Vec<Verdict>;

const CHECKS: [(&str, Check); 21] = [
    ("kernel", server::kernel),
    ("link", network::link),
    ("io_path", io_path::io_path),
    ("driver", network::driver),
    ("driver_limits", |it| vec![it.nic().driver_limits()]),
    ("stacking", |it| vec![it.nic().stacking()]),
    ("mtu", network::mtu),
    ("queues", network::queues),
    ("offloads", network::offloads),
    ("capabilities", server::capabilities),
    ("locked_memory", server::locked_memory),
    ("huge_pages", server::huge_pages),
    ("numa", server::numa),
    ("xdp_program", network::xdp_program),
    ("rx_skew", network::skew),
    ("pfc", |it| it.nic().of_hardware(&it.below, nic::Nic::pfc)),
    ("roce_engine", |it| it.nic().of_hardware(&it.below, nic::Nic::roce_engine)),
    ("moderation", |it| it.nic().of_hardware(&it.below, nic::Nic::moderation)),
    ("forwarding", network::forwarding),
    ("host_tunnels", network::tunnels),
    ("settings", server::settings),
];

/// The checks that say nothing about a node on DPDK.
const ONLY_FOR_XDP: [&str; 7] =
    ["kernel", "driver", "driver_limits", "queues", "offloads", "xdp_program", "rx_skew"];
/// Those that also say nothing if DPDK drives the NIC alone, and the interface is a tap.
const ONLY_FOR_KERNEL_DRIVERS: [&str; 5] =
    ["stacking", "pfc", "roce_engine", "moderation", "forwarding"];

#[derive(Args)]
pub(crate) struct Flags {
    /// The interface that faces the switch
    #[arg(short, long, value_name = "IF", required_unless_present = "config")]
    iface: Option<String>,
    /// Check against the settings in this config file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check that a pool of this size would fit [default: the size in the config file, or else the
    /// running node's, or else the default of `run`]
    #[arg(long, value_name = "SIZE")]
    pool: Option<ByteCount>,
    /// Check for a node with this --io [default: as in the config file, or else auto]
    #[arg(long, value_name = "KIND")]
    io: Option<Io>,
    /// Check for a node that gives this device to DPDK
    #[arg(long, value_name = "DEVARGS")]
    dpdk_device: Option<DeviceArguments>,
    /// Check the NIC's PFC settings for traffic with this DSCP
    #[arg(long, value_name = "N", default_value_t = nic::USUAL_DSCP, value_parser = clap::value_parser!(u8).range(0..64))]
    dscp: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn or_else(verdicts: Vec<Verdict>, all_is_well: &str) -> Vec<Verdict> {
    if verdicts.is_empty() { vec![ok(all_is_well)] } else { verdicts }
}

/// What `spill-node doctor --json` prints.
#[derive(Serialize)]
struct Diagnosis {
    /// The version of this format.
    version: u32,
    /// The interface.
    iface: String,
    /// The result of each check.
    findings: Vec<Finding>,
}

impl Diagnosis {
    fn of(system: &SystemInfo) -> Self {
        let findings = |(check, run): (&'static str, Check)| {
            run(system).into_iter().map(move |verdict| Finding { check, verdict })
        };
        let applies = |(check, _): &(&str, Check)| match system.settings.io() {
            Io::Dpdk if ONLY_FOR_XDP.contains(check) => false,
            _ if system.has_tap() && ONLY_FOR_KERNEL_DRIVERS.contains(check) => false,
            _ => *check != "link" || system.exists,
        };
        let findings = CHECKS.into_iter().filter(applies).flat_map(findings).collect();
        Self { version: 1, iface: system.interface.name.clone(), findings }
    }

    fn count(&self, grade: Grade) -> usize {
        self.findings.iter().filter(|it| it.verdict.status == grade).count()
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let sources =
        ConfigSources::from_file(flags.config.clone()).with("iface", flags.iface.as_ref());
    let sources = sources.with("io", flags.io).with("dpdk_device", flags.dpdk_device.as_ref());
    let settings = sources.with("pool", flags.pool.map(|pool| pool.0)).settings_of_some_ports()?;
    let diagnosis = Diagnosis::of(&SystemInfo::take(settings, flags.dscp)?);
    spillway::report(&diagnosis, flags.json)?;
    match diagnosis.count(Grade::Problem) {
        0 => Ok(()),
        _ => Err(Error::new(format!("a node would not work on {}", diagnosis.iface))
            .fix("mend each problem above")),
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| finding.fmt(f))?;
        let [problems, warnings] = [Grade::Problem, Grade::Warning].map(|it| self.count(it));
        writeln!(f, "\n{}: problems {problems}, warnings {warnings}", self.iface)
    }
}
