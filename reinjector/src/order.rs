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
const TABLE_ENTRIES: std::ops::RangeInclusive<usize> = 1 << 12..=1 << 18;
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
    /// Notes a packet whose PSN [`FlowTable::step`] has accepted.
    #[inline(always)]
    pub fn advance(&mut self, now: Time, psn: Psn) {
        (self.psn, self.highest, self.seen) = (psn, psn, ticks(now.as_nanos()));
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
    /// The table has room for a flow in every four frames of the pool, and for four in each queue.
    pub fn new(pool_frames: usize, max_queues: usize) -> Self {
        let size = (pool_frames / 4)
            .max(4 * max_queues)
            .next_power_of_two()
            .clamp(*TABLE_ENTRIES.start(), *TABLE_ENTRIES.end());
        let mut sets = spillway::sys::large_table(size / WAYS);
        sets.resize(size / WAYS, FlowSet::default());
        Self(sets)
    }

    #[inline(always)]
    fn set(&self, flow: u32) -> usize {
        (flow as usize / WAYS) & (self.0.len() - 1)
    }

    /// The flow's entry, or else the entry that it would take.
    #[inline(always)]
    fn entry(&self, flow: u32) -> &FlowEntry {
        let set = &self.0[self.set(flow)];
        &set.0[set.way(flow)]
    }

    #[inline(always)]
    fn entry_mut(&mut self, flow: u32) -> &mut FlowEntry {
        let set = self.set(flow);
        let set = &mut self.0[set];
        &mut set.0[set.way(flow)]
    }

    #[inline(always)]
    pub fn prefetch(&self, flow: u32) {
        spillway::sys::prefetch(self.0.as_ptr().wrapping_add(self.set(flow)));
    }

    #[inline(always)]
    pub fn hint(&self, flow: u32) -> QueueHint {
        self.entry(flow).queue
    }

    #[inline(always)]
    pub fn hint_mut(&mut self, packet: Identity) -> &mut QueueHint {
        &mut self.entry_mut(packet.flow).queue
    }

    /// Whether the packet's PSN is known to be higher than every earlier PSN of its flow.
    #[inline]
    pub fn is_ahead(&self, packet: Identity) -> bool {
        let entry = self.entry(packet.flow);
        entry.flow == packet.flow && packet.psn.since(entry.highest) > 0
    }

    /// The entry of the flow and the step to `psn`, if the flow is known, is not resending, and has
    /// had only PSNs that are a little lower.
    #[inline(always)]
    pub fn step(&mut self, flow: u32, psn: Psn) -> Option<(&mut FlowEntry, u32)> {
        let set = self.set(flow);
        let FlowSet(ways) = &mut self.0[set];
        let entry = match flow as usize % WAYS {
            home if ways[home].flow == flow => &mut ways[home],
            _ => {
                std::hint::cold_path();
                ways.iter_mut().find(|entry| entry.flow == flow)?
            }
        };
        // This misses where the PSN wraps, and leaves that one packet to the general path.
        let step = psn.get().wrapping_sub(entry.psn.get());
        (entry.psn == entry.highest && (1..FIRST_SEEN.into()).contains(&step))
            .then_some((entry, step))
    }

    /// Notes a packet that goes to the end of its queue.
    #[inline]
    pub fn note(&mut self, now: Time, packet: Identity) -> Placement {
        let entry = self.entry_mut(packet.flow);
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
        let entry = self.entry(packet.flow);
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
        let age = ticks(now.as_nanos()).wrapping_sub(self.entry(packet.flow).seen);
        Placement {
            step: WENT_BACK,
            is_resend: age < ticks(RECENT.as_nanos() as u64),
            ..self.note(now, packet)
        }
    }
}

/// Whether the very same packet is among the latest in `list`.
pub(crate) fn holds_copy<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> bool {
    entries.backwards(list).take(SEARCH_DEPTH).any(|(_, held)| held.stamp.identity == packet)
}

/// Finds the held packet that has a gap before it in which `packet` falls. Also returns how many
/// PSNs before that packet it falls.
#[cold]
fn find_gap<P>(packet: Identity, list: &List, entries: &Entries<Held<P>>) -> Option<(Index, u16)> {
    let recent = entries.backwards(list).take(SEARCH_DEPTH);
    for (index, held) in recent.filter(|(_, held)| held.stamp.identity.flow == packet.flow) {
        match u16::try_from(held.stamp.identity.psn.since(packet.psn)).ok()? {
            0 => return None,
            distance if u32::from(distance) < held.rank => return Some((index, distance)),
            _ if held.rank == u32::from(WENT_BACK) => return None,
            _ => {}
        }
    }
    None
}
