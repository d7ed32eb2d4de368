//! The shortcut through admission, for the common packet: the next of a known flow, whose queue has
//! room. It finds the flow and the queue once each, and has the same effect as `admit.rs`.

use super::Reinjector;
use super::admit::{Located, Order, largest_share};
use crate::Holdable;
use crate::list::Entries;
use crate::packet::{Held, Identity, Stamp};
use crate::queue::Queue;
use spillway::units::Time;
use spillway::wire::Flow;

/// The longest that a queue may be for the shortcut to apply. It holds for a whole batch.
#[derive(Clone, Copy)]
pub(crate) struct AppendLimits {
    /// Beyond this many frames, a packet is refused.
    frames: u32,
    /// Beyond this many bytes, a packet may need an ECN mark.
    bytes: u64,
}

impl AppendLimits {
    /// No packet takes the shortcut.
    pub const CLOSED: Self = Self { frames: 0, bytes: 0 };
}

/// The end of a queue, where a packet that has been admitted must be put.
#[must_use]
pub(crate) struct Tail<'a, P> {
    queue: &'a mut Queue,
    entries: &'a mut Entries<Held<P>>,
    located: &'a Located,
    now: Time,
    rank: u32,
}

impl<P: Holdable> Tail<'_, P> {
    #[inline(always)]
    pub fn push(self, packet: P, icrc: [u8; 4]) {
        let Self { queue, entries, located: &Located { identity, ip_len, ttl, .. }, now, rank } =
            self;
        let stamp = Stamp {
            arrived: now,
            identity: Identity { icrc, ..identity },
            ip_len,
            ttl,
            has_bounced: false,
        };
        queue.push_fresh(Held { packet, stamp, rank }, None, entries);
    }
}

impl<P: Holdable> Reinjector<P> {
    /// `free_frames` is the number of free frames in the pool.
    #[inline]
    pub(crate) fn append_limits(&self, free_frames: usize) -> AppendLimits {
        let limits = AppendLimits {
            frames: largest_share(free_frames, self.pool_frames).try_into().unwrap_or(u32::MAX),
            bytes: self.config.ecn.map_or(u64::MAX, |thresholds| thresholds.min().0),
        };
        if self.takes_shortcuts() { limits } else { AppendLimits::CLOSED }
    }

    /// Admits `packet`, or else changes nothing. `name` is as in [`Self::hold_named`].
    #[inline(always)]
    pub(crate) fn admit_next<'a>(
        &'a mut self,
        now: Time,
        located: &'a Located,
        packet: &P,
        limits: AppendLimits,
        name: impl FnOnce() -> Option<Flow>,
    ) -> Option<Tail<'a, P>> {
        let (entry, step) = self.flows.step(located.identity.flow, located.identity.psn)?;
        let rank = match located.order {
            Order::ByPsn => step,
            Order::ByArrival => 0,
            _ => return None,
        };
        let (id, queue) = self.table.confirm(entry.queue, &located.key)?;
        if queue.frames + packet.frames() as u32 > limits.frames || queue.bytes > limits.bytes {
            return None;
        }

        entry.advance(now, located.identity.psn);
        self.held += 1;
        self.held_frames += packet.frames();
        queue.offered += packet.wire_len() as u64;
        queue.on_deflected(now, &self.config);
        self.scheduler.add(id, queue, located.priority);
        if let Some(flows) = self.recorder.on_arrival(now, id, queue, located.priority) {
            flows.add(located.identity.flow, located.ip_len, name);
        }
        Some(Tail { queue, entries: &mut self.entries, located, now, rank })
    }
}
