//! Implements `spill-bench inspect`, which summarises a capture. It reads one record at a time, so
//! only the capture's flows take memory.

mod flow;
mod text;

use crate::flow_limit::FlowLimit;
use clap::Args;
use flow::{Anomalies, FlowSummary};
use serde::Serialize;
use spillway::Result;
use spillway::host::Interface;
use spillway::trace::{Reader, Record};
use spillway::wire::{Encapsulation, Ethernet, Flow, Ip, Opcode, Reject, Tunnel};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// The bytes that a flow takes while flows are sorted, and while they are printed as JSON.
const FLOW_BYTES: u64 = 640;
const FLOW_BYTES_IN_JSON: u64 = 1600;

#[derive(Args)]
pub(crate) struct Settings {
    /// A pcap or pcapng capture, gzipped or not; - for standard input
    file: PathBuf,
    /// Print JSON, with every flow
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    version: u32,
    file: String,
    packets: u64,
    roce_packets: u64,
    /// The packets' bytes on the wire.
    bytes: u64,
    duration_s: f64,
    /// Records that hold only the start of their packet, or that the file ends in.
    cut_short: u64,
    /// Frames longer than the largest MTU, as offloads make them.
    oversized: u64,
    /// Records from a link that cannot carry RoCEv2.
    unusable_link: u64,
    /// Whole records that a node would drop as truncated, malformed or fragmented.
    malformed: u64,
    cnps: u64,
    #[serde(flatten)]
    anomalies: Anomalies,
    /// Packets by kind of tunnel, whatever they carry.
    tunnels: BTreeMap<&'static str, u64>,
    /// The flows, largest first.
    flows: Vec<FlowSummary>,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let reader = Reader::open(&settings.file)?;
    let limit = FlowLimit::new(if settings.json { FLOW_BYTES_IN_JSON } else { FLOW_BYTES });
    let summary = Summary::read(reader, &limit)?;
    spillway::report(&summary, settings.json)
}

impl Summary {
    fn read(mut reader: Reader, limit: &FlowLimit) -> Result<Self> {
        let mut summary = Self { version: 1, file: reader.name().into(), ..Self::default() };
        let mut flows = BTreeMap::new();
        let (mut first, mut last) = (Duration::MAX, Duration::ZERO);
        for record in reader.by_ref() {
            let record = record?;
            (first, last) = (first.min(record.time), last.max(record.time));
            summary.count(&record, &mut flows);
            limit.check(flows.len())?;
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
        summary.flows = flows.into_values().collect();
        summary.flows.sort_by_key(|flow| std::cmp::Reverse(flow.bytes));
        summary.flows.iter().for_each(|flow| summary.anomalies.add(&flow.anomalies));
        Ok(summary)
    }

    fn count(&mut self, record: &Record, flows: &mut BTreeMap<Flow, FlowSummary>) {
        self.packets += 1;
        let Some(frame) = &record.frame else { return self.unusable_link += 1 };
        let len = frame.len() + record.missing;
        self.bytes += len as u64;
        self.cut_short += u64::from(record.missing > 0);
        self.oversized += u64::from(len > Interface::MAX_MTU + Ethernet::MAX_LEN);
        if let Some(tunnel) = tunnel_of(frame) {
            *self.tunnels.entry(tunnel.kind.name()).or_default() += 1;
        }
        match Encapsulation::parse(frame, len)
            .and_then(|it| Ok((it.roce(frame)?, &frame[it.start..])))
        {
            Ok((roce, packet)) => {
                self.roce_packets += 1;
                self.cnps += u64::from(roce.opcode == Opcode::CNP);
                flows.entry(roce.flow()).or_insert_with_key(FlowSummary::new).count(&roce, packet);
            }
            Err(Reject::NotRoce) => {}
            Err(_) => self.malformed += u64::from(record.missing == 0),
        }
    }
}

/// The frame's tunnel, even if what is in it cannot be read.
fn tunnel_of(frame: &[u8]) -> Option<Tunnel> {
    let ethernet = Ethernet::parse(frame).ok()?;
    let packet = &frame[ethernet.header_len()..];
    let ip = Ip::parse(ethernet.ether_type, packet).ok()?;
    Tunnel::identify(&ip, &packet[ip.header_len..])
}
