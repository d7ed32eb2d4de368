//! Reads the classic pcap format.

use super::RawRecord;
use super::input::{Input, Stop};
use std::time::Duration;

const FILE_HEADER_LEN: usize = 24;
/// The longest record, in bytes. No interface delivers a longer packet, even with offloads.
const MAX_CAPTURED: usize = 1 << 20;

pub(super) struct Pcap {
    link_type: u16,
    nanos_per_tick: u64,
    record_header_len: usize,
}

impl Pcap {
    pub fn is_magic(magic: [u8; 4]) -> bool {
        [u32::from_le_bytes(magic), u32::from_be_bytes(magic)]
            .iter()
            .any(|magic| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d | 0xa1b2_cd34))
    }

    pub fn open(input: &mut Input) -> Result<Self, Stop> {
        input.fill(FILE_HEADER_LEN)?;
        let (_, header) = pcap_parser::parse_pcap_header(input.record())
            .map_err(|_| input.damaged("its file header is of an unknown kind"))?;
        input.set_big_endian(header.is_bigendian());
        Ok(Self {
            // The upper bits describe the frame check sequence.
            link_type: header.network.0 as u16,
            nanos_per_tick: if header.is_nanosecond_precision() { 1 } else { 1000 },
            record_header_len: if header.is_modified_format() { 24 } else { 16 },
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
        })
    }
}
