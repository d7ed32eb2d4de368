//! The networks that the rule of selection looks addresses up in, and the last source that it refused.

use crate::wire::{Address, Prefix};
use std::sync::{Arc, Mutex};

/// A note that the workers leave for the control thread. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct LastRefused(Arc<Mutex<Option<Address>>>);

impl LastRefused {
    /// It never waits: if another thread has the note, that thread's source will do.
    pub fn set(&self, source: Address) {
        self.0.try_lock().into_iter().for_each(|mut last| *last = Some(source));
    }

    pub fn get(&self) -> Option<Address> {
        *self.0.lock().ok()?
    }
}

/// The note is no part of what a host is.
impl PartialEq for LastRefused {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LastRefused {}

/// The data of `struct network` in `select.c`: an EtherType, an address and padding.
pub(crate) type Bytes = [u8; 20];

/// One network, as a key of the XDP program's longest-prefix trie.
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
