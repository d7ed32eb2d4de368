//! Parsers and builders for packet formats, with one protocol in each file.
//!
//! A frame is read in two steps: [`Encapsulation`] gets past Ethernet and any tunnel, and [`Roce`]
//! reads what is inside. Both look only at headers, so they take the frame's first bytes and its
//! whole length as separate arguments.

mod address;
mod build;
pub mod credit;
pub mod echo;
mod encapsulation;
pub(crate) mod erspan;
mod ethernet;
pub(crate) mod gre;
pub mod icrc;
mod ip;
pub mod marker;
pub mod neighbour;
mod pause;
mod prefix;
mod prefix_map;
mod psn;
mod roce;
pub mod sequence;
mod template;
mod tenant;
mod tunnel;
mod udp;
mod usual;
pub(crate) mod vxlan;

pub use address::{Address, Mac};
pub(crate) use build::reseal_packet;
pub use build::{RoceBuilder, reseal};
pub use encapsulation::Encapsulation;
pub use ethernet::{Ethernet, ether_type};
pub use ip::{Fragment, Ip, protocol};
pub use pause::Pause;
pub use prefix::Prefix;
pub use prefix_map::PrefixMap;
pub use psn::Psn;
pub use roce::{Flow, Opcode, Roce};
pub use template::HeaderTemplate;
pub use tenant::Tenant;
pub(crate) use tunnel::Inner;
pub use tunnel::{Tunnel, TunnelKind};
pub(crate) use udp::Udp;

/// Why a frame holds no whole RoCEv2 packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reject {
    /// It ends before its headers say it does, as when a switch has cut or trimmed it.
    Truncated,
    /// Its headers contradict each other or their protocol.
    Malformed,
    /// It is an IP fragment.
    Fragmented,
    /// It belongs to another protocol.
    NotRoce,
}

/// The `N` bytes at `offset`. This is the one bounds check that a fixed-size header needs.
#[inline]
pub(crate) fn header<const N: usize>(bytes: &[u8], offset: usize) -> Result<&[u8; N], Reject> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).ok_or(Reject::Truncated)
}

/// The bytes from `offset` on, which may be none.
#[inline]
pub(crate) fn rest(bytes: &[u8], offset: usize) -> &[u8] {
    bytes.get(offset..).unwrap_or_default()
}

#[inline]
fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field lies in its header")
}

#[inline]
pub(crate) fn be16(header: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(field(header, at))
}

#[inline]
pub(crate) fn be24(header: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([0, header[at], header[at + 1], header[at + 2]])
}

#[inline]
pub(crate) fn be32(header: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(field(header, at))
}

/// The Internet checksum of `bytes`, whose own checksum field must be zero.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    etherparse::checksum::Sum16BitWords::new().add_slice(bytes).ones_complement().to_ne_bytes()
}
