//! Reads and writes pcap and pcapng captures, finds the RoCEv2 in captured frames, and addresses
//! those frames to a node.

mod blocks;
mod compression;
mod decode;
mod follow;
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
pub use decode::{Decoded, Extent, Undecoded};
pub use follow::{Finding, Follower, OldPacket, Sighting};
pub use readdress::{Addressing, Wrapping};
pub use reader::Reader;
pub use writer::Writer;

use std::time::Duration;

/// One packet of a capture.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// When it was captured, since the Unix epoch.
    pub time: Duration,
    /// The captured bytes, as an Ethernet frame. A packet from another type of link is given an
    /// Ethernet header. This is `None` if the link type cannot carry IP. A frame check sequence
    /// that the file declares has been removed.
    pub frame: Option<Vec<u8>>,
    /// How many of the packet's bytes were not captured.
    pub missing: usize,
    /// A number that differs between the interfaces and directions that the file records. It is 0
    /// if the file records neither.
    pub point: u64,
}

/// A record as it is in the file, before conversion to Ethernet.
struct RawRecord<'a> {
    time: Duration,
    link_type: u16,
    bytes: &'a [u8],
    wire_len: usize,
    /// The bytes of frame check sequence that `wire_len` includes.
    fcs_len: usize,
    point: u64,
}
