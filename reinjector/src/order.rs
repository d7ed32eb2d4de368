//! Puts a packet that was overtaken on its way to the node back in its place in the queue.
//!
//! A packet sequence number (PSN) that goes backwards means one of two things. If it falls in a gap
//! just before a held packet of its flow, the packet was overtaken, and belongs in that gap.
//! Otherwise the sender has gone back to resend, and the packet leaves after all that was sent
//! before it. Nothing ever waits for a gap to fill, because most gaps are packets that the switch
//! did not deflect.
//!
//! A packet's *step* is how far its PSN is past that of its flow's previous packet. A step above 1
//! means that there is a gap before the packet.

use crate::list::{Entries, Index, List};
use crate::packet::{Held, Identity};
use crate::table::QueueHint;
use spillway::units::Time;
use spillway::wire::Psn;
use std::time::Duration;

/// The step of the first packet that a sender resends. No packet can be put before it.
const WENT_BACK: u16 = 0;
/// The step of the first packet seen of a flow. Any earlier PSN may belong before it.
const FIRST_SEEN: u16 = u16::MAX;
/// How many held packets are searched for a gap.
const SEARCH_DEPTH: usize = 4096;
const WAYS: usize = 4;
const TABLE_ENTRIES: std::ops::RangeInclusive<usize> = 1 << 16..=1 << 18;
/// A lower PSN counts as a resend only if the flow was seen within this time. A flow that advances
/// by half of the PSN space also seems to have gone back, but even at 400 Gbit/s that takes longer.
const RECENT: Duration = Duration::from_millis(250);

/// The newest PSN of each recent flow, in a set-associative table. A flow may use any entry of its
/// set. When a set has more flows than entries, an evicted flow looks new on its return, and its
/// packets keep their order of arrival. So the table has a fixed size, yet refuses no packet.
pub(crate) struct FlowTable(Vec<FlowSet>);

/// The entries that share one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct FlowSet([FlowEntry; WAYS]);

#[derive(Clone, Copy, Default)]
pub(crate) struct FlowEntry {
    flow: u32,
    psn: Psn,
    /// The highest PSN of the flow so far. Unlike `psn`, it stays when the sender goes back.
    highest: Psn,
    /// When the flow was last seen, in ticks of about 17 ms. The count wraps.
    seen: u16,
    /// Where the flow's queue was last found. An earlier flow in this entry may have left the hint.
    pub queue: QueueHint,
}

impl FlowEntry {
    /// Notes the packet for which [`FlowTable::entry_before`] gave this entry, and returns its step.
    #[inline(always)]
    pub fn advance(&mut self, now: Time, psn: Psn) -> u16 {
        let step = psn.since(self.psn).min(FIRST_SEEN.into()) as u16;
        (self.psn, self.highest, self.seen) = (psn, psn, ticks(now.as_nanos()));
        step
    }
}

#[inline]
fn ticks(nanos: u64) -> u16 {
    (nanos >> 24) as u16
}

/// Where a packet is inserted in its queue.
#[derive(Default)]
pub(crate) struct Placement {
    /// The packet goes before this entry, or at the end if there is none.
    pub before: Option<Index>,
    pub step: u16,
    /// Whether the packet's sender has just gone back over packets that were deflected.
    pub is_resend: bool,
}

impl FlowSet {
    #[inline(always)]
    fn way(&self, flow: u32) -> usize {
        let home = flow as usize % WAYS;
        if self.0[home].flow == flow { home } else { self.other_way(flow, home) }
    }

    /// The flow's position in the set, given that it is not at `home`. If the flow is absent, this
    /// is an unused entry (`home` for preference), or else the least recently seen.
    #[inline(never)]
    fn other_way(&self, flow: u32, home: usize) -> usize {
        let ways = || (0..WAYS).map(|step| home ^ step);
        let holding = |flow| ways().find(|&way| self.0[way % WAYS].flow == flow);
        let age = |&way: &usize| self.0[way].seen.wrapping_sub(self.0[home].seen) as i16;
        holding(flow).or_else(|| holding(0)).or_else(|| ways().min_by_key(age)).unwrap_or(home)
            % WAYS
    }
}

impl FlowTable {
    /// A larger pool gets a larger table.
    pub fn new(pool_frames: usize) -> Self {
        let size = (pool_frames / 4)
            .next_power_of_two()
            .clamp(*TABLE_ENTRIES.start(), *TABLE_ENTRIES.end());
        let mut sets = spillway::sys::large_table(size / WAYS);
        sets.resize(size / WAYS, FlowSet::default());
        Self(sets)
    }

    #[inline(always)]
    fn set(&self, packet: Identity) -> usize {
        (packet.flow as usize / WAYS) & (self.0.len() - 1)
    }

    /// The flow's entry, or else the entry that it would take.
    #[inline(always)]
    fn entry(&self, packet: Identity) -> &FlowEntry {
        let set = &self.0[self.set(packet)];
        &set.0[set.way(packet.flow)]
    }

    #[inline(always)]
    fn entry_mut(&mut self, packet: Identity) -> &mut FlowEntry {
        let set = self.set(packet);
        let way = self.0[set].way(packet.flow);
        &mut self.0[set].0[way]
    }

    #[inline(always)]
    pub fn prefetch(&self, packet: Identity) {
        spillway::sys::prefetch(&self.0[self.set(packet)]);
    }

    #[inline(always)]
    pub fn hint(&self, packet: Identity) -> QueueHint {
        self.entry(packet).queue
    }

    #[inline(always)]
    pub fn hint_mut(&mut self, packet: Identity) -> &mut QueueHint {
        &mut self.entry_mut(packet).queue
    }

    /// Whether the packet's PSN is known to be higher than every earlier PSN of its flow.
    #[inline]
    pub fn is_ahead(&self, packet: Identity) -> bool {
        let entry = self.entry(packet);
        entry.flow == packet.flow && packet.psn.since(entry.highest) > 0
    }

    /// The entry of the packet's flow, if that flow is known, is not resending, and has had only
    /// lower PSNs.
    #[inline(always)]
    pub fn entry_before(&mut self, packet: Identity) -> Option<&mut FlowEntry> {
        Some(self.entry_mut(packet)).filter(|entry| {
            entry.flow == packet.flow
                && entry.psn == entry.highest
                && packet.psn.since(entry.psn) > 0
        })
    }

    /// Notes a packet that goes to the end of its queue.
    #[inline]
    pub fn note(&mut self, now: Time, packet: Identity) -> Placement {
        let entry = self.entry_mut(packet);
        let is_behind = entry.flow == packet.flow && packet.psn.since(entry.highest) < 0;
        let highest = if is_behind { entry.highest } else { packet.psn };
        (entry.flow, entry.psn, entry.highest, entry.seen) =
            (packet.flow, packet.psn, highest, ticks(now.as_nanos()));
        Placement::default()
    }

    #[inline(always)]
    pub fn place<P>(
        &mut self,
        now: Time,
        packet: Identity,
        list: &List,
        entries: &mut Entries<Held<P>>,
    ) -> Placement {
        let entry = self.entry(packet);
        let step = match packet.psn.since(entry.psn) {
            _ if entry.flow != packet.flow => FIRST_SEEN,
            ahead @ 1.. => ahead.try_into().unwrap_or(FIRST_SEEN),
            _ => return self.place_behind(now, packet, list, entries),
        };
        Placement { step, ..self.note(now, packet) }
    }

    #[inline(always)]
    fn place_behind<P>(
        &mut self,
        now: Time,
        packet: Identity,
        list: &List,
        entries: &mut Entries<Held<P>>,
    ) -> Placement {
        if let Some((successor, distance)) = find_gap(packet, list, entries) {
            let gap = std::mem::replace(&mut entries.get_mut(successor).rank, distance.into());
            return Placement {
                before: Some(successor),
                step: gap as u16 - distance,
                is_resend: false,
            };
        }
        let age = ticks(now.as_nanos()).wrapping_sub(self.entry(packet).seen);
        Placement {
            step: WENT_BACK,
            is_resend: age < ticks(RECENT.as_nanos() as u64),
            ..self.note(now, packet)
        }
    }
}

/// Whether the very same packet is among the latest in `list`.
pub(crate) fn holds_copy<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> bool {
    entries.backwards(list).take(SEARCH_DEPTH).any(|(_, held)| held.identity == packet)
}

/// Finds the held packet that has a gap before it in which `packet` falls. Also returns how many
/// PSNs before that packet it falls.
#[cold]
fn find_gap<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> Option<(Index, u16)> {
    let recent = entries.backwards(list).take(SEARCH_DEPTH);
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
