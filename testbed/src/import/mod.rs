//! Implements `spill-lab import`, which makes a scenario from a workload in another format.
//! `docs/importing.md` describes the formats.
//!
//! Each format's reader yields [`Traffic`]. `fabric.rs` then gives each of its endpoints a host,
//! and `write.rs` makes the scenario's text.

mod capture;
mod cdf;
mod columns;
mod fabric;
mod hpcc;
mod htsim;
mod lines;
mod msccl;
mod table;
mod traffic;
mod write;

use crate::model::scenario::{Edit, MAX_FILE, Overrides, Scenario};
use crate::report::{make_directory, write_file};
use clap::{Args, ValueEnum};
use fabric::Fabric;
use serde::Serialize;
use spillway::document::Document;
use spillway::trace::Reader;
use spillway::units::{ByteCount, Span};
use spillway::{Error, Result};
use std::fmt;
use std::path::{Path, PathBuf};
use traffic::{Remark, Traffic};

#[derive(Args)]
pub(crate) struct Flags {
    /// An htsim connection matrix, an HPCC flow or topology file, a flow-size CDF, MSCCL XML, a CSV
    /// or a RoCEv2 capture
    file: PathBuf,
    /// Write the scenario here [default: print it, unless --json is given]
    #[arg(long, value_name = "SCENARIO")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A scenario or an HPCC topology file, whose fabric carries the flows [default: two
    /// datacenters with hosts of 100 Gbit/s, 2.5 ms apart]
    #[arg(long, value_name = "SCENARIO", alias = "topology")]
    fabric: Option<PathBuf>,
    /// Change a value of the fabric, like topology.long_haul_delay=4ms; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Edit>,
    /// The file's format [default: told by its content]
    #[arg(long)]
    format: Option<Format>,
    /// The unit of start times that have none [default: ps for htsim, and otherwise s]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// For MSCCL, the size of the collective's buffer [default: 64MiB]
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

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Format {
    Htsim,
    Hpcc,
    HpccTopology,
    Cdf,
    Msccl,
    Csv,
    Capture,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    Ps,
}

#[derive(Serialize)]
struct Summary {
    version: u32,
    file: String,
    format: Format,
    out: Option<String>,
    flows: usize,
    bytes: u64,
    hosts: usize,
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
    let title = format!("Imported from {}", flags.file.file_name().unwrap_or_default().display());
    let text = write::scenario(&title, &fabric, &traffic, &placed)?;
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
    let fabric_for = |hosts| Fabric::new(flags.fabric.as_deref(), hosts, &flags.set);
    if flags.format.map_or_else(|| is_capture(&flags.file), |it| it == Format::Capture) {
        let traffic = capture::read(Reader::open(&flags.file)?)?;
        let fabric = fabric_for(traffic.hosts_needed())?;
        return Ok((Format::Capture, traffic, fabric));
    }
    let document = Document::open_up_to(&flags.file, MAX_FILE)?;
    let format = flags.format.map_or_else(|| Format::of(&document), Ok)?;
    let traffic = match format {
        Format::Htsim => htsim::read(&document, flags.time_unit)?,
        Format::Hpcc => hpcc::flows(&document, flags.time_unit.unwrap_or(TimeUnit::S))?,
        Format::Msccl => msccl::read(&document, flags.size.unwrap_or(ByteCount(64 << 20)))?,
        Format::Csv | Format::Capture => table::read(&document, flags.time_unit)?,
        Format::HpccTopology => {
            return Ok((format, Traffic::default(), Fabric::of_hpcc(&document, &flags.set)?));
        }
        Format::Cdf => {
            let fabric = fabric_for(flags.hosts.map_or(cdf::DEFAULT_HOSTS, usize::from))?;
            return Ok((format, cdf::draw(&document, flags, &fabric)?, fabric));
        }
    };
    if traffic.transfers.is_empty() {
        let error = Error::new("it has no flows").fix("check that it is the right file");
        return Err(document.error(error));
    }
    let fabric = fabric_for(traffic.hosts_needed())?;
    Ok((format, traffic, fabric))
}

/// Only a regular file is looked into, since a pipe cannot be read twice.
fn is_capture(path: &Path) -> bool {
    let is_named_so = path.extension().is_some_and(|it| it == "pcap" || it == "pcapng");
    is_named_so
        || path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
            && Reader::open(path).is_ok()
}

impl Flags {
    /// Refuses a flag that would change nothing for a file of this format.
    fn check_apply_to(&self, format: Format) -> Result<()> {
        let has_times = matches!(format, Format::Htsim | Format::Hpcc | Format::Csv);
        let flags = [
            ("fabric", self.fabric.is_some(), format != Format::HpccTopology),
            ("time-unit", self.time_unit.is_some(), has_times),
            ("size", self.size.is_some(), format == Format::Msccl),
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

impl Format {
    /// Tells a text format by its first line that is neither blank nor a comment.
    fn of(document: &Document) -> Result<Self> {
        let Some(first) = lines::of(document).next() else {
            return Err(
                document.error(Error::new("it is empty").fix("check that it is the right file"))
            );
        };
        let is_numeric = first.words().all(|word| word.parse::<f64>().is_ok());
        let keyword = first.words().next().unwrap_or_default();
        Ok(match first.words().count() {
            _ if first.text.starts_with('<') => Self::Msccl,
            _ if htsim::HEADERS.contains(&keyword) || keyword.contains("->") => Self::Htsim,
            1 if is_numeric => Self::Hpcc,
            2 if is_numeric => Self::Cdf,
            3 if is_numeric && hpcc::is_topology(document) => Self::HpccTopology,
            _ if lines::of(document).take(3).any(|it| it.text.contains(table::DELIMITERS)) => {
                Self::Csv
            }
            _ => {
                let fix =
                    "name it with --format: htsim, hpcc, hpcc-topology, cdf, msccl, csv or capture";
                return Err(first.error("this begins no format that is known", fix));
            }
        })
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
