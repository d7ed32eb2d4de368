//! Holds the packets that wait for one congestion point, in the order in which they will leave. A
//! congestion point is the switch queue that the packets must pass next.

use crate::control::{
    Allowance, BounceControl, CreditControl, EchoAction, EchoControl, QueueSettings, RateLimits,
    Train,
};
use crate::episode::EpisodeSlot;
use crate::list::{Entries, Index, List};
use crate::packet::{Held, Holdable};
use crate::prefix_limit::PrefixLimit;
use crate::table::QueueKey;
use crate::{Bounce, Config, Drain};
use spillway::ecn::EcnMarker;
use spillway::sys::prefetch;
use spillway::units::{Rate, Time};
use std::mem;

/// Whether a queue's next packet may leave, and if not, what it waits for.
pub(crate) enum SendState {
    Empty,
    NoCredit,
    /// The queue waits for the reply to a marker. If none comes by this time, it sends a retry.
    WindowFull(Time),
    /// The controllers let the packet leave from this time on. While the queue has packets, the
    /// time only moves later, or very slightly earlier as a catch-up delay shrinks. So the
    /// scheduler may sleep until then.
    ReadyAt(Time),
}

/// The fields that every packet needs come first, so that they share cache lines.
#[repr(C, align(64))]
pub(crate) struct Queue {
    pub key: QueueKey,
    /// Packets that have not left yet, oldest first.
    pub fresh: List,
    /// Packets that bounced, in the order in which they first left, followed by any that were taken
    /// over from a dead port. These all leave before the fresh packets.
    bounced: List,
    /// The bytes held, counted from the IP header on.
    pub bytes: u64,
    /// The frame bytes of new packets, refused ones included, since `take_loads` last reset this.
    pub offered: u64,
    pub frames: u32,
    /// The bytes left in the queue's turn on the link. The last packet of a turn may overdraw them.
    pub deficit: i32,
    /// When a packet last left the queue. If the queue is empty, that is when it became so.
    pub idle_since: Time,
    pub episode: EpisodeSlot,
    pub priority: u8,
    /// Whether the scheduler tracks this queue. That is always so while the queue has packets.
    pub is_scheduled: bool,
    /// Whether the scheduler has set the queue aside until a grant or a reply comes.
    pub awaits_feedback: bool,
    /// Whether the scheduler has a timeout that will end the wait for a reply.
    pub has_timeout: bool,
    /// Whether the queue's bounces pass a router, which shows as a lower TTL.
    pub is_routed: bool,
    /// False only if `rate_limits` need not be looked at.
    is_rate_limited: bool,
    bounce: Option<BounceControl>,
    pub ecn: EcnMarker,
    rate_limits: RateLimits,
}

impl Queue {
    pub fn new(now: Time, key: QueueKey, settings: QueueSettings, config: &Config) -> Self {
        let credit = key.is_named().then(|| CreditControl::new(now, config));
        let rate_limits = RateLimits::new(now, credit, settings);
        Self {
            key,
            fresh: List::EMPTY,
            bounced: List::EMPTY,
            bytes: 0,
            offered: 0,
            frames: 0,
            deficit: 0,
            idle_since: now,
            episode: EpisodeSlot::NONE,
            priority: 0,
            is_scheduled: false,
            awaits_feedback: false,
            has_timeout: false,
            is_routed: false,
            is_rate_limited: rate_limits.any_active(now),
            bounce: config.feedback.expects_bounces().then(|| BounceControl::new(now, config)),
            ecn: EcnMarker::default(),
            rate_limits,
        }
    }

    /// Replaces this queue with `new`, but keeps its two lists, which are empty, and its entry
    /// among the scheduler's timeouts. Returns the old key.
    pub fn reuse(&mut self, new: Self) -> QueueKey {
        let old = mem::replace(self, new);
        (self.fresh, self.bounced, self.has_timeout) = (old.fresh, old.bounced, old.has_timeout);
        old.key
    }

    /// Asks the CPU for the fields that every packet needs.
    #[inline]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        (0..mem::offset_of!(Self, ecn)).step_by(64).for_each(|at| prefetch(start.wrapping_add(at)));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.bounced.is_empty()
    }

    pub fn rate_limits(&mut self) -> &mut RateLimits {
        self.is_rate_limited = true;
        &mut self.rate_limits
    }

    pub fn echo(&self) -> Option<&EchoControl> {
        self.rate_limits.echo.as_ref()
    }

    pub fn echo_mut(&mut self) -> Option<&mut EchoControl> {
        self.rate_limits.echo.as_mut()
    }

    /// What the echo window lets the queue do, given that its next packet is `next`.
    #[inline(always)]
    pub fn next_action<P: Holdable>(&self, now: Time, next: &Held<P>) -> EchoAction {
        match &self.rate_limits.echo {
            _ if !self.is_rate_limited => EchoAction::Data,
            Some(echo) => echo.next_action(now, next.packet.wire_len() as u64),
            None => EchoAction::Data,
        }
    }

    #[inline]
    pub fn has_live_credit(&self, now: Time) -> bool {
        self.is_rate_limited && self.rate_limits.live_credit(now).is_some()
    }

    #[inline]
    pub fn is_shedding(&self, now: Time) -> bool {
        self.is_rate_limited && self.rate_limits.shedding.is_on(now)
    }

    #[inline(always)]
    pub fn send_state<P: Holdable>(&self, now: Time, entries: &Entries<Held<P>>) -> SendState {
        let probing = self.bounce.as_ref().map_or(Time::ZERO, BounceControl::ready_at);
        match self.is_empty() {
            true => SendState::Empty,
            false if self.is_rate_limited => self.rate_limited_send_state(now, probing, entries),
            false => SendState::ReadyAt(probing),
        }
    }

    #[inline(never)]
    fn rate_limited_send_state<P: Holdable>(
        &self,
        now: Time,
        probing: Time,
        entries: &Entries<Held<P>>,
    ) -> SendState {
        match self.rate_limits.live_credit(now) {
            _ if self.is_shedding(now) => SendState::ReadyAt(Time::ZERO),
            None if let Some((echo, next)) = self.echo().zip(self.next(entries)) => {
                match self.next_action(now, next) {
                    EchoAction::Wait(until) => SendState::WindowFull(until),
                    _ => SendState::ReadyAt(
                        self.rate_limits.ready_at().max(next.stamp.arrived + echo.delay(now)),
                    ),
                }
            }
            None => SendState::ReadyAt(probing.max(self.rate_limits.ready_at())),
            Some(credit)
                if self.next(entries).is_some_and(|it| !credit.covers(it.stamp.ip_len)) =>
            {
                SendState::NoCredit
            }
            Some(_) => SendState::ReadyAt(self.rate_limits.ready_at()),
        }
    }

    /// What holds the queue back, other than PFC.
    pub fn drain<P: Holdable>(
        &self,
        now: Time,
        entries: &Entries<Held<P>>,
        prefix_limits: &[PrefixLimit],
    ) -> Drain {
        let by_bounces = self.bounce.as_ref().filter(|_| !self.has_live_credit(now));
        match (self.send_state(now, entries), by_bounces.and_then(BounceControl::drain)) {
            (SendState::Empty, _) => Drain::Idle,
            _ if self.is_shedding(now) => Drain::Shedding,
            (SendState::NoCredit, _) => Drain::NoCredit,
            (SendState::WindowFull(_), _) => Drain::WindowFull,
            _ if self.echo().is_some_and(EchoControl::is_silent) => Drain::Silent,
            _ if self.echo().is_some_and(|echo| !echo.delay(now).is_zero()) => Drain::Marks,
            (_, Some(drain @ (Drain::Quiet | Drain::Probing))) => drain,
            _ if self.rate_limits.marks.is_slowing() => Drain::Marks,
            _ if self.rate_limits.cnp.is_slowing() => Drain::Cnp,
            (_, Some(ramp)) => ramp,
            _ if self.has_live_credit(now) => Drain::Credit,
            _ => self
                .rate_limits
                .prefix_limit()
                .map_or(Drain::Open, |it| Drain::Limited(prefix_limits[it].rate)),
        }
    }

    /// Whether the queue's packets have been bouncing, so that the switch's port is known to be
    /// full.
    pub fn is_contended(&self) -> bool {
        self.bounce.as_ref().is_some_and(BounceControl::has_backed_off)
    }

    /// The packet whose turn it is.
    #[inline(always)]
    pub fn next<'a, P>(&self, entries: &'a Entries<Held<P>>) -> Option<&'a Held<P>> {
        entries.front(&self.bounced).or_else(|| entries.front(&self.fresh)).map(|(_, held)| held)
    }

    #[inline(always)]
    pub fn push_fresh<P: Holdable>(
        &mut self,
        held: Held<P>,
        before: Option<Index>,
        entries: &mut Entries<Held<P>>,
    ) {
        self.count_in(&held);
        match before {
            None => entries.push_back(&mut self.fresh, held),
            Some(next) => entries.insert_before(&mut self.fresh, next, held),
        }
    }

    /// Inserts a bounce by its send order. Most bounces belong at the end, but a probe belongs at
    /// the front, so the front is checked first.
    #[inline(always)]
    pub fn push_bounced<P: Holdable>(&mut self, held: Held<P>, entries: &mut Entries<Held<P>>) {
        let is_later =
            |(_, other): &(Index, &Held<P>)| other.rank.wrapping_sub(held.rank) as i32 > 0;
        let first = entries.front(&self.bounced).filter(is_later);
        let before = first.or_else(|| entries.backwards(&self.bounced).take_while(is_later).last());
        let before = before.map(|(index, _)| index);
        self.count_in(&held);
        match before {
            None => entries.push_back(&mut self.bounced, held),
            Some(next) => entries.insert_before(&mut self.bounced, next, held),
        }
    }

    /// Inserts a packet from a dead port, after every bounce and ahead of all fresh packets.
    pub fn push_adopted<P: Holdable>(&mut self, held: Held<P>, entries: &mut Entries<Held<P>>) {
        self.count_in(&held);
        entries.push_back(&mut self.bounced, held);
    }

    #[inline]
    fn count_in<P: Holdable>(&mut self, held: &Held<P>) {
        self.frames += held.packet.frames() as u32;
        self.bytes += u64::from(held.stamp.ip_len);
    }

    /// Takes the packet whose turn it is.
    #[inline(always)]
    pub fn pop<P: Holdable>(&mut self, now: Time, entries: &mut Entries<Held<P>>) -> Option<P> {
        self.pop_from(self.bounced.is_empty(), now, entries)
    }

    #[inline(always)]
    fn pop_from<P: Holdable>(
        &mut self,
        is_fresh: bool,
        now: Time,
        entries: &mut Entries<Held<P>>,
    ) -> Option<P> {
        let list = if is_fresh { &mut self.fresh } else { &mut self.bounced };
        let Held { packet, stamp, .. } = entries.pop_front(list)?;
        self.frames -= packet.frames() as u32;
        self.bytes -= u64::from(stamp.ip_len);
        self.idle_since = now;
        Some(packet)
    }

    /// Takes a packet that arrived before `cutoff`, with its time of arrival. Only the first packet
    /// of each list is checked. It is the oldest, unless it was overtaken on its way to the node.
    pub fn pop_expired<P: Holdable>(
        &mut self,
        now: Time,
        cutoff: Time,
        entries: &mut Entries<Held<P>>,
    ) -> Option<(P, Time)> {
        let expired =
            |list| entries.front(list).map(|(_, it)| it.stamp.arrived).filter(|at| *at < cutoff);
        let (is_fresh, arrived) = expired(&self.bounced)
            .map(|at| (false, at))
            .or(expired(&self.fresh).map(|at| (true, at)))?;
        self.pop_from(is_fresh, now, entries).map(|packet| (packet, arrived))
    }

    /// Call this before the packet is pushed.
    #[inline(always)]
    pub fn on_deflected(&mut self, now: Time, config: &Config) {
        if self.is_empty() && self.idle_since < now {
            self.on_woken(now, config);
        }
        if let Some(control) = &mut self.bounce {
            control.on_deflected(now, config);
        }
    }

    #[cold]
    fn on_woken(&mut self, now: Time, config: &Config) {
        let idle = now - self.idle_since;
        self.bounce.iter_mut().for_each(|control| control.on_woken(now, idle, config));
        self.rate_limits.on_woken(now);
        self.is_routed &= idle <= config.bounce_window;
        if idle > config.grant_timeout
            && let Some(credit) = &mut self.rate_limits.credit
        {
            credit.expect_grants(now);
        }
    }

    pub fn on_bounce(&mut self, now: Time, bounce: &Bounce, config: &Config) {
        match &mut self.bounce {
            Some(control) => control.on_bounce(now, bounce.sent, config),
            None if config.feedback.is_steered() => {
                self.rate_limits().marks.on_mark(now, Some(bounce.sent), config)
            }
            None => {}
        }
    }

    /// How many of its fresh packets the queue may send in one train, given that its turn has come.
    #[inline(always)]
    pub fn allowance(&self, now: Time) -> Option<Allowance> {
        let mut allowance = match self.is_rate_limited {
            _ if !self.bounced.is_empty() => return None,
            true => self.rate_limits.allowance(now)?,
            false => Allowance::UNLIMITED,
        };
        // No queue has both a window and a bounce controller, so this replaces no limit.
        if let Some(control) = self.bounce.as_ref().filter(|_| !self.has_live_credit(now)) {
            allowance = control.allowance(now)?;
        }
        Some(Allowance {
            start_before: allowance.start_before.min(self.deficit as u64),
            ..allowance
        })
    }

    /// Counts a train that has been taken from `fresh`, within the [allowance](Self::allowance).
    #[inline(always)]
    pub fn on_train(&mut self, now: Time, train: &Train) {
        self.frames -= train.frames as u32;
        self.bytes -= train.ip_bytes;
        self.deficit -= train.bytes as i32;
        self.idle_since = now;
        if self.is_rate_limited {
            self.rate_limits.on_train(train);
            self.is_rate_limited = self.rate_limits.any_active(now);
        }
        if !self.has_live_credit(now)
            && let Some(control) = &mut self.bounce
        {
            control.on_train(now, train.packets as u64);
        }
    }

    #[inline(always)]
    pub fn on_sent(
        &mut self,
        now: Time,
        len: u64,
        ip_len: u16,
        mut full: Rate,
        prefix_limits: &mut [PrefixLimit],
    ) {
        self.deficit -= len as i32;
        if self.is_rate_limited {
            full = self.rate_limits.on_sent(now, len, ip_len, full, prefix_limits);
            self.is_rate_limited = self.rate_limits.any_active(now);
        }
        if !self.has_live_credit(now)
            && let Some(control) = &mut self.bounce
        {
            control.on_sent(now, len, full);
        }
    }
}
