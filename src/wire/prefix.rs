//! IP prefixes.

use super::Address;
use crate::{Error, Result};
use std::{fmt, str::FromStr};

/// An address and the length of its network part, as in `198.18.3.1/24`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Prefix {
    /// The address, including its host part.
    pub address: Address,
    len: u8,
}

impl Prefix {
    /// `len` is in bits of the address's own family, and is capped at 32 for IPv4 and 128 for IPv6.
    pub fn new(address: Address, len: u8) -> Self {
        Self { address, len: len.min(bits(address)) }
    }

    /// The length of the network part.
    pub fn network_bits(self) -> u8 {
        self.len
    }

    /// This prefix with the host part cleared.
    #[must_use]
    pub fn network(self) -> Self {
        let mask = u128::MAX.checked_shl((bits(self.address) - self.len).into()).unwrap_or(0);
        Self {
            address: Address((u128::from_be_bytes(self.address.0) & mask).to_be_bytes()),
            ..self
        }
    }

    /// Whether `address` is in the network.
    #[inline]
    pub fn contains(self, address: Address) -> bool {
        let difference = u128::from_be_bytes(address.0) ^ u128::from_be_bytes(self.address.0);
        difference.leading_zeros() >= u32::from(128 - bits(self.address) + self.len)
            && address.is_ipv4() == self.address.is_ipv4()
    }

    /// Whether any address is in both networks, which means that one network contains the other.
    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other.address) || other.contains(self.address)
    }
}

#[inline]
fn bits(address: Address) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl FromStr for Prefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text
            .split_once('/')
            .and_then(|(address, len)| Some((address.parse().ok()?, len.trim().parse().ok()?)));
        match parts {
            Some((address, len)) if len <= bits(address) => Ok(Self { address, len }),
            _ => Err(Error::new(format!("{text:?} is not an address with a prefix length"))
                .fix("write it like 198.18.3.1/24 or 2001:db8::/32")),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.len)
    }
}
