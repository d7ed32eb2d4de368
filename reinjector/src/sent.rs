//! Logs the most recent packets sent, so that a packet that bounces can be recognised.
//!
//! Records are written round a ring, and each bucket of a hash table chains back through the ring.
//! Old records are overwritten, never removed. A bucket's index is the flow's hash plus the PSN, so
//! a flow walks through both tables in order, which suits the CPU's prefetcher.

use crate::packet::{Held, Identity, Stamp};
use spillway::units::Time;

/// At 400 Gbit/s and 4 KiB a packet, this remembers the last 2.7 ms.
const RECORDS: usize = 1 << 15;
const BUCKETS: usize = 2 * RECORDS;
/// The most records that one search visits. This bounds the work for a packet that was sent over
/// and over, as an ACK can be.
const MAX_CHAIN: usize = 32;

/// A packet that left and has come back.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bounce {
    pub(crate) arrived: Time,
    pub(crate) sent: Time,
    pub(crate) send_order: u32,
    ttl: u8,
}

impl Bounce {
    /// The TTL that the packet first came with. A router lowers the TTL on each bounce, so the
    /// caller should restore this value.
    pub fn ttl(&self) -> u8 {
        self.ttl
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// One departure explains only one arrival, so `has_bounced` is set when the packet comes back.
    stamp: Stamp,
    sent: Time,
    send_order: u32,
    /// The serial number of the record before it in its bucket.
    earlier: u32,
}

pub(crate) struct SentLog {
    /// This grows to `RECORDS` within its capacity, so a shard that sends little touches little.
    records: Vec<Record>,
    buckets: Box<[u32; BUCKETS]>,
    /// The serial number of the next record. It wraps.
    next: u32,
}

impl SentLog {
    pub fn new() -> Self {
        let mut records = Vec::with_capacity(RECORDS);
        records.push(Record::default());
        Self {
            records,
            buckets: vec![0; BUCKETS].try_into().expect("it is that long"),
            next: RECORDS as u32 + 1,
        }
    }

    #[inline]
    pub fn record<P>(&mut self, now: Time, held: &Held<P>) {
        let slot = self.next as usize % RECORDS;
        self.record_fresh(now, [&Stamp { has_bounced: false, ..held.stamp }].into_iter());
        if held.stamp.has_bounced {
            self.records[slot].send_order = held.rank;
        }
    }

    /// As [`Self::record`], for packets that have not bounced.
    #[inline(never)]
    pub fn record_fresh<'a>(
        &mut self,
        sent: Time,
        stamps: impl ExactSizeIterator<Item = &'a Stamp>,
    ) {
        if self.records.len() < RECORDS {
            std::hint::cold_path();
            self.records.resize(RECORDS.min(self.records.len() + stamps.len()), Record::default());
        }
        let (records, buckets, mut serial) = (&mut *self.records, &mut *self.buckets, self.next);
        stamps.for_each(|stamp| {
            let earlier = std::mem::replace(&mut buckets[bucket(stamp.identity)], serial);
            records[serial as usize % RECORDS] =
                Record { stamp: *stamp, sent, send_order: serial, earlier };
            serial = serial.wrapping_add(1);
        });
        self.next = serial;
    }

    /// Takes the latest departure of `identity`, if `accept` agrees.
    #[inline]
    pub fn take(
        &mut self,
        identity: Identity,
        accept: impl FnOnce(&Bounce) -> bool,
    ) -> Option<Bounce> {
        let slot = self.slots_of(identity).find(|&slot| !self.records[slot].stamp.has_bounced)?;
        let Record { stamp: Stamp { arrived, ttl, .. }, sent, send_order, .. } = self.records[slot];
        let bounce = Some(Bounce { arrived, sent, send_order, ttl }).filter(accept)?;
        self.records[slot].stamp.has_bounced = true;
        Some(bounce)
    }

    /// A send order that is later than that of the next 2³⁰ packets to leave.
    pub fn far_future_send_order(&self) -> u32 {
        self.next.wrapping_add(1 << 30)
    }

    /// Whether the packet was sent lately, even if it has come back since.
    pub fn has(&self, identity: Identity) -> bool {
        self.slots_of(identity).next().is_some()
    }

    /// Whether the packet left lately with a TTL above `ttl`, and has not come back since.
    pub fn left_with_higher_ttl(&self, identity: Identity, ttl: u8) -> bool {
        let mut stamps = self.slots_of(identity).map(|slot| &self.records[slot].stamp);
        stamps.any(|stamp| !stamp.has_bounced && stamp.ttl > ttl)
    }

    /// When a packet with this flow and PSN last left. The ICRC is ignored, because a mirrored copy
    /// that was cut short has none.
    pub fn time_of(&self, identity: Identity) -> Option<Time> {
        let mut records = self.chain(identity).map(|slot| &self.records[slot]);
        records
            .find(|it| Identity { icrc: identity.icrc, ..it.stamp.identity } == identity)
            .map(|it| it.sent)
    }

    /// The positions in the ring of the records of `identity`, latest first.
    #[inline]
    fn slots_of(&self, identity: Identity) -> impl Iterator<Item = usize> {
        self.chain(identity).filter(move |&slot| self.records[slot].stamp.identity == identity)
    }

    /// The positions in the ring of all the records in the bucket of `identity`, latest first.
    #[inline]
    fn chain(&self, identity: Identity) -> impl Iterator<Item = usize> {
        let slot = |serial: u32| {
            (self.next.wrapping_sub(serial) as usize <= RECORDS)
                .then_some(serial as usize % RECORDS)
        };
        std::iter::successors(slot(self.buckets[bucket(identity)]), move |&later| {
            slot(self.records[later].earlier)
        })
        .take(MAX_CHAIN)
    }
}

#[inline]
fn bucket(identity: Identity) -> usize {
    identity.flow.wrapping_add(identity.psn.get()) as usize % BUCKETS
}
