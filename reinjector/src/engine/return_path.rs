//! Where a reinjected frame is addressed.

use spillway::wire::{Encapsulation, Ethernet, Mac};

#[derive(Debug, Clone, Copy)]
pub(super) struct ReturnPath {
    pub own: Mac,
    pub gateway: Option<Mac>,
}

impl ReturnPath {
    /// The Ethernet header that the packet in `encap` leaves under. It keeps the frame's VLAN
    /// tags, so it always fits where the headers that it replaces were.
    #[inline(always)]
    pub fn header(&self, encap: &Encapsulation) -> Ethernet {
        let mut header = encap.outer;
        header.ether_type = encap.inner.ether_type;
        // A plain frame for another MAC is a mirrored copy, already addressed to its next hop.
        if encap.tunnel.is_some() || header.destination == self.own {
            self.answer(header)
        } else {
            header
        }
    }

    /// The header of an answer to the frame under `header`.
    #[inline(always)]
    pub fn answer(&self, mut header: Ethernet) -> Ethernet {
        (header.destination, header.source) = (self.gateway.unwrap_or(header.source), self.own);
        header
    }
}
