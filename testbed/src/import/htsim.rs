//! Reads htsim's connection matrices, with their triggers.

use super::TimeUnit;
use super::lines::{self, Line};
use super::traffic::{Endpoint, Traffic, Transfer};
use crate::model::scenario::{Stage, Wait};
use spillway::Result;
use spillway::document::{Document, suggest};
use std::collections::BTreeMap;

pub(super) const HEADERS: [&str; 4] = ["Nodes", "Connections", "Triggers", "Failures"];
const KEYS: [&str; 7] =
    ["id", "start", "size", "trigger", "send_done_trigger", "recv_done_trigger", "prio"];

#[derive(Clone, Copy)]
enum Kind {
    /// Starts all its flows at this activation, counting from 1.
    Barrier(usize),
    /// Starts its next flow at each activation.
    Multishot,
}

#[derive(Default)]
struct Trigger {
    kind: Option<Kind>,
    activators: Vec<(usize, Stage)>,
    targets: Vec<usize>,
}

#[derive(Default)]
struct Matrix<'a> {
    traffic: Traffic,
    /// Each flow's line.
    lines: Vec<Line<'a>>,
    triggers: BTreeMap<u64, Trigger>,
}

pub(super) fn read(document: &Document, unit: Option<TimeUnit>) -> Result<Traffic> {
    let (mut matrix, mut declared) = (Matrix::default(), None);
    for line in lines::of(document) {
        let count = || line.whole(line.fields(["a keyword", "a count"])?[1], "count");
        match line.words().next().unwrap_or_default() {
            "Nodes" => matrix.traffic.declared_hosts = count()? as usize,
            "Connections" => declared = Some((line, count()? as usize)),
            "Triggers" | "Failures" => {}
            "trigger" => matrix.declare_trigger(line)?,
            "failure" => matrix.traffic.remark(
                line.number,
                "a failed link of htsim's fat tree is not in this fabric; add a `cut` for it",
            ),
            ends if ends.contains("->") => matrix.add_flow(line, unit.unwrap_or(TimeUnit::Ps))?,
            _ => {
                let fix = "write a flow like `0->1 start 0 size 4096`, or begin a comment with #";
                return Err(line.error("this is neither a header, a flow nor a trigger", fix));
            }
        }
    }
    let found = matrix.lines.len();
    match declared {
        Some((line, count)) if count > found => {
            let cause = format!("this declares {count} flows, but the file has {found}");
            return Err(line.error(cause, "copy the whole file again, or correct the count"));
        }
        Some((line, count)) if count < found => {
            matrix
                .traffic
                .remark(line.number, "the file has more flows than this; all are imported");
        }
        _ => {}
    }
    matrix.connect_triggers()?;
    let last = matrix.traffic.transfers.iter().map(|it| it.start).max().unwrap_or_default();
    if unit.is_none() && !last.is_zero() {
        matrix.traffic.notes.push(format!(
            "Start times are taken as picoseconds, so the last flow starts at {last:?}. Some generators write microseconds: then give --time-unit us."
        ));
    }
    matrix.traffic.start_at_zero(&matrix.lines)?;
    Ok(matrix.traffic)
}

impl<'a> Matrix<'a> {
    fn add_flow(&mut self, line: Line<'a>, unit: TimeUnit) -> Result<()> {
        let (mut words, flow) = (line.words(), self.lines.len());
        let (from, to) = words.next().and_then(|it| it.split_once("->")).unwrap_or_default();
        let host = |word| line.whole(word, "host's number").map(Endpoint::Number);
        let mut transfer = Transfer { from: host(from)?, to: host(to)?, ..Transfer::default() };
        while let Some(key) = words.next() {
            if key == "addon" {
                self.traffic
                    .remark(line.number, "`addon` is left out, so the flow is one of its own");
                continue;
            }
            let value = words.next().unwrap_or_default();
            match key {
                "id" => {}
                "start" => transfer.start = line.time(value, unit)?,
                "size" => transfer.bytes = line.whole(value, "size")?,
                "trigger" => self.trigger(line, value)?.targets.push(flow),
                "send_done_trigger" => {
                    self.trigger(line, value)?.activators.push((flow, Stage::Acknowledged))
                }
                "recv_done_trigger" => {
                    self.trigger(line, value)?.activators.push((flow, Stage::Received))
                }
                "prio" => self.traffic.remark(
                    line.number,
                    "`prio` is left out, since a RoCE receiver does not schedule its senders",
                ),
                _ => return Err(line.error(format!("a flow has no `{key}`"), suggest(key, KEYS))),
            }
        }
        let declared = self.traffic.declared_hosts as u64;
        if declared > 0 && transfer.from.rank().max(transfer.to.rank()) >= Some(declared) {
            self.traffic.remark(
                line.number,
                "a host is beyond the count of `Nodes`, which is raised for it",
            );
        }
        self.lines.push(line);
        self.traffic.add(transfer).map_err(|error| line.locate(error))
    }

    fn trigger(&mut self, line: Line<'_>, id: &str) -> Result<&mut Trigger> {
        Ok(self.triggers.entry(line.whole(id, "trigger's id")?).or_default())
    }

    fn declare_trigger(&mut self, line: Line<'_>) -> Result<()> {
        const FIX: &str =
            "write `trigger id N`, and then `oneshot`, `multishot` or `barrier count N`";
        let (mut words, mut id, mut name, mut count) = (line.words().skip(1), None, "", None);
        while let Some(word) = words.next() {
            match word {
                "id" => id = words.next(),
                "count" => count = Some(line.whole(words.next().unwrap_or_default(), "count")?),
                "oneshot" | "multishot" | "barrier" => name = word,
                _ => return Err(line.error(format!("a trigger has no `{word}`"), FIX)),
            }
        }
        let (id, kind) = match (id, name, count) {
            (Some(id), "oneshot", _) => (id, Kind::Barrier(1)),
            (Some(id), "multishot", _) => (id, Kind::Multishot),
            (Some(id), "barrier", Some(count @ 1..)) => (id, Kind::Barrier(count as usize)),
            _ => return Err(line.error("this trigger is incomplete", FIX)),
        };
        self.trigger(line, id).map(|trigger| trigger.kind = Some(kind))
    }

    /// Makes each flow wait for what activates its trigger.
    fn connect_triggers(&mut self) -> Result<()> {
        let Self { traffic, lines, triggers } = self;
        for (id, Trigger { kind, activators, targets }) in triggers.iter() {
            let Some(&first) = targets.first() else { continue };
            if kind.is_none() {
                traffic.remark(
                    lines[first].number,
                    "its trigger is not declared, and is taken as `oneshot`",
                );
            }
            let wait = |needed: usize, target: usize| {
                match needed <= activators.len() {
                true => Ok(Wait { after: activators.clone(), needed }),
                false => Err(lines[target].error(
                    format!("this flow never starts: it needs {needed} flows to activate trigger {id}, and {} do", activators.len()),
                    "give more flows that `send_done_trigger` or `recv_done_trigger`",
                )),
            }
            };
            match kind.unwrap_or(Kind::Barrier(1)) {
                Kind::Barrier(count) if targets.len() > 1 && activators.len() > 1 => {
                    let barrier = (lines.len() + traffic.barriers.len(), Stage::Acknowledged);
                    traffic.barriers.push(wait(count, first)?);
                    for &target in targets {
                        traffic.transfers[target].wait = Wait { after: vec![barrier], needed: 1 };
                    }
                }
                kind => {
                    for (turn, &target) in (1..).zip(targets) {
                        let needed = if let Kind::Barrier(count) = kind { count } else { turn };
                        traffic.transfers[target].wait = wait(needed, target)?;
                    }
                }
            }
        }
        Wait::first_stuck(&traffic.waits()).map_or(Ok(()), |flow| {
            let cause = "this flow never starts, because the triggers before it form a circle";
            Err(lines[flow].error(cause, "give one of those flows a `start`"))
        })
    }
}
