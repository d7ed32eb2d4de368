//! Chooses the Ethernet addresses of the frames that the node sends.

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

    /// The Ethernet header for sending back a frame that arrived under `header`. It is addressed to
    /// the gateway if there is one, or else to the frame's sender.
    #[inline(always)]
    pub fn answer(&self, mut header: Ethernet) -> Ethernet {
        (header.destination, header.source) = (self.gateway.unwrap_or(header.source), self.own);
        header
    }
}
