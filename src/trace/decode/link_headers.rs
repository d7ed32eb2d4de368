//! Reads the headers that switches put between the MAC addresses and the IP header, other than VLAN
//! tags. Each of them ends in the EtherType of what follows it.

use super::Undecoded;
use crate::wire::{be16, header};
use etherparse::MacsecHeaderSlice;
use etherparse::err::macsec::HeaderSliceError;

/// Below this, the field is an 802.3 length.
const FIRST_ETHER_TYPE: u16 = 0x0600;
const MACSEC: u16 = 0x88e5;
const CISCO_TIMESTAMP: u16 = 0x8905;
const CISCO_METADATA: u16 = 0x8909;
const VN_TAG: u16 = 0x8926;
const E_TAG: u16 = 0x893f;
const ARISTA: u16 = 0xd28b;

/// The name and the length of the header of this `ether_type` that starts `bytes`.
pub(super) fn read(ether_type: u16, bytes: &[u8]) -> Result<(&'static str, usize), Undecoded> {
    Ok(match ether_type {
        ARISTA => ("arista_timestamp", arista_len(bytes)?),
        CISCO_TIMESTAMP => ("cisco_timestamp", 8),
        // A version, the length of the options in words, the options, and the EtherType.
        CISCO_METADATA => ("cisco_metadata", 4 + 4 * usize::from(header::<2>(bytes, 0)?[1])),
        VN_TAG => ("vn_tag", 6),
        E_TAG => ("e_tag", 8),
        MACSEC => ("macsec", macsec_len(bytes)?),
        ..FIRST_ETHER_TYPE => return Err(Undecoded::Unsupported("802.3 LLC, such as STP")),
        _ => return Err(Undecoded::EtherType(ether_type)),
    })
}

/// Whether a header of this `ether_type` can be stepped over.
pub(super) fn is_known(ether_type: u16) -> bool {
    matches!(ether_type, ARISTA | CISCO_TIMESTAMP | CISCO_METADATA | VN_TAG | E_TAG | MACSEC)
}

/// The header has a subtype, a version, the time and the EtherType. Bits 7..4 of the version say
/// whether the time has 64 bits or 48.
fn arista_len(bytes: &[u8]) -> Result<usize, Undecoded> {
    const TIMESTAMP: u16 = 1;
    let start = header::<4>(bytes, 0)?;
    match (be16(start, 0), start[3] >> 4) {
        (TIMESTAMP, 1) => Ok(14),
        (TIMESTAMP, 2) => Ok(12),
        _ => Err(Undecoded::Unsupported("an Arista header other than a timestamp")),
    }
}

fn macsec_len(bytes: &[u8]) -> Result<usize, Undecoded> {
    match MacsecHeaderSlice::from_slice(bytes) {
        Ok(header) if header.is_unmodified() => Ok(header.header_len()),
        Ok(_) => Err(Undecoded::Unsupported("encrypted MACsec")),
        Err(HeaderSliceError::Len(_)) => Err(Undecoded::Truncated),
        Err(HeaderSliceError::Content(_)) => Err(Undecoded::Malformed("MACsec")),
    }
}
