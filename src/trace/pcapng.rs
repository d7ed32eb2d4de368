//! Reads the pcapng format. Blocks other than sections, interfaces and packets are skipped.

use super::RawRecord;
use super::input::{Input, Stop};
use pcap_parser::{Block, EPB_MAGIC, IDB_MAGIC, SHB_MAGIC, SPB_MAGIC};
use std::time::Duration;

const OBSOLETE_PACKET_BLOCK: u32 = 2;
const END_OF_OPTIONS: u16 = 0;
/// A packet's flags. Bits 1..0 are its direction, and bits 8..5 the bytes of its frame check
/// sequence, or 0 if the interface says how many.
const PACKET_FLAGS: u16 = 2;
const INTERFACE_FCS_LEN: u16 = 13;
const MIN_BLOCK_LEN: usize = 12;
/// The longest block, in bytes. Wireshark has the same limit.
const MAX_BLOCK_LEN: usize = 16 << 20;
/// The most interfaces in one section. Their descriptions are all that a reader keeps in memory,
/// and this many take 12 MiB.
const MAX_INTERFACES: usize = 1 << 18;

#[derive(Default)]
pub(super) struct PcapNg {
    interfaces: Vec<Interface>,
    /// A simple packet block has no time, so it takes that of the packet before it.
    last_time: Duration,
}

struct Interface {
    link_type: u16,
    fcs_len: u8,
    snap_len: usize,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl PcapNg {
    pub fn is_magic(magic: [u8; 4]) -> bool {
        magic == SHB_MAGIC.to_le_bytes()
    }

    /// Reads the section header, whose start `input` already has.
    pub fn open(input: &mut Input) -> Result<Self, Stop> {
        read_block(input).map(|_| Self::default())
    }

    pub fn next<'a>(&mut self, input: &'a mut Input) -> Result<RawRecord<'a>, Stop> {
        loop {
            input.start_record();
            match read_block(input)? {
                SHB_MAGIC => self.interfaces.clear(),
                IDB_MAGIC if self.interfaces.len() == MAX_INTERFACES => {
                    let how = format!("a section describes over {MAX_INTERFACES} interfaces");
                    return Err(input.damaged(how));
                }
                IDB_MAGIC => self.interfaces.push(Interface::parse(input)?),
                SPB_MAGIC => return self.simple_packet(input),
                kind @ (EPB_MAGIC | OBSOLETE_PACKET_BLOCK) => return self.packet(kind, input),
                _ => {}
            }
        }
    }

    fn packet<'a>(&mut self, kind: u32, input: &'a Input) -> Result<RawRecord<'a>, Stop> {
        let body = body(input, 28)?;
        let [id, high, low, captured, wire_len] = [8, 12, 16, 20, 24].map(|at| input.word(at));
        // The obsolete block has a 16-bit id, then a count of drops.
        let id = if kind == EPB_MAGIC { id } else { input.halves(8)[0].into() };
        let interface = self.interface(id, input)?;
        let (link_type, usual_fcs_len) = (interface.link_type, interface.fcs_len);
        self.last_time = interface.time(u64::from(high) << 32 | u64::from(low));
        let bytes = (body.get(..captured as usize))
            .ok_or_else(|| input.damaged("a packet is longer than its block"))?;
        let flags = find_option(input, 28 + bytes.len().next_multiple_of(4), PACKET_FLAGS)
            .map_or(0, |at| input.word(at));
        Ok(RawRecord {
            time: self.last_time,
            link_type,
            bytes,
            wire_len: wire_len as usize,
            fcs_len: match flags >> 5 & 0x0f {
                0 => usual_fcs_len.into(),
                len => len as usize,
            },
            point: u64::from(id) << 2 | u64::from(flags & 0b11),
        })
    }

    fn simple_packet<'a>(&self, input: &'a Input) -> Result<RawRecord<'a>, Stop> {
        let body = body(input, 12)?;
        let (interface, wire_len) = (self.interface(0, input)?, input.word(8) as usize);
        let bytes = &body[..wire_len.min(interface.snap_len).min(body.len())];
        let (link_type, fcs_len) = (interface.link_type, interface.fcs_len.into());
        Ok(RawRecord { time: self.last_time, link_type, bytes, wire_len, fcs_len, point: 0 })
    }

    fn interface(&self, id: u32, input: &Input) -> Result<&Interface, Stop> {
        (self.interfaces.get(id as usize)).ok_or_else(|| {
            input.damaged(format!("a packet is from interface {id}, which is not described"))
        })
    }
}

/// Reads one whole block, and returns its type.
fn read_block(input: &mut Input) -> Result<u32, Stop> {
    input.fill(MIN_BLOCK_LEN)?;
    let kind = input.word(0);
    if kind == SHB_MAGIC {
        match input.record()[8..12] {
            [0x1a, 0x2b, 0x3c, 0x4d] => input.set_big_endian(true),
            [0x4d, 0x3c, 0x2b, 0x1a] => input.set_big_endian(false),
            _ => return Err(input.damaged("a section header has no byte-order mark")),
        }
    }
    let len = input.word(4) as usize;
    if !(MIN_BLOCK_LEN..=MAX_BLOCK_LEN).contains(&len) || !len.is_multiple_of(4) {
        return Err(input.damaged(format!("a block claims to be {len} bytes long")));
    }
    input.fill(len)?;
    match input.word(len - 4) as usize == len {
        true => Ok(kind),
        false => Err(input.damaged("a block's two lengths differ")),
    }
}

/// What lies between a block's first `fixed_len` bytes and its closing length.
fn body(input: &Input, fixed_len: usize) -> Result<&[u8], Stop> {
    let block = input.record();
    block
        .get(fixed_len..block.len() - 4)
        .ok_or_else(|| input.damaged("a packet block is too short"))
}

/// The offset of the value of the block's option `code`, if that has from one to four bytes. The
/// options start at `at`.
fn find_option(input: &Input, mut at: usize, code: u16) -> Option<usize> {
    // An option's header and value, and the block's closing length, take a word each.
    while at + 12 <= input.record().len() {
        match input.halves(at) {
            [END_OF_OPTIONS, _] => break,
            [found, 1..=4] if found == code => return Some(at + 4),
            [_, len] => at += 4 + usize::from(len).next_multiple_of(4),
        }
    }
    None
}

impl Interface {
    fn parse(input: &Input) -> Result<Self, Stop> {
        let parsed = match input.is_big_endian() {
            true => pcap_parser::parse_block_be(input.record()),
            false => pcap_parser::parse_block_le(input.record()),
        };
        let Ok((_, Block::InterfaceDescription(block))) = parsed else {
            return Err(input.damaged("an interface's description cannot be read"));
        };
        let base: u128 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        // The parser reads this option as little-endian in every file.
        let offset = block.if_tsoffset;
        let fcs_len = find_option(input, 16, INTERFACE_FCS_LEN).map_or(0, |at| input.record()[at]);
        Ok(Self {
            link_type: block.linktype.0 as u16,
            // Some programs write this in bits, and others in bytes.
            fcs_len: if fcs_len < 8 { fcs_len } else { fcs_len / 8 },
            snap_len: if block.snaplen == 0 { usize::MAX } else { block.snaplen as usize },
            ticks_per_second: base.saturating_pow((block.if_tsresol & 0x7f).into()),
            offset_seconds: if input.is_big_endian() { offset.swap_bytes() } else { offset },
        })
    }

    fn time(&self, ticks: u64) -> Duration {
        let nanos = (u128::from(ticks) * 1_000_000_000 / self.ticks_per_second) as i128;
        let nanos = nanos + i128::from(self.offset_seconds) * 1_000_000_000;
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }
}
