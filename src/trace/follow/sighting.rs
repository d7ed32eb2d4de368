//! One packet, as a capture or a mirror shows it.

use crate::wire::{Opcode, Roce};

/// One RoCEv2 record of a capture, or one frame of a mirror.
pub struct Sighting<'a> {
    /// Its headers.
    pub roce: Roce,
    /// As much of the packet as is at hand, from the IP header on.
    pub packet: &'a [u8],
    /// When it was seen, in nanoseconds.
    pub time: u64,
    /// Whether `time` is when a program read the packet, which may be long after it arrived.
    pub is_time_rough: bool,
    /// A number that differs between the places at which the packet may have been copied.
    pub point: u32,
}

impl Sighting<'_> {
    /// Whether its PSN belongs to one connection. A CNP has none, and a datagram's PSNs are shared
    /// with other destinations.
    pub(super) fn is_numbered(&self) -> bool {
        self.roce.opcode != Opcode::CNP && !self.roce.opcode.is_datagram()
    }

    /// Whether it has a PSN of its own. An ACK repeats that of a request.
    pub(super) fn is_sequenced(&self) -> bool {
        self.is_numbered() && !self.roce.opcode.is_acknowledge()
    }
}
