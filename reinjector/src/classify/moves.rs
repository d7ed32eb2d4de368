//! Follows a neighbour to its new MAC, or a reload to its gateway, for the packets that are already
//! addressed to the old one.

use super::rules::Rules;
use crate::queue::{headers_of, roce_of};
use spillway::host::MacMove;
use spillway::pool::{Packet, PoolView};
use spillway::units::Time;
use spillway::wire::{Ethernet, Mac, Tenant};
use std::time::Duration;

/// The most moves that are followed at once. A router that changes its MAC makes one on each VLAN.
const MOST: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Move {
    Mac(MacMove),
    /// The port had this gateway, or none, before a reload.
    Gateway(Option<Mac>),
}

impl Move {
    /// The MAC that `packet` must go to instead, if this move concerns it.
    fn next_hop(&self, packet: &Packet, rules: &Rules, pool: PoolView<'_>) -> Option<Mac> {
        let (header, ip) = headers_of(pool.head(packet));
        let vlans = Tenant::default().with_vlans_of(&header);
        match *self {
            Self::Mac(it) => ((it.vlans, it.from) == (vlans, header.destination)).then_some(it.to),
            // A mirrored frame keeps its header, and other IP than the node's own returns to its sender.
            Self::Gateway(_) if header.source != rules.own => None,
            Self::Gateway(_) if !rules.is_own(ip.source) && roce_of(packet, pool).is_none() => None,
            Self::Gateway(former) => rules.gateway().or_else(|| {
                rules
                    .routers(vlans, ip.destination)
                    .next()
                    .filter(|_| former == Some(header.destination))
            }),
        }
    }
}

/// The moves in force, each with the time at which it may end. The list is nearly always empty, and
/// a departure then touches no packet memory.
pub(crate) struct Moves(Vec<(Move, Time)>);

impl Moves {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MOST))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Follows a move from now on. Its time starts when packets are next readdressed.
    pub(super) fn add(&mut self, new: Move) {
        let Move::Mac(moved) = new else {
            // The operator's word comes first.
            self.0.retain(|it| it.0 != new);
            self.0.truncate(MOST - 1);
            return self.0.insert(0, (new, Time::NEVER));
        };
        self.end(moved.vlans, moved.from);
        self.end(moved.vlans, moved.to);
        for (earlier, _) in &mut self.0 {
            match earlier {
                Move::Mac(it) if (it.vlans, it.to) == (moved.vlans, moved.from) => it.to = moved.to,
                _ => {}
            }
        }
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
        self.0.retain(|it| !matches!(it.0, Move::Mac(it) if (it.vlans, it.from) == (vlans, from)));
    }

    /// Sends each of `leaving` that is for an old MAC to the new one.
    #[cold]
    pub(super) fn readdress(&self, leaving: &mut [Packet], rules: &Rules, pool: PoolView<'_>) {
        for packet in leaving {
            if let Some(to) = self.0.iter().find_map(|it| it.0.next_hop(packet, rules, pool)) {
                let frame = pool.head_mut(packet);
                let (mut header, _) = headers_of(frame);
                header.destination = to;
                header.write(frame);
            }
        }
    }

    /// Ends the moves that have lasted for the `longest` time that a packet is normally held. While
    /// a slow link leaves `any_older` packets in the queues, they last for that time again.
    #[cold]
    pub fn expire(&mut self, now: Time, longest: Duration, any_older: impl FnOnce() -> bool) {
        if self.0.iter().any(|(_, ends)| *ends <= now) && !any_older() {
            self.0.retain(|(_, ends)| now < *ends);
        }
        let open = self.0.iter_mut().filter(|(_, ends)| *ends <= now || *ends == Time::NEVER);
        open.for_each(|(_, ends)| *ends = now + longest);
    }
}
