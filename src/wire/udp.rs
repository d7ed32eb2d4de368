//! UDP.

use super::{Reject, be16, header};

pub(super) const DESTINATION_PORT: usize = 2;
pub(super) const LENGTH: usize = 4;

pub(crate) struct Udp {
    pub destination_port: u16,
    pub len: usize,
}

impl Udp {
    pub const LEN: usize = 8;
    pub const CHECKSUM: std::ops::Range<usize> = 6..8;

    #[inline]
    pub fn parse(datagram: &[u8]) -> Result<Self, Reject> {
        let header = header::<{ Self::LEN }>(datagram, 0)?;
        Ok(Self {
            destination_port: be16(header, DESTINATION_PORT),
            len: be16(header, LENGTH).into(),
        })
    }

    /// Stores `len` in the header that starts `datagram`.
    pub fn set_len(datagram: &mut [u8], len: usize) {
        datagram[LENGTH..][..2].copy_from_slice(&(len as u16).to_be_bytes());
    }

    /// Adds the header to `out`, with the zero checksum that RoCE NICs and tunnels use.
    pub fn append(&self, source_port: u16, out: &mut Vec<u8>) {
        for word in [source_port, self.destination_port, self.len as u16, 0] {
            out.extend_from_slice(&word.to_be_bytes());
        }
    }
}
