//! Follows one flow's PSNs, to find its gaps and resends, and the end of its connection.

use super::duplicates::DuplicateFilter;
use super::losses::{Anomalies, Losses};
use spillway::wire::{Opcode, Psn, Roce, icrc};
use std::time::Duration;

/// The smallest RDMA MTU. A READ uses one PSN for each packet of its response, so its length
/// divided by this is the most PSNs that it can use.
const MIN_PAYLOAD: u32 = 256;
/// After this pause, a PSN that is far from the flow's own starts a new connection.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// After this pause, so does any PSN that goes back. Even a sender with NCCL_IB_TIMEOUT=22 resends
/// within 17 s.
const LONG_PAUSE: Duration = Duration::from_secs(30);
/// A PSN is far if it is more than this from those that the flow has used.
const NEAR: u32 = 1 << 16;
/// No sender has more packets under way. At 4 KiB each, they take 170 ms at 400 Gbit/s.
const MAX_GO_BACK: u32 = 1 << 21;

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
    /// The highest PSN of a sequenced packet, and the most PSNs that this packet can use.
    highest: Option<(Psn, u32)>,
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
        let reach = match ahead {
            1.. => NEAR.max(self.highest.map_or(0, |(_, span)| span)),
            _ if pause >= LONG_PAUSE || ahead.unsigned_abs() > MAX_GO_BACK => return true,
            _ => used.saturating_add(NEAR).min(MAX_GO_BACK),
        };
        pause >= SHORT_PAUSE && ahead.unsigned_abs() > reach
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
        let Sighting { roce, packet, .. } = seen;
        if let Some((highest, span)) = self.highest {
            let (ahead, pause) = (roce.psn.since(highest), self.pause_before(seen));
            if ahead <= 0 {
                return self.losses().on_old_packet(roce.psn, roce.ip.total_len, pause);
            }
            self.losses.iter_mut().for_each(|losses| losses.on_new_packet());
            // Responses skip the PSNs of requests that get no response, so that is not a gap.
            let follows_on = !roce.opcode.is_response() || roce.opcode.continues_read_response();
            if follows_on && ahead as u32 > span {
                self.losses().on_gap(ahead as u32 - span, roce.psn);
            }
        }
        let span = match roce.opcode.is_read_request() {
            true => roce.read_len(packet).map_or(u32::MAX, |len| len.div_ceil(MIN_PAYLOAD).max(1)),
            false => 1,
        };
        self.highest = Some((roce.psn, span));
    }

    fn pause_before(&self, seen: &Sighting) -> Duration {
        Duration::from_nanos(seen.time.saturating_sub(self.last_at))
    }

    fn losses(&mut self) -> &mut Losses {
        self.losses.get_or_insert_default()
    }
}
