//! Converts the packets of each pcap link type into Ethernet frames.

use crate::Error;
use crate::wire::{Ethernet, Ip, Mac};

/// Stand-ins for the addresses that a link other than Ethernet does not record.
const DESTINATION: Mac = Mac([2, 0, 0, 0, 0, 2]);
const SOURCE: Mac = Mac([2, 0, 0, 0, 0, 1]);

#[derive(Clone, Copy)]
pub(super) enum LinkType {
    Ethernet,
    /// An IP packet after a header of this length.
    Ip(usize),
    /// A Linux cooked header of `len` bytes, with an EtherType at `ether_type_at`. `tcpdump -i any`
    /// writes these.
    Cooked {
        len: usize,
        ether_type_at: usize,
    },
    /// A cooked capture of netlink messages. Its records can be counted, but they hold no frames.
    Netlink,
}

impl LinkType {
    pub fn from_number(link_type: u16) -> Option<Self> {
        Some(match link_type {
            1 => Self::Ethernet,
            0 | 108 => Self::Ip(4),
            12 | 14 | 101 | 228 | 229 => Self::Ip(0),
            113 => Self::Cooked { len: 16, ether_type_at: 14 },
            276 => Self::Cooked { len: 20, ether_type_at: 0 },
            253 => Self::Netlink,
            _ => return None,
        })
    }

    pub fn unusable(link_type: u16) -> Error {
        let name = match link_type {
            9 => " (PPP)",
            105 | 127 => " (802.11)",
            189 | 220 | 249 => " (USB)",
            197 => " (ERF)",
            239 => " (NFLOG)",
            247 => " (InfiniBand)",
            253 => " (netlink)",
            _ => "",
        };
        Error::new(format!(
            "link type {link_type}{name} is not one that Spillway can find RoCEv2 in"
        ))
        .fix("capture on an Ethernet interface, or with `tcpdump -i any`")
    }

    /// The bytes of a packet's link header that tell where it was captured and are not in its
    /// Ethernet frame. A cooked header has the direction and the sender's MAC, and in version 2 the
    /// interface.
    pub fn point(self, bytes: &[u8]) -> &[u8] {
        match self {
            Self::Cooked { len, ether_type_at: 0 } => bytes.get(2..len).unwrap_or_default(),
            Self::Cooked { ether_type_at, .. } => bytes.get(..ether_type_at).unwrap_or_default(),
            _ => &[],
        }
    }

    pub fn to_ethernet(self, bytes: &[u8]) -> Option<Vec<u8>> {
        let after = |len| bytes.get(len..).unwrap_or_default();
        let (ether_type, packet) = match self {
            Self::Ethernet => return Some(bytes.to_vec()),
            Self::Netlink => return None,
            Self::Ip(len) => (Ip::ether_type_of(after(len)), after(len)),
            Self::Cooked { len, ether_type_at } => {
                let ether_type = after(ether_type_at).first_chunk().copied().unwrap_or_default();
                (u16::from_be_bytes(ether_type), after(len))
            }
        };
        Some(Ethernet::new(DESTINATION, SOURCE, ether_type).frame(packet))
    }
}
