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

use crate::queue::{Fifo, Fifos, Held, Identity, Index, Stamp};

/// The step of a packet before which no other can be put, such as the first that a sender resends.
pub(super) const NO_GAP: u32 = 0;
/// The step of the first packet seen of a flow. Any earlier PSN may belong before it.
pub(super) const FIRST_SEEN: u32 = u16::MAX as u32;
/// How many held packets are searched for a gap.
const SEARCH_DEPTH: usize = 4096;

type Entries = Fifos<Held<Stamp>>;

/// Whether the very same packet is among the latest in `list`.
pub(super) fn holds_copy(packet: Identity, list: &Fifo, entries: &Entries) -> bool {
    entries.backwards(list).take(SEARCH_DEPTH).any(|(_, held)| held.note.identity() == packet)
}

/// If `packet` falls in a gap before a held packet, splits that gap. Returns the held packet, and the
/// step of `packet`.
pub(super) fn split_gap(
    packet: Identity,
    list: &Fifo,
    entries: &mut Entries,
) -> Option<(Index, u32)> {
    let (successor, distance) = find_gap(packet, list, entries)?;
    let gap = std::mem::replace(&mut entries.get_mut(successor).note.rank, distance);
    Some((successor, gap - distance))
}

fn find_gap(packet: Identity, list: &Fifo, entries: &Entries) -> Option<(Index, u32)> {
    let recent = entries.backwards(list).take(SEARCH_DEPTH).map(|(index, held)| (index, held.note));
    for (index, stamp) in recent.filter(|(_, stamp)| stamp.identity().flow == packet.flow) {
        match u16::try_from(stamp.identity().psn.since(packet.psn)).ok()?.into() {
            0 => return None,
            distance if distance < stamp.rank => return Some((index, distance)),
            _ if stamp.rank == NO_GAP => return None,
            _ => {}
        }
    }
    None
}

/// The entry that a packet with this send order goes before, among those that have left once. Most
/// bounces belong at the end, but a probe belongs at the front, so the front is checked first.
pub(super) fn successor(send_order: u32, list: &Fifo, entries: &Entries) -> Option<Index> {
    let is_later =
        |(_, it): &(Index, &Held<Stamp>)| it.note.rank.wrapping_sub(send_order) as i32 > 0;
    let first = entries.front(list).filter(is_later);
    first.or_else(|| entries.backwards(list).take_while(is_later).last()).map(|(index, _)| index)
}
