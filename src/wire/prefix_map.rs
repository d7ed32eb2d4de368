//! Longest-prefix matching.

use super::{Address, Prefix};
use foldhash::HashMap;

/// A map from networks to values. A look-up costs one hash for each prefix length in use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrefixMap<T> {
    values: HashMap<Prefix, T>,
    /// The prefix lengths in use, longest first.
    lengths: Vec<u8>,
}

impl<T> PrefixMap<T> {
    /// The most specific network that `address` is in, and its value.
    #[inline(always)]
    pub fn find(&self, address: Address) -> Option<(Prefix, &T)> {
        // The address is passed as a `u128`, so that it travels in registers.
        if self.lengths.is_empty() { None } else { self.search(u128::from_ne_bytes(address.0)) }
    }

    /// The value of exactly this network.
    pub fn get(&self, prefix: Prefix) -> Option<&T> {
        self.values.get(&prefix.network())
    }

    #[inline(never)]
    fn search(&self, address: u128) -> Option<(Prefix, &T)> {
        let address = Address(address.to_ne_bytes());
        let with_length = |&len| self.values.get_key_value(&Prefix::new(address, len).network());
        self.lengths.iter().find_map(with_length).map(|(prefix, value)| (*prefix, value))
    }
}

/// If a network is given twice, the later value wins.
impl<T> FromIterator<(Prefix, T)> for PrefixMap<T> {
    fn from_iter<I: IntoIterator<Item = (Prefix, T)>>(entries: I) -> Self {
        let values: HashMap<_, _> =
            entries.into_iter().map(|(prefix, value)| (prefix.network(), value)).collect();
        let mut lengths: Vec<u8> = values.keys().map(|prefix| prefix.network_bits()).collect();
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        lengths.dedup();
        Self { values, lengths }
    }
}
