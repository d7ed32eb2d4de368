//! Reads the flow files and the topology files of HPCC's ns-3 simulator.
//!
//! Both begin with counts, and HPCC reads no further than those say. Its own samples have spare
//! lines and notes after that point.

use super::TimeUnit;
use super::lines::{self, Line};
use super::traffic::{Endpoint, Traffic, Transfer};
use spillway::document::Document;
use spillway::units::{Rate, Span};
use spillway::{Error, Result};
use std::collections::BTreeSet;

const BEYOND_COUNT: &str =
    "this is beyond the count at the top of the file, so HPCC ignores it too";

pub(super) fn flows(document: &Document, unit: TimeUnit) -> Result<Traffic> {
    let (mut traffic, mut lines) = (Traffic::default(), lines::of(document));
    let first = lines.next().ok_or_else(|| document.error(Error::new("it is empty")))?;
    let count = first.whole(first.fields(["the number of flows"])?[0], "count")?;
    let counted = take(first, &mut lines, count, "flows")?;
    let mut groups = Vec::new();
    for &line in &counted {
        let [from, to, group, _, size, start] =
            line.fields(["source", "destination", "priority group", "port", "bytes", "start"])?;
        let host = |word| line.whole(word, "host's number").map(Endpoint::Number);
        if size.contains('.') {
            let fix = "write source, destination, priority group, port, bytes, start";
            return Err(line
                .error(format!("the size {size} looks like a time, as in an older format"), fix));
        }
        let (bytes, start) = (line.whole(size, "size")?, line.time(start, unit)?);
        let transfer =
            Transfer { from: host(from)?, to: host(to)?, bytes, start, ..Transfer::default() };
        traffic.add(transfer).map_err(|error| line.locate(error))?;
        groups.push(match line.whole(group, "priority group")? {
            group @ 0..8 => group as u8,
            _ => return Err(line.error("there is no such priority group", "use 0 to 7")),
        });
    }
    // With a single group the file says nothing about classes, and the fabric's are used.
    if groups.iter().any(|group| *group != groups[0]) {
        traffic.notes.push("A flow's DSCP is 8 times its priority group, plus 2.".into());
        traffic
            .transfers
            .iter_mut()
            .zip(groups)
            .for_each(|(it, group)| it.dscp = Some(8 * group + 2));
    }
    lines.for_each(|line| traffic.remark(line.number, BEYOND_COUNT));
    traffic.start_at_zero(&counted).map(|()| traffic)
}

/// The next `count` lines, which `header` has announced.
fn take<'a>(
    header: Line<'_>,
    lines: &mut impl Iterator<Item = Line<'a>>,
    count: u64,
    what: &str,
) -> Result<Vec<Line<'a>>> {
    let taken = Vec::from_iter(lines.take(count as usize));
    if (taken.len() as u64) < count {
        let cause = format!("this declares {count} {what}, but the file has {}", taken.len());
        return Err(header.error(cause, "copy the whole file again, or correct the count"));
    }
    Ok(taken)
}

/// Whether the third line could be a link, whose rate has a unit.
pub(super) fn is_topology(document: &Document) -> bool {
    lines::of(document)
        .nth(2)
        .is_some_and(|line| line.text.contains("bps") || line.text.contains("b/s"))
}

/// Returns a topology as a scenario's text, and a `Traffic` that has only remarks. The devices are
/// named `h` or `s` and then their numbers.
pub(super) fn topology(document: &Document) -> Result<(String, Traffic)> {
    let (mut remarks, mut lines) = (Traffic::default(), lines::of(document));
    let too_short = || document.error(Error::new("it ends before its list of switches"));
    let (first, second) = lines.next().zip(lines.next()).ok_or_else(too_short)?;
    let [devices, _, links] =
        first.fields(["the numbers of devices", "of switches", "of links"])?;
    let switches = second.words().map(|word| second.whole(word, "switch's number"));
    let switches: BTreeSet<u64> = switches.collect::<Result<_>>()?;
    let name =
        |device: u64| format!("{}{device}", if switches.contains(&device) { "s" } else { "h" });
    let (mut linked, mut tables) = (BTreeSet::new(), String::new());
    for line in take(first, &mut lines, first.whole(links, "count")?, "links")? {
        let [a, b, rate, delay, errors] =
            line.fields(["one end", "the other", "rate", "delay", "error rate"])?;
        let ends = [line.whole(a, "device's number")?, line.whole(b, "device's number")?];
        if let Some(host) =
            ends.into_iter().find(|it| !linked.insert(*it) && !switches.contains(it))
        {
            let cause = format!("this is a second link of the host {host}");
            return Err(line.error(cause, "a host has one link here: make each NIC a host"));
        }
        let rate: Rate = rate.parse().map_err(|error| line.locate(error))?;
        let delay: Span = delay.parse().map_err(|error| line.locate(error))?;
        if line.number(errors, "error rate")? > 0.0 {
            remarks.remark(
                line.number,
                "the link's error rate is left out, since links here lose nothing",
            );
        }
        let (mbit, micros) = (rate.bps() as f64 / 1e6, delay.0.as_nanos() as f64 / 1e3);
        tables += &format!(
            "  {{ ends = {:?}, rate = \"{mbit}Mbit\", delay = \"{micros}us\" }},\n",
            ends.map(name)
        );
    }
    if first.whole(devices, "count")? > linked.len() as u64 {
        remarks.remark(first.number, "devices that have no link are left out");
    }
    lines.for_each(|line| remarks.remark(line.number, BEYOND_COUNT));
    let names = |are_switches| {
        Vec::from_iter(
            linked.iter().filter(|it| switches.contains(it) == are_switches).map(|it| name(*it)),
        )
    };
    let (hosts, switches) = (names(false), names(true));
    Ok((
        format!("version = 2\nhosts = {hosts:?}\nswitches = {switches:?}\nlink = [\n{tables}]\n"),
        remarks,
    ))
}
