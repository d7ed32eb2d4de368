//! Tells a packet that was captured twice from one that was sent twice.

use super::pattern::{Pattern, Sign};
use super::sighting::Sighting;
use crate::wire::{Opcode, Psn};
use std::time::Duration;

/// If a flow's leading point sees nothing for this long, another point may take over.
const MAX_LAG: Duration = Duration::from_secs(1);
/// A sender repeats its very last packet only after a timeout, which takes longer than this.
const AT_ONCE: Duration = Duration::from_micros(100);
/// The longest pause before a copy that only its PSN shows to be one.
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// After a sign of copies, more are expected for this many packets.
const FIRST_BALANCE: i32 = 16;
/// If more old packets than this follow a flow's first copy with no new one, its sender has gone back.
const MAX_FIRST_RUN: u8 = 32;
/// The number of copies of one packet is expected of the packets within this many PSNs of it.
const NEARBY: u32 = 64;

/// Whether a packet has been seen before at some point.
#[derive(Clone, Copy)]
pub(super) enum Verdict {
    /// It has not. If it is a suspect, this is its number, and otherwise 0.
    Original { suspect: u32 },
    /// It has, and so had this many of the latest suspects.
    Copy { earlier: u32 },
}

impl Verdict {
    const ORIGINAL: Self = Self::Original { suspect: 0 };

    fn copy_if(is_copy: bool) -> Self {
        if is_copy { Self::Copy { earlier: 0 } } else { Self::ORIGINAL }
    }
}

/// The point that saw the highest PSN first. Older PSNs count only if they are seen there.
#[derive(Clone, Copy)]
struct Lead {
    first: Psn,
    highest: Psn,
    point: u32,
}

/// How many copies of each packet the leading point shows.
#[derive(Default, Clone)]
struct Copies {
    /// Those of the packet that was copied last.
    latest: u8,
    /// The most that a recent packet has had, and its PSN.
    most: u8,
    most_at: Psn,
}

impl Copies {
    fn expected(&self, psn: Psn) -> u8 {
        if psn.since(self.most_at).unsigned_abs() <= NEARBY { self.most } else { 0 }
    }

    fn record(&mut self, psn: Psn, count: u8) {
        self.latest = count;
        if count >= self.expected(psn) {
            (self.most, self.most_at) = (count, psn);
        }
    }
}

/// Finds the duplicates of one flow. Times are in nanoseconds.
#[derive(Default, Clone)]
pub(super) struct DuplicateFilter {
    /// One for the packets that each have their own PSN, and one for ACKs and CNPs.
    leads: [Option<Lead>; 2],
    seen_at: u64,
    counted_at: u64,
    /// The fingerprint of the last packet that was no duplicate.
    previous: u32,
    /// The last PSN of the originals, and that of the copies that look as if from the same point.
    last_original: Psn,
    last_copy: Psn,
    /// Twice the number of those copies, less the originals. If it is above 0, the capture has two
    /// points that nothing distinguishes, as a mirror of both directions within a VLAN does.
    balance: i32,
    /// Whether a point other than the leading one has shown a copy.
    has_second_point: bool,
    /// Whether the leading point has.
    has_shown_copy: bool,
    /// The copies since a [`Sign::Opening`], until a new packet comes.
    first_run: u8,
    copies: Copies,
    pattern: Pattern,
}

impl DuplicateFilter {
    pub fn judge(&mut self, seen: &Sighting) -> Verdict {
        let (psn, track) = (seen.roce.psn, usize::from(!seen.is_sequenced()));
        let pause = Duration::from_nanos(seen.time.abs_diff(self.seen_at));
        let lag = Duration::from_nanos(seen.time.abs_diff(self.counted_at));
        self.seen_at = seen.time;
        let passed = self.leads[track].filter(|lead| psn.since(lead.highest) <= 0);
        let verdict = match passed.filter(|_| lag < MAX_LAG) {
            Some(lead) if seen.point == lead.point => self.judge_at_same_point(seen, lead, pause),
            // A flow that pauses, and goes on from its middle at a new point, has been rerouted.
            Some(lead) => {
                self.has_second_point |= pause < MAX_PAUSE || psn.since(lead.first) <= 0;
                Verdict::copy_if(self.has_second_point)
            }
            None => Verdict::ORIGINAL,
        };
        if let Verdict::Copy { .. } = verdict {
            return verdict;
        }
        let first = self.leads[track].map_or(psn, |lead| lead.first);
        if seen.is_sequenced() && passed.is_none() {
            let ahead = self.leads[track].map_or(0, |lead| psn.since(lead.highest));
            self.pattern.on_new(psn, first, ahead);
            self.first_run = 0;
        }
        let highest = passed.map_or(psn, |lead| lead.highest);
        self.leads[track] = Some(Lead { first, highest, point: seen.point });
        (self.counted_at, self.previous) = (seen.time, fingerprint(seen));
        if seen.is_sequenced() {
            (self.last_original, self.balance) = (psn, self.balance.saturating_sub(1));
            if passed.is_some() && psn.since(self.last_copy) <= 0 {
                // The copies go back too, to just before this PSN.
                self.last_copy = psn + u32::MAX;
            }
        }
        verdict
    }

    fn judge_at_same_point(&mut self, seen: &Sighting, lead: Lead, pause: Duration) -> Verdict {
        let psn = seen.roce.psn;
        let shown = if psn == self.last_copy { self.copies.latest } else { 0 };
        // A reader that stalls sees pauses that never were, so it disregards the pause before a copy
        // that is still due.
        let is_due = seen.is_time_rough && shown < self.copies.expected(psn);
        let pause = if is_due { Duration::ZERO } else { pause };
        // All the CNPs of a flow are alike.
        let is_repeat = pause < AT_ONCE
            && fingerprint(seen) == self.previous
            && seen.roce.opcode != Opcode::CNP;
        if !seen.is_sequenced() {
            return Verdict::copy_if(is_repeat);
        }
        if self.first_run >= MAX_FIRST_RUN {
            (self.first_run, self.balance, self.copies) = (0, 0, Copies::default());
            return Verdict::ORIGINAL;
        }
        self.first_run += u8::from(self.first_run > 0);
        let is_between = psn.since(self.last_copy) > 0 && psn.since(self.last_original) <= 0;
        let verdict = match pause < MAX_PAUSE {
            true if self.balance > 0 && is_between => Verdict::Copy { earlier: 0 },
            true => self.judge_by_pattern(seen, lead, is_repeat),
            false => Verdict::ORIGINAL,
        };
        if let Verdict::Copy { .. } = verdict {
            self.has_shown_copy = true;
            self.copies.record(psn, shown.saturating_add(1));
            (self.last_copy, self.balance) = (psn, self.balance.saturating_add(2));
        }
        verdict
    }

    /// Judges an old packet that may be one of the first of copies that lag.
    fn judge_by_pattern(&mut self, seen: &Sighting, lead: Lead, is_repeat: bool) -> Verdict {
        let follows_new = self.last_original == lead.highest;
        let earlier = match self.pattern.on_old(seen.roce.psn, lead.first, follows_new) {
            Some(Sign::Alternation) => std::mem::take(&mut self.pattern.suspects),
            // A capture is read for single resends, so there one packet is too weak a sign.
            Some(Sign::Opening) if seen.is_time_rough && !self.has_shown_copy => {
                self.first_run = u8::from(!is_repeat);
                0
            }
            _ if is_repeat => return Verdict::Copy { earlier: 0 },
            _ => {
                self.pattern.suspects = self.pattern.suspects.saturating_add(1);
                return Verdict::Original { suspect: self.pattern.suspects };
            }
        };
        self.balance = self.balance.max(FIRST_BALANCE);
        Verdict::Copy { earlier }
    }
}

/// Mixes the opcode and the PSN with the last bytes captured, which in a whole packet are the ICRC.
fn fingerprint(Sighting { roce, packet, .. }: &Sighting) -> u32 {
    let end = packet.last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    end ^ (u32::from(roce.opcode.0) << 24 | roce.psn.get())
}
