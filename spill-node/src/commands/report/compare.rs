//! Reads an earlier report, and sets it beside the present one.

use crate::commands::remote::as_text;
use crate::protocol::status::text::{percent, seconds};
use crate::protocol::{Change, Comparison, NetworkTraffic, Report};
use serde_json::Value;
use spillway::document::Document;
use spillway::markup::Table;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::path::Path;

pub(super) fn read(path: &Path) -> Result<Report> {
    let document = Document::open(path)?;
    parse(document.text()).map_err(|error| document.error(error))
}

fn parse(text: &str) -> Result<Report> {
    let no_report = |why: &dyn std::fmt::Display| {
        Error::new(format!("this is no report: {why}"))
            .fix("save one with `spill-node report --json`")
    };
    let value: Value = serde_json::from_str(text).map_err(|error| no_report(&error))?;
    match value["version"].as_u64() {
        _ if value["verdict"].is_null() => Err(no_report(&"it has no verdict")),
        Some(version) if version != u64::from(Report::VERSION) => Err(Error::new(format!(
            "this Spillway reads reports of version {}, not {version}",
            Report::VERSION
        ))
        .fix("compare it with the release that wrote it")),
        _ => serde_json::from_value(as_text(value)).map_err(|error| no_report(&error)),
    }
}

impl Comparison {
    /// Two reports seldom cover the same traffic. So only shared networks count, and the summary gives
    /// each cost for the same number of bytes.
    pub(super) fn new(earlier: &Report, now: &Report) -> Self {
        let change = |now: &NetworkTraffic| {
            let is_same = |it: &&NetworkTraffic| it.network == now.network && it.network != "other";
            Some(Change {
                earlier: earlier.networks.iter().find(is_same)?.clone(),
                now: now.clone(),
            })
        };
        let mut networks = Vec::from_iter(now.networks.iter().filter_map(change));
        let all = (!networks.is_empty()).then(|| Change {
            earlier: NetworkTraffic::sum("all", networks.iter().map(|it| &it.earlier)),
            now: NetworkTraffic::sum("all", networks.iter().map(|it| &it.now)),
        });
        let summary = match &all {
            Some(all) => all.summary(),
            None => {
                "The two reports have no network in common, so there is nothing to compare.".into()
            }
        };
        networks.extend(all);
        Self { earlier_start: earlier.start.clone(), summary, networks }
    }

    /// A table with two rows for each network.
    pub(super) fn table(&self, most: usize) -> Table {
        let (all, each) = self.networks.split_last().unzip();
        let each = each.unwrap_or_default();
        let shown = each.iter().take(most).chain(all.filter(|_| each.len() > 1));
        let rows = shown.flat_map(|Change { earlier, now }| {
            [(earlier, "earlier"), (now, "now")].map(|(it, when)| NetworkTraffic {
                network: format!("{} {when}", it.network),
                ..it.clone()
            })
        });
        NetworkTraffic::table(&Vec::from_iter(rows))
    }
}

impl Change {
    fn summary(&self) -> String {
        let Self { earlier, now } = self;
        let scale = now.bytes as f64 / earlier.bytes.max(1) as f64;
        format!(
            "Senders resent {} of their bytes earlier, and {} now. At the earlier rate, these {} would have had {:.0} losses after this point, and lost {} in all. They had {}, and lost {}.",
            percent(earlier.resent_share()),
            percent(now.resent_share()),
            ByteCount(now.bytes),
            earlier.losses.after_node as f64 * scale,
            seconds(earlier.losses.time_lost_s * scale),
            now.losses.after_node,
            seconds(now.losses.time_lost_s),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Losses;

    fn report(networks: &[(&str, u64, u64)]) -> Report {
        let network = |&(name, bytes, after_node): &(&str, u64, u64)| {
            let (resent_bytes, time_lost_s) = (100 * after_node, 0.01 * after_node as f64);
            let losses = Losses { after_node, resent_bytes, time_lost_s, ..Losses::default() };
            NetworkTraffic { network: name.into(), bytes, losses, ..NetworkTraffic::default() }
        };
        Report { version: 1, networks: networks.iter().map(network).collect(), ..Report::default() }
    }

    #[test]
    fn only_shared_networks_are_compared_and_for_the_same_bytes() {
        let earlier = report(&[("a", 10_000, 10), ("b", 10_000, 90)]);
        let summary = Comparison::new(&earlier, &report(&[("a", 20_000, 1), ("c", 5, 5)])).summary;
        for part in [
            "10% of their bytes earlier, and 0.5% now",
            "20 losses",
            "lost 200 ms",
            "had 1, and lost 10 ms",
        ] {
            assert!(summary.contains(part), "{part} in {summary}");
        }
        let apart = Comparison::new(&earlier, &report(&[("c", 5, 5)]));
        assert!(apart.summary.contains("no network in common") && apart.table(9).is_empty());
    }

    #[test]
    fn a_file_that_is_no_report_of_this_version_is_refused_with_a_fix() {
        let good = serde_json::to_string(&report(&[("a\x1b[2J", 1, 1)])).unwrap();
        assert_eq!(parse(&good).unwrap().networks[0].network, "a\u{fffd}[2J");
        for (text, cause) in [
            ("Nodes here would help", "line 1"),
            (r#"{"version": 1, "state": "running"}"#, "no verdict"),
            (&good.replace("\"version\":1", "\"version\":2"), "version 1, not 2"),
            (&good.replace("\"networks\":[{", "\"nets\":[{"), "missing field `networks`"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("fix: "), "{error}");
        }
    }
}
