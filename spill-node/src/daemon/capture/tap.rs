//! The workers' part of a capture: taps that copy packets into rings, and the reading end of those
//! rings.

use crate::protocol::capture::{CaptureOptions, Point};
use reinjector::{DropReason, Tap, TapPoint};
use rtrb::{Consumer, Producer, RingBuffer};
use spillway::pool::{Packet, Pool};
use spillway::units::Time;
use spillway::wire::{Encapsulation, Ethernet, Ip};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The size of each ring, in bytes. It holds about 2,000 full packets, or 50,000 headers.
const RING_LEN: usize = 8 << 20;
/// The most bytes read from a ring at once, so that the control thread soon gets to its other work.
const MAX_READ_LEN: usize = 1 << 20;
/// A record's header is five 64-bit words: the time, the number of packets missed so far, the
/// length on the wire, the captured length, and the event (`ARRIVING`, `LEAVING` or a drop reason).
const HEADER_LEN: usize = 40;
const ARRIVING: u64 = u64::MAX;
const LEAVING: u64 = u64::MAX - 1;

struct RingTap {
    options: CaptureOptions,
    ring: Producer<u8>,
    /// The packets that have found the ring full since the capture began. Only this worker writes
    /// it.
    missed: Arc<AtomicU64>,
    until: Arc<AtomicU64>,
}

/// The reading end of every worker's ring. Dropping it ends the capture.
pub(crate) struct Rings {
    rings: Vec<Ring>,
    /// The time, in nanoseconds, at which the workers stop copying and counting. They check it
    /// themselves, because the control thread may be waiting for a slow client at that moment.
    until: Arc<AtomicU64>,
}

struct Ring {
    interface: u32,
    bytes: Consumer<u8>,
    /// Bytes that have been read from the ring, but do not yet make a whole record.
    partial: Vec<u8>,
    missed: Arc<AtomicU64>,
    /// How many of the missed packets have been reported with a record.
    missed_reported: u64,
}

pub(crate) struct Record {
    pub interface: u32,
    pub time: Time,
    pub point: Point,
    pub reason: Option<&'static (&'static str, &'static str)>,
    pub wire_len: usize,
    pub data: Vec<u8>,
    /// The packets that found no room between its worker's last record and this one.
    pub missed_before: u64,
}

/// Makes a tap and a ring for each interface of each worker, the first worker's first.
pub(crate) fn taps(
    options: CaptureOptions,
    workers: usize,
    interfaces: usize,
) -> (Vec<Box<dyn Tap>>, Rings) {
    let until = options.duration.map_or(Time::NEVER, |it| Time::now() + it.0);
    let until = Arc::new(AtomicU64::new(until.as_nanos()));
    let pair = |lane: usize| {
        let ((mut ring, mut bytes), missed) = (RingBuffer::new(RING_LEN), Arc::default());
        // Fill and empty the ring once, so that the page faults happen here and not on the worker.
        ring.write_chunk(RING_LEN).expect("it is empty").commit_all();
        bytes.read_chunk(RING_LEN).expect("it is full").commit_all();
        let tap = RingTap {
            options: options.clone(),
            ring,
            missed: Arc::clone(&missed),
            until: Arc::clone(&until),
        };
        (
            Box::new(tap) as Box<dyn Tap>,
            Ring {
                interface: (lane % interfaces) as u32,
                bytes,
                partial: Vec::new(),
                missed,
                missed_reported: 0,
            },
        )
    };
    let (taps, rings) = (0..workers * interfaces).map(pair).unzip();
    (taps, Rings { rings, until })
}

impl Tap for RingTap {
    fn on_packets(&mut self, now: Time, seen: TapPoint, packets: &[Packet], pool: &Pool) {
        let (point, event) = match seen {
            TapPoint::Arriving => (Point::Arriving, ARRIVING),
            TapPoint::Leaving => (Point::Leaving, LEAVING),
            TapPoint::Dropped(reason) => (Point::Dropped, reason as u64),
        };
        if !self.options.points.contains(&point) || now.as_nanos() > self.until.load(Relaxed) {
            return;
        }
        packets.iter().for_each(|packet| pool.prefetch(packet));
        for packet in packets {
            if self.matches(pool.head(packet), packet.wire_len()) {
                self.copy(now, event, packet, pool);
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.ring.is_abandoned()
    }
}

impl RingTap {
    fn matches(&self, head: &[u8], len: usize) -> bool {
        let CaptureOptions { host, qp, .. } = self.options;
        if host.is_none() && qp.is_none() {
            return true;
        }
        let (addresses, found_qp) = match Encapsulation::usual(head, len) {
            Some((encap, roce)) => {
                let outer = encap.tunnel.map(|it| [it.source, it.destination]);
                ([Some([roce.ip.source, roce.ip.destination]), outer], Some(roce.qp))
            }
            // Match on whatever headers can be parsed, so that a malformed packet can still be
            // found by its sender's address.
            None => {
                let ends = |kind, at| {
                    Ip::parse(kind, head.get(at..)?).ok().map(|it| [it.source, it.destination])
                };
                let outer =
                    Ethernet::parse(head).ok().and_then(|it| ends(it.ether_type, it.header_len()));
                let encap = Encapsulation::parse_cut(head, len).ok();
                let inner = encap.and_then(|it| ends(it.inner.ether_type, it.start));
                ([inner, outer], encap.and_then(|it| it.roce(head).ok()).map(|it| it.qp))
            }
        };
        let mut addresses = addresses.iter().flatten().flatten();
        qp.is_none_or(|qp| found_qp == Some(qp))
            && host.is_none_or(|host| addresses.any(|it| host.contains(*it)))
    }

    fn copy(&mut self, now: Time, event: u64, packet: &Packet, pool: &Pool) {
        let (mut left, missed) =
            (packet.wire_len().min(self.options.snaplen as usize), self.missed.load(Relaxed));
        if self.ring.cached_slots() < HEADER_LEN + left && self.ring.slots() < HEADER_LEN + left {
            return self.missed.store(missed + 1, Relaxed);
        }
        let header = [now.as_nanos(), missed, packet.wire_len() as u64, left as u64, event];
        let mut push = |bytes: &[u8]| self.ring.push_entire_slice(bytes).expect("there is room");
        push(header.map(u64::to_ne_bytes).as_flattened());
        for segment in pool.segments(packet) {
            let kept = left.min(segment.len());
            push(&segment[..kept]);
            left -= kept;
        }
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.end_at(Time::ZERO);
    }
}

impl Rings {
    pub fn end_at(&self, time: Time) {
        self.until.fetch_min(time.as_nanos(), Relaxed);
    }

    pub fn has_ended(&self, now: Time) -> bool {
        now.as_nanos() > self.until.load(Relaxed)
    }

    /// Returns some of the waiting records, sorted by time. The result is empty only if every ring
    /// is.
    pub fn collect(&mut self) -> Vec<Record> {
        let mut records = Vec::from_iter(self.rings.iter_mut().flat_map(Ring::collect));
        records.sort_by_key(|record| record.time);
        records
    }

    /// Empties the rings without reading them. No worker may be running.
    pub fn discard(&mut self) {
        for Ring { bytes, .. } in &mut self.rings {
            bytes.read_chunk(bytes.slots()).expect("they were counted").commit_all();
        }
    }

    /// The packets that have been missed since each worker's last record.
    pub fn missed_since(&self) -> u64 {
        self.rings.iter().map(|ring| ring.missed.load(Relaxed) - ring.missed_reported).sum()
    }
}

impl Ring {
    fn collect(&mut self) -> Vec<Record> {
        let waiting = self.bytes.slots().min(MAX_READ_LEN);
        let chunk = self.bytes.read_chunk(waiting).expect("they were counted");
        self.partial.extend_from_slice(chunk.as_slices().0);
        self.partial.extend_from_slice(chunk.as_slices().1);
        chunk.commit_all();

        let (mut records, mut unread) = (Vec::new(), &self.partial[..]);
        while let Some((header, rest)) = unread.split_first_chunk::<HEADER_LEN>() {
            let [time, missed, wire_len, len, event] =
                std::array::from_fn(|i| u64::from_ne_bytes(header.as_chunks().0[i]));
            let Some((data, rest)) = rest.split_at_checked(len as usize) else { break };
            records.push(Record {
                interface: self.interface,
                time: Time::from_nanos(time),
                point: match event {
                    ARRIVING => Point::Arriving,
                    LEAVING => Point::Leaving,
                    _ => Point::Dropped,
                },
                reason: DropReason::ALL.get(event as usize),
                wire_len: wire_len as usize,
                data: data.to_vec(),
                missed_before: missed - std::mem::replace(&mut self.missed_reported, missed),
            });
            unread = rest;
        }
        self.partial.drain(..self.partial.len() - unread.len());
        records
    }
}
