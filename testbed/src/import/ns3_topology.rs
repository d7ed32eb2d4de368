//! Reads the topology files of the ns-3 simulators of RDMA: a line of counts, the numbers of the
//! switches, and then one link on each line.

use super::TimeUnit;
use super::lines::{self, BEYOND_COUNT, Line};
use super::traffic::Traffic;
use spillway::document::Document;
use spillway::units::{Rate, Span};
use spillway::{Error, Result};
use std::collections::BTreeSet;

/// Returns a topology as a scenario's text, and a `Traffic` that has only remarks. The devices are
/// named `h` or `s` and then their numbers. With `only`, other hosts are left out.
///
/// Each link keeps its line's number, so that an error about the scenario names the right line.
pub(super) fn read(document: &Document, only: Option<&BTreeSet<u64>>) -> Result<(String, Traffic)> {
    let (mut remarks, mut lines) = (Traffic::default(), lines::of(document));
    let first = lines.next().ok_or_else(|| document.error(Error::new("it is empty")))?;
    let [devices, switches, links] = counts(first)?;
    let switches = switches_of(first, switches, &mut lines)?;
    let is_switch = |device: &u64| switches.contains(device);
    let name = |device: &u64| format!("{}{device}", if is_switch(device) { "s" } else { "h" });
    let is_wanted = |device: &u64| is_switch(device) || only.is_none_or(|it| it.contains(device));
    let (mut linked, mut tables, mut at, mut found) = (BTreeSet::new(), String::new(), 2, 0);
    for line in lines.by_ref().take(links as usize) {
        let (ends, keys) = link(line)?;
        found += 1;
        if ends[0] == ends[1] {
            remarks.remark(line.number, "a link from a device to itself is left out");
        } else if !ends.iter().all(is_wanted) {
            remarks.remark(line.number, "a host that no flow uses is left out");
        } else if let Some(host) = ends.iter().find(|it| !linked.insert(**it) && !is_switch(it)) {
            let cause = format!("this is a second link of the host {host}");
            return Err(line.error(cause, "a host has one link here: make each NIC a host"));
        } else {
            tables += &"\n".repeat(line.number - std::mem::replace(&mut at, line.number));
            tables += &format!("  {{ ends = {:?}, {keys} }},", ends.each_ref().map(name));
        }
    }
    first.check_count(links, found, "links")?;
    if only.is_none() && devices > linked.len() as u64 {
        remarks.remark(first.number, "devices that have no link are left out");
    }
    lines.for_each(|line| remarks.remark(line.number, BEYOND_COUNT));
    let [switches, hosts] = [true, false]
        .map(|wanted| Vec::from_iter(linked.iter().filter(|it| is_switch(it) == wanted).map(name)));
    let text =
        format!("switches = {switches:?}\nlink = [{tables}\n]\nhosts = {hosts:?}\nversion = 2\n");
    Ok((text, remarks))
}

/// The numbers of devices, switches and links. PowerTCP has the number of leaves before that of the
/// links, and in some files two rates after it, which the links repeat.
fn counts(line: Line<'_>) -> Result<[u64; 3]> {
    let [devices, switches, links] = match Vec::from_iter(line.words())[..] {
        [devices, switches, _, links] | [devices, switches, _, links, _, _] => {
            [devices, switches, links]
        }
        _ => line.fields(["the numbers of devices", "of switches", "of links"])?,
    };
    let count = |word| line.whole(word, "count");
    Ok([count(devices)?, count(switches)?, count(links)?])
}

/// Reads the `count` switches that `header` declares, which may take several lines.
fn switches_of<'a>(
    header: Line<'_>,
    count: u64,
    lines: &mut impl Iterator<Item = Line<'a>>,
) -> Result<BTreeSet<u64>> {
    let mut switches = Vec::new();
    for line in lines {
        let numbers = line.words().map(|word| line.whole(word, "switch's number"));
        switches.extend(numbers.collect::<Result<Vec<_>>>().map_err(|error| {
            error.fix(format!("list the {count} switches that line {} declares", header.number))
        })?);
        if switches.len() as u64 >= count {
            return Ok(BTreeSet::from_iter(switches));
        }
    }
    Err(header.error("the file ends before its links", "copy the whole file again"))
}

/// The ends of the link on `line`, and its other keys as a scenario has them.
fn link(line: Line<'_>) -> Result<([u64; 2], String)> {
    let [a, b, rate, delay, loss] = match Vec::from_iter(line.words())[..] {
        // The sample of ns3-rdma has no error rates.
        [a, b, rate, delay] => [a, b, rate, delay, "0"],
        _ => line.fields(["one end", "the other", "rate", "delay", "error rate"])?,
    };
    let ends = [line.whole(a, "device's number")?, line.whole(b, "device's number")?];
    // To ns-3, a rate with no unit is in bit/s, and a time with none is in seconds.
    let rate: Rate = line.parse(&rate.parse::<f64>().map_or(rate.into(), |it| it.to_string()))?;
    let delay =
        line.time(delay, TimeUnit::S).or_else(|_| line.parse(delay).map(|it: Span| it.0))?;
    let (mbit, micros) = (rate.bps() as f64 / 1e6, delay.as_nanos() as f64 / 1e3);
    let loss = Some(line.number(loss, "error rate")?).filter(|it| *it > 0.0);
    let loss = loss.map(|it| format!(", loss = {it:?}")).unwrap_or_default();
    Ok((ends, format!(r#"rate = "{mbit}Mbit", delay = "{micros}us"{loss}"#)))
}
