//! Writes `--pcap` captures in a simulation. Simulated packets have no payload, so only their
//! headers are written.

use spillway::pool::{Packet, Pool};
use spillway::trace::Writer;
use spillway::units::Time;
use spillway::wire::icrc;
use spillway::{Context, Result};
use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

/// A capture of one port's traffic in both directions.
pub(super) struct Capture {
    path: PathBuf,
    writer: Writer<BufWriter<File>>,
    frame: Vec<u8>,
}

impl Capture {
    pub fn create(path: PathBuf) -> Result<Self> {
        let writer = File::create(&path).and_then(|file| Writer::new(BufWriter::new(file)));
        let writer = writer.context(format!("cannot create {}", path.display()))?;
        Ok(Self { path, writer, frame: Vec::new() })
    }

    pub fn add(&mut self, now: Time, packet: &Packet, pool: &Pool) -> Result<()> {
        pool.copy_out(packet, &mut self.frame);
        // An abridged packet has its ICRC where its payload would start.
        let is_abridged = self.frame.len() < packet.wire_len();
        let headers = &self.frame[..self.frame.len() - if is_abridged { icrc::LEN } else { 0 }];
        let written = self.writer.write(now - Time::ZERO, headers, packet.wire_len());
        written.or_else(|error| Err(error).context(format!("cannot write {}", self.path.display())))
    }

    pub fn finish(self) -> Result<()> {
        self.writer.finish().map(drop).context(format!("cannot write {}", self.path.display()))
    }
}
