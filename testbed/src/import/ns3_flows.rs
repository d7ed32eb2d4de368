//! Reads the flow files of the ns-3 simulators of RDMA: a count, and then one flow on each line.
//!
//! The simulators read no further than the count says, and their own samples have spare lines and
//! notes after that point.
//!
//! A flow of ns3-rdma is cut to what the slowest host can send before its stop time.

use super::TimeUnit;
use super::lines::{self, BEYOND_COUNT, Line};
use super::traffic::{Traffic, Transfer};
use crate::model::scenario::MAX_TRANSFER;
use spillway::document::Document;
use spillway::units::{ByteCount, Rate};
use spillway::{Error, Result};

/// What follows the source, the destination and the priority group on each line.
#[derive(Clone, Copy)]
pub(super) enum Columns {
    /// Port, bytes and start. THEMIS and PowerTCP have these too.
    Hpcc,
    /// Bytes and start.
    Conweave,
    /// Packets of this payload, start and stop. A host sends no faster than the rate.
    Ns3Rdma(ByteCount, Rate),
}

pub(super) fn read(document: &Document, columns: Columns, unit: TimeUnit) -> Result<Traffic> {
    let (mut traffic, mut lines) = (Traffic::default(), lines::of(document));
    let first = lines.next().ok_or_else(|| document.error(Error::new("it is empty")))?;
    let count = first.whole(first.fields(["the number of flows"])?[0], "count")?;
    let (mut counted, mut groups) = (Vec::new(), Vec::new());
    for line in lines.by_ref().take(count as usize) {
        let (mut transfer, group) = columns.flow(line, unit, &mut traffic)?;
        if transfer.bytes > MAX_TRANSFER.0 {
            traffic.remark(line.number, "a flow of over 16 GiB is taken as endless");
            (transfer.bytes, transfer.is_endless) = (0, true);
        }
        traffic.add(transfer).map_err(|error| line.locate(error))?;
        counted.push(line);
        groups.push(group);
    }
    first.check_count(count, counted.len(), "flows")?;
    // With a single group the file says nothing about classes, and the fabric's are used.
    if groups.iter().any(|group| *group != groups[0]) {
        traffic.notes.push("A flow's DSCP is 8 times its priority group, plus 2.".into());
        let transfers = traffic.transfers.iter_mut().zip(groups);
        transfers.for_each(|(it, group)| it.dscp = Some(8 * group + 2));
    }
    if let Columns::Ns3Rdma(ByteCount(payload), _) = columns {
        let note = format!("Sizes count packets of {payload} bytes. --size changes that.");
        traffic.notes.push(note);
    }
    lines.for_each(|line| traffic.remark(line.number, BEYOND_COUNT));
    traffic.start_at_zero(&counted).map(|()| traffic)
}

impl Columns {
    /// The flow on `line`, and its priority group.
    fn flow(self, line: Line<'_>, unit: TimeUnit, traffic: &mut Traffic) -> Result<(Transfer, u8)> {
        let (from, to, group) = ("source", "destination", "priority group");
        let (ends, group, bytes, start) = match self {
            Self::Hpcc => {
                let [from, to, group, _, size, start] =
                    line.fields([from, to, group, "port", "bytes", "start"])?;
                ([from, to], group, line.whole(size, "size")?, line.time(start, unit)?)
            }
            Self::Conweave => {
                let [from, to, group, size, start] =
                    line.fields([from, to, group, "bytes", "start"])?;
                // Its generator can draw a size of 0, which it sends as one byte.
                ([from, to], group, line.whole(size, "size")?.max(1), line.time(start, unit)?)
            }
            Self::Ns3Rdma(payload, rate) => {
                let [from, to, group, packets, start, stop] =
                    line.fields([from, to, group, "packets", "start", "stop"])?;
                let bytes = line.whole(packets, "number of packets")?.saturating_mul(payload.0);
                let start = line.time(start, unit)?;
                let most = rate.bytes_in(line.time(stop, unit)?.saturating_sub(start));
                if most == 0 {
                    return Err(line.error("this flow stops before it starts", "correct its times"));
                } else if bytes > most {
                    let what = "the flow stops early, so its size is cut to what a host can send";
                    traffic.remark(line.number, what);
                }
                ([from, to], group, bytes.min(most), start)
            }
        };
        let (from, to) = (line.host(ends[0])?, line.host(ends[1])?);
        match line.whole(group, "priority group")? {
            group @ 0..8 => {
                Ok((Transfer { from, to, bytes, start, ..Transfer::default() }, group as u8))
            }
            _ => Err(line.error("there is no such priority group", "use 0 to 7")),
        }
    }
}
