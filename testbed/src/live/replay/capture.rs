//! Reads a capture into memory, and keeps the frames that the lab can send through a node.

use crate::live::Pair;
use spillway::host::{Interface, MemoryBudget};
use spillway::trace::{Addressing, Decoded, Extent, Reader, Record, Undecoded, Wrapping};
use spillway::units::ByteCount;
use spillway::wire::{Encapsulation, Opcode, Roce, TunnelKind, icrc};
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::Path;

const MAX_BYTES: ByteCount = ByteCount(1 << 30);
/// The bytes of memory that each frame needs besides its content: its length, and its hash in a
/// list that may have room for as many again.
const FRAME_OVERHEAD: u64 = 20;
/// Frames are stored one after another in blocks of this many bytes.
const BLOCK_LEN: usize = 1 << 20;
const USUAL_MTU: usize = 4400;
/// Re-addressing a tunnel can make its headers longer by this many bytes.
const MAX_HEADER_GROWTH: usize = 32;

#[derive(Default)]
pub(super) struct Capture {
    pub name: String,
    pub packets: u64,
    /// Each frame follows two bytes that give its length.
    blocks: Vec<Vec<u8>>,
    longest: usize,
    /// The number of records that are not sent, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
    /// What the first record without RoCEv2 held instead.
    first_other: Option<Undecoded>,
    /// Whether the same packet occurs twice, as when it was captured on two interfaces.
    pub has_repeats: bool,
}

/// A frame that a node should send back.
struct Usable {
    frame: Vec<u8>,
    roce: Roce,
    /// The offset of the IP header.
    start: usize,
}

impl Capture {
    pub fn open(path: &Path) -> Result<Self> {
        // A file is measured first, so that one that is too large is refused before it fills memory.
        if path != Path::new("-") && path.is_file() {
            Self::default().scan(Reader::open(path)?, |_, _| {})?;
        }
        Self::read(Reader::open(path)?)
    }

    pub fn read(reader: Reader) -> Result<Self> {
        let (mut capture, mut hashes) = (Self::default(), Vec::new());
        let hasher = foldhash::quality::FixedState::default();
        capture.scan(reader, |capture, Usable { frame, roce, start }| {
            let icrc = &frame[start + roce.icrc_start()..][..icrc::LEN];
            hashes.push(hasher.hash_one((roce.flow(), roce.psn, icrc)));
            capture.store(&frame);
        })?;
        hashes.sort_unstable();
        capture.has_repeats = hashes.windows(2).any(|pair| pair[0] == pair[1]);
        Ok(capture)
    }

    /// Passes each usable frame to `take`. Fails if there is none, or if they are too many.
    fn scan(&mut self, mut reader: Reader, mut take: impl FnMut(&mut Self, Usable)) -> Result<()> {
        let (name, budget, mut bytes) = (reader.name().to_owned(), MemoryBudget::now(), 0);
        let fix = "take a part of it with `editcap -c`, or send it with `spill-bench replay`";
        let own = [false, true].map(|ipv6| Pair::endpoints(ipv6).1);
        for record in reader.by_ref() {
            let is_for_host = |it: &Usable| {
                let to = it.roce.ip.destination;
                (own.contains(&to) || to.is_group())
                    && Encapsulation::with_roce(&it.frame).is_ok_and(|it| it.0.tunnel.is_none())
            };
            match self.usable(record?) {
                Ok(usable) if is_for_host(&usable) => self.skip("for_the_host"),
                Ok(usable) => {
                    (self.packets, bytes) = (self.packets + 1, bytes + usable.frame.len() as u64);
                    take(self, usable);
                }
                Err(reason) => self.skip(reason),
            }
            if bytes > MAX_BYTES.0 {
                return Err(
                    Error::new(format!("{name} has more than {MAX_BYTES} of RoCEv2")).fix(fix)
                );
            }
            // A quarter of the memory is left for the node, which may be in the same control group.
            if bytes + FRAME_OVERHEAD * self.packets > budget.bytes.0 / 4 * 3 {
                return Err(budget.refusal(format!("replaying {name} takes"), fix));
            }
        }
        if reader.ends_early() {
            self.skip("cut_short");
        }
        if self.packets == 0 {
            let other = self.first_other.map(|it| format!("; the first other frame is {it}"));
            let (skips, other) = (self.skips(), other.unwrap_or_default());
            return Err(Error::new(format!(
                "{name} has no whole RoCEv2 packet (skipped: {skips}{other})"
            ))
            .fix("capture UDP port 4791 in full, as with `tcpdump -s0 -w FILE`"));
        }
        self.name = name;
        Ok(())
    }

    fn skip(&mut self, reason: &'static str) {
        *self.skipped.entry(reason).or_default() += 1;
    }

    /// The record's frame, or the reason why a node would not send its packet back.
    fn usable(&mut self, record: Record) -> Result<Usable, &'static str> {
        let mut frame = record.frame.ok_or("not_roce")?;
        let mut parsed = Encapsulation::with_roce(&frame);
        if parsed.is_err() {
            frame = self.simplify(&frame, record.missing)?;
            parsed = Encapsulation::with_roce(&frame);
        }
        let (encap, roce) = parsed.map_err(|_| "malformed")?;
        match record.missing {
            1.. => Err("cut_short"),
            _ if frame.len() + MAX_HEADER_GROWTH > Interface::MAX_MTU => Err("oversized"),
            _ if roce.opcode == Opcode::CNP => Err("cnp"),
            _ => Ok(Usable { frame, roce, start: encap.start }),
        }
    }

    /// Takes a packet out of headers that a node does not open. If it was in an overlay, it gets
    /// VXLAN with the same id, so that it keeps its tenant.
    fn simplify(&mut self, frame: &[u8], missing: usize) -> Result<Vec<u8>, &'static str> {
        let decoded = Decoded::new(frame, missing);
        match (decoded.roce, decoded.extent) {
            (Ok(_), Extent::Whole) => {}
            (Ok(_) | Err(Undecoded::Truncated), _) => return Err("cut_short"),
            (Err(Undecoded::Malformed(_) | Undecoded::FragmentedRoce), _) => {
                return Err("malformed");
            }
            (Err(other), _) => {
                self.first_other.get_or_insert(other);
                return Err("not_roce");
            }
        }
        let (mut addressing, tenant) = (Addressing::default(), decoded.tenant);
        addressing.endpoints = Some(Pair::endpoints(false));
        addressing.wrapping = (tenant.vni().or(tenant.mpls_label()))
            .map_or(Wrapping::Plain, |id| Wrapping::In(TunnelKind::Vxlan, id));
        addressing.apply(frame, 0).ok_or("malformed")
    }

    fn store(&mut self, frame: &[u8]) {
        if self.blocks.last().is_none_or(|block| block.len() + 2 + frame.len() > BLOCK_LEN) {
            self.blocks.push(Vec::with_capacity(BLOCK_LEN));
        }
        let block = self.blocks.last_mut().expect("there is one now");
        block.extend((frame.len() as u16).to_ne_bytes());
        block.extend_from_slice(frame);
        self.longest = self.longest.max(frame.len());
    }

    pub fn skips(&self) -> String {
        let counts: Vec<_> =
            self.skipped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        if counts.is_empty() { "none".into() } else { counts.join(", ") }
    }

    pub fn mtu(&self) -> usize {
        USUAL_MTU.max(self.longest + MAX_HEADER_GROWTH)
    }

    /// The frames, each pointed at the pair's node.
    pub fn frames_for(&self, pair: &Pair) -> impl Iterator<Item = Vec<u8>> {
        let addressing = Addressing {
            macs: Some((pair.switch.mac, pair.node.mac)),
            endpoints: Some(Pair::endpoints(false)),
            ..Addressing::default()
        };
        let frames = self.blocks.iter().flat_map(|block| {
            let mut rest = &block[..];
            std::iter::from_fn(move || {
                let len = u16::from_ne_bytes(rest.split_off(..2)?.try_into().ok()?);
                rest.split_off(..usize::from(len))
            })
        });
        frames.map(move |frame| addressing.apply(frame, 0).expect("a node can read it"))
    }
}
