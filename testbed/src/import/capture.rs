//! Reads the transfers in a RoCEv2 capture.
//!
//! A transfer is the data of one flow up to a pause. Each packet counts once, however often it was
//! sent, so the scenario has the work that was asked for and not the losses that it met.

use super::traffic::{Endpoint, Traffic, Transfer};
use crate::model::scenario::MAX_TIME;
use foldhash::HashMap;
use spillway::trace::{Decoded, Finding, Follower, Reader, Record, Sighting};
use spillway::units::Rate;
use spillway::wire::{Psn, Roce, Tenant};
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::time::Duration;

/// A flow that is silent for longer than this has ended its transfer.
const PAUSE: Duration = Duration::from_millis(10);
/// After this long a silence, a queue pair number belongs to a new connection.
const REUSE: Duration = Duration::from_secs(10);
/// A transfer of fewer packets than this shows no rate.
const PACKETS_FOR_RATE: u64 = 16;

#[derive(Default)]
struct Burst {
    /// The PSN after the highest so far, and its distance from the first.
    next: (Psn, i64),
    /// The start and the end of each range of such distances that has not been seen.
    missing: BTreeMap<i64, i64>,
    first_at: Duration,
    last_at: Duration,
    packets: u64,
    bytes: u64,
    wire_bytes: u64,
    /// The transfer's index in the traffic.
    transfer: usize,
}

pub(super) fn read(mut reader: Reader) -> Result<Traffic> {
    let (mut traffic, mut bursts) =
        (Traffic::default(), HashMap::<_, (Burst, Follower)>::default());
    let (mut packets, mut resent) = (0, 0);
    let (name, mut start, mut others) = (reader.name().to_owned(), None, 0);
    for (number, record) in (1..).zip(&mut reader) {
        let record = record?;
        let Some((seen, tenant)) = decode(&record) else {
            others += 1;
            continue;
        };
        let (roce, (burst, follower)) =
            (seen.roce, bursts.entry((seen.roce.flow(), tenant)).or_default());
        let is_seen_twice = matches!(follower.follow(&seen), Finding::Duplicate { .. });
        let Some(payload) = payload_len(&roce, seen.packet) else { continue };
        let at = record.time.saturating_sub(*start.get_or_insert(record.time));
        if burst.packets == 0 || at > burst.last_at + REUSE {
            *burst =
                Burst { next: (roce.psn, 0), missing: [(i64::MIN, 0)].into(), ..Burst::default() };
        }
        let is_new = burst.is_new(roce.psn);
        packets += u64::from(is_new || !is_seen_twice);
        resent += u64::from(!is_new && !is_seen_twice);
        if is_new && (burst.packets == 0 || at > burst.last_at + PAUSE) {
            (burst.transfer, burst.first_at) = (traffic.transfers.len(), at);
            (burst.packets, burst.bytes, burst.wire_bytes) = (0, 0, 0);
            begin(&mut traffic, &roce, at)
                .map_err(|it| it.within(format!("{name}, packet {number}")))?;
        }
        let payload = if is_new { payload } else { 0 };
        burst.add(at, payload, roce.ip.total_len as u64, &mut traffic.transfers);
    }
    if traffic.transfers.is_empty() {
        let error = Error::new("it has no RoCEv2 packet that carries data");
        return Err(error.fix("`spill-bench inspect` shows what it has").within(name));
    }
    traffic.captured = Some((packets, resent));
    traffic.notes.push("Each flow sends at the mean rate that it has in the capture.".into());
    traffic.notes.extend(
        (others > 0).then(|| format!("Packets that are not RoCEv2, and are left out: {others}.")),
    );
    traffic
        .notes
        .extend(reader.ends_early().then(|| "The capture ends in the middle of a packet.".into()));
    Ok(traffic)
}

fn decode(record: &Record) -> Option<(Sighting<'_>, Tenant)> {
    let frame = record.frame.as_deref()?;
    let decoded = Decoded::new(frame, record.missing);
    let (time, point) = (record.time.as_nanos() as u64, decoded.point ^ record.point);
    let (packet, point) = (&frame[decoded.packet], (point >> 32 ^ point) as u32);
    let seen = Sighting { roce: decoded.roce.ok()?, packet, time, is_time_rough: false, point };
    Some((seen, decoded.tenant))
}

/// The bytes of data in a SEND, a WRITE or a READ response, unless it has none.
fn payload_len(roce: &Roce, packet: &[u8]) -> Option<u64> {
    let (transport, operation) = (roce.opcode.0 >> 5, roce.opcode.0 & 0x1f);
    // The RETH has 16 bytes. Immediate data, the AETH and the IETH have 4 each.
    let of_operation = match operation {
        0x00..=0x02 | 0x04 | 0x07 | 0x08 | 0x0e => 0,
        0x03 | 0x05 | 0x09 | 0x0d | 0x0f | 0x10 | 0x16 | 0x17 => 4,
        0x06 | 0x0a => 16,
        0x0b => 20,
        _ => return None,
    };
    // A datagram has a DETH of 8 bytes, and an XRC request an XRCETH of 4.
    let of_transport = match transport {
        0 | 1 => 0,
        3 => 8,
        5 => 4 * usize::from(!roce.opcode.is_response()),
        _ => return None,
    };
    let padding = usize::from(packet.get(roce.body_start() - 11)? >> 4 & 3);
    let len = (roce.icrc_start() - roce.body_start())
        .checked_sub(of_operation + of_transport + padding)?;
    (len > 0).then_some(len as u64)
}

fn begin(traffic: &mut Traffic, roce: &Roce, start: Duration) -> Result<()> {
    if start >= MAX_TIME {
        return Err(Error::new("the capture is longer than a run")
            .fix("cut it to under 10min with `editcap`"));
    }
    let [from, to] = [roce.ip.source, roce.ip.destination].map(|it| Endpoint::new(&it.to_string()));
    traffic.add(Transfer {
        from,
        to,
        bytes: 1,
        start,
        dscp: Some(roce.ip.dscp()),
        ..Transfer::default()
    })
}

impl Burst {
    /// Whether this is the first packet with `psn`. It notes the packet as seen.
    fn is_new(&mut self, psn: Psn) -> bool {
        let position = self.next.1 + i64::from(psn.since(self.next.0));
        if position >= self.next.1 {
            self.missing.extend((position > self.next.1).then_some((self.next.1, position)));
            self.next = (psn + 1, position + 1);
            return true;
        }
        let range = self.missing.range(..=position).next_back().map(|(&from, &to)| (from, to));
        let Some((from, to)) = range.filter(|(_, to)| position < *to) else { return false };
        self.missing.remove(&from);
        self.missing
            .extend([(from, position), (position + 1, to)].into_iter().filter(|it| it.0 < it.1));
        true
    }

    fn add(&mut self, at: Duration, payload: u64, ip_len: u64, transfers: &mut [Transfer]) {
        // The time from the first packet to this one carried all the packets before this one.
        let bps = 8.0 * self.wire_bytes as f64 / at.saturating_sub(self.first_at).as_secs_f64();
        (self.last_at, self.packets, self.bytes) = (at, self.packets + 1, self.bytes + payload);
        self.wire_bytes += ip_len + 14;
        let has_rate = self.packets >= PACKETS_FOR_RATE && bps.is_finite();
        let transfer = &mut transfers[self.transfer];
        (transfer.bytes, transfer.rate) =
            (self.bytes, has_rate.then(|| Rate::from_bps((bps as u64).max(1000))));
    }
}
