//! Reads a capture into memory, and keeps the frames that the lab can send through a node.

use crate::live::Pair;
use spillway::host::{Interface, MemoryBudget};
use spillway::trace::{Addressing, Reader, Record};
use spillway::units::ByteCount;
use spillway::wire::{Encapsulation, Opcode, Reject};
use spillway::{Error, Result};
use std::collections::{BTreeMap, HashSet};

const MAX_BYTES: ByteCount = ByteCount(1 << 30);
/// The bytes of memory that each frame needs besides its content, in the list of frames and in the
/// set of packets seen.
const FRAME_OVERHEAD: u64 = 400;
const USUAL_MTU: usize = 4400;
/// Re-addressing a tunnel can make its headers longer by this many bytes.
const MAX_HEADER_GROWTH: usize = 32;

#[derive(Default)]
pub(super) struct Capture {
    pub name: String,
    pub frames: Vec<Vec<u8>>,
    /// The number of records that are not sent, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
    /// Whether the same packet occurs twice, as when it was captured on two interfaces.
    pub has_repeats: bool,
}

impl Capture {
    pub fn read(mut reader: Reader) -> Result<Self> {
        let mut capture = Self { name: reader.name().into(), ..Self::default() };
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        let budget = MemoryBudget::now();
        let fix = "take a part of it with `editcap -c`, or send it with `spill-bench replay`";
        for record in reader.by_ref() {
            let record = record?;
            match usable(&record) {
                Ok((frame, identity)) => {
                    capture.has_repeats |= !seen.insert(identity);
                    capture.frames.push(frame.to_vec());
                    bytes += frame.len() as u64;
                }
                Err(reason) => *capture.skipped.entry(reason).or_default() += 1,
            }
            if bytes > MAX_BYTES.0 {
                return Err(Error::new(format!(
                    "{} has more than {MAX_BYTES} of RoCEv2",
                    capture.name
                ))
                .fix(fix));
            }
            // A quarter of the memory is left for the node, which may be in the same control group.
            if bytes + FRAME_OVERHEAD * capture.frames.len() as u64 > budget.bytes.0 / 4 * 3 {
                return Err(budget.refusal(format!("replaying {} takes", capture.name), fix));
            }
        }
        if reader.ends_early() {
            *capture.skipped.entry("cut_short").or_default() += 1;
        }
        if capture.frames.is_empty() {
            return Err(Error::new(format!(
                "{} has no whole RoCEv2 packet (skipped: {})",
                capture.name,
                capture.skips()
            ))
            .fix("capture UDP port 4791 in full, as with `tcpdump -s0 -w FILE`"));
        }
        Ok(capture)
    }

    pub fn skips(&self) -> String {
        let counts: Vec<_> =
            self.skipped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        if counts.is_empty() { "none".into() } else { counts.join(", ") }
    }

    pub fn mtu(&self) -> usize {
        self.frames.iter().map(|frame| frame.len() + MAX_HEADER_GROWTH).fold(USUAL_MTU, usize::max)
    }

    /// Points every frame at the pair's node. The captures in `tests/traces/` do that already.
    pub fn address_to(&mut self, pair: &Pair) {
        let mut addressing = Addressing::default();
        addressing.macs = Some((pair.switch.mac, pair.node.mac));
        addressing.endpoints = Some(Pair::endpoints(false));
        for (sequence, frame) in (0..).zip(&mut self.frames) {
            *frame = addressing.apply(frame, sequence).expect("it holds an IP packet");
        }
    }
}

/// Returns the record's frame and a key that identifies its packet, or the reason why a node would
/// not send the packet back.
fn usable(record: &Record) -> Result<(&[u8], impl std::hash::Hash + Eq + use<>), &'static str> {
    let frame = record.frame.as_deref().ok_or("not_roce")?;
    let parsed = Encapsulation::parse(frame, frame.len() + record.missing)
        .and_then(|it| Ok((it, it.roce(frame)?)));
    let (encap, roce) = parsed.map_err(|reject| match reject {
        Reject::NotRoce => "not_roce",
        Reject::Truncated => "cut_short",
        Reject::Malformed | Reject::Fragmented => "malformed",
    })?;
    let is_nodes_own =
        [false, true].map(|ipv6| Pair::endpoints(ipv6).1).contains(&roce.ip.destination);
    match record.missing {
        1.. => Err("cut_short"),
        _ if frame.len() + MAX_HEADER_GROWTH > Interface::MAX_MTU => Err("oversized"),
        _ if roce.opcode == Opcode::CNP => Err("cnp"),
        _ if encap.tunnel.is_none() && (is_nodes_own || roce.ip.destination.is_group()) => {
            Err("for_the_host")
        }
        _ => Ok((
            frame,
            (roce.flow(), roce.psn, frame[encap.start + roce.icrc_start()..][..4].to_vec()),
        )),
    }
}
