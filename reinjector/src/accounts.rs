//! Accounts for the packets that a shard drops, and shows packets to a capture.

use crate::counters::{Counters, DropReason};
use spillway::pool::{Cache, Packet, Pool};
use spillway::units::Time;

/// The most packets that one call of the engine drops from its queues, so that dropping never holds
/// up receiving.
pub(crate) const DROP_BUDGET: usize = 1024;

/// Where in the engine a packet is seen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TapPoint {
    /// As it came from the port, with its tunnel.
    Arriving,
    /// As it is handed to the port.
    Leaving,
    /// Just before its frames are freed.
    Dropped(DropReason),
}

/// Something that looks at packets. It runs on the worker's thread, so it must not wait or allocate.
pub trait Tap: Send {
    /// Looks at a batch, which is never empty.
    fn on_packets(&mut self, now: Time, seen: TapPoint, packets: &[Packet], pool: &Pool);
    /// Whether the tap wants no more packets.
    fn is_finished(&self) -> bool;
}

pub(crate) struct Accounts {
    pub counters: Counters,
    pub tap: Option<Box<dyn Tap>>,
    /// The packets that the present call of the engine has dropped.
    dropped: Vec<(Packet, DropReason)>,
}

impl Accounts {
    pub fn new() -> Self {
        Self { counters: Counters::default(), tap: None, dropped: Vec::with_capacity(DROP_BUDGET) }
    }

    #[inline(always)]
    pub fn on_received(&mut self, packets: usize, bytes: u64) {
        self.counters.received += packets as u64;
        self.counters.received_bytes += bytes;
    }

    /// Drops a packet that has been counted as received. This is the only way in which a node gets
    /// rid of a data packet without sending it.
    #[cold]
    pub fn discard(&mut self, packet: Packet, reason: DropReason) {
        self.dropped.push((packet, reason));
    }

    /// Counts a packet as received, and drops it.
    #[cold]
    pub fn refuse(&mut self, packet: Packet, reason: DropReason) {
        self.on_received(1, packet.wire_len() as u64);
        self.discard(packet, reason);
    }

    /// Whether the present call of the engine may drop more packets from its queues.
    #[inline]
    pub fn may_drop(&self) -> bool {
        self.dropped.len() < DROP_BUDGET
    }

    /// Counts and frees what has been dropped. Each call of the engine ends with this.
    #[inline]
    pub fn settle(&mut self, now: Time, cache: &mut Cache) {
        if self.dropped.is_empty() {
            return;
        }
        for (packet, reason) in self.dropped.drain(..) {
            self.counters.dropped[reason as usize] += 1;
            if let Some(tap) = &mut self.tap {
                let packets = std::slice::from_ref(&packet);
                tap.on_packets(now, TapPoint::Dropped(reason), packets, cache.pool());
            }
            cache.free(packet);
        }
    }

    #[inline]
    pub fn show(&mut self, now: Time, seen: TapPoint, packets: &[Packet], pool: &Pool) {
        if let Some(tap) = self.tap.as_mut().filter(|_| !packets.is_empty()) {
            tap.on_packets(now, seen, packets, pool);
        }
    }
}
