//! Puts a packet that was overtaken on its way here back in its place.
//!
//! A PSN that goes backwards means one of two things. If it falls in a gap just before a held
//! packet of its flow, it was overtaken, and belongs in that gap. Otherwise the sender has gone
//! back, and the packet leaves after all that it sent before. Nothing ever waits for a gap to fill:
//! most gaps are packets that the switch did not deflect.

use crate::list::{Entries, Index, List};
use crate::packet::{Held, Identity};
use crate::table::Hint;
use spillway::units::Time;
use spillway::wire::Psn;
use std::time::Duration;

/// The step of a packet that nothing can be put before: the first that a sender resends.
const WENT_BACK: u16 = 0;
/// The step of the first packet seen of a flow, before which there may be anything.
const FIRST_SEEN: u16 = u16::MAX;
/// How many held packets are searched for a gap.
const REACH: usize = 4096;
const WAYS: usize = 4;
const SLOTS: std::ops::RangeInclusive<usize> = 1 << 16..=1 << 18;
/// At 400 Gbit/s a flow takes longer than this to go half way round the PSNs, and so to seem to
/// have gone back when it has not.
const RECENT: Duration = Duration::from_millis(250);

/// The newest PSN of each recent flow. A flow may be in any slot of one cache line. When more flows
/// share a line, one looks new after the others have passed, and keeps its order of arrival. So the
/// table is bounded, yet refuses nothing.
pub(crate) struct Flows(Vec<Line>);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([Slot; WAYS]);

#[derive(Clone, Copy, Default)]
struct Slot {
    flow: u32,
    psn: Psn,
    /// The furthest that the flow has come, which stays when it goes back.
    highest: Psn,
    /// In ticks of about 17 ms. It wraps.
    seen: u16,
    /// Any flow that shares the slot may have left this.
    queue: Hint,
}

#[inline]
fn ticks(nanos: u64) -> u16 {
    (nanos >> 24) as u16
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

impl Line {
    #[inline(always)]
    fn way(&self, flow: u32) -> usize {
        let home = flow as usize % WAYS;
        if self.0[home].flow == flow { home } else { self.other_way(flow, home) }
    }

    /// Where else the flow is; or an unused slot, its own first; or the one unused for longest.
    #[inline(never)]
    fn other_way(&self, flow: u32, home: usize) -> usize {
        let ways = || (0..WAYS).map(|step| home ^ step);
        let holding = |flow| ways().find(|&way| self.0[way % WAYS].flow == flow);
        let age = |&way: &usize| self.0[way].seen.wrapping_sub(self.0[home].seen) as i16;
        holding(flow).or_else(|| holding(0)).or_else(|| ways().min_by_key(age)).unwrap_or(home)
            % WAYS
    }
}

impl Flows {
    /// A larger pool gets a larger table.
    pub fn new(pool_frames: usize) -> Self {
        let slots = (pool_frames / 4).next_power_of_two().clamp(*SLOTS.start(), *SLOTS.end());
        let mut lines = spillway::sys::large_table(slots / WAYS);
        lines.resize(slots / WAYS, Line::default());
        Self(lines)
    }

    #[inline(always)]
    fn line(&self, packet: Identity) -> usize {
        (packet.flow as usize / WAYS) & (self.0.len() - 1)
    }

    /// The flow's slot, or else the one that it would take.
    #[inline(always)]
    fn slot(&self, packet: Identity) -> &Slot {
        let line = &self.0[self.line(packet)];
        &line.0[line.way(packet.flow)]
    }

    #[inline(always)]
    fn slot_mut(&mut self, packet: Identity) -> &mut Slot {
        let line = self.line(packet);
        let way = self.0[line].way(packet.flow);
        &mut self.0[line].0[way]
    }

    #[inline(always)]
    pub fn prefetch(&self, packet: Identity) {
        spillway::sys::prefetch(&self.0[self.line(packet)]);
    }

    #[inline(always)]
    pub fn hint(&self, packet: Identity) -> Hint {
        self.slot(packet).queue
    }

    #[inline(always)]
    pub fn hint_mut(&mut self, packet: Identity) -> &mut Hint {
        &mut self.slot_mut(packet).queue
    }

    /// Whether it is known to be past every packet of its flow so far.
    #[inline]
    pub fn is_ahead(&self, packet: Identity) -> bool {
        let slot = self.slot(packet);
        slot.flow == packet.flow && packet.psn.since(slot.highest) > 0
    }

    /// Notes a packet that goes to the end of its queue.
    #[inline]
    pub fn note(&mut self, now: Time, packet: Identity) -> Place {
        let slot = self.slot_mut(packet);
        let is_behind = slot.flow == packet.flow && packet.psn.since(slot.highest) < 0;
        let highest = if is_behind { slot.highest } else { packet.psn };
        (slot.flow, slot.psn, slot.highest, slot.seen) =
            (packet.flow, packet.psn, highest, ticks(now.as_nanos()));
        Place::default()
    }

    #[inline(always)]
    pub fn place<P>(
        &mut self,
        now: Time,
        packet: Identity,
        list: &List,
        entries: &mut Entries<Held<P>>,
    ) -> Place {
        let slot = self.slot(packet);
        let step = match packet.psn.since(slot.psn) {
            _ if slot.flow != packet.flow => FIRST_SEEN,
            ahead @ 1.. => ahead.try_into().unwrap_or(FIRST_SEEN),
            _ => return self.place_behind(now, packet, list, entries),
        };
        Place { step, ..self.note(now, packet) }
    }

    #[inline(always)]
    fn place_behind<P>(
        &mut self,
        now: Time,
        packet: Identity,
        list: &List,
        entries: &mut Entries<Held<P>>,
    ) -> Place {
        if let Some((successor, distance)) = find_gap(packet, list, entries) {
            let gap = std::mem::replace(&mut entries.get_mut(successor).rank, distance.into());
            return Place {
                before: Some(successor),
                step: gap as u16 - distance,
                is_resend: false,
            };
        }
        let age = ticks(now.as_nanos()).wrapping_sub(self.slot(packet).seen);
        Place {
            step: WENT_BACK,
            is_resend: age < ticks(RECENT.as_nanos() as u64),
            ..self.note(now, packet)
        }
    }
}

/// Whether the very same packet is among the latest in `list`.
pub(crate) fn holds_copy<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> bool {
    entries.backwards(list).take(REACH).any(|(_, held)| held.identity == packet)
}

/// The held packet whose gap `packet` falls in, and how far before it.
#[cold]
fn find_gap<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> Option<(Index, u16)> {
    let recent = entries.backwards(list).take(REACH);
    for (index, held) in recent.filter(|(_, held)| held.identity.flow == packet.flow) {
        match u16::try_from(held.identity.psn.since(packet.psn)).ok()? {
            0 => return None,
            distance if u32::from(distance) < held.rank => return Some((index, distance)),
            _ if held.rank == u32::from(WENT_BACK) => return None,
            _ => {}
        }
    }
    None
}
