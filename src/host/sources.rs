//! The networks that may deflect packets to a node and grant it credit (`--allow-from`).

use crate::wire::{Address, Prefix};

/// The data of `struct source` in `select.c`: an EtherType, an address and padding.
pub(crate) type Bytes = [u8; 20];

/// One allowed network, as a key of the XDP program's longest-prefix trie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Source {
    pub bits: u32,
    pub bytes: Bytes,
}

impl Source {
    pub const ANY: Self = Self { bits: 0, bytes: [0; 20] };

    pub fn new(prefix: Prefix) -> Self {
        let address = prefix.network().address;
        let mapping = if address.is_ipv4() { 96 } else { 0 };
        let bits = 16 + mapping + u32::from(prefix.network_bits());
        Self { bits, bytes: bytes(address.ether_type(), address) }
    }

    pub fn contains(&self, ether_type: u16, address: Address) -> bool {
        let pairs = self.bytes.into_iter().zip(bytes(ether_type, address));
        let first_difference = (0..).zip(pairs).find(|(_, (ours, theirs))| ours != theirs);
        first_difference
            .is_none_or(|(i, (ours, theirs))| 8 * i + (ours ^ theirs).leading_zeros() >= self.bits)
    }
}

fn bytes(ether_type: u16, address: Address) -> Bytes {
    let mut bytes = Bytes::default();
    bytes[..2].copy_from_slice(&ether_type.to_be_bytes());
    bytes[2..18].copy_from_slice(&address.0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_matches_its_network_and_no_address_of_the_other_family() {
        for (prefix, address, expected) in [
            ("198.18.3.9/25", "198.18.3.127", true),
            ("198.18.3.9/25", "198.18.3.128", false),
            ("2001:db8::/32", "2001:db8:3::1", true),
            ("::/0", "198.18.3.1", false),
            ("0.0.0.0/0", "2001:db8::1", false),
        ] {
            let (source, address) =
                (Source::new(prefix.parse().unwrap()), address.parse().unwrap());
            assert_eq!(
                source.contains(Address::ether_type(address), address),
                expected,
                "{prefix}"
            );
        }
    }
}
