//! Reads a collective algorithm in MSCCL's XML.
//!
//! Each GPU has thread blocks, and each of those runs its steps in order. A step may send to the
//! block's one peer, receive from another, and wait for a step of another block. The n-th send on a
//! channel between two GPUs is the n-th receive. Each send becomes a flow. A send step ends when its
//! flow has left the sender, and computing takes no time.
//!
//! A send has `cnt` chunks, and a chunk is `--size` ÷ `nchunksperloop`.

use super::lines::Line;
use super::traffic::{Endpoint, Traffic, Transfer, wait_for_all};
use crate::model::scenario::Stage;
use roxmltree::Node;
use spillway::document::Document;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The sending GPU, the receiving GPU and the channel.
type Channel = (i64, i64, i64);
/// A GPU, one of its thread blocks, and one of that block's steps.
type StepId = (i64, i64, i64);
/// The stages of flows that a step's end waits for.
type Condition = BTreeSet<(usize, Stage)>;

struct Step<'a> {
    element: Node<'a, 'a>,
    id: StepId,
    receives: Option<Channel>,
    sends: Option<Channel>,
    chunks: u64,
    depends_on: Option<StepId>,
}

#[derive(Default)]
struct Block<'a> {
    /// The steps that have not run yet, and the end of the last that has.
    steps: VecDeque<Step<'a>>,
    done: Condition,
}

struct Reader<'a> {
    document: &'a Document,
    traffic: Traffic,
    /// The flows that no step has received yet.
    under_way: BTreeMap<Channel, VecDeque<(usize, Node<'a, 'a>)>>,
    ends: BTreeMap<StepId, Condition>,
}

pub(super) fn read(document: &Document, size: ByteCount) -> Result<Traffic> {
    let xml = roxmltree::Document::parse(document.text()).map_err(|error| {
        let line = Line { file: document.name(), number: error.pos().row as usize, text: "" };
        line.error(error, "copy the whole file again, or correct the XML")
    })?;
    let (traffic, under_way, ends) = Default::default();
    let (mut reader, algo) = (Reader { document, traffic, under_way, ends }, xml.root_element());
    let chunks = reader.number(algo, "nchunksperloop")?.max(1) as u64;
    let mut blocks = Vec::new();
    for gpu in reader.children(algo, "gpu")? {
        reader.traffic.declared_hosts += 1;
        for block in reader.children(gpu, "tb")? {
            let steps =
                reader.children(block, "step")?.into_iter().map(|it| reader.step(gpu, block, it));
            blocks.push(Block { steps: steps.collect::<Result<_>>()?, done: Condition::new() });
        }
    }
    reader.run(&mut blocks, size.0.div_ceil(chunks))?;
    let note =
        format!("The collective's buffer is {size}, in {chunks} chunks. --size changes that.");
    reader.traffic.notes.push(note);
    Ok(reader.traffic)
}

impl<'a> Reader<'a> {
    fn error(&self, element: Node<'_, '_>, cause: impl ToString, fix: &str) -> Error {
        self.document.error_at(element.range(), Error::new(cause.to_string()).fix(fix))
    }

    fn children(&self, parent: Node<'a, 'a>, name: &str) -> Result<Vec<Node<'a, 'a>>> {
        let children = Vec::from_iter(parent.children().filter(Node::is_element));
        match children.iter().find(|it| !it.has_tag_name(name)) {
            Some(other) => Err(self.error(
                *other,
                format!("MSCCL has only <{name}> here"),
                "remove this element",
            )),
            None => Ok(children),
        }
    }

    fn number(&self, element: Node<'_, '_>, name: &str) -> Result<i64> {
        element.attribute(name).and_then(|it| it.trim().parse().ok()).ok_or_else(|| {
            let cause =
                format!("this <{}> has no whole number `{name}`", element.tag_name().name());
            self.error(element, cause, "give the XML that MSCCL, SCCL or TACCL wrote")
        })
    }

    fn step(
        &self,
        gpu: Node<'_, '_>,
        block: Node<'_, '_>,
        element: Node<'a, 'a>,
    ) -> Result<Step<'a>> {
        let (receives, sends) = match element.attribute("type").unwrap_or_default() {
            "s" => (false, true),
            "r" | "rrc" => (true, false),
            "rcs" | "rrs" | "rrcs" => (true, true),
            "cpy" | "re" | "ra" | "res" | "nop" => (false, false),
            other => {
                let fix = "use s, r, rcs, rrc, rrs, rrcs, cpy, re, ra or nop";
                return Err(self.error(
                    element,
                    format!("there is no step of type `{:.32}`", other.escape_debug().to_string()),
                    fix,
                ));
            }
        };
        let (own, channel) = (self.number(gpu, "id")?, self.number(block, "chan")?);
        let (from, to) = (self.number(block, "recv")?, self.number(block, "send")?);
        if own < 0 || receives && from < 0 || sends && to < 0 {
            return Err(self.error(
                element,
                "this step's thread block has no such peer",
                "set its `send` or `recv`",
            ));
        }
        let depends_on = (own, self.number(element, "depid")?, self.number(element, "deps")?);
        Ok(Step {
            element,
            id: (own, self.number(block, "id")?, self.number(element, "s")?),
            receives: receives.then_some((from, own, channel)),
            sends: sends.then_some((own, to, channel)),
            chunks: self.number(element, "cnt")?.max(0) as u64,
            depends_on: (depends_on.1 >= 0).then_some(depends_on),
        })
    }

    /// Runs every step that can run, until none is left.
    fn run(&mut self, blocks: &mut [Block<'a>], chunk: u64) -> Result<()> {
        let mut has_run = true;
        while std::mem::take(&mut has_run) {
            for Block { steps, done } in &mut *blocks {
                while let Some(step) = steps.pop_front_if(|step| self.can_run(step)) {
                    self.run_step(&step, done, chunk)?;
                    has_run = true;
                }
            }
        }
        if let Some(step) = blocks.iter().find_map(|block| block.steps.front()) {
            let cause = "this step waits for a step or a send that never comes";
            return Err(self.error(
                step.element,
                cause,
                "check its `depid`, its `deps` and its peer's steps",
            ));
        }
        self.under_way.values().find_map(VecDeque::front).map_or(Ok(()), |(_, send)| {
            Err(self.error(*send, "no step receives what this one sends", "check its peer's steps"))
        })
    }

    fn can_run(&self, step: &Step<'_>) -> bool {
        step.depends_on.is_none_or(|it| self.ends.contains_key(&it))
            && step
                .receives
                .is_none_or(|it| self.under_way.get(&it).is_some_and(|it| !it.is_empty()))
    }

    fn run_step(&mut self, step: &Step<'a>, done: &mut Condition, chunk: u64) -> Result<()> {
        done.extend(step.depends_on.iter().flat_map(|it| &self.ends[it]));
        let received = step.receives.and_then(|it| self.under_way.get_mut(&it)?.pop_front());
        if received.is_some_and(|(flow, _)| {
            self.traffic.transfers[flow].bytes != step.chunks.saturating_mul(chunk)
        }) {
            let line = step.element.document().text_pos_at(step.element.range().start).row;
            self.traffic
                .remark(line as usize, "this step's `cnt` is not its sender's, which is used");
        }
        done.extend(received.map(|(flow, _)| (flow, Stage::Received)));
        if let Some(channel @ (from, to, _)) = step.sends {
            let flow = self.traffic.transfers.len();
            let [from, to] = [from, to].map(|gpu| Endpoint::Number(gpu as u64));
            let wait =
                wait_for_all(std::mem::replace(done, Condition::from([(flow, Stage::Sent)])));
            let transfer = Transfer {
                from,
                to,
                bytes: step.chunks.saturating_mul(chunk),
                wait,
                ..Transfer::default()
            };
            self.traffic
                .add(transfer)
                .map_err(|it| self.document.error_at(step.element.range(), it))?;
            self.under_way.entry(channel).or_default().push_back((flow, step.element));
        }
        self.ends.insert(step.id, done.clone());
        Ok(())
    }
}
