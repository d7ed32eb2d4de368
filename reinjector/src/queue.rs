//! The packets that wait for one congestion point, in the order in which they will leave.

use crate::control::{BounceControl, Bounds, CreditControl, EchoControl, Restraints, Step};
use crate::episode::Slot;
use crate::limits::Limit;
use crate::list::{Entries, Index, List};
use crate::packet::{Held, Holdable};
use crate::table::Key;
use crate::{Bounce, Config, Drain};
use spillway::ecn::EcnMarker;
use spillway::sys::prefetch;
use spillway::units::{Rate, Time};
use std::mem;

/// What stands between a queue's next packet and the link.
pub(crate) enum Gate {
    Empty,
    NoCredit,
    /// It waits for a reply, or else until this time, when it sends another marker.
    WindowFull(Time),
    /// Its controllers let it leave from this time on. While the queue has packets the time only
    /// moves later, or by a sliver as a delay shrinks, so the scheduler may sleep on it.
    OpenFrom(Time),
}

/// The fields that every packet needs come first, so that they share cache lines.
#[repr(C, align(64))]
pub(crate) struct Queue {
    pub key: Key,
    /// Packets that have not left yet, oldest first.
    pub fresh: List,
    /// Packets that left and came back, in the order in which they first left, and then any taken
    /// over from a dead port. They go first.
    bounced: List,
    /// Counted from the IP header on.
    pub bytes: u64,
    /// The bytes of new packets that have come for it since they were last taken, refused ones too.
    pub offered: u64,
    pub frames: u32,
    /// The bytes left of its turn on the link. Its last packet may overdraw them.
    pub deficit: i32,
    /// When a packet last left it. That is when it became empty, if it is.
    pub idle_since: Time,
    pub episode: Slot,
    pub priority: u8,
    /// Whether the scheduler has it. It does whenever the queue is not empty.
    pub is_scheduled: bool,
    /// Whether the scheduler has set it aside until a grant or a reply comes.
    pub is_starved: bool,
    /// Whether the scheduler has a time at which it ends that wait.
    pub has_timeout: bool,
    /// Whether its bounces pass a router, which shows in their TTL.
    pub is_routed: bool,
    /// False only if `restraints` need not be looked at.
    is_restrained: bool,
    bounce: Option<BounceControl>,
    pub marker: EcnMarker,
    restraints: Restraints,
}

impl Queue {
    pub fn new(now: Time, key: Key, bounds: Bounds, config: &Config) -> Self {
        let credit = key.is_named().then(|| CreditControl::new(now, config));
        let restraints = Restraints::new(now, credit, bounds);
        Self {
            key,
            fresh: List::EMPTY,
            bounced: List::EMPTY,
            bytes: 0,
            offered: 0,
            frames: 0,
            deficit: 0,
            idle_since: now,
            episode: Slot::NONE,
            priority: 0,
            is_scheduled: false,
            is_starved: false,
            has_timeout: false,
            is_routed: false,
            is_restrained: restraints.apply(now),
            bounce: config.feedback.expects_bounces().then(|| BounceControl::new(now, config)),
            marker: EcnMarker::default(),
            restraints,
        }
    }

    /// Becomes `new`, but with the same lists, which are empty, and the same timeout. Returns the old key.
    pub fn reuse(&mut self, new: Self) -> Key {
        let old = mem::replace(self, new);
        (self.fresh, self.bounced, self.has_timeout) = (old.fresh, old.bounced, old.has_timeout);
        old.key
    }

    /// Asks the CPU for the fields that every packet needs.
    #[inline]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        (0..mem::offset_of!(Self, marker))
            .step_by(64)
            .for_each(|at| prefetch(start.wrapping_add(at)));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.bounced.is_empty()
    }

    pub fn restraints(&mut self) -> &mut Restraints {
        self.is_restrained = true;
        &mut self.restraints
    }

    pub fn echo(&self) -> Option<&EchoControl> {
        self.restraints.echo.as_ref()
    }

    pub fn echo_mut(&mut self) -> Option<&mut EchoControl> {
        self.restraints.echo.as_mut()
    }

    /// What its window lets it do about `next`, its next packet.
    #[inline(always)]
    pub fn step<P: Holdable>(&self, now: Time, next: &Held<P>) -> Step {
        match &self.restraints.echo {
            _ if !self.is_restrained => Step::Data,
            Some(echo) => echo.step(now, next.packet.wire_len() as u64),
            None => Step::Data,
        }
    }

    #[inline]
    pub fn has_live_credit(&self, now: Time) -> bool {
        self.is_restrained && self.restraints.live_credit(now).is_some()
    }

    #[inline]
    pub fn is_shedding(&self, now: Time) -> bool {
        self.is_restrained && self.restraints.shedding.is_on(now)
    }

    #[inline(always)]
    pub fn gate<P: Holdable>(&self, now: Time, entries: &Entries<Held<P>>) -> Gate {
        let probing = self.bounce.as_ref().map_or(Time::ZERO, BounceControl::ready_at);
        match self.is_empty() {
            true => Gate::Empty,
            false if self.is_restrained => self.restrained_gate(now, probing, entries),
            false => Gate::OpenFrom(probing),
        }
    }

    #[inline(never)]
    fn restrained_gate<P: Holdable>(
        &self,
        now: Time,
        probing: Time,
        entries: &Entries<Held<P>>,
    ) -> Gate {
        match self.restraints.live_credit(now) {
            _ if self.is_shedding(now) => Gate::OpenFrom(Time::ZERO),
            None if let Some((echo, next)) = self.echo().zip(self.next(entries)) => {
                match self.step(now, next) {
                    Step::Wait(until) => Gate::WindowFull(until),
                    _ => Gate::OpenFrom(
                        self.restraints.ready_at().max(next.arrived + echo.delay(now)),
                    ),
                }
            }
            None => Gate::OpenFrom(probing.max(self.restraints.ready_at())),
            Some(credit) if self.next(entries).is_some_and(|it| !credit.covers(it.ip_len)) => {
                Gate::NoCredit
            }
            Some(_) => Gate::OpenFrom(self.restraints.ready_at()),
        }
    }

    /// What holds it back, PFC aside.
    pub fn drain<P: Holdable>(
        &self,
        now: Time,
        entries: &Entries<Held<P>>,
        limits: &[Limit],
    ) -> Drain {
        let by_bounces = self.bounce.as_ref().filter(|_| !self.has_live_credit(now));
        match (self.gate(now, entries), by_bounces.and_then(BounceControl::drain)) {
            (Gate::Empty, _) => Drain::Idle,
            _ if self.is_shedding(now) => Drain::Shedding,
            (Gate::NoCredit, _) => Drain::NoCredit,
            (Gate::WindowFull(_), _) => Drain::WindowFull,
            _ if self.echo().is_some_and(EchoControl::is_silent) => Drain::Silent,
            _ if self.echo().is_some_and(|echo| !echo.delay(now).is_zero()) => Drain::Marks,
            (_, Some(drain @ (Drain::Quiet | Drain::Probing))) => drain,
            _ if self.restraints.marks.is_slowing() => Drain::Marks,
            _ if self.restraints.cnp.is_slowing() => Drain::Cnp,
            (_, Some(ramp)) => ramp,
            _ if self.has_live_credit(now) => Drain::Credit,
            _ => self.restraints.limit().map_or(Drain::Open, |it| Drain::Limited(limits[it].rate)),
        }
    }

    /// Whether its own packets have been bouncing, so that the port is known to be full.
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

    /// Bounces mostly come in the order of their tickets, except for a probe, which goes first.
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

    /// It goes ahead of all that is fresh, and after every bounce.
    pub fn push_adopted<P: Holdable>(&mut self, held: Held<P>, entries: &mut Entries<Held<P>>) {
        self.count_in(&held);
        entries.push_back(&mut self.bounced, held);
    }

    #[inline]
    fn count_in<P: Holdable>(&mut self, held: &Held<P>) {
        self.frames += held.packet.frames() as u32;
        self.bytes += u64::from(held.ip_len);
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
        let Held { packet, ip_len, .. } = entries.pop_front(list)?;
        self.frames -= packet.frames() as u32;
        self.bytes -= u64::from(ip_len);
        self.idle_since = now;
        Some(packet)
    }

    /// Takes a packet that arrived before `cutoff`, with its time of arrival. The first of each list is
    /// its oldest, give or take one that was overtaken on its way here.
    pub fn pop_expired<P: Holdable>(
        &mut self,
        now: Time,
        cutoff: Time,
        entries: &mut Entries<Held<P>>,
    ) -> Option<(P, Time)> {
        let expired =
            |list| entries.front(list).map(|(_, it)| it.arrived).filter(|at| *at < cutoff);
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

    fn on_woken(&mut self, now: Time, config: &Config) {
        let idle = now - self.idle_since;
        self.bounce.iter_mut().for_each(|control| control.on_woken(now, idle, config));
        self.restraints.on_woken(now);
        self.is_routed &= idle <= config.bounce_window;
        if idle > config.grant_timeout
            && let Some(credit) = &mut self.restraints.credit
        {
            credit.expect_grants(now);
        }
    }

    pub fn on_bounce(&mut self, now: Time, bounce: &Bounce, config: &Config) {
        match &mut self.bounce {
            Some(control) => control.on_bounce(now, bounce.sent, config),
            None if config.feedback.is_steered() => {
                self.restraints().marks.on_mark(now, Some(bounce.sent), config)
            }
            None => {}
        }
    }

    #[inline(always)]
    pub fn on_sent(
        &mut self,
        now: Time,
        len: u64,
        ip_len: u16,
        mut full: Rate,
        limits: &mut [Limit],
    ) {
        self.deficit -= len as i32;
        if self.is_restrained {
            full = self.restraints.on_sent(now, len, ip_len, full, limits);
            self.is_restrained = self.restraints.apply(now);
        }
        if !self.has_live_credit(now)
            && let Some(control) = &mut self.bounce
        {
            control.on_sent(now, len, full);
        }
    }
}
