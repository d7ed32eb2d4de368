//! Chooses the size of the pool when the operator gives none.

use spillway::pool::Pool;
use spillway::units::{ByteCount, Rate};
use std::time::Duration;

/// The default pool holds what arrives while a burst blocks every receiver for this long.
const BURST: Duration = Duration::from_millis(50);
const LEAST: u64 = 256 * MIB;
const MIB: u64 = 1 << 20;

/// What `link` brings in 50 ms, and at least 256 MiB, in whole MiB. At 400 Gbit/s that is 2,385 MiB.
/// If `free_memory` is known, the pool takes at most a quarter of it, even if that is below 256 MiB.
pub fn default_pool(link: Rate, free_memory: Option<ByteCount>) -> ByteCount {
    let wanted = link.bytes_in(BURST).max(LEAST).next_multiple_of(MIB);
    let most = free_memory.map_or(u64::MAX, |free| free.0 / 4 / MIB * MIB);
    ByteCount(wanted.min(most)).max(Pool::MIN_SIZE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_follows_the_link_within_a_quarter_of_the_free_memory() {
        for (gbit, free_mib, mib) in [
            (1, None, 256),
            (100, None, 597),
            (400, Some(64 << 10), 2385),
            (400, Some(4099), 1024),
            (1, Some(400), 100),
            (1, Some(0), 1),
        ] {
            let free = free_mib.map(|it: u64| ByteCount(it * MIB));
            assert_eq!(default_pool(Rate::from_mbps(1000 * gbit), free), ByteCount(mib * MIB));
        }
    }
}
