//! Writes Ethernet frames as a pcap file, with times in nanoseconds.

use pcap_parser::{LegacyPcapBlock, PcapHeader, ToVec};
use std::io::{self, Write};
use std::time::Duration;

/// A capture that is being written to `W`.
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    /// Starts the file.
    pub fn new(mut out: W) -> io::Result<Self> {
        let header =
            PcapHeader { magic_number: 0xa1b2_3c4d, snaplen: 0x4_0000, ..PcapHeader::new() };
        out.write_all(&header.to_vec_raw().map_err(io::Error::other)?)?;
        Ok(Self(out))
    }

    /// Adds a frame that was `wire_len` long, of which `data` was kept.
    pub fn write(&mut self, time: Duration, data: &[u8], wire_len: usize) -> io::Result<()> {
        let record = LegacyPcapBlock {
            ts_sec: time.as_secs() as u32,
            ts_usec: time.subsec_nanos(),
            caplen: data.len() as u32,
            origlen: wire_len as u32,
            data,
        };
        self.0.write_all(&record.to_vec_raw().map_err(io::Error::other)?)
    }

    /// Flushes the file, and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.0.flush().map(|()| self.0)
    }
}
