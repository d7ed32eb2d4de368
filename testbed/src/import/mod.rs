//! Implements `spill-lab import`, which makes a scenario from a workload in another format.
//! `docs/deciding.md` describes the formats.
//!
//! Each format's reader yields [`Traffic`]. `fabric.rs` then gives each of its endpoints a host,
//! and `write.rs` makes the scenario's text.
//!
//! If any flow is endless, the time limit is the last start, plus 200 ms, plus four times what the
//! busiest host needs for the other flows.

mod capture;
mod cdf;
mod columns;
mod fabric;
mod format;
mod htsim;
mod lines;
mod msccl;
mod notation;
mod ns3_flows;
mod ns3_topology;
mod table;
mod traffic;
mod write;

use crate::model::scenario::{Edit, MAX_FILE, MAX_TIME, Overrides, Scenario};
use crate::report::{make_directory, write_file};
use clap::{Args, ValueEnum};
use fabric::Fabric;
use format::Format;
use notation::Decimal;
use ns3_flows::Columns;
use serde::Serialize;
use spillway::document::Document;
use spillway::trace::Reader;
use spillway::units::{ByteCount, Rate, Span};
use spillway::{Error, Result};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use traffic::{Remark, Traffic};

/// The time that a run may take after its last flow has started.
const TIME_TO_FINISH: Duration = Duration::from_secs(60);
/// The least such time if endless flows fill all of it. It covers three timeouts of 67 ms.
const TIME_BESIDE_ENDLESS: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Flags {
    /// An htsim connection matrix, an ns-3 flow or topology file, a flow-size CDF, MSCCL XML, a CSV
    /// or a RoCEv2 capture
    file: PathBuf,
    /// Write the scenario here [default: print it, unless --json is given]
    #[arg(long, value_name = "SCENARIO")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A scenario or an ns-3 topology file, whose fabric carries the flows [default: two
    /// datacenters with hosts of 100 Gbit/s, 2.5 ms apart]
    #[arg(long, value_name = "SCENARIO", alias = "topology")]
    fabric: Option<PathBuf>,
    /// Change a value of the fabric, like topology.long_haul_delay=4ms; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Edit>,
    /// The file's format [default: told by its content]
    #[arg(long)]
    format: Option<Format>,
    /// The unit of start times that have none [default: ps or us for htsim, and otherwise s]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// For a CSV, the decimal mark [default: told by the numbers]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// The collective's buffer for MSCCL, or a packet's payload for ns3-rdma [default: 64MiB, or
    /// 1000B]
    #[arg(long, value_name = "SIZE")]
    size: Option<ByteCount>,
    /// For a CDF, the share of its link that each host sends, like 0.3 [default: 30%]
    #[arg(long, value_name = "SHARE", value_parser = cdf::share)]
    load: Option<f64>,
    /// For a CDF, for how long flows start [default: 50ms]
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,
    /// For a CDF, the number of hosts [default: all of --fabric, or else 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=fabric::MAX_HOSTS as i64))]
    hosts: Option<u16>,
    /// For a CDF, the seed of the random flows
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    Ps,
}

/// What `spill-lab import --json` prints.
#[derive(Serialize)]
struct Summary {
    /// The version of this format.
    version: u32,
    /// The file that was read.
    file: String,
    /// Its format, as `--format` names it.
    format: Format,
    /// The scenario that was written, if any.
    out: Option<String>,
    /// The number of flows.
    flows: usize,
    /// The sum of their sizes. Endless flows have none.
    bytes: u64,
    /// The number of hosts that send or receive.
    hosts: usize,
    /// The number of flows that go from one site to another.
    long_haul_flows: usize,
    /// What the file has and the scenario cannot express.
    unrepresented: Vec<Remark>,
    /// What was assumed where the file says nothing.
    notes: Vec<String>,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if flags.out.as_ref().and_then(|it| it.canonicalize().ok()).is_some_and(|out| {
        [Some(&flags.file), flags.fabric.as_ref()]
            .into_iter()
            .flatten()
            .any(|it| it.canonicalize().is_ok_and(|it| it == out))
    }) {
        return Err(Error::new("--out would overwrite an input").fix("name another file"));
    }
    let (format, mut traffic, fabric) = read(flags)?;
    flags.check_apply_to(format)?;
    let name = flags.file.display().to_string();
    let placed = fabric.place(&mut traffic).map_err(|error| error.within(&name))?;
    let long_haul_flows = traffic.transfers.iter().filter(|it| fabric.crosses(it, &placed)).count();
    if long_haul_flows == 0 && !traffic.transfers.is_empty() {
        traffic
            .notes
            .push("No flow goes from one site to another, so none counts as local.".into());
    }
    let time_limit = flags.time_limit(&fabric, &mut traffic);
    let title = format!("Imported from {}", flags.file.file_name().unwrap_or_default().display());
    let text = write::scenario(&title, &fabric, &traffic, &placed, time_limit)?;
    Scenario::read(Document::new("the imported scenario", &text))?
        .variants(&Overrides::default(), &[])?;
    let summary = Summary {
        version: 1,
        file: name,
        format,
        out: flags.out.as_ref().map(|it| it.display().to_string()),
        flows: traffic.transfers.len(),
        bytes: traffic.transfers.iter().map(|it| it.bytes).sum(),
        hosts: placed.len(),
        long_haul_flows,
        unrepresented: traffic.remarks,
        notes: traffic.notes,
    };
    match &flags.out {
        Some(path) => {
            path.parent().map_or(Ok(()), make_directory)?;
            write_file(path, &text)?;
        }
        None if flags.json => {}
        None => {
            eprint!("{summary}");
            return spillway::print(text);
        }
    }
    spillway::report(&summary, flags.json)
}

fn read(flags: &Flags) -> Result<(Format, Traffic, Fabric)> {
    let fabric_for = |traffic: &Traffic| Fabric::new(flags.fabric.as_deref(), traffic, &flags.set);
    let fabric_of = |declared_hosts| fabric_for(&Traffic { declared_hosts, ..Traffic::default() });
    if flags.format.map_or_else(|| is_capture(&flags.file), |it| it == Format::Capture) {
        let traffic = capture::read(Reader::open(&flags.file)?)?;
        return fabric_for(&traffic).map(|fabric| (Format::Capture, traffic, fabric));
    }
    let document = Document::open_up_to(&flags.file, MAX_FILE)?;
    let format = flags.format.map_or_else(|| Format::of(&document), Ok)?;
    if format != Format::Msccl {
        lines::check_lengths(&document)?;
    }
    let ns3 = |columns| ns3_flows::read(&document, columns, flags.time_unit.unwrap_or(TimeUnit::S));
    let traffic = match format {
        Format::Htsim => htsim::read(&document, flags.time_unit)?,
        Format::Hpcc => ns3(Columns::Hpcc)?,
        Format::Conweave => ns3(Columns::Conweave)?,
        Format::Ns3Rdma => {
            // The hosts that the flows use are needed to find the fabric, and so the hosts' rate.
            let at = |rate| ns3(Columns::Ns3Rdma(flags.size.unwrap_or(ByteCount(1000)), rate));
            at(fabric_for(&at(Rate::from_bps(u64::MAX))?)?.slowest_host())?
        }
        Format::Msccl => msccl::read(&document, flags.size.unwrap_or(ByteCount(64 << 20)))?,
        Format::Csv | Format::Capture => table::read(&document, flags.time_unit, flags.decimal)?,
        Format::HpccTopology => {
            let fabric = Fabric::of_ns3(&document, None, &flags.set)?;
            return Ok((format, Traffic::default(), fabric));
        }
        Format::Cdf => {
            let fabric = fabric_of(flags.hosts.map_or(cdf::DEFAULT_HOSTS, usize::from))?;
            return Ok((format, cdf::draw(&document, flags, &fabric)?, fabric));
        }
    };
    if traffic.transfers.is_empty() {
        let error = Error::new("it has no flows").fix("check that it is the right file");
        return Err(document.error(error));
    }
    fabric_for(&traffic).map(|fabric| (format, traffic, fabric))
}

/// Only a regular file is looked into, since a pipe cannot be read twice.
fn is_capture(path: &Path) -> bool {
    let is_named_so = path.extension().is_some_and(|it| it == "pcap" || it == "pcapng");
    is_named_so
        || path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
            && Reader::open(path).is_ok()
}

impl Flags {
    /// The scenario's `time_limit`. A run with an endless flow lasts that long, so it is kept short.
    fn time_limit(&self, fabric: &Fabric, traffic: &mut Traffic) -> Duration {
        let own = fabric.scenario.settings_under(&[]).time_limit.0;
        let last_start = traffic.transfers.iter().map(|it| it.start).max().unwrap_or_default();
        if self.set.iter().any(|it| it.key.ends_with("time_limit")) {
            return own;
        } else if traffic.transfers.iter().all(|it| !it.is_endless) {
            return (last_start + TIME_TO_FINISH).min(MAX_TIME).max(own);
        }
        let alone = fabric.slowest_host().time_for(traffic.bytes_of_busiest_host());
        let limit = (last_start + TIME_BESIDE_ENDLESS + alone.saturating_mul(4)).min(MAX_TIME);
        traffic.notes.push(format!(
            "Endless flows send until the run ends, at {} ms. --set time_limit=TIME changes that.",
            limit.as_millis()
        ));
        Duration::from_millis(limit.as_millis() as u64)
    }

    /// Refuses a flag that would change nothing for a file of this format.
    fn check_apply_to(&self, format: Format) -> Result<()> {
        let has_times =
            !matches!(format, Format::HpccTopology | Format::Cdf | Format::Msccl | Format::Capture);
        let flags = [
            ("fabric", self.fabric.is_some(), format != Format::HpccTopology),
            ("time-unit", self.time_unit.is_some(), has_times),
            ("decimal", self.decimal.is_some(), format == Format::Csv),
            ("size", self.size.is_some(), matches!(format, Format::Msccl | Format::Ns3Rdma)),
            ("load", self.load.is_some(), format == Format::Cdf),
            ("duration", self.duration.is_some(), format == Format::Cdf),
            ("hosts", self.hosts.is_some(), format == Format::Cdf),
        ];
        flags.into_iter().find(|&(_, is_given, applies)| is_given && !applies).map_or(
            Ok(()),
            |(flag, ..)| {
                Err(Error::new(format!("--{flag} does not apply to this file's format"))
                    .fix("leave it out"))
            },
        )
    }
}

impl TimeUnit {
    fn seconds(self) -> f64 {
        1000f64.powi(-(self as i32))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flows, bytes, hosts, long_haul_flows, .. } = self;
        writeln!(f, "flows  {flows}, of which {long_haul_flows} cross the long haul")?;
        writeln!(f, "bytes  {bytes} ({})\nhosts  {hosts}", ByteCount(*bytes))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        self.unrepresented.iter().try_for_each(|remark| writeln!(f, "warning: {remark}"))?;
        match &self.out {
            Some(out) if *flows > 0 => {
                writeln!(f, "Wrote {out}. `spill-lab advise` and `spill-lab sim` take it.")
            }
            Some(out) => writeln!(f, "Wrote {out}. Import a workload with it as --fabric."),
            None => Ok(()),
        }
    }
}
