//! GRE, with the checksum, key and sequence options (RFC 2784 and 2890).

use super::{Reject, be16, be32, checksum, header};

const HAS_CHECKSUM: u16 = 0x8000;
const HAS_ROUTING: u16 = 0x4000;
const HAS_KEY: u16 = 0x2000;
const HAS_SEQUENCE: u16 = 0x1000;
const VERSION: u16 = 0x0007;
const WORD: usize = 4;

pub(crate) const ETHERNET: u16 = 0x6558;
pub(super) const ERSPAN_1_OR_2: u16 = 0x88be;
pub(super) const ERSPAN_3: u16 = 0x22eb;
/// The mirror of NVIDIA Spectrum switches under SONiC. It has a header of its own before the
/// frame, whose content the node does not need.
pub(super) const SPECTRUM: u16 = 0x8949;
pub(super) const SPECTRUM_HEADER_LEN: usize = 22;

pub(crate) struct Gre {
    flags: u16,
    pub protocol: u16,
}

impl Gre {
    /// Reads the fixed part of the header. Returns `None` for other versions of GRE, such as
    /// PPTP's.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let header = header::<WORD>(packet, 0).ok()?;
        let flags = be16(header, 0);
        (flags & VERSION == 0).then_some(Self { flags, protocol: be16(header, 2) })
    }

    #[inline]
    pub fn has_sequence(&self) -> bool {
        self.flags & HAS_SEQUENCE != 0
    }

    /// Rejects source routing, which is obsolete and would put a list of unknown length before the
    /// payload.
    #[inline]
    pub fn check(&self) -> Result<(), Reject> {
        if self.flags & HAS_ROUTING == 0 { Ok(()) } else { Err(Reject::Malformed) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len_with(HAS_CHECKSUM | HAS_KEY | HAS_SEQUENCE)
    }

    #[inline]
    pub fn key(&self, packet: &[u8]) -> Option<u32> {
        header::<WORD>(packet, self.key_offset()?).ok().map(|key| be32(key, 0))
    }

    #[inline]
    pub fn key_offset(&self) -> Option<usize> {
        (self.flags & HAS_KEY != 0).then(|| self.len_with(HAS_CHECKSUM))
    }

    #[inline]
    fn len_with(&self, options: u16) -> usize {
        WORD * (1 + (self.flags & options).count_ones() as usize)
    }

    /// Recomputes the checksum of `packet`, if it has one.
    pub fn update_checksum(&self, packet: &mut [u8]) {
        if self.flags & HAS_CHECKSUM != 0 {
            packet[WORD..WORD + 2].fill(0);
            let sum = checksum(packet);
            packet[WORD..WORD + 2].copy_from_slice(&sum);
        }
    }

    pub fn append(protocol: u16, key: Option<u32>, sequence: Option<u32>, out: &mut Vec<u8>) {
        let flags = key.map_or(0, |_| HAS_KEY) | sequence.map_or(0, |_| HAS_SEQUENCE);
        out.extend_from_slice(&flags.to_be_bytes());
        out.extend_from_slice(&protocol.to_be_bytes());
        out.extend(key.into_iter().chain(sequence).flat_map(u32::to_be_bytes));
    }
}
