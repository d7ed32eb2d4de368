//! Follows a neighbour to its new MAC, for the packets that are already addressed to its old one.

use spillway::host::MacMove;
use spillway::pool::{Packet, PoolView};
use spillway::units::Time;
use spillway::wire::{Ethernet, Mac, Tenant};

/// The most moves that are followed at once. A router that changes its MAC makes one on each VLAN.
const MOST: usize = 256;

/// The moves in force, each with the time by which every packet for the old MAC has left. The list
/// is nearly always empty, and a departure then touches no packet memory.
pub(crate) struct Moves(Vec<(MacMove, Time)>);

impl Moves {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MOST))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Follows a move from now on. Its time starts when packets are next readdressed.
    pub(super) fn add(&mut self, new: MacMove) {
        self.end(new.vlans, new.from);
        self.end(new.vlans, new.to);
        let earlier = self.0.iter_mut().map(|it| &mut it.0);
        earlier
            .filter(|it| (it.vlans, it.to) == (new.vlans, new.from))
            .for_each(|it| it.to = new.to);
        self.0.extend((self.0.len() < MOST).then_some((new, Time::NEVER)));
    }

    /// A frame from an old MAC shows that its owner is still there, and has not moved.
    #[cold]
    pub(super) fn on_frame(&mut self, head: &[u8]) {
        if let Ok(header) = Ethernet::parse(head) {
            self.end(Tenant::default().with_vlans_of(&header), header.source);
        }
    }

    fn end(&mut self, vlans: Tenant, from: Mac) {
        self.0.retain(|(it, _)| (it.vlans, it.from) != (vlans, from));
    }

    /// Sends each of `leaving` that is for an old MAC to the new one. No packet that is held now
    /// will be held after `horizon`.
    #[cold]
    pub fn readdress(
        &mut self,
        now: Time,
        horizon: Time,
        leaving: &mut [Packet],
        pool: PoolView<'_>,
    ) {
        for packet in leaving {
            let frame = pool.head_mut(packet);
            let Ok(mut header) = Ethernet::parse(frame) else { continue };
            let old = (Tenant::default().with_vlans_of(&header), header.destination);
            if let Some((found, _)) = self.0.iter().find(|(it, _)| (it.vlans, it.from) == old) {
                header.destination = found.to;
                header.write(frame);
            }
        }
        self.0.iter_mut().for_each(|(_, ends)| *ends = horizon.min(*ends));
        self.0.retain(|(_, ends)| now < *ends);
    }
}
