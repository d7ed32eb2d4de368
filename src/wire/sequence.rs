//! Follows one flow's packet sequence numbers (PSNs), to find its gaps and its sender's resends. The
//! node and `spill-bench inspect` both use these rules.

use super::{Psn, Roce};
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

/// A packet's place in its flow.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// Its PSN.
    pub psn: Psn,
    /// The most PSNs that it can use.
    pub span: u32,
    /// Whether it must follow the packet before it. Responses skip the PSNs of requests that get no
    /// response, so for them that is not a gap.
    pub follows_on: bool,
}

impl Place {
    /// The place of a request other than a READ.
    #[inline(always)]
    pub fn of_request(psn: Psn) -> Self {
        Self { psn, span: 1, follows_on: true }
    }

    /// The place of a request or a response. `packet` is as much of it as is at hand.
    pub fn of(roce: &Roce, packet: &[u8]) -> Self {
        let span = match roce.opcode.is_read_request() {
            true => roce.read_len(packet).map_or(u32::MAX, |len| len.div_ceil(MIN_PAYLOAD).max(1)),
            false => 1,
        };
        let follows_on = !roce.opcode.is_response() || roce.opcode.continues_read_response();
        Self { psn: roce.psn, span, follows_on }
    }
}

/// How far a flow has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sequence {
    highest: Psn,
    span: u32,
}

/// How a packet relates to the earlier ones of its flow.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    /// It is the one that was due.
    Next,
    /// It is new, and this many PSNs are missing before it.
    Gap(u32),
    /// Its PSN is not past the highest so far, so it is late or resent.
    Old,
}

impl Sequence {
    /// A flow whose first packet has this `place`.
    #[inline(always)]
    pub fn new(place: Place) -> Self {
        Self { highest: place.psn, span: place.span }
    }

    /// The highest PSN so far.
    #[inline(always)]
    pub fn highest(self) -> Psn {
        self.highest
    }

    /// The most PSNs that the packet with the highest PSN can use.
    #[inline(always)]
    pub fn span(self) -> u32 {
        self.span
    }

    /// Takes in the flow's next packet.
    #[inline(always)]
    pub fn follow(&mut self, place: Place) -> Step {
        let ahead @ 1.. = place.psn.since(self.highest) else { return Step::Old };
        let span = std::mem::replace(self, Self::new(place)).span;
        if ahead as u32 > span && place.follows_on {
            Step::Gap(ahead as u32 - span)
        } else {
            Step::Next
        }
    }

    /// Whether a packet belongs to a later connection that has the same queue pair number. It came
    /// after this `pause`, and its PSN is `ahead` of the flow's furthest. The flow is known to have
    /// `used` that many PSNs.
    pub fn has_ended(self, pause: Duration, ahead: i32, used: u32) -> bool {
        let reach = match ahead {
            1.. => NEAR.max(self.span),
            _ if pause >= LONG_PAUSE || ahead.unsigned_abs() > MAX_GO_BACK => return true,
            _ => used.saturating_add(NEAR).min(MAX_GO_BACK),
        };
        pause >= SHORT_PAUSE && ahead.unsigned_abs() > reach
    }
}

/// How far a flow's recovery from a loss has come. Most flows never need one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recovery {
    /// The PSNs that the flow has skipped, and that no late packet has made up for.
    skipped: u32,
    /// The PSN that followed the last gap.
    gap_end: Psn,
    /// The PSN of the last old packet, and the flow's highest PSN then.
    last_old: Option<(Psn, Psn)>,
    /// The old packets since the last new one, while they may all just be late.
    unproven: Resends,
    /// Whether the sender last went back to a packet that had passed this point.
    was_lost_after: bool,
}

/// What a sender has sent again.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Resends {
    /// The times that it went back to a packet that was lost before this point of the path.
    pub lost_before: u32,
    /// The times that it went back to a packet that had passed this point.
    pub lost_after: u32,
    /// The packets that it resent.
    pub packets: u32,
    /// Their bytes.
    pub bytes: u64,
    /// The time from the flow's last new packet to the last resent one.
    pub time: Duration,
}

impl Recovery {
    /// The packet with the PSN `end` came after a gap of `skipped` PSNs.
    pub fn on_gap(&mut self, skipped: u32, end: Psn) {
        (self.gap_end, self.skipped) = (end, self.skipped.saturating_add(skipped));
    }

    /// An old packet of `len` bytes came `pause` after the packet before it. Returns the resends that
    /// this proves. A packet that may fill a gap proves nothing, since it may only have been
    /// overtaken. One that has certainly been seen before proves all those that led up to it.
    pub fn on_old(&mut self, sequence: Sequence, psn: Psn, len: u64, pause: Duration) -> Resends {
        let may_fill_gap = self.skipped > 0 && psn.since(self.gap_end) < 0;
        self.skipped = if may_fill_gap { self.skipped - 1 } else { 0 };
        self.on_known_old(sequence, (psn, may_fill_gap), len, pause)
    }

    /// Like [`Self::on_old`], for a caller that keeps its own record of the flow's gaps.
    pub fn on_known_old(
        &mut self,
        sequence: Sequence,
        (psn, may_fill_gap): (Psn, bool),
        len: u64,
        pause: Duration,
    ) -> Resends {
        let previous = self.last_old(sequence);
        self.last_old = Some((psn, sequence.highest));
        let mut resends = if previous.is_some() { self.unproven } else { Resends::default() };
        if previous.is_none_or(|previous| psn.since(previous) <= 0) {
            self.was_lost_after = !may_fill_gap;
            *(if may_fill_gap { &mut resends.lost_before } else { &mut resends.lost_after }) += 1;
        }
        resends.packets += 1;
        resends.bytes += len;
        resends.time = resends.time.saturating_add(pause);
        self.unproven =
            if may_fill_gap { std::mem::take(&mut resends) } else { Resends::default() };
        resends
    }

    /// The PSN of the flow's last packet, if that was an old one.
    pub fn last_old(&self, sequence: Sequence) -> Option<Psn> {
        self.last_old.filter(|(_, highest)| *highest == sequence.highest).map(|(psn, _)| psn)
    }

    /// Whether the latest resends are for a packet that had passed this point.
    pub fn was_lost_after(&self) -> bool {
        self.was_lost_after
    }
}
