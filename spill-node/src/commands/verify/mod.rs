//! `spill-node verify`: probes the path to each receiver. The field names are the keys of its JSON.

mod checks;
mod probe;
mod prober;

use crate::protocol::finding::{Finding, Grade};
use clap::Args;
use prober::Prober;
use reinjector::is_routable;
use serde::Serialize;
use spillway::host::Interface;
use spillway::units::ByteCount;
use spillway::wire::Address;
use spillway::{Error, Result};
use std::fmt;

const VERSION: u32 = 1;
const MAX_HOSTS: usize = 256;
/// The smallest and the largest `--window`. The largest is under 65,536 frames at the smallest RDMA
/// MTU, so each frame of a burst has its own 16-bit sequence number.
const WINDOWS: [ByteCount; 2] = [ByteCount(1500), ByteCount(16 << 20)];

#[derive(Args)]
pub(crate) struct Flags {
    /// The interface that faces the switch
    #[arg(short, long, value_name = "IF")]
    iface: String,
    /// The receivers' addresses, up to 256
    #[arg(long, value_name = "HOST", required = true, num_args = 1.., value_delimiter = ',', value_parser = parse_host)]
    to: Vec<Address>,
    /// The node's --window, if it has one, up to 16MiB. Each receiver is then sent a burst of pings
    /// of this total size
    #[arg(long, value_name = "SIZE", value_parser = parse_window)]
    window: Option<ByteCount>,
    /// The DSCP that packets have when they leave the node
    #[arg(long, value_name = "N", default_value_t = 26, value_parser = clap::value_parser!(u8).range(0..64))]
    dscp: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `spill-node verify --json` prints.
#[derive(Serialize)]
struct Verification {
    /// The version of this format.
    version: u32,
    /// The interface.
    iface: String,
    /// The class that was tested.
    dscp: u8,
    /// The `--window` that was given, in bytes.
    window_bytes: Option<u64>,
    /// The results for each receiver.
    hosts: Vec<HostReport>,
}

/// A figure is `None` if an earlier check failed, so that it could not be measured.
#[derive(Default, Serialize)]
struct HostReport {
    /// Its address.
    host: Address,
    /// The largest RDMA MTU that passes.
    rdma_mtu: Option<usize>,
    /// The median round trip, in microseconds.
    round_trip_us: Option<u64>,
    /// The rate that `--window` allows at that round trip, in bit/s.
    window_rate_bps: Option<u64>,
    /// The outcome of a burst of probes.
    burst: Option<Burst>,
    /// The result of each check.
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Burst {
    /// The frames in the burst.
    frames: usize,
    /// How many of them were lost.
    lost: usize,
    /// The rate at which the burst was sent, in bits a second.
    rate_bps: u64,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if flags.to.len() > MAX_HOSTS {
        return Err(Error::new(format!("--to has more than {MAX_HOSTS} hosts"))
            .fix("name one host behind each kind of port, or run it several times"));
    }
    let (interface, window) = (Interface::find(&flags.iface)?, flags.window);
    if let Some(own) = flags.to.iter().find(|host| interface.addresses.contains(host)) {
        return Err(Error::new(format!("{own} is the address of {} itself", interface.name))
            .fix("name a host that receives long-haul traffic"));
    }
    let mut prober = Prober::open(interface, window.unwrap_or(checks::ROOM_FOR_SMALL_BURST))?;
    let check = |&host| checks::of_host(&mut prober, host, flags.dscp, window);
    let verification = Verification {
        version: VERSION,
        hosts: flags.to.iter().map(check).collect::<Result<_>>()?,
        iface: prober.interface.name,
        dscp: flags.dscp,
        window_bytes: window.map(|it| it.0),
    };
    spillway::report(&verification, flags.json)?;
    match verification.count(Grade::Problem) {
        0 => Ok(()),
        _ => Err(Error::new(format!("the path from {} is not ready for traffic", flags.iface))
            .fix("mend each problem above")),
    }
}

impl Verification {
    fn count(&self, grade: Grade) -> usize {
        let findings = self.hosts.iter().flat_map(|host| &host.findings);
        findings.filter(|it| it.verdict.status == grade).count()
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for HostReport { host, findings, .. } in &self.hosts {
            writeln!(f, "{host}")?;
            findings.iter().try_for_each(|finding| finding.fmt(f))?;
            writeln!(f)?;
        }
        let [problems, warnings] = [Grade::Problem, Grade::Warning].map(|it| self.count(it));
        writeln!(f, "{}: problems {problems}, warnings {warnings}", self.iface)
    }
}

fn parse_host(text: &str) -> Result<Address> {
    Some(text.parse()?).filter(|it| is_routable(*it)).ok_or_else(|| {
        Error::new("no switch routes to that address").fix("give a receiver's unicast address")
    })
}

fn parse_window(text: &str) -> Result<ByteCount> {
    let [least, most] = WINDOWS;
    Some(text.parse()?).filter(|size| (least..=most).contains(size)).ok_or_else(|| {
        Error::new("that is out of range")
            .fix(format!("give from {}B to {most}, like 512KiB", least.0))
    })
}
