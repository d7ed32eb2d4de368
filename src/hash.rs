//! A keyed hasher for values that come from packets, which a sender could choose so as to collide.

use foldhash::SharedSeed;
use foldhash::quality::FixedState;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

pub use foldhash::fast::SeedableRandomState as Keyed;

/// A hasher all of whose constants follow from `seed`, so that a run can be repeated.
///
/// Foldhash's plain seeded state is not enough. One of its multiplication factors is a public
/// constant, and inputs that cancel that constant collide under every seed.
pub fn keyed(seed: u64) -> Keyed {
    static SHARED: Mutex<BTreeMap<u64, &SharedSeed>> = Mutex::new(BTreeMap::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    // Tests and simulations use small seeds, which would make poor factors, so hash the seed first.
    let [own, factors] = [1u8, 2].map(|part| FixedState::with_seed(seed).hash_one(part));
    let shared =
        shared.entry(seed).or_insert_with(|| Box::leak(SharedSeed::from_u64(factors).into()));
    Keyed::with_seed(own, shared)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn addresses_that_collide_under_every_plain_seed_do_not_under_a_key() {
        // The high half is foldhash's first public constant, which is from the digits of pi.
        let addresses = (0..100).map(|low| 0xc0ac_29b7_c97c_50dd << 64 | low as u128);
        let plain =
            addresses.clone().map(|it| foldhash::fast::FixedState::with_seed(7).hash_one(it));
        assert_eq!(BTreeSet::from_iter(plain).len(), 1);
        assert_eq!(BTreeSet::from_iter(addresses.map(|it| keyed(7).hash_one(it))).len(), 100);
    }
}
