//! Follows one flow through a capture or a mirror, either of which may show a packet twice.
//! `spill-bench inspect` and an observing node both use these rules.
//!
//! Copies that begin in the middle of a flow look like resends at first. So an old packet that could
//! be such a copy is a *suspect*: it is counted as resent, and taken back if copies do follow.

mod duplicates;
mod pattern;
mod sighting;

pub use sighting::Sighting;

use crate::wire::Psn;
use crate::wire::sequence::{Place, Sequence, Step};
use duplicates::{DuplicateFilter, Verdict};
use std::time::Duration;

/// How far one connection's flow has come.
#[derive(Default, Clone)]
pub struct Follower {
    filter: DuplicateFilter,
    /// How far the sequenced packets have come.
    sequence: Option<Sequence>,
    /// The highest PSN of a numbered packet, and how far that is from the first.
    furthest: Option<(Psn, u32)>,
    /// The time of the last numbered packet, in nanoseconds.
    last_at: u64,
}

/// What a sighting is to its flow.
pub enum Finding {
    /// It is a second copy of a packet that was sent once.
    Duplicate {
        /// How many suspects it shows to have been copies too. That is none, or all since the last
        /// one with the number 1.
        earlier: u32,
    },
    /// It is the packet that was due, or it has no PSN of its own.
    InOrder,
    /// It is new, and this many PSNs are missing before it.
    Gap(u32),
    /// It is late or resent.
    Old(OldPacket),
}

/// A packet whose PSN is not past its flow's highest.
#[derive(Clone, Copy)]
pub struct OldPacket {
    /// Its PSN.
    pub psn: Psn,
    /// How far the flow had come.
    pub sequence: Sequence,
    /// The time since the flow's last packet.
    pub pause: Duration,
    /// Its number in a run of suspects, from 1, or 0 if it is none.
    pub suspect: u32,
}

impl Follower {
    /// Whether the packet belongs to a later connection that has the same queue pair number.
    pub fn has_ended_before(&self, seen: &Sighting) -> bool {
        let Some((furthest, used)) = self.furthest.filter(|_| seen.is_numbered()) else {
            return false;
        };
        let (pause, ahead) = (self.pause_before(seen), seen.roce.psn.since(furthest));
        self.sequence.unwrap_or_default().has_ended(pause, ahead, used)
    }

    /// Takes in the flow's next sighting.
    pub fn follow(&mut self, seen: &Sighting) -> Finding {
        let suspect = match self.filter.judge(seen) {
            Verdict::Copy { earlier } => return Finding::Duplicate { earlier },
            Verdict::Original { suspect } => suspect,
        };
        let finding = if seen.is_sequenced() { self.step(seen, suspect) } else { Finding::InOrder };
        if seen.is_numbered() {
            let (furthest, used) = self.furthest.get_or_insert((seen.roce.psn, 0));
            let step = seen.roce.psn.since(*furthest).max(0) as u32;
            (*furthest, *used, self.last_at) =
                (*furthest + step, used.saturating_add(step), seen.time);
        }
        finding
    }

    fn step(&mut self, seen: &Sighting, suspect: u32) -> Finding {
        let (place, pause) = (Place::of(&seen.roce, seen.packet), self.pause_before(seen));
        let Some(sequence) = &mut self.sequence else {
            self.sequence = Some(Sequence::new(place));
            return Finding::InOrder;
        };
        match sequence.follow(place) {
            Step::Next => Finding::InOrder,
            Step::Gap(skipped) => Finding::Gap(skipped),
            Step::Old => {
                Finding::Old(OldPacket { psn: place.psn, sequence: *sequence, pause, suspect })
            }
        }
    }

    fn pause_before(&self, seen: &Sighting) -> Duration {
        Duration::from_nanos(seen.time.saturating_sub(self.last_at))
    }
}
