//! The most recent packets sent, so that one that comes back can be recognised.
//!
//! Records are written round a ring, and each bucket of a hash table chains back through it. Old
//! records are overwritten, never removed. Most packets need no search, so records are put in their
//! buckets only when one does. A bucket is the flow's hash plus the PSN, so a flow
//! walks through both tables in order, which suits the CPU's prefetcher.

use crate::packet::{Held, Identity};
use spillway::units::Time;

/// At 400 Gbit/s and 4 KiB a packet, this remembers the last 2.7 ms.
const RECORDS: usize = 1 << 15;
const BUCKETS: usize = 2 * RECORDS;
/// Bounds the work for a packet that was sent over and over, as an ACK can be.
const MAX_CHAIN: usize = 32;

/// A packet that left and has come back.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bounce {
    pub(crate) arrived: Time,
    pub(crate) sent: Time,
    pub(crate) ticket: u32,
    ttl: u8,
}

impl Bounce {
    /// The TTL that it first came with. A router lowers it on each bounce; put it back.
    pub fn ttl(&self) -> u8 {
        self.ttl
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    identity: Identity,
    arrived: Time,
    sent: Time,
    ticket: u32,
    ttl: u8,
    /// False once the packet has come back: one departure explains only one arrival.
    is_out: bool,
    /// The serial number of the record before it in its bucket.
    earlier: u32,
}

pub(crate) struct Sent {
    records: Box<[Record; RECORDS]>,
    buckets: Box<[u32; BUCKETS]>,
    /// How many of the latest records are not in their buckets yet.
    unfiled: usize,
    /// The serial number of the next record. It wraps.
    next: u32,
}

impl Sent {
    pub fn new() -> Self {
        Self {
            records: vec![Record::default(); RECORDS].try_into().ok().expect("it is that long"),
            buckets: vec![0; BUCKETS].try_into().expect("it is that long"),
            unfiled: 0,
            next: RECORDS as u32 + 1,
        }
    }

    #[inline(always)]
    pub fn record<P>(&mut self, now: Time, held: &Held<P>) {
        let ticket = if held.has_bounced { held.rank } else { self.next };
        self.records[self.next as usize % RECORDS] = Record {
            identity: held.identity,
            earlier: 0,
            arrived: held.arrived,
            sent: now,
            ticket,
            ttl: held.ttl,
            is_out: true,
        };
        (self.next, self.unfiled) = (self.next.wrapping_add(1), self.unfiled + 1);
    }

    #[inline]
    fn file(&mut self) {
        for age in (1..=std::mem::take(&mut self.unfiled).min(RECORDS) as u32).rev() {
            let serial = self.next.wrapping_sub(age);
            let record = &mut self.records[serial as usize % RECORDS];
            record.earlier = std::mem::replace(&mut self.buckets[bucket(record.identity)], serial);
        }
    }

    /// Takes the latest departure of `identity`, if `accept` agrees.
    #[inline]
    pub fn take(
        &mut self,
        identity: Identity,
        accept: impl FnOnce(&Bounce) -> bool,
    ) -> Option<Bounce> {
        self.file();
        let slot = self.slots_of(identity).find(|&slot| self.records[slot].is_out)?;
        let Record { arrived, sent, ticket, ttl, .. } = self.records[slot];
        let bounce = Some(Bounce { arrived, sent, ticket, ttl }).filter(accept)?;
        self.records[slot].is_out = false;
        Some(bounce)
    }

    /// A ticket that is after that of every packet which will leave for a long while.
    pub fn distant_ticket(&self) -> u32 {
        self.next.wrapping_add(1 << 30)
    }

    /// Whether it was sent lately, even if it has come back since.
    pub fn has(&mut self, identity: Identity) -> bool {
        self.file();
        self.slots_of(identity).next().is_some()
    }

    /// When a packet with this flow and PSN last left. A copy that is cut short has no ICRC.
    pub fn time_of(&mut self, identity: Identity) -> Option<Time> {
        self.file();
        let mut records = self.chain(identity).map(|slot| &self.records[slot]);
        records
            .find(|it| Identity { icrc: identity.icrc, ..it.identity } == identity)
            .map(|it| it.sent)
    }

    /// Where the records of `identity` are, latest first.
    #[inline]
    fn slots_of(&self, identity: Identity) -> impl Iterator<Item = usize> {
        self.chain(identity).filter(move |&slot| self.records[slot].identity == identity)
    }

    /// Where the records in its bucket are.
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
