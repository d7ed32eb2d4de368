//! Implements `spill-bench inspect`, which summarises a capture. It reads one record at a time, so
//! only the capture's flows take memory.

mod flow;
mod flows;
mod losses;
mod text;

use crate::flow_limit::FlowLimit;
use clap::Args;
use flows::{FLOW_BYTES, Flows};
use losses::Anomalies;
use serde::{Serialize, Serializer};
use spillway::Result;
use spillway::host::Interface;
use spillway::trace::{Decoded, Extent, Reader, Record, Sighting, Undecoded};
use spillway::wire::{Ethernet, Opcode};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// The most kinds of other traffic that are named. Each UDP port is a kind.
const KINDS_NAMED: usize = 16;

#[derive(Args)]
pub(crate) struct Settings {
    /// A pcap or pcapng capture, compressed or not; - for standard input
    file: PathBuf,
    /// Print JSON, with every flow
    #[arg(long)]
    json: bool,
}

/// What `spill-bench inspect --json` prints.
#[derive(Default, Serialize)]
struct Summary {
    /// The version of this format.
    version: u32,
    /// The capture.
    file: String,
    /// All its records.
    packets: u64,
    /// Records with a RoCEv2 header, under whatever lies around it.
    roce_packets: u64,
    /// The packets' bytes on the wire.
    bytes: u64,
    /// Seconds from the first record to the last.
    duration_s: f64,
    /// Records that hold only the start of their packet, or that the file ends in.
    cut_short: u64,
    /// Those of them that a switch cut or trimmed.
    cut_by_switch: u64,
    /// RoCEv2 packets that were read from the first fragment of their tunnel.
    fragmented: u64,
    /// Frames longer than the largest MTU, as offloads make them.
    oversized: u64,
    /// Records from a link that cannot carry RoCEv2.
    unusable_link: u64,
    /// Whole records whose headers are broken, and fragmented RoCEv2 packets.
    malformed: u64,
    /// RoCEv2 records of a packet that had been captured at another point already.
    duplicates: u64,
    /// Congestion notification packets.
    cnps: u64,
    #[serde(flatten)]
    anomalies: Anomalies,
    /// Records by kind of tunnel, at any depth.
    tunnels: BTreeMap<&'static str, u64>,
    /// Records by kind of other header.
    other_headers: BTreeMap<&'static str, u64>,
    /// The other frames by what they hold, such as `RoCE v1` or `TCP`. The 16 commonest kinds are
    /// named.
    not_roce: OtherTraffic,
    /// The flows, largest first.
    flows: Flows,
}

/// The frames without a RoCEv2 packet, by what they hold.
#[derive(Default)]
struct OtherTraffic(BTreeMap<Undecoded, u64>);

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let summary = Summary::read(Reader::open(&settings.file)?, &FlowLimit::new(FLOW_BYTES))?;
    spillway::report(&summary, settings.json)
}

impl Summary {
    fn read(mut reader: Reader, limit: &FlowLimit) -> Result<Self> {
        let mut summary = Self { version: 1, file: reader.name().into(), ..Self::default() };
        let (mut first, mut last) = (Duration::MAX, Duration::ZERO);
        for record in reader.by_ref() {
            let record = record?;
            (first, last) = (first.min(record.time), last.max(record.time));
            summary.count(&record);
            limit.check(summary.flows.len())?;
        }
        if reader.ends_early() {
            eprintln!(
                "warning: {} ends in the middle of a record, which is left out",
                summary.file
            );
            summary.cut_short += 1;
        }
        if let Some(error) = reader.unusable_link() {
            eprintln!("warning: {}", error.cause());
        }
        summary.duration_s = last.saturating_sub(first).as_secs_f64();
        for flow in summary.flows.states() {
            summary.anomalies.add(&flow.anomalies());
            summary.duplicates += flow.duplicates;
        }
        Ok(summary)
    }

    fn count(&mut self, record: &Record) {
        self.packets += 1;
        let Some(frame) = &record.frame else { return self.unusable_link += 1 };
        let (len, decoded) = (frame.len() + record.missing, Decoded::new(frame, record.missing));
        let is_cut_by_switch = decoded.extent == Extent::CutBySwitch;
        self.bytes += len as u64;
        self.cut_short += u64::from(record.missing > 0 || is_cut_by_switch);
        self.cut_by_switch += u64::from(is_cut_by_switch);
        self.oversized += u64::from(len > Interface::MAX_MTU + Ethernet::MAX_LEN);
        count_each_once(decoded.tunnels(), &mut self.tunnels);
        count_each_once(decoded.other_headers(), &mut self.other_headers);
        match decoded.roce {
            Ok(roce) => {
                let (time, point) = (record.time.as_nanos() as u64, decoded.point ^ record.point);
                let (packet, point) = (&frame[decoded.packet], (point >> 32 ^ point) as u32);
                let seen = Sighting { roce, packet, time, is_time_rough: false, point };
                let is_new = self.flows.count(decoded.tenant, &seen);
                self.roce_packets += 1;
                self.fragmented += u64::from(decoded.extent == Extent::FirstFragment);
                self.cnps += u64::from(is_new && roce.opcode == Opcode::CNP);
            }
            Err(reason) => {
                *self.not_roce.0.entry(reason).or_default() += 1;
                self.malformed += u64::from(match reason {
                    Undecoded::Malformed(_) | Undecoded::FragmentedRoce => true,
                    Undecoded::Truncated => decoded.extent == Extent::Whole && record.missing == 0,
                    _ => false,
                });
            }
        }
    }
}

fn count_each_once(
    names: impl Iterator<Item = &'static str> + Clone,
    counts: &mut BTreeMap<&'static str, u64>,
) {
    for (place, name) in names.clone().enumerate() {
        if names.clone().take(place).all(|earlier| earlier != name) {
            *counts.entry(name).or_default() += 1;
        }
    }
}

impl OtherTraffic {
    /// The names and counts of the commonest kinds, and the sum of the rest.
    fn named(&self) -> Vec<(String, u64)> {
        let mut kinds = Vec::from_iter(&self.0);
        kinds.sort_by_key(|(_, count)| Reverse(**count));
        let rest: u64 = kinds.iter().skip(KINDS_NAMED).map(|(_, count)| **count).sum();
        let named = kinds.iter().take(KINDS_NAMED).map(|(kind, count)| (kind.to_string(), **count));
        named.chain((rest > 0).then(|| ("other kinds".into(), rest))).collect()
    }
}

impl Serialize for OtherTraffic {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.named())
    }
}
