//! Follows one flow's PSNs, to find its gaps and resends, and the end of its connection.

use super::duplicates::DuplicateFilter;
use super::losses::{Anomalies, Losses};
use spillway::wire::sequence::{Place, Sequence, Step};
use spillway::wire::{Opcode, Psn, Roce, icrc};
use std::time::Duration;

/// One RoCEv2 record of a capture.
pub(super) struct Sighting<'a> {
    pub roce: Roce,
    /// As much of the packet as was captured, from the IP header on.
    pub packet: &'a [u8],
    /// When it was captured, in nanoseconds, and where.
    pub time: u64,
    pub point: u32,
}

impl Sighting<'_> {
    /// Whether its PSN belongs to one connection. A CNP has none, and a datagram's PSNs are shared
    /// with other destinations.
    fn is_numbered(&self) -> bool {
        self.roce.opcode != Opcode::CNP && !self.roce.opcode.is_datagram()
    }

    /// Whether it has a PSN of its own. An ACK repeats that of a request.
    pub fn is_sequenced(&self) -> bool {
        self.is_numbered() && !self.roce.opcode.is_acknowledge()
    }
}

#[derive(Default)]
pub(super) struct FlowState {
    pub packets: u64,
    /// The packets' bytes, counted from the IP header on.
    pub bytes: u64,
    pub duplicates: u64,
    filter: DuplicateFilter,
    /// How far the sequenced packets have come.
    sequence: Option<Sequence>,
    /// The highest PSN of a numbered packet, and how far that is from the first.
    furthest: Option<(Psn, u32)>,
    /// The time of the last numbered packet, in nanoseconds.
    last_at: u64,
    /// Most flows have none, and so take less memory.
    losses: Option<Box<Losses>>,
}

impl FlowState {
    pub fn anomalies(&self) -> Anomalies {
        self.losses.as_ref().map(|it| it.counts).unwrap_or_default()
    }

    /// Whether the packet belongs to a later connection that has the same queue pair number.
    pub fn has_ended_before(&self, seen: &Sighting) -> bool {
        let Some((furthest, used)) = self.furthest.filter(|_| seen.is_numbered()) else {
            return false;
        };
        let (pause, ahead) = (self.pause_before(seen), seen.roce.psn.since(furthest));
        self.sequence.unwrap_or_default().has_ended(pause, ahead, used)
    }

    /// Counts a packet. Returns false if it is a duplicate.
    pub fn count(&mut self, seen: &Sighting) -> bool {
        let Sighting { roce, packet, .. } = seen;
        self.packets += 1;
        self.bytes += roce.ip.total_len as u64;
        if packet.len() >= roce.ip.total_len && !icrc::verify(roce, packet) {
            self.losses().counts.bad_icrcs += 1;
        }
        if self.filter.is_duplicate(seen) {
            self.duplicates += 1;
            return false;
        }
        if matches!(roce.syndrome(packet), Some(0x20..0x40 | 0x60..0x80)) {
            self.losses().counts.naks += 1;
        }
        if seen.is_sequenced() {
            self.follow(seen);
        }
        if seen.is_numbered() {
            let (furthest, used) = self.furthest.get_or_insert((roce.psn, 0));
            let step = roce.psn.since(*furthest).max(0) as u32;
            (*furthest, *used, self.last_at) =
                (*furthest + step, used.saturating_add(step), seen.time);
        }
        true
    }

    fn follow(&mut self, seen: &Sighting) {
        let (place, pause) = (Place::of(&seen.roce, seen.packet), self.pause_before(seen));
        let Some(sequence) = &mut self.sequence else {
            self.sequence = Some(Sequence::new(place));
            return;
        };
        match (sequence.follow(place), *sequence) {
            (Step::Next, _) => {}
            (Step::Gap(skipped), _) => self.losses().on_gap(skipped, place.psn),
            (Step::Old, sequence) => {
                self.losses().on_old_packet(sequence, place.psn, seen.roce.ip.total_len, pause)
            }
        }
    }

    fn pause_before(&self, seen: &Sighting) -> Duration {
        Duration::from_nanos(seen.time.saturating_sub(self.last_at))
    }

    fn losses(&mut self) -> &mut Losses {
        self.losses.get_or_insert_default()
    }
}
