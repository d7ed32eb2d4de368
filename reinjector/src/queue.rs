//! The packets that wait for one congestion point, in the order in which they will leave.

use crate::control::{BounceControl, CnpControl, CreditControl, MarkControl};
use crate::list::{Entries, Index, List};
use crate::packet::{Held, Load};
use crate::table::Key;
use crate::{Bounce, Config, Feedback};
use spillway::ecn::Marker;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// What stands between a queue's next packet and the link.
pub(crate) enum Gate {
    Empty,
    NoCredit,
    /// Its controllers let it leave from this time on. While the queue has packets the time only
    /// moves later, so the scheduler may sleep on it.
    OpenFrom(Time),
}

pub(crate) struct Queue {
    pub key: Key,
    pub priority: usize,
    /// Packets that have not left yet, oldest first.
    pub fresh: List,
    /// Packets that left and came back, in the order in which they first left. They go first.
    bounced: List,
    pub frames: usize,
    /// Counted from the IP header on.
    pub bytes: u64,
    /// When a packet last left it. That is when it became empty, if it is.
    pub idle_since: Time,
    /// Whether the scheduler has it. It does whenever the queue is not empty.
    pub is_scheduled: bool,
    /// Whether the scheduler has set it aside until a grant comes.
    pub is_starved: bool,
    /// The bytes left of its turn on the link. Its last packet may overdraw them.
    pub deficit: i64,
    /// Whether its bounces pass a router, which shows in their TTL.
    pub is_routed: bool,
    /// Until when it drops its packets, as a switch without a node would.
    pub sheds_until: Time,
    pub marker: Marker,
    /// Only a named queue has credit.
    pub credit: Option<CreditControl>,
    bounce: Option<BounceControl>,
    cnp: CnpControl,
    pub marks: MarkControl,
    /// When its prefix's rate lets it send again.
    pub limited_until: Time,
}

impl Queue {
    pub fn new(now: Time, key: Key, config: &Config) -> Self {
        Self {
            key,
            priority: 0,
            fresh: List::EMPTY,
            bounced: List::EMPTY,
            frames: 0,
            bytes: 0,
            is_starved: false,
            sheds_until: Time::ZERO,
            marker: Marker::default(),
            credit: matches!(key, Key::Named(_)).then(|| CreditControl::new(now, config)),
            idle_since: now,
            is_scheduled: false,
            deficit: 0,
            is_routed: false,
            bounce: config.feedback.expects_bounces().then(|| BounceControl::new(now, config)),
            cnp: CnpControl::default(),
            marks: MarkControl::CLEAR,
            limited_until: Time::ZERO,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.bounced.is_empty()
    }

    /// Its credit, unless it has none or the switch has fallen silent.
    #[inline]
    pub fn live_credit(&self, now: Time) -> Option<&CreditControl> {
        self.credit.as_ref().filter(|credit| credit.is_live(now))
    }

    #[inline]
    pub fn gate<P>(&self, now: Time, entries: &Entries<Held<P>>) -> Gate {
        let ready_at = match (self.live_credit(now), &self.bounce) {
            _ if self.is_empty() => return Gate::Empty,
            _ if now < self.sheds_until => return Gate::OpenFrom(Time::ZERO),
            (Some(credit), _) if self.next(entries).is_some_and(|it| !credit.covers(it.ip_len)) => {
                return Gate::NoCredit;
            }
            (None, Some(bounce)) => bounce.ready_at(),
            _ => Time::ZERO,
        };
        Gate::OpenFrom(
            ready_at.max(self.cnp.ready_at()).max(self.marks.ready_at()).max(self.limited_until),
        )
    }

    /// Whether its own packets have been bouncing, so that the port is known to be full.
    pub fn is_contended(&self) -> bool {
        self.bounce.as_ref().is_some_and(BounceControl::has_backed_off)
    }

    #[inline]
    fn next<'a, P>(&self, entries: &'a Entries<Held<P>>) -> Option<&'a Held<P>> {
        entries.front(&self.bounced).or_else(|| entries.front(&self.fresh)).map(|(_, held)| held)
    }

    #[inline]
    pub fn push_fresh<P: Load>(
        &mut self,
        held: Held<P>,
        before: Option<Index>,
        entries: &mut Entries<Held<P>>,
    ) {
        self.frames += held.packet.frames();
        self.bytes += u64::from(held.ip_len);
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
        self.bytes += u64::from(held.ip_len);
        entries.insert(&mut self.bounced, before, held);
    }

    /// Takes the packet whose turn it is.
    #[inline]
    pub fn pop<P: Load>(&mut self, now: Time, entries: &mut Entries<Held<P>>) -> Option<Held<P>> {
        let list = if self.bounced.is_empty() { &mut self.fresh } else { &mut self.bounced };
        let held = entries.pop_front(list)?;
        self.frames -= held.packet.frames();
        self.bytes -= u64::from(held.ip_len);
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
        let next = self.next(entries)?;
        if next.arrived < cutoff { self.pop(now, entries).map(|held| held.packet) } else { None }
    }

    /// Call this before the packet is pushed.
    #[inline]
    pub fn on_deflected(&mut self, now: Time, config: &Config) {
        let idle = if self.is_empty() { now - self.idle_since } else { Duration::ZERO };
        if let Some(control) = &mut self.bounce {
            control.on_deflected(now, idle, config);
        }
        self.is_routed &= idle <= config.bounce_window;
        if let Some(credit) = &mut self.credit
            && idle > config.grant_timeout
        {
            credit.expect_grants(now);
        }
    }

    pub fn on_bounce(&mut self, now: Time, bounce: &Bounce, config: &Config) {
        match &mut self.bounce {
            Some(control) => control.on_bounce(now, bounce.sent, config),
            None if config.feedback == Feedback::Steered => {
                self.marks.on_mark(now, Some(bounce.sent), config)
            }
            None => {}
        }
    }

    pub fn on_cnp(&mut self, now: Time) {
        self.cnp.on_cnp(now);
    }

    /// `full` is the most that it may ever send at.
    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, ip_len: u16, full: Rate) {
        self.deficit -= len as i64;
        self.cnp.on_sent(now, len, full);
        self.marks.on_sent(now, len, full);
        self.credit.iter_mut().for_each(|credit| credit.on_sent(ip_len));
        if self.live_credit(now).is_none()
            && let Some(control) = &mut self.bounce
        {
            control.on_sent(now, len, full);
        }
    }
}
