//! Hashes a flow to the 32 bits that identify it within a shard.
//!
//! This is the folded multiplication that `spillway::hash` uses too, written out for a flow's fixed
//! size. Every factor has a secret key in it, so a sender cannot choose flows that collide.

use spillway::hash::keyed;
use spillway::wire::{Flow, Tenant};
use std::hash::BuildHasher;

pub(crate) struct FlowHasher {
    keys: [u64; 8],
}

/// The key that a tenant's flows are hashed with. It is worked out once for each kind of frame.
#[derive(Clone, Copy)]
pub(crate) struct TenantKey(u64);

impl FlowHasher {
    pub fn new(seed: u64) -> Self {
        Self { keys: std::array::from_fn(|index| keyed(seed).hash_one((index, seed))) }
    }

    #[inline(always)]
    pub fn key_of(&self, tenant: Tenant) -> TenantKey {
        let [.., f, g, h] = self.keys;
        match tenant.to_bits() {
            (0, 0) => TenantKey(f),
            (vlans, overlay) => TenantKey(fold(vlans ^ g, u64::from(overlay) ^ h)),
        }
    }

    #[inline(always)]
    pub fn hash(&self, flow: Flow, TenantKey(f): TenantKey) -> u32 {
        let Flow { source, destination, qp, source_qp, is_response } = flow;
        let [from, to] = [source, destination].map(|address| u128::from_le_bytes(address.0));
        let queue_pairs = u64::from(source_qp) << 32 | u64::from(is_response) << 24 | u64::from(qp);
        let [a, b, c, d, e, ..] = self.keys;
        // An IPv4 address has only four bytes that vary, so two of them fit one factor.
        let hosts = match source.is_ipv4() && destination.is_ipv4() {
            true => (from >> 96) as u64 | ((to >> 96) as u64) << 32,
            false => {
                fold(from as u64 ^ a, (from >> 64) as u64 ^ b)
                    ^ fold(to as u64 ^ c, (to >> 64) as u64 ^ d)
            }
        };
        let hash = fold(hosts ^ e, queue_pairs ^ f);
        (hash >> 32 ^ hash) as u32
    }
}

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn neighbouring_hosts_queue_pairs_and_vlans_spread_over_the_low_bits_and_the_high() {
        for (seed, network) in (0..8).zip(["198.18.0.", "2001:db8::"].iter().cycle()) {
            let host = |number: u32| format!("{network}{}", number % 16).parse().unwrap();
            let flow = |n: u32| Flow {
                source: host(n),
                destination: host(n >> 4),
                qp: n >> 8,
                source_qp: 0,
                is_response: false,
            };
            let hasher = FlowHasher::new(seed);
            let key = |n: u32| hasher.key_of(Tenant::default().with_vlan((n >> 10) as u16));
            let hashes = Vec::from_iter((0..4096).map(|n| hasher.hash(flow(n % 1024), key(n))));
            let distinct =
                |bits: fn(&u32) -> u32| BTreeSet::from_iter(hashes.iter().map(bits)).len();
            assert_eq!(distinct(|it| *it), 4096);
            // A random function would fill 2,589 of 4,096 buckets.
            assert!(distinct(|it| it % 4096) > 2400 && distinct(|it| it >> 20) > 2400);
        }
    }
}
