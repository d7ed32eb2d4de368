//! The shortcut through admission, for the common packet: the next of a known flow, whose queue has
//! room. It finds the flow and the queue once each, and has the same effect as `admit.rs`.

use super::Reinjector;
use super::admit::{Located, Order, largest_share};
use crate::Holdable;
use crate::packet::Held;
use spillway::units::Time;
use spillway::wire::Flow;

/// The longest that a queue may be for the shortcut to apply. It holds for a whole batch.
#[derive(Clone, Copy)]
pub(crate) struct AppendLimits {
    /// Beyond this many frames, a packet is refused.
    frames: usize,
    /// Beyond this many bytes, a packet may need an ECN mark.
    bytes: u64,
}

impl AppendLimits {
    /// No packet takes the shortcut.
    pub const CLOSED: Self = Self { frames: 0, bytes: 0 };
}

impl<P: Holdable> Reinjector<P> {
    /// `free_frames` is the number of free frames in the pool.
    #[inline]
    pub(crate) fn append_limits(&self, free_frames: usize) -> AppendLimits {
        let bytes = self.config.ecn.map_or(u64::MAX, |thresholds| thresholds.min().0);
        let limits = AppendLimits { frames: largest_share(free_frames, self.pool_frames), bytes };
        if self.takes_shortcuts() { limits } else { AppendLimits::CLOSED }
    }

    /// Takes the packet and adds it to the end of its queue, or else changes nothing. `name` is as
    /// in [`Self::hold_named`].
    #[inline(always)]
    pub(crate) fn try_append(
        &mut self,
        now: Time,
        packet: &mut Option<P>,
        located: &Located,
        limits: AppendLimits,
        name: impl FnOnce(&P) -> Option<Flow>,
    ) -> Option<()> {
        let &Located { identity, ip_len, ttl, priority, order, .. } = located;
        matches!(order, Order::ByPsn | Order::ByArrival).then_some(())?;
        let flow = self.flows.entry_before(identity)?;
        let (id, queue) = self.table.confirm(flow.queue, &located.key)?;
        let packet = packet.take_if(|packet| {
            queue.frames as usize + packet.frames() <= limits.frames && queue.bytes <= limits.bytes
        })?;

        let step = flow.advance(now, identity.psn);
        let rank = if order == Order::ByPsn { step.into() } else { 0 };
        queue.on_deflected(now, &self.config);
        queue.offered += packet.wire_len() as u64;
        if let Some(flows) = self.recorder.on_arrival(now, id, queue, priority) {
            flows.add(identity.flow, ip_len, || name(&packet));
        }
        self.held += 1;
        self.held_frames += packet.frames();
        let held = Held { packet, identity, arrived: now, rank, ip_len, ttl, has_bounced: false };
        queue.push_fresh(held, None, &mut self.entries);
        self.scheduler.add(id, queue, priority);
        Some(())
    }
}
