//! Ethernet and IP addresses.

use super::ether_type;
use crate::{Error, Result};
use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, hash, str::FromStr};

/// An Ethernet address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Every station on the link.
    pub const BROADCAST: Self = Self([0xff; 6]);
}

impl FromStr for Mac {
    type Err = Error;

    /// Reads `02:00:00:00:03:01`, `02-00-00-00-03-01` or `0200.0000.0301`.
    fn from_str(text: &str) -> Result<Self> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.']).collect();
        let width = 12 / groups.len();
        let is_group = |group: &&str| {
            (group.len() == width || (group.len() == 1 && width == 2))
                && group.chars().all(|digit| digit.is_ascii_hexdigit())
        };
        let digits: String = groups.iter().map(|group| format!("{group:0>width$}")).collect();
        match u64::from_str_radix(&digits, 16) {
            Ok(value) if digits.len() == 12 && groups.iter().all(is_group) => {
                Ok(Self(super::field(&value.to_be_bytes(), 2)))
            }
            _ => Err(Error::new(format!("{text:?} is not a MAC address"))
                .fix("write six hexadecimal bytes, like 02:00:00:00:03:fe")),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An IP address of either family in 16 bytes, IPv4 mapped into IPv6.
/// It is cheaper to compare and to hash than [`IpAddr`], and the XDP program uses the same form.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub [u8; 16]);

impl Address {
    /// Whether it is an IPv4 address.
    #[inline]
    pub fn is_ipv4(self) -> bool {
        u128::from_be_bytes(self.0) >> 32 == 0xffff
    }

    /// The EtherType of a packet sent to this address.
    pub fn ether_type(self) -> u16 {
        if self.is_ipv4() { ether_type::IPV4 } else { ether_type::IPV6 }
    }

    /// Whether it is a multicast address or the broadcast address, and not that of one host.
    #[inline]
    pub fn is_group(self) -> bool {
        match self.ip() {
            IpAddr::V4(ip) => ip.octets()[0] >= 224,
            IpAddr::V6(ip) => ip.is_multicast(),
        }
    }

    /// The address as the standard library's [`IpAddr`].
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// The last four bytes, which are all of an IPv4 address.
    pub(super) fn ipv4_octets(self) -> [u8; 4] {
        super::field(&self.0, 12)
    }
}

impl From<[u8; 4]> for Address {
    #[inline]
    fn from(octets: [u8; 4]) -> Self {
        Self((u128::from(u32::from_le_bytes(octets)) << 96 | 0xffff << 80).to_le_bytes())
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => ip.octets().into(),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse::<IpAddr>().map(Self::from).map_err(|_| {
            Error::new(format!("{text:?} is not an IP address"))
                .fix("write it like 198.18.3.1 or 2001:db8::1")
        })
    }
}

impl hash::Hash for Address {
    #[inline]
    fn hash<H: hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from_ne_bytes(self.0));
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_read_in_every_common_spelling() {
        for text in ["02:00:00:00:03:FE", "02-00-00-00-03-fe", "0200.0000.03fe", "2:0:0:0:3:fe"] {
            assert_eq!(text.parse(), Ok(Mac([2, 0, 0, 0, 3, 0xfe])), "{text}");
        }
        for text in ["", "02:00:00:00:03", "02:00:00:00:03:zz", "198.18.3.1", "+2:0:0:0:3:fe"] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
