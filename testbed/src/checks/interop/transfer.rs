//! Runs one RDMA tool from `remote` to `receiver`, while a local burst competes for the receiver's
//! port.

use super::burst::Burst;
use super::hosts::{Counters, Hosts};
use super::tool::{self, Tool};
use super::watch::{watch, with_helper_thread};
use serde::Serialize;
use spillway::Result;
use spillway::wire::{Flow, Psn, Roce};
use std::collections::HashMap;
use std::sync::mpsc;

/// A tool, and the RDMA MTU to run it at.
pub(super) type TransferCase = (Tool, usize);

#[derive(Serialize)]
pub(super) struct Transfer {
    /// The program that made it.
    pub tool: Tool,
    /// The payload of a full packet, in bytes.
    pub rdma_mtu: usize,
    /// Whether it completed.
    pub completed: bool,
    #[serde(flatten)]
    pub counters: Counters,
    /// Packets that `remote` sent again, seen on its tap.
    pub resent: u64,
    /// The goodput that perftest reports.
    pub goodput_mbps: Option<f64>,
    #[serde(flatten)]
    pub path: PathCounts,
    /// What went wrong, in sentences.
    pub faults: Vec<String>,
}

/// What the switch and the node did with a transfer.
#[derive(Default, Serialize)]
pub(super) struct PathCounts {
    /// The tunnel from the switch to the node.
    pub tunnel: Option<&'static str>,
    /// The packets that the switch or the node dropped, and that no node sent on.
    pub lost: u64,
    /// The packets that came to the node, deflected or routed.
    pub deflected: u64,
    /// The reinjected packets that the switch deflected again.
    pub bounced: u64,
    #[serde(skip)]
    pub faults: Vec<String>,
}

/// A record of the packets that have left the sender.
#[derive(Default)]
struct Sent {
    newest: HashMap<Flow, Psn>,
    bytes: usize,
    resent: u64,
    longest: usize,
}

impl Sent {
    fn on_packet(&mut self, roce: &Roce) {
        // ACKs carry no data, and datagrams belong to connection management.
        if roce.opcode.is_acknowledge() || roce.opcode.is_datagram() {
            return;
        }
        let payload = roce.icrc_start() - roce.body_start();
        self.longest = self.longest.max(payload);
        if self.newest.get(&roce.flow()).is_some_and(|newest| roce.psn.since(*newest) <= 0) {
            self.resent += 1;
        } else {
            self.newest.insert(roce.flow(), roce.psn);
            self.bytes += payload;
        }
    }
}

impl Transfer {
    /// Runs the transfer. The burst starts once a quarter of the bytes have left the sender.
    pub fn run(hosts: &mut Hosts, burst: &Burst, (tool, rdma_mtu): TransferCase) -> Result<Self> {
        hosts.set_mtu(rdma_mtu)?;
        burst.send_one()?;
        let before = hosts.counters()?;
        let (tap, mut sent) = (hosts.remote.cable_ends[0].tap.clone(), Sent::default());
        let (trigger, triggered) = mpsc::channel();
        let on_packet = |_: &_, roce: &Roce| {
            sent.on_packet(roce);
            if sent.bytes >= tool::BYTES / 4 {
                let _ = trigger.send(true);
            }
        };
        let outcome = with_helper_thread(
            move |_| if triggered.recv() == Ok(true) { burst.send() } else { Ok(()) },
            || {
                let outcome = watch(&tap, on_packet, || tool.run(hosts, rdma_mtu));
                let _ = trigger.send(false);
                outcome
            },
        )?;
        let mut faults = Vec::new();
        if !outcome.succeeded {
            faults.push(format!("it did not complete:\n{}", outcome.output));
        } else if !(rdma_mtu..rdma_mtu * 2).contains(&sent.longest) {
            faults.push(format!("its longest packet had a payload of {} bytes", sent.longest));
        }
        Ok(Self {
            tool,
            rdma_mtu,
            completed: outcome.succeeded,
            counters: hosts.counters()?.since(before),
            resent: sent.resent,
            goodput_mbps: tool::goodput(&outcome.output),
            path: PathCounts::default(),
            faults,
        })
    }

    pub fn with_path(mut self, mut path: PathCounts) -> Self {
        self.faults.append(&mut path.faults);
        Self { path, ..self }
    }
}

impl PathCounts {
    /// Adds the counts of a node that was started for this transfer and is now idle.
    pub fn add_node(&mut self, node: &spill_node::Status) {
        self.lost += node.dropped_total();
        (self.deflected, self.bounced) = (node.received - node.bounced, node.bounced);
        self.check_equal(
            ("the node received", node.received),
            ("it sent or dropped", node.reinjected + node.dropped_total()),
        );
    }

    /// Notes a fault unless two counts of the same packets agree.
    pub fn check_equal(&mut self, (first, a): (&str, u64), (second, b): (&str, u64)) {
        self.faults.extend((a != b).then(|| format!("{first} {a} packets, but {second} {b}")));
    }
}
