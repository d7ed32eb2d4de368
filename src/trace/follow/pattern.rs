//! Finds the first sign that one point shows a flow's packets twice, with a lag between the copies.

use crate::wire::Psn;

/// A mirror that doubles a flow does so from the start. It is taken to show a copy of one of this
/// many first PSNs, even if it misses some.
const OPENING: i32 = u16::BITS as i32;
/// Later in a flow, it takes this many old PSNs that rise one by one, with new ones between them.
/// A go-back-N sender sends nothing new while it resends, and selective repeat resends few PSNs.
const CONVINCING: i32 = 32;

/// What the order of one flow's PSNs has shown.
#[derive(Default, Clone)]
pub(super) struct Pattern {
    /// A bit for each PSN of the opening that has come.
    opening: u16,
    last_old: Psn,
    /// The PSN after the last long gap. Old PSNs before it have probably been overtaken.
    gap_end: Psn,
    /// The old PSNs that have risen between new ones, less twice the PSNs that they left out.
    score: i32,
    /// How many of the latest run of rising old PSNs have been counted as resent.
    pub suspects: u32,
}

/// Why an old packet seems to be a copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    /// It repeats the start of its flow.
    Opening,
    /// Old and new PSNs have long been alternating.
    Alternation,
}

impl Pattern {
    /// Takes in a new PSN, which is `ahead` of the flow's highest.
    pub fn on_new(&mut self, psn: Psn, first: Psn, ahead: i32) {
        self.opening |= 1u16.checked_shl(psn.since(first) as u32).unwrap_or(0);
        // The end of an old gap moves along, so that the PSNs do not wrap past it.
        if psn == first || ahead > OPENING {
            self.gap_end = psn;
        } else if psn.since(self.gap_end) > 1 << 22 {
            self.gap_end = self.gap_end + (1 << 21);
        }
    }

    /// Takes in an old PSN that is not known to be a copy.
    pub fn on_old(&mut self, psn: Psn, first: Psn, follows_new: bool) -> Option<Sign> {
        let step = psn.since(std::mem::replace(&mut self.last_old, psn));
        if (1..=OPENING).contains(&step) && psn.since(self.gap_end) >= 0 {
            self.score = (self.score + i32::from(follows_new) - 2 * (step - 1)).max(0);
        } else {
            (self.score, self.suspects) = (0, 0);
        }
        if self.score >= CONVINCING {
            self.score = 0;
            return Some(Sign::Alternation);
        }
        let repeats_opening = match psn.since(first) {
            ..0 => true,
            // If the first packet seen was itself a copy, the next copies fill a gap.
            place @ 0..OPENING => self.opening >> place & 1 == 1 || (step == 1 && place > 1),
            _ => false,
        };
        (repeats_opening && follows_new).then_some(Sign::Opening)
    }
}
