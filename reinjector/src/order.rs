//! Puts a packet that was overtaken on its way here back in its place.
//!
//! A PSN that goes backwards means one of two things. If it falls in a gap just before a held
//! packet of its flow, it was overtaken, and belongs in that gap. Otherwise the sender has gone
//! back, and the packet leaves after all that it sent before. Nothing ever waits for a gap to fill:
//! most gaps are packets that the switch did not deflect.

use crate::list::{Entries, Index, List};
use crate::packet::{Held, Identity};
use spillway::units::Time;
use spillway::wire::Psn;
use std::time::Duration;

/// The step of a packet that nothing can be put before: the first that a sender resends.
const WENT_BACK: u16 = 0;
/// The step of the first packet seen of a flow, before which there may be anything.
const FIRST_SEEN: u16 = u16::MAX;
/// How many held packets are searched for a gap.
const REACH: usize = 4096;
const SLOTS: usize = 1 << 16;
/// At 400 Gbit/s a flow takes longer than this to go half way round the PSNs, and so to seem to
/// have gone back when it has not.
const RECENT: Duration = Duration::from_millis(250);

/// The newest PSN of each recent flow. When two flows share a slot, each looks new after the other
/// has passed, and keeps its order of arrival. So the table is bounded, yet refuses nothing.
pub(crate) struct Flows(Box<[Slot]>);

#[derive(Clone, Copy, Default)]
struct Slot {
    flow: u32,
    psn: Psn,
    seen: Time,
}

/// Where a packet goes.
#[derive(Default)]
pub(crate) struct Place {
    /// Before this entry, or else at the end.
    pub before: Option<Index>,
    pub step: u16,
    /// Whether its sender has just gone back over packets that were deflected.
    pub is_resend: bool,
}

impl Flows {
    pub fn new() -> Self {
        Self(vec![Slot::default(); SLOTS].into())
    }

    #[inline]
    pub fn place<P>(
        &mut self,
        now: Time,
        packet: Identity,
        list: &List,
        entries: &mut Entries<Held<P>>,
    ) -> Place {
        let slot = &mut self.0[packet.flow as usize % SLOTS];
        let step = match packet.psn.since(slot.psn) {
            _ if slot.flow != packet.flow => FIRST_SEEN,
            ahead @ 1.. => ahead.try_into().unwrap_or(FIRST_SEEN),
            _ => match find_gap(packet, list, entries) {
                None => WENT_BACK,
                Some((successor, distance)) => {
                    let gap = std::mem::replace(&mut entries.get_mut(successor).step, distance);
                    return Place {
                        before: Some(successor),
                        step: gap - distance,
                        is_resend: false,
                    };
                }
            },
        };
        let is_resend = step == WENT_BACK && now - slot.seen < RECENT;
        *slot = Slot { flow: packet.flow, psn: packet.psn, seen: now };
        Place { before: None, step, is_resend }
    }
}

/// Whether the very same packet is among the latest in `list`.
pub(crate) fn holds_copy<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> bool {
    entries.backwards(list).take(REACH).any(|(_, held)| held.identity == packet)
}

/// The held packet whose gap `packet` falls in, and how far before it.
fn find_gap<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> Option<(Index, u16)> {
    let recent = entries.backwards(list).take(REACH);
    for (index, held) in recent.filter(|(_, held)| held.identity.flow == packet.flow) {
        match u16::try_from(held.identity.psn.since(packet.psn)).ok()? {
            0 => return None,
            distance if distance < held.step => return Some((index, distance)),
            _ if held.step == WENT_BACK => return None,
            _ => {}
        }
    }
    None
}
