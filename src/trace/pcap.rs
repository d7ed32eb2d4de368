//! Reads the classic pcap format.

use super::RawRecord;
use super::input::{Input, Stop};
use std::time::Duration;

const FILE_HEADER_LEN: usize = 24;
/// The longest record, in bytes. No interface delivers a longer packet, even with offloads.
const MAX_CAPTURED: usize = 1 << 20;

const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;
/// The "modified" format, whose records also have an interface and a packet type.
const MODIFIED: u32 = 0xa1b2_cd34;
const RECORD_HEADER_LEN: usize = 16;
/// If the link type's word has this bit, its top four bits count the 16-bit words of each frame's
/// check sequence.
const HAS_FCS_LEN: u32 = 1 << 26;

pub(super) struct Pcap {
    link_type: u16,
    fcs_len: usize,
    nanos_per_tick: u64,
    record_header_len: usize,
}

impl Pcap {
    pub fn is_magic(magic: [u8; 4]) -> bool {
        [u32::from_le_bytes(magic), u32::from_be_bytes(magic)]
            .iter()
            .any(|magic| matches!(*magic, MICROSECONDS | NANOSECONDS | MODIFIED))
    }

    pub fn open(input: &mut Input) -> Result<Self, Stop> {
        input.fill(FILE_HEADER_LEN)?;
        input.set_big_endian(input.record()[0] == 0xa1);
        let (magic, link) = (input.word(0), input.word(20));
        Ok(Self {
            link_type: link as u16,
            fcs_len: if link & HAS_FCS_LEN == 0 { 0 } else { 2 * (link >> 28) as usize },
            nanos_per_tick: if magic == NANOSECONDS { 1 } else { 1000 },
            record_header_len: RECORD_HEADER_LEN + if magic == MODIFIED { 8 } else { 0 },
        })
    }

    pub fn link_type(&self) -> u16 {
        self.link_type
    }

    pub fn next<'a>(&self, input: &'a mut Input) -> Result<RawRecord<'a>, Stop> {
        input.start_record();
        input.fill(self.record_header_len)?;
        let [seconds, ticks, captured, wire_len] = [0, 4, 8, 12].map(|at| input.word(at) as usize);
        if captured > MAX_CAPTURED {
            return Err(input.damaged(format!("a record claims to hold {captured} bytes")));
        }
        input.fill(self.record_header_len + captured)?;
        let fraction = Duration::from_nanos(ticks as u64 * self.nanos_per_tick);
        Ok(RawRecord {
            time: Duration::from_secs(seconds as u64) + fraction,
            link_type: self.link_type,
            bytes: &input.record()[self.record_header_len..],
            wire_len,
            fcs_len: self.fcs_len,
            point: match input.record()[RECORD_HEADER_LEN..self.record_header_len] {
                [_, _, _, _, _, _, packet_type, _] => {
                    u64::from(input.word(RECORD_HEADER_LEN)) << 8 | u64::from(packet_type)
                }
                _ => 0,
            },
        })
    }
}
