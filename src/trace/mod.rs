//! Reads and writes pcap and pcapng captures, and addresses captured frames to a node.

mod blocks;
mod input;
mod link_type;
mod pcap;
mod pcapng;
mod readdress;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use blocks::Block;
pub use readdress::{Addressing, Wrapping};
pub use reader::Reader;
pub use writer::Writer;

use std::time::Duration;

/// One packet of a capture.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// When it was captured, since the Unix epoch.
    pub time: Duration,
    /// The captured bytes, as an Ethernet frame. A packet from another type of link is given an
    /// Ethernet header. This is `None` if the link type cannot carry IP.
    pub frame: Option<Vec<u8>>,
    /// How many of the packet's bytes were not captured.
    pub missing: usize,
}

/// A record as it is in the file, before conversion to Ethernet.
struct RawRecord<'a> {
    time: Duration,
    link_type: u16,
    bytes: &'a [u8],
    wire_len: usize,
}
