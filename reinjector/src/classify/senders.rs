//! Remembers which neighbour last sent RoCEv2 to a port on each VLAN. That neighbour takes packets
//! back from the port, so it is a router even if the server has no route through it.

use spillway::wire::{Mac, Tenant};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One slot for each VLAN id. Pairs of VLANs share them, and the later one replaces the earlier.
const SLOTS: usize = 4096;

/// All the shards of a port share one table. A slot has a MAC and then an outer VLAN id, or is 0.
pub(crate) struct Senders(Box<[AtomicU64]>);

impl Senders {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    pub(super) fn note(&self, vlans: Tenant, Mac([a, b, c, d, e, f]): Mac) {
        let (slot, outer) = self.slot(vlans);
        let entry = u64::from_be_bytes([a, b, c, d, e, f, 0, 0]) | u64::from(outer);
        // A needless store would take the cache line from the other workers.
        if a & 1 == 0 && slot.load(Relaxed) != entry {
            slot.store(entry, Relaxed);
        }
    }

    pub(super) fn last(&self, vlans: Tenant) -> Option<Mac> {
        let (slot, outer) = self.slot(vlans);
        let [mac @ .., high, low] = slot.load(Relaxed).to_be_bytes();
        (mac != [0; 6] && u16::from_be_bytes([high, low]) == outer).then_some(Mac(mac))
    }

    /// The slot and the outer id, which together identify a frame's one or two VLANs.
    fn slot(&self, vlans: Tenant) -> (&AtomicU64, u16) {
        let (outer, inner) = vlans.vlans().fold((0, 0), |(_, outer), inner| (outer, inner));
        (&self.0[(usize::from(inner) + 67 * usize::from(outer)) % SLOTS], outer)
    }
}
