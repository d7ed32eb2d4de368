//! Names what a frame holds if that is not RoCEv2.

use super::Decoded;
use crate::wire::{Reject, ether_type};
use etherparse::IpNumber;
use std::fmt;

/// Why no RoCEv2 packet was found in a frame. Its text is a short name, such as `RoCE v1` or `TCP`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Undecoded {
    /// The innermost packet has this EtherType.
    EtherType(u16),
    /// The innermost packet has this IP protocol.
    IpProtocol(u8),
    /// The innermost packet goes to this UDP port.
    UdpPort(u16),
    /// It is an IP fragment after the first, with this protocol, so it has no header to go by.
    LaterFragment(u8),
    /// It is the first fragment of a RoCEv2 packet, which no receiver accepts.
    FragmentedRoce,
    /// It ends within its headers.
    Truncated,
    /// The header of this protocol contradicts itself or the headers around it.
    Malformed(&'static str),
    /// It holds this, which cannot be decoded.
    Unsupported(&'static str),
    /// It has more than [`Decoded::MAX_TUNNELS`] tunnels.
    TooDeep,
}

impl Undecoded {
    /// Converts the errors of the parser for `protocol`.
    pub(super) fn of(protocol: &'static str) -> impl Fn(Reject) -> Self {
        move |reject| match reject {
            Reject::Truncated => Self::Truncated,
            // Of the parsers that are called, only ERSPAN's can find another protocol.
            Reject::NotRoce => {
                Self::Unsupported("ERSPAN of a frame type other than Ethernet or IP")
            }
            Reject::Malformed | Reject::Fragmented => Self::Malformed(protocol),
        }
    }
}

/// A header that is read with [`header`](crate::wire::header) can only be too short.
impl From<Reject> for Undecoded {
    fn from(reject: Reject) -> Self {
        Self::of("packet")(reject)
    }
}

impl fmt::Display for Undecoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = |number: u8| {
            IpNumber(number).keyword_str().map_or(format!("IP protocol {number}"), String::from)
        };
        match *self {
            Self::EtherType(ether_type::ARP) => f.write_str("ARP"),
            Self::EtherType(ether_type::MAC_CONTROL) => f.write_str("PFC or pause"),
            Self::EtherType(0x8809) => f.write_str("LACP"),
            Self::EtherType(0x88cc) => f.write_str("LLDP"),
            Self::EtherType(0x88f7) => f.write_str("PTP"),
            Self::EtherType(0x8915) => f.write_str("RoCE v1"),
            Self::EtherType(other) => write!(f, "EtherType {other:#06x}"),
            Self::IpProtocol(number) => f.write_str(&protocol(number)),
            Self::UdpPort(port) => write!(f, "UDP port {port}"),
            Self::LaterFragment(number) => write!(f, "later fragment of {}", protocol(number)),
            Self::FragmentedRoce => f.write_str("fragmented RoCEv2"),
            Self::Truncated => f.write_str("cut within its headers"),
            Self::Malformed(protocol) => write!(f, "malformed {protocol}"),
            Self::Unsupported(what) => f.write_str(what),
            Self::TooDeep => write!(f, "over {} tunnels deep", Decoded::MAX_TUNNELS),
        }
    }
}
