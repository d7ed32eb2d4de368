//! Reads and writes the headers of ERSPAN types II and III. Type I has no header.

use super::{Reject, be16, be32, header};

pub(super) const LEN_2: usize = 8;
pub(super) const LEN_3: usize = 12;
const SUBHEADER_LEN: usize = 8;

const VLAN: u16 = 0x0fff;
const SESSION_WORD: usize = 2;
const SESSION: u16 = 0x03ff;
const TRUNCATED: u16 = 0x0400;

const FORMAT_WORD: usize = 10;
const HAS_SUBHEADER: u16 = 0x0001;
const IS_EGRESS: u16 = 0x0008;
const ETHERNET_FRAME: u16 = 0;
const IP_PACKET: u16 = 2;

pub(crate) struct Erspan {
    pub len: usize,
    pub carries_ethernet: bool,
    pub is_truncated: bool,
}

impl Erspan {
    #[inline]
    pub fn session(bytes: &[u8]) -> Option<u32> {
        let header = header::<4>(bytes, 0).ok()?;
        Some((be16(header, SESSION_WORD) & SESSION).into())
    }

    #[inline]
    pub fn parse_2(bytes: &[u8]) -> Result<Self, Reject> {
        let is_truncated = is_truncated(header::<LEN_2>(bytes, 0)?, 1)?;
        Ok(Self { len: LEN_2, carries_ethernet: true, is_truncated })
    }

    #[inline]
    pub fn parse_3(bytes: &[u8]) -> Result<Self, Reject> {
        let header = header::<LEN_3>(bytes, 0)?;
        let is_truncated = is_truncated(header, 2)?;
        let format = be16(header, FORMAT_WORD);
        let len = if format & HAS_SUBHEADER == 0 { LEN_3 } else { LEN_3 + SUBHEADER_LEN };
        match format >> 10 & 0x1f {
            ETHERNET_FRAME => Ok(Self { len, carries_ethernet: true, is_truncated }),
            IP_PACKET => Ok(Self { len, carries_ethernet: false, is_truncated }),
            _ => Err(Reject::NotRoce),
        }
    }

    /// The VLAN that the mirrored frame was on, or 0. `header` must have been parsed.
    pub fn vlan(header: &[u8]) -> u16 {
        be16(header, 0) & VLAN
    }

    /// Where in the switch the frame was copied: type II's port index, or type III's direction.
    /// `header` must have been parsed.
    pub fn mirror_point(header: &[u8]) -> u32 {
        match header[0] >> 4 {
            1 => be32(header, 4),
            _ => (be16(header, FORMAT_WORD) & IS_EGRESS).into(),
        }
    }

    /// Clears the truncation bit of `header`, which must have been parsed.
    pub fn mark_whole(header: &mut [u8]) {
        header[SESSION_WORD] &= !TRUNCATED.to_be_bytes()[0];
    }

    /// Adds a header of `len` bytes, [`LEN_2`] or [`LEN_3`], for a whole Ethernet frame.
    pub fn append(len: usize, session: u32, out: &mut Vec<u8>) {
        let version = if len == LEN_2 { 1 } else { 2 };
        let end = out.len() + len;
        out.extend_from_slice(&[version << 4, 0]);
        out.extend_from_slice(&(session as u16 & SESSION).to_be_bytes());
        out.resize(end, 0);
    }
}

/// Whether the header, which must be of this `version`, has its truncation bit set.
#[inline]
fn is_truncated(header: &[u8], version: u8) -> Result<bool, Reject> {
    if header[0] >> 4 != version {
        return Err(Reject::Malformed);
    }
    Ok(be16(header, SESSION_WORD) & TRUNCATED != 0)
}
