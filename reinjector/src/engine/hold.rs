//! The second pass over a batch: it puts the packets, which are ready to leave, in their queues.

use super::rewrite::edit_ip_header;
use super::{Admission, DropReason, Engine};
use crate::reinjector::AppendLimits;
use crate::{Bounce, Located};
use spillway::pool::{Cache, OwnsFrames, Packet};
use spillway::units::Time;
use spillway::wire::{Encapsulation, Flow};

/// A packet between the passes. It is ready to leave, unless it turns out to be a bounce.
pub(super) struct Staged {
    /// This is `None` once the packet has been taken, which saves moving the rest.
    pub packet: Option<Packet>,
    pub located: Located,
    /// Whether it came to the node's own MAC, with no tunnel.
    pub was_routed: bool,
}

impl OwnsFrames for Staged {
    fn frames(&self) -> usize {
        self.packet.as_ref().map_or(0, Packet::frames)
    }
}

impl Engine {
    #[inline(never)]
    pub(super) fn hold_staged(&mut self, now: Time, free_frames: usize, cache: &mut Cache) {
        let mut staged = std::mem::take(&mut self.staged);
        self.reinjector.prefetch(staged.iter().map(|it| &it.located));
        let limits = match self.admission {
            Admission::BouncesOnly => AppendLimits::CLOSED,
            _ => self.reinjector.append_limits(free_frames),
        };
        self.counters.received += staged.len() as u64;
        for it in &mut staged {
            self.counters.received_bytes += it.packet.as_ref().map_or(0, Packet::wire_len) as u64;
            let name = |packet: &Packet| flow_of(cache.pool().head(packet), packet.wire_len());
            if self.reinjector.try_append(now, &mut it.packet, &it.located, limits, name).is_none()
            {
                self.hold(now, it, free_frames, cache);
            }
        }
        staged.clear();
        self.staged = staged;
    }

    /// Holds or refuses any packet, including one that is a bounce, a resend or the first of its
    /// flow.
    #[inline(never)]
    fn hold(&mut self, now: Time, staged: &mut Staged, free_frames: usize, cache: &mut Cache) {
        let (Some(mut packet), located) = (staged.packet.take(), &staged.located) else { return };
        let bounce = self.reinjector.recognise_at(now, located);
        if self.admission == Admission::BouncesOnly && bounce.is_none() {
            return self.counters.discard(packet, DropReason::Stopping, cache, &mut self.tap);
        }
        let should_mark = self.reinjector.should_mark_at(located);
        if should_mark || bounce.is_some() {
            let frame = cache.pool().head_mut(&mut packet);
            self.restore_ttl_and_mark(frame, bounce, should_mark, staged.was_routed);
        }
        let name = |packet: &Packet| flow_of(cache.pool().head(packet), packet.wire_len());
        if let Err((packet, refusal)) =
            self.reinjector.hold_named(now, packet, located, bounce, free_frames, name)
        {
            self.counters.discard(packet, refusal.into(), cache, &mut self.tap);
        }
    }

    /// Restores the original TTL of a bounce, and marks the packet with ECN if `should_mark`.
    fn restore_ttl_and_mark(
        &mut self,
        frame: &mut [u8],
        bounce: Option<Bounce>,
        should_mark: bool,
        was_routed: bool,
    ) {
        self.counters.bounced += u64::from(bounce.is_some());
        self.counters.routed_back += u64::from(bounce.is_some() && was_routed);
        edit_ip_header(frame, |ip| {
            ip.ttl = bounce.map_or(ip.ttl, |bounce| bounce.ttl());
            self.counters.marked += u64::from(should_mark && ip.mark());
        });
    }
}

/// The flow of a frame of `len` bytes that is ready to leave.
#[inline(never)]
fn flow_of(head: &[u8], len: usize) -> Option<Flow> {
    Encapsulation::parse(head, len).and_then(|it| it.roce(head)).ok().map(|roce| roce.flow())
}
