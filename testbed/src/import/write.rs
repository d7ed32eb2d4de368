//! Writes an imported scenario: its fabric's file, with the imported flows in place of its own.

use super::fabric::{Fabric, Placement};
use super::traffic::{Traffic, Transfer};
use crate::model::scenario::{Device, Kind, MAX_PORTS, Wait};
use forwarder::config::Class;
use spillway::document::VERSION;
use spillway::{Context, Result};
use std::collections::BTreeSet;
use std::time::Duration;
use toml_edit::{DocumentMut, Value};

/// The classes of a fabric that has none. As in `training`, local traffic goes first.
const LONG_HAUL: u8 = 26;
const LOCAL: u8 = 40;
const LOCAL_ALPHA: f64 = 8.0;
/// The rate that one node is planned to carry, in bit/s.
const NODE_CARRIES: u64 = 200_000_000_000;

struct Writer<'a> {
    fabric: &'a Fabric,
    traffic: &'a Traffic,
    placed: &'a Placement,
    /// Whether any flow crosses the long haul. If none does, no flow counts as local.
    has_long_haul: bool,
}

pub(super) fn scenario(
    title: &str,
    fabric: &Fabric,
    traffic: &Traffic,
    placed: &Placement,
    time_limit: Duration,
) -> Result<String> {
    let has_long_haul = traffic.transfers.iter().any(|it| fabric.crosses(it, placed));
    let writer = Writer { fabric, traffic, placed, has_long_haul };
    let mut file: DocumentMut = fabric.scenario.text().parse().context("cannot read the fabric")?;
    for key in ["version", "title", "flow", "barrier", "job", "captured"] {
        file.remove(key);
    }
    if let Some(settings) =
        file.entry("settings").or_insert_with(toml_edit::table).as_table_like_mut()
    {
        let millis = time_limit.as_micros() as f64 / 1e3;
        settings.insert("time_limit", toml_edit::value(format!("{millis}ms")));
    }
    let mut text =
        format!("version = {VERSION}\ntitle = {}\n\n{}", Value::from(title), writer.comments());
    if let Some((packets, resent)) = traffic.captured {
        text += &format!("captured = {{ packets = {packets}, resent = {resent} }}\n\n");
    }
    if !traffic.transfers.is_empty() {
        file.remove("class");
        text += &list("class", writer.classes().iter().map(class).collect::<Result<Vec<_>>>()?);
        if !file.contains_key("variant") {
            text += &list("variant", writer.variants());
        }
    }
    text += &writer.flows();
    Ok(text + file.to_string().trim_start())
}

/// A list of tables, with one on each line.
fn list(key: &str, tables: impl IntoIterator<Item = String>) -> String {
    match String::from_iter(tables.into_iter().map(|it| format!("  {{ {it} }},\n"))) {
        lines if lines.is_empty() => lines,
        lines => format!("{key} = [\n{lines}]\n\n"),
    }
}

/// The keys of `class` that differ from their defaults.
fn class(class: &Class) -> Result<String> {
    let table = toml::Table::try_from(class).context("cannot write a class")?;
    let keys = table
        .iter()
        .filter(|(key, value)| *key != "dscp" && (*key == "ecn" || value.as_bool() != Some(false)));
    Ok(keys.fold(format!("dscp = {}", class.dscp), |text, (key, value)| {
        format!("{text}, {key} = {value}")
    }))
}

impl Writer<'_> {
    fn host(&self, host: usize) -> &str {
        &self.fabric.topology.devices[host].name
    }

    fn comments(&self) -> String {
        let has_gaps_closed = self.traffic.hosts_needed() > self.fabric.hosts();
        let renamed = self.placed.iter().filter(|(endpoint, host)| {
            let name = self.host(**host);
            (endpoint.rank().is_none() || has_gaps_closed && format!("h{endpoint}") != name)
                && endpoint.to_string() != name
        });
        let lines = (self.traffic.notes.iter().cloned())
            .chain(self.traffic.remarks.iter().map(|it| format!("Not represented: {it}.")))
            .chain(renamed.map(|(endpoint, &host)| format!("{} is {endpoint}.", self.host(host))));
        let text =
            String::from_iter(lines.map(|it| format!("# {}\n", it.replace(char::is_control, " "))));
        if text.is_empty() { text } else { text + "\n" }
    }

    fn is_local(&self, transfer: &Transfer) -> bool {
        self.has_long_haul && !self.fabric.crosses(transfer, self.placed)
    }

    fn dscp(&self, transfer: &Transfer) -> u8 {
        let (classes, is_local) = (&self.fabric.scenario.classes, self.is_local(transfer));
        let of_fabric = classes.iter().find(|it| it.deflect != is_local).or(classes.first());
        let default = if is_local { LOCAL } else { LONG_HAUL };
        transfer.dscp.or(of_fabric.map(|it| *it.dscp.get_ref())).unwrap_or(default)
    }

    /// The fabric's classes, and one for each other DSCP in use. That is a long-haul class if any
    /// flow that is not local has it.
    fn classes(&self) -> Vec<Class> {
        let dscps = self.traffic.transfers.iter().map(|it| (self.dscp(it), self.is_local(it)));
        let mut classes = self.fabric.scenario.classes.clone();
        for (dscp, is_local) in BTreeSet::from_iter(dscps) {
            if classes.iter().all(|it| *it.dscp.get_ref() != dscp) {
                let mut class = Class::new(dscp);
                (class.deflect, class.alpha) = (!is_local, is_local.then_some(LOCAL_ALPHA));
                class.weight =
                    classes.iter().find(|it| it.queue() == class.queue()).and_then(|it| it.weight);
                classes.push(class);
            }
        }
        classes
    }

    fn variants(&self) -> Vec<String> {
        let classes = self.classes();
        let dscps = BTreeSet::from_iter(self.traffic.transfers.iter().map(|it| self.dscp(it)));
        let can_weight = classes.iter().any(|it| !it.deflect && dscps.contains(it.dscp.get_ref()));
        let can_deflect = classes.iter().any(|it| it.deflect);
        let nodes =
            format!(r#"node_place = "leaves", nodes_per_switch = {}"#, self.nodes_per_leaf());
        let all = [
            (true, "drop", "use_nodes = false".into()),
            (
                can_weight && can_deflect,
                "weighted",
                "use_nodes = false, long_haul_weight = 50".into(),
            ),
            (true, "trim", "use_nodes = false, trim = true".into()),
            (can_deflect, "stock-echo", format!(r#"feedback = "echo", {nodes}"#)),
            (can_deflect, "spill", nodes),
            (true, "ideal", "use_nodes = false, unlimited_buffer = true".into()),
        ];
        let wanted = all.into_iter().filter(|(is_possible, ..)| *is_possible);
        wanted.map(|(_, name, settings)| format!(r#"name = "{name}", {settings}"#)).collect()
    }

    /// Enough nodes for the hosts of the fullest leaf, as far as its ports allow.
    fn nodes_per_leaf(&self) -> u64 {
        let devices = &self.fabric.topology.devices;
        let of_switch = |switch: &Device| {
            let hosts = switch.ports.iter().filter(|it| devices[it.peer].kind == Kind::Host);
            let bps: u64 = hosts.map(|it| self.fabric.scenario.links[it.link].rate.bps()).sum();
            bps.div_ceil(NODE_CARRIES).min((MAX_PORTS - switch.ports.len()) as u64)
        };
        devices
            .iter()
            .filter(|it| it.kind == Kind::Switch)
            .map(of_switch)
            .max()
            .unwrap_or(1)
            .min(100)
    }

    fn flows(&self) -> String {
        let Traffic { transfers, barriers, .. } = self.traffic;
        let awaited =
            self.traffic.waits().into_iter().flat_map(|it| it.after).map(|(entry, _)| entry);
        let awaited = BTreeSet::from_iter(awaited);
        let flow = |(i, transfer): (usize, &Transfer)| {
            let [from, to] = [&transfer.from, &transfer.to].map(|it| self.host(self.placed[it]));
            let keys = [
                awaited.contains(&i).then(|| format!(r#"name = "{}""#, self.name(i))),
                Some(format!(r#"from = "{from}", to = "{to}""#)),
                Some(match transfer.is_endless {
                    true => "endless = true".into(),
                    false => format!("size = {}", transfer.bytes),
                }),
                (!transfer.start.is_zero())
                    .then(|| format!(r#"start = "{}us""#, transfer.start.as_nanos() as f64 / 1e3)),
                self.after(&transfer.wait),
                transfer.rate.map(|rate| format!(r#"rate = "{}Mbit""#, rate.bps() as f64 / 1e6)),
                Some(self.dscp(transfer))
                    .filter(|it| *it != LONG_HAUL)
                    .map(|it| format!("dscp = {it}")),
                self.is_local(transfer).then(|| "local = true".into()),
            ];
            Vec::from_iter(keys.into_iter().flatten()).join(", ")
        };
        let barrier = |(i, wait)| {
            format!(r#"name = "{}", {}"#, self.name(i), self.after(wait).unwrap_or_default())
        };
        list("flow", transfers.iter().enumerate().map(flow))
            + &list("barrier", (transfers.len()..).zip(barriers).map(barrier))
    }

    fn name(&self, entry: usize) -> String {
        match entry.checked_sub(self.traffic.transfers.len()) {
            Some(barrier) => format!("b{}", barrier + 1),
            None => format!("f{}", entry + 1),
        }
    }

    fn after(&self, Wait { after, needed }: &Wait) -> Option<String> {
        let names =
            Vec::from_iter(after.iter().map(|&(entry, stage)| self.name(entry) + stage.suffix()));
        let count =
            if *needed < after.len() { format!(", wait_for = {needed}") } else { String::new() };
        (*needed > 0).then(|| format!("after = {names:?}{count}"))
    }
}
