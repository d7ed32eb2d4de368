//! The packets that wait for one congestion point, in the order in which they will leave.

use crate::control::{BounceControl, CnpControl};
use crate::list::{Entries, Index, List};
use crate::packet::{Held, Load};
use crate::table::Key;
use crate::{Bounce, Config, Feedback};
use spillway::units::{Rate, Time};
use std::time::Duration;

pub(crate) struct Queue {
    pub key: Key,
    pub priority: usize,
    /// Packets that have not left yet, oldest first.
    pub fresh: List,
    /// Packets that left and came back, in the order in which they first left. They go first.
    bounced: List,
    pub frames: usize,
    /// When it last became empty.
    pub idle_since: Time,
    /// Whether the scheduler has it. It does whenever the queue is not empty.
    pub is_scheduled: bool,
    /// The bytes left of its turn on the link. Its last packet may overdraw them.
    pub deficit: i64,
    /// Whether its bounces pass a router, which shows in their TTL.
    pub is_routed: bool,
    bounce: Option<BounceControl>,
    cnp: CnpControl,
}

impl Queue {
    pub fn new(now: Time, key: Key, config: &Config) -> Self {
        Self {
            key,
            priority: 0,
            fresh: List::EMPTY,
            bounced: List::EMPTY,
            frames: 0,
            idle_since: now,
            is_scheduled: false,
            deficit: 0,
            is_routed: false,
            bounce: (config.feedback == Feedback::Bounce).then(|| BounceControl::new(now, config)),
            cnp: CnpControl::default(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.bounced.is_empty()
    }

    /// When its controllers let the next packet leave. While it has packets, only their leaving
    /// can make this earlier, so the scheduler may sleep on it.
    #[inline]
    pub fn ready_at(&self) -> Time {
        self.cnp.ready_at().max(self.bounce.as_ref().map_or(Time::ZERO, BounceControl::ready_at))
    }

    #[inline]
    pub fn push_fresh<P: Load>(
        &mut self,
        held: Held<P>,
        before: Option<Index>,
        entries: &mut Entries<Held<P>>,
    ) {
        self.frames += held.packet.frames();
        entries.insert(&mut self.fresh, before, held);
    }

    /// Bounces mostly come in the order of their tickets, except for a probe, which goes first.
    pub fn push_bounced<P: Load>(&mut self, held: Held<P>, entries: &mut Entries<Held<P>>) {
        let is_later =
            |(_, other): &(Index, &Held<P>)| other.ticket.wrapping_sub(held.ticket) as i32 > 0;
        let first = entries.front(&self.bounced).filter(is_later);
        let before = first.or_else(|| entries.backwards(&self.bounced).take_while(is_later).last());
        let before = before.map(|(index, _)| index);
        self.frames += held.packet.frames();
        entries.insert(&mut self.bounced, before, held);
    }

    /// Takes the packet whose turn it is.
    #[inline]
    pub fn pop<P: Load>(&mut self, now: Time, entries: &mut Entries<Held<P>>) -> Option<Held<P>> {
        let list = if self.bounced.is_empty() { &mut self.fresh } else { &mut self.bounced };
        let held = entries.pop_front(list)?;
        self.frames -= held.packet.frames();
        self.idle_since = now;
        Some(held)
    }

    /// Takes the packet whose turn it is, if it arrived before `cutoff`. It is the oldest, give or
    /// take one that was overtaken on its way here.
    #[inline]
    pub fn pop_expired<P: Load>(
        &mut self,
        now: Time,
        cutoff: Time,
        entries: &mut Entries<Held<P>>,
    ) -> Option<P> {
        let (_, next) = entries.front(&self.bounced).or_else(|| entries.front(&self.fresh))?;
        if next.arrived < cutoff { self.pop(now, entries).map(|held| held.packet) } else { None }
    }

    /// Call this before the packet is pushed.
    #[inline]
    pub fn on_deflected(&mut self, now: Time, config: &Config) {
        let idle = if self.is_empty() { now - self.idle_since } else { Duration::ZERO };
        if let Some(control) = &mut self.bounce {
            control.on_deflected(now, idle, config);
        }
    }

    pub fn on_bounce(&mut self, now: Time, bounce: &Bounce, config: &Config) {
        if let Some(control) = &mut self.bounce {
            control.on_bounce(now, bounce.sent, config);
        }
    }

    pub fn on_cnp(&mut self, now: Time) {
        self.cnp.on_cnp(now);
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, link_rate: Rate) {
        self.deficit -= len as i64;
        self.cnp.on_sent(now, len, link_rate);
        if let Some(control) = &mut self.bounce {
            control.on_sent(now, len, link_rate);
        }
    }
}
