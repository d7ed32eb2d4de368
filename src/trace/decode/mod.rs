//! Finds the RoCEv2 packet in a captured frame, under whatever tunnels and link headers lie around
//! it. A node opens only one tunnel, with [`Encapsulation`](crate::wire::Encapsulation).

mod link_headers;
mod overlays;
mod restore;
mod undecoded;
mod walk;

pub use undecoded::Undecoded;

use crate::wire::{Ethernet, Ip, Roce, Tenant};
use smallvec::SmallVec;
use std::ops::Range;

/// What a captured frame holds.
#[derive(Debug, Clone)]
pub struct Decoded {
    /// The headers of the RoCEv2 packet, or the reason why there is none. The packet's length is
    /// the one that its sender gave it, even if it was cut or trimmed on the way.
    pub roce: Result<Roce, Undecoded>,
    /// Where the innermost packet lies in the frame, as far as it was captured. If it is RoCEv2,
    /// this reaches from its IP header at least to the end of its BTH.
    pub packet: Range<usize>,
    /// Whether all of that packet is there.
    pub extent: Extent,
    /// Every VLAN around the packet, and the innermost overlay.
    pub tenant: Tenant,
    /// A hash of the fields that differ between two points on a packet's way: MAC addresses, TTLs,
    /// and the ends, ids and mirrored ports of tunnels.
    pub point: u64,
    /// The headers around the packet, outermost first, without Ethernet headers and VLAN tags.
    /// An observing node decodes every frame, so the usual few need no allocation.
    layers: SmallVec<[Layer; 4]>,
    /// The first and the last Ethernet header, without any link header that is not a VLAN tag.
    pub(super) outer: Ethernet,
    pub(super) inner: Ethernet,
    /// False if a tunnel could not be opened, so that `packet` and `inner` mean nothing.
    pub(super) is_open: bool,
}

/// How much of a packet a capture has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// All of it.
    Whole,
    /// Its start, because of the capture's snap length.
    CutByCapture,
    /// Its start, because a switch cut its mirrored copy or trimmed the packet itself.
    CutBySwitch,
    /// Its start, because a tunnel around it was fragmented.
    FirstFragment,
}

#[derive(Debug, Clone, Copy)]
struct Layer {
    name: &'static str,
    is_tunnel: bool,
    carrier: Option<Carrier>,
}

/// The IP packet that a tunnel runs in. Offsets count from the start of the frame.
#[derive(Debug, Clone, Copy)]
pub(super) struct Carrier {
    pub ip: Ip,
    pub start: usize,
    /// The offset of the tunnel's ERSPAN header, if it has one.
    erspan: Option<usize>,
}

impl Carrier {
    /// Where its payload lies in a frame of `len` bytes.
    pub fn payload(&self, len: usize) -> Range<usize> {
        self.start + self.ip.header_len..len.min(self.start + self.ip.total_len)
    }
}

impl Decoded {
    /// The most tunnels that are opened, one within another. A stack of MPLS labels counts as one.
    pub const MAX_TUNNELS: usize = 8;

    /// Decodes an Ethernet frame, of which the capture lacks the last `missing` bytes.
    pub fn new(frame: &[u8], missing: usize) -> Self {
        walk::decode(frame, missing)
    }

    /// The names of the frame's tunnels, outermost first, even if what is in them cannot be read.
    pub fn tunnels(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.layers.iter().filter(|it| it.is_tunnel).map(|it| it.name)
    }

    /// The names of the kinds of other header that were stepped over, such as timestamps.
    pub fn other_headers(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.layers.iter().filter(|it| !it.is_tunnel).map(|it| it.name)
    }

    pub(super) fn carriers(&self) -> impl DoubleEndedIterator<Item = Carrier> {
        self.layers.iter().filter_map(|it| it.carrier)
    }
}
