//! Captures: reading pcap and pcapng as people really save them, writing them, and
//! addressing captured frames to a node.

mod blocks;
mod input;
mod link;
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
    /// What was captured of it, as an Ethernet frame. A packet from another kind of link is given
    /// an Ethernet header; one from a link that cannot carry IP is `None`.
    pub frame: Option<Vec<u8>>,
    /// How many more bytes it had on the wire.
    pub missing: usize,
}

/// A record as a file format gives it.
struct RawRecord<'a> {
    time: Duration,
    link_type: u16,
    bytes: &'a [u8],
    wire_len: usize,
}
