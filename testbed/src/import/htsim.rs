//! Reads htsim's connection matrices, with their triggers, and with the messages of Ultra Ethernet's
//! htsim.

use super::TimeUnit;
use super::lines::{self, Line};
use super::traffic::{Traffic, Transfer, wait_for_all};
use crate::model::scenario::{Stage, Wait};
use spillway::Result;
use spillway::document::{Document, suggest};
use std::collections::BTreeMap;

pub(super) const HEADERS: [&str; 4] = ["Nodes", "Connections", "Triggers", "Failures"];
const KEYS: [&str; 8] =
    ["id", "msg", "start", "size", "trigger", "send_done_trigger", "recv_done_trigger", "prio"];
/// As picoseconds, starts below this would all fall within a microsecond, which no author means.
const LEAST_PICOSECONDS: f64 = 1e6;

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
    /// Whether the flows are messages, of which those with one `id` share a connection.
    has_messages: bool,
    /// The messages of each `id` that start at a given time.
    connections: BTreeMap<u64, Vec<usize>>,
}

pub(super) fn read(document: &Document, unit: Option<TimeUnit>) -> Result<Traffic> {
    let has_messages = lines::of(document).any(|line| line.words().any(|it| it == "msg"));
    let (mut matrix, mut declared) = (Matrix { has_messages, ..Matrix::default() }, None);
    let unit = unit.unwrap_or_else(|| matrix.assume_unit(document));
    for line in lines::of(document) {
        let count = || line.whole(line.fields(["a keyword", "a count"])?[1], "count");
        match line.words().next().unwrap_or_default() {
            "Nodes" => matrix.traffic.declared_hosts = count()? as usize,
            "Connections" => declared = Some((line, count()?)),
            "Triggers" | "Failures" => {}
            "trigger" => matrix.declare_trigger(line)?,
            "failure" => matrix.traffic.remark(
                line.number,
                "a failed link of htsim's fat tree is not in this fabric; add a `cut` for it",
            ),
            ends if ends.contains("->") => matrix.add_flow(line, unit)?,
            _ => {
                let fix = "write a flow like `0->1 start 0 size 4096`, or begin a comment with #";
                return Err(line.error("this is neither a header, a flow nor a trigger", fix));
            }
        }
    }
    if let Some((line, count)) = declared {
        line.check_count(count, matrix.lines.len(), "flows")?;
        if count < matrix.lines.len() as u64 {
            let what = "the file has more flows than this; all are imported";
            matrix.traffic.remark(line.number, what);
        }
    }
    matrix.order_messages();
    matrix.connect_triggers()?;
    matrix.traffic.start_at_zero(&matrix.lines)?;
    Ok(matrix.traffic)
}

impl<'a> Matrix<'a> {
    /// The original htsim reads a start as picoseconds, and Ultra Ethernet's as microseconds.
    fn assume_unit(&mut self, document: &Document) -> TimeUnit {
        let start =
            |line: Line<'_>| line.words().skip_while(|it| *it != "start").nth(1)?.parse().ok();
        let last = lines::of(document).filter_map(start).fold(0.0, f64::max);
        let (unit, note) = match self.has_messages || last < LEAST_PICOSECONDS {
            true => (TimeUnit::Us, "microseconds, as in Ultra Ethernet's htsim. --time-unit ps"),
            false => (TimeUnit::Ps, "picoseconds, as in the original htsim. --time-unit us"),
        };
        let note = (last > 0.0).then(|| format!("Start times are taken as {note} changes that."));
        self.traffic.notes.extend(note);
        unit
    }

    fn add_flow(&mut self, line: Line<'a>, unit: TimeUnit) -> Result<()> {
        let (mut words, flow) = (line.words().peekable(), self.lines.len());
        let (from, to) = words.next().and_then(|it| it.split_once("->")).unwrap_or_default();
        let (from, to) = (line.host(from)?, line.host(to)?);
        let mut transfer = Transfer { from, to, ..Transfer::default() };
        let is_timed = line.words().all(|it| it != "trigger");
        // The sender of a message is done when the last packet has left.
        let send_done = if self.has_messages { Stage::Sent } else { Stage::Acknowledged };
        while let Some(key) = words.next() {
            if key == "msg" {
                words.next_if(|number| number.parse::<u64>().is_ok());
                continue;
            }
            if key == "addon" {
                self.traffic
                    .remark(line.number, "`addon` is left out, so the flow is one of its own");
                continue;
            }
            let value = words.next().unwrap_or_default();
            match key {
                "id" if self.has_messages && is_timed => {
                    self.connections.entry(line.whole(value, "id")?).or_default().push(flow);
                }
                "id" => {}
                "start" => transfer.start = line.time(value, unit)?,
                "size" => {
                    transfer.bytes = line.whole(value, "size")?;
                    transfer.is_endless = transfer.bytes == 0;
                }
                "trigger" => self.trigger(line, value)?.targets.push(flow),
                "send_done_trigger" => {
                    self.trigger(line, value)?.activators.push((flow, send_done))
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

    /// Makes each message wait until the one that starts before it on its connection has been sent.
    fn order_messages(&mut self) {
        let transfers = &mut self.traffic.transfers;
        for messages in self.connections.values_mut() {
            messages.sort_by_key(|&it| transfers[it].start);
            for &[before, message] in messages.array_windows() {
                transfers[message].wait = wait_for_all([(before, Stage::Sent)]);
            }
        }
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
        let Self { traffic, lines, triggers, .. } = self;
        for (id, Trigger { kind, activators, targets }) in triggers {
            activators.retain(|(flow, _)| !traffic.transfers[*flow].is_endless);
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
                    for &target in &*targets {
                        traffic.transfers[target].wait = Wait { after: vec![barrier], needed: 1 };
                    }
                }
                kind => {
                    for (turn, &target) in (1..).zip(&*targets) {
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
