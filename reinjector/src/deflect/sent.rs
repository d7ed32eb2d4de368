//! Logs the most recent deflected packets sent, so that a packet that bounces can be recognised.
//!
//! Records are written round a ring, and each bucket of a hash table chains back through the ring.
//! Old records are overwritten, never removed. A bucket's index is the flow's hash plus the PSN, so
//! a flow walks through both tables in order, which suits the CPU's prefetcher.

use crate::queue::{Held, Identity, Stamp};
use spillway::units::Time;

/// At 400 Gbit/s and 4 KiB a packet, this remembers the last 2.7 ms.
const RECORDS: usize = 1 << 15;
const BUCKETS: usize = 2 * RECORDS;
/// The most records that one search visits. This bounds the work for a packet that was sent over
/// and over, as an ACK can be.
const MAX_CHAIN: usize = 32;

/// One departure.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    /// Its rank is the packet's send order.
    pub stamp: Stamp,
    pub arrived: Time,
    pub sent: Time,
    /// The serial number of the record before it in its bucket.
    earlier: u32,
    /// One departure explains only one arrival.
    pub has_bounced: bool,
}

pub(crate) struct SentLog {
    /// This grows to `RECORDS` within its capacity, so a shard that sends little touches little.
    records: Vec<Record>,
    buckets: Box<[u32; BUCKETS]>,
    /// The serial number of the next record. It wraps.
    next: u32,
}

impl SentLog {
    pub(super) fn new() -> Self {
        let mut records = Vec::with_capacity(RECORDS);
        records.push(Record::default());
        let buckets = vec![0; BUCKETS].try_into().expect("it is that long");
        Self { records, buckets, next: RECORDS as u32 + 1 }
    }

    /// Logs packets as they leave. If they `have_left` before, they keep their send order.
    #[inline(never)]
    pub fn record(&mut self, sent: Time, leaving: &[Held<Stamp>], have_left: bool) {
        if self.records.len() < RECORDS {
            self.records.resize(RECORDS.min(self.records.len() + leaving.len()), Record::default());
        }
        let (records, buckets, mut serial) = (&mut *self.records, &mut *self.buckets, self.next);
        for held in leaving {
            let (mut stamp, arrived) = (held.note, held.arrived());
            // A packet from a dead port has a send order in the future, and so gets a new one.
            if !have_left || stamp.rank.wrapping_sub(serial) as i32 > 0 {
                stamp.rank = serial;
            }
            let earlier = std::mem::replace(&mut buckets[bucket(stamp.identity())], serial);
            records[serial as usize % RECORDS] =
                Record { stamp, arrived, sent, earlier, has_bounced: false };
            serial = serial.wrapping_add(1);
        }
        self.next = serial;
    }

    /// The latest departure of `identity` that has not come back.
    pub(super) fn unexplained(&mut self, identity: Identity) -> Option<&mut Record> {
        let slot = self.slots_of(identity).find(|&slot| !self.records[slot].has_bounced)?;
        Some(&mut self.records[slot])
    }

    /// Whether the packet was sent lately, even if it has come back since.
    pub(super) fn has(&self, identity: Identity) -> bool {
        self.slots_of(identity).next().is_some()
    }

    /// A send order that is later than that of the next 2³⁰ packets to leave.
    pub(super) fn far_future_send_order(&self) -> u32 {
        self.next.wrapping_add(1 << 30)
    }

    /// The positions in the ring of the records of `identity`, latest first.
    fn slots_of(&self, identity: Identity) -> impl Iterator<Item = usize> {
        let slot = |serial: u32| {
            (self.next.wrapping_sub(serial) as usize <= RECORDS)
                .then_some(serial as usize % RECORDS)
        };
        let first = slot(self.buckets[bucket(identity)]);
        let chain = std::iter::successors(first, move |&later| slot(self.records[later].earlier));
        chain.take(MAX_CHAIN).filter(move |&slot| self.records[slot].stamp.identity() == identity)
    }
}

#[inline(always)]
fn bucket(identity: Identity) -> usize {
    identity.flow.wrapping_add(identity.psn.get()) as usize % BUCKETS
}
