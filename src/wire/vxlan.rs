//! VXLAN (RFC 7348).

use super::{Reject, be24, header};

pub(crate) const PORT: u16 = 4789;
pub(crate) const LEN: usize = 8;
const HAS_VNI: u8 = 0x08;
const VNI: usize = 4;

#[inline]
pub(crate) fn vni(bytes: &[u8]) -> Option<u32> {
    header::<LEN>(bytes, 0).ok().map(|header| be24(header, VNI))
}

#[inline]
pub(crate) fn check(bytes: &[u8]) -> Result<(), Reject> {
    if header::<LEN>(bytes, 0)?[0] & HAS_VNI == 0 { Err(Reject::Malformed) } else { Ok(()) }
}

pub(super) fn append(vni: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&[HAS_VNI, 0, 0, 0]);
    out.extend_from_slice(&(vni << 8).to_be_bytes());
}
