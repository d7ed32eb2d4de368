//! Shares the link between queues by deficit round robin, and sends what each one's controller allows.

use super::markers::Markers;
use super::pacer::Pacer;
use super::timers::Timers;
use crate::accounts::{Accounts, DROP_BUDGET};
use crate::classify::Rules;
use crate::config::Config;
use crate::control::{Allowance, Backlog, Burst, Context, Permit, Ping};
use crate::counters::DropReason;
use crate::deflect::SentLog;
use crate::link::Link;
use crate::queue::{Held, Note, QueueId, Queues, Status};
use crate::times::Times;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::marker::Marker;
use std::ops::RangeInclusive;
use std::time::Duration;

/// In each round a queue may send for this much of the link's time, clamped to `QUANTUM` bytes. A
/// fast link thus changes queue less often, and a slow link makes queues wait less.
const TURN: Duration = Duration::from_micros(2);
const QUANTUM: RangeInclusive<u64> = 4 << 10..=64 << 10;
/// A queue is prefetched this many turns ahead, and its first entries half as many turns ahead.
const LOOKAHEAD: usize = 4;
/// The queues of a round that is longer than this do not stay in the CPU's cache.
const LONG_ROUND: usize = 256;

pub(crate) struct Scheduler {
    quantum: i32,
    pacer: Pacer,
    timers: Timers,
    last_sender: Option<QueueId>,
    /// When the queues are next checked for expired packets, and the queue at which that resumes.
    sweep: (Time, usize),
}

/// Where packets go when they leave their queues.
pub(crate) struct Outlet<'a> {
    pub leaving: &'a mut Vec<Packet>,
    /// How many more packets and markers the port can take.
    pub room: usize,
    pub link: &'a Link,
    pub rules: &'a Rules,
    pub accounts: &'a mut Accounts,
    pub sent: &'a mut SentLog,
    pub markers: &'a mut Markers,
    pub cache: &'a mut Cache,
}

impl Scheduler {
    pub fn new(config: &Config, link: &Link) -> Self {
        Self {
            quantum: quantum(link),
            pacer: Pacer::new(link),
            timers: Timers::new(config.max_queues),
            last_sender: None,
            sweep: (Time::ZERO, 0),
        }
    }

    pub fn reconfigure(&mut self, now: Time, link: &Link) {
        (self.quantum, self.pacer, self.sweep.0) = (quantum(link), Pacer::new(link), now);
    }

    /// When [`Self::poll`] next has something to do, unless an arrival or feedback comes first.
    pub fn next_deadline(&self, queues: &Queues, link: &Link, can_send: bool) -> Time {
        match queues.roster.round.is_empty() {
            _ if queues.roster.held == 0 => Time::NEVER,
            _ if !can_send => self.sweep.0,
            true => self.timers.next(link).min(self.sweep.0),
            false => self.pacer.ready_at().min(self.sweep.0),
        }
    }

    #[inline]
    pub fn poll(&mut self, queues: &mut Queues, context: &Context, out: &mut Outlet) {
        let now = context.now;
        queues.roster.recorder.on_poll(now, out.link, out.room == 0);
        if queues.roster.held > 0 && self.sweep.0 <= now {
            self.sweep(queues, context, out);
        }
        self.timers.wake_due(now, queues, out.link);
        while let Some(&id) = queues.roster.round.front() {
            let Some(backlog) = queues.backlog(id) else {
                queues.table[id].status = Status::Idle;
                queues.roster.round.pop_front();
                continue;
            };
            if out.room == 0 || self.pacer.ready_at() > now || !out.accounts.may_drop() {
                return;
            }
            if !self.take_turn(id, &backlog, queues, context, out) {
                queues.roster.round.pop_front();
                look_ahead(queues);
            }
        }
        self.pacer.on_idle();
    }

    /// Lets the first queue of the round do one thing. Returns whether it keeps its place.
    #[inline(always)]
    fn take_turn(
        &mut self,
        id: QueueId,
        backlog: &Backlog,
        queues: &mut Queues,
        context: &Context,
        out: &mut Outlet,
    ) -> bool {
        let (&Context { now, config, .. }, queue) = (context, &mut queues.table[id]);
        if out.link.paused_until(queue.priority) > now {
            self.timers.pause(id, queue.priority);
            return false;
        }
        let is_routed = queue.key.is_routed();
        if !is_routed && backlog.arrived < now - config.max_hold {
            return discard(id, Time::NEVER, DropReason::Expired, now, queues, out.accounts);
        }
        let permit = match queue.limits.ready_at {
            ready_at if ready_at > now => Permit::Wait(ready_at),
            _ => queue.control.permit(backlog, context),
        };
        let (permit, is_forced) = match permit {
            Permit::Wait(until) if is_routed && !queue.limits.forbids(now) => {
                overrule(until, queue.excess > 0, backlog, context)
            }
            permit => (permit, false),
        };
        match permit {
            Permit::Send(allowance) => {
                let room = out.room;
                self.last_sender = Some(id);
                let keeps_place = self.send(id, backlog, allowance, queues, context, out);
                if is_forced {
                    out.accounts.counters.sent_beyond_window += (room - out.room) as u64;
                }
                return keeps_place;
            }
            Permit::Shed => {
                discard(id, Time::NEVER, DropReason::Superseded, now, queues, out.accounts);
            }
            Permit::Ping(ping, sample) => {
                self.ping(id, ping, queues, now, out);
                queues.record(id, sample, &mut out.accounts.counters.echo);
            }
            Permit::Wait(until) => {
                queue.limits.on_rested(now);
                // A long round may outlast the wait, and going round costs less than a timer.
                match queues.roster.round.len() > LONG_ROUND && self.last_sender.take() == Some(id)
                {
                    true => queues.roster.round.push_back(id),
                    false => self.timers.wait(id, until, queues),
                }
                return false;
            }
        }
        true
    }

    /// Sends one burst, and tells all that have allowed it. Returns whether the queue's turn goes on.
    #[inline(always)]
    fn send(
        &mut self,
        id: QueueId,
        backlog: &Backlog,
        mut allowance: Allowance,
        queues: &mut Queues,
        context: &Context,
        out: &mut Outlet,
    ) -> bool {
        let (&Context { now, config, .. }, queue) = (context, &mut queues.table[id]);
        if queue.deficit <= 0 {
            queue.deficit += self.quantum;
            if queue.deficit <= 0 {
                queues.roster.round.push_back(id);
                return false;
            }
        }
        let link_rate = out.link.rate();
        let full_rate = queue.limits.network_rate(config).map_or(link_rate, |it| it.min(link_rate));
        // These are overdrawn by less than a packet, which the next turn makes up for.
        let mut share = self.pacer.tokens().min(queue.deficit as u64);
        if queue.limits.is_active() {
            share = share.min(queue.limits.allowance(now, full_rate).max(1));
        }
        allowance.bytes = allowance.bytes.min(share + backlog.len - 1).max(backlog.len);

        let max_age =
            if queue.key.is_routed() { u64::MAX } else { config.max_hold.as_nanos() as u64 };
        let (limit, have_left) =
            (Limit::new(now.max(backlog.arrived), allowance, max_age), !queue.earlier.is_empty());
        let burst = match queue.key.is_routed() {
            true => take_burst::<()>(id, limit, queues, out, |_, _| {}),
            false => take_burst(id, limit, queues, out, |sent, leaving| {
                sent.record(now, leaving, have_left)
            }),
        };
        let (burst, oldest) = (Burst { full_rate, ..burst }, backlog.arrived);
        queues.on_left(now, id, (burst.packets, burst.frames, burst.ip_bytes), oldest);
        out.accounts.counters.reinjected += burst.packets as u64;
        out.accounts.counters.reinjected_bytes += burst.bytes;
        self.pacer.on_sent(now, burst.bytes, out.link);
        let queue = &mut queues.table[id];
        queue.control.on_sent(&burst, backlog, context);
        if queue.limits.is_active() {
            queue.limits.on_sent(now, burst.bytes, full_rate, out.rules.port, config);
        }
        queue.deficit -= burst.bytes as i32;
        if queue.deficit > 0 || queue.is_empty() {
            return true;
        }
        queues.roster.round.push_back(id);
        false
    }

    #[inline(never)]
    fn ping(
        &mut self,
        id: QueueId,
        Ping { count, serial, sent_at, form }: Ping,
        queues: &Queues,
        now: Time,
        out: &mut Outlet,
    ) {
        let key = queues.table[id].key;
        let (destination, (dscp, priority)) = (key.address(), key.class());
        let marker = Marker { destination, dscp, priority, count, serial, sent_at, form };
        // A marker goes to the same neighbour as the data, so that the window closes if that one has
        // gone. A probe goes to the neighbour that sent last, which may have taken its place.
        let data = match marker.is_probe() {
            true => queues.packets.newest(&queues.table[id]),
            false => queues.packets.next(&queues.table[id]),
        };
        let data = data.expect("only routed queues ping");
        let counters = &mut out.accounts.counters.echo;
        out.leaving.extend(out.markers.make(&marker, data, out.rules, counters, out.cache));
        out.room -= 1;
        self.pacer.on_sent(now, Marker::MAX_LEN as u64, out.link);
    }

    /// Drops the expired packets of queues that are not sending. A routed packet expires only if it cannot
    /// be sent, and has had a second `max_hold` in which to leave.
    #[cold]
    fn sweep(
        &mut self,
        queues: &mut Queues,
        &Context { now, config, .. }: &Context,
        out: &mut Outlet,
    ) {
        for _ in 0..DROP_BUDGET {
            if self.sweep.1 >= queues.table.queues.len() {
                let interval = (config.max_hold / 32)
                    .clamp(Duration::from_micros(100), Duration::from_millis(50));
                return self.sweep = (now + interval, 0);
            }
            let id = QueueId(self.sweep.1 as u16);
            let queue = &queues.table[id];
            let is_stuck = out.room == 0
                || out.link.paused_until(queue.priority) > now
                || queue.limits.forbids(now);
            let cutoff = match queue.key.is_routed() {
                false => now - config.max_hold,
                true if is_stuck => now - 2 * config.max_hold,
                true => Time::ZERO,
            };
            self.sweep.1 +=
                usize::from(!discard(id, cutoff, DropReason::Expired, now, queues, out.accounts));
        }
    }
}

/// A routed queue has been told to wait `until` then. But a packet that can wait no longer is sent: the
/// switch may drop it, but so it might with no node. Also returns whether that is the case.
fn overrule(
    until: Time,
    lacks_room: bool,
    backlog: &Backlog,
    &Context { now, config, .. }: &Context,
) -> (Permit, bool) {
    let hold = if config.is_releasing { Duration::ZERO } else { config.max_hold };
    match backlog.arrived + hold {
        overdue_at if now >= overdue_at => {
            (Permit::Send(Allowance { bytes: u64::MAX, arrived_by: now - hold }), true)
        }
        _ if lacks_room => (Permit::Send(Allowance::of(backlog.len)), true),
        overdue_at => (Permit::Wait(until.min(overdue_at)), false),
    }
}

/// Which packets a burst may have: no more than `bytes`, and only those whose age in nanoseconds is at
/// most `range` above `youngest`.
#[derive(Clone, Copy)]
struct Limit {
    now: u64,
    bytes: u64,
    youngest: u64,
    range: u64,
}

impl Limit {
    #[inline(always)]
    fn new(now: Time, Allowance { bytes, arrived_by }: Allowance, max_age: u64) -> Self {
        let now = now.as_nanos();
        let youngest = now.saturating_sub(arrived_by.as_nanos());
        Self { now, bytes, youngest, range: max_age.saturating_sub(youngest) }
    }
}

/// Moves the queue's next packets to the port, and shows their entries to `log`.
#[inline(never)]
fn take_burst<N: Note>(
    id: QueueId,
    limit: Limit,
    queues: &mut Queues,
    out: &mut Outlet,
    log: impl Fn(&mut SentLog, &[Held<N>]),
) -> Burst {
    let (list, fifos) = (queues.table[id].next_list(), N::fifos(&mut queues.packets));
    let mut burst =
        Burst { packets: 0, frames: 0, bytes: 0, ip_bytes: 0, full_rate: out.link.rate() };
    loop {
        let block = fifos.front_block(list);
        let len = block.len().min(out.room);
        let count = extend(&mut burst, &block[..len], limit, &mut out.accounts.counters.hold_times);
        log(out.sent, &block[..count]);
        out.leaving.extend(block[..count].iter_mut().map(|held| held.packet.take()));
        fifos.advance(list, count);
        out.room -= count;
        if count < len.max(1) {
            return burst;
        }
    }
}

/// Adds to `burst` the first of `entries` that the limit covers. Returns how many there were.
#[inline(never)]
fn extend<N>(
    burst: &mut Burst,
    entries: &[Held<N>],
    limit: Limit,
    hold_times: &mut Times,
) -> usize {
    let mut sums = *burst;
    let is_left_out = |held: &Held<N>| {
        let (bytes, age) = (
            sums.bytes + held.packet.wire_len() as u64,
            limit.now.wrapping_sub(held.arrived().as_nanos()),
        );
        let is_covered = bytes <= limit.bytes && age.wrapping_sub(limit.youngest) <= limit.range;
        if is_covered {
            (sums.bytes, sums.ip_bytes) = (bytes, sums.ip_bytes + held.ip_len());
            sums.frames += held.packet.frames();
            hold_times.record(age);
        }
        !is_covered
    };
    let count = entries.iter().position(is_left_out).unwrap_or(entries.len());
    *burst = Burst { packets: sums.packets + count, ..sums };
    count
}

/// Drops the queue's next packet, if it arrived before `cutoff`. Returns whether it did.
#[cold]
fn discard(
    id: QueueId,
    cutoff: Time,
    reason: DropReason,
    now: Time,
    queues: &mut Queues,
    accounts: &mut Accounts,
) -> bool {
    let Some((packet, _)) = queues.pop_older(now, id, cutoff) else { return false };
    queues.roster.recorder.on_lost(&queues.table[id], reason);
    accounts.discard(packet, reason);
    true
}

#[inline(always)]
fn look_ahead(Queues { roster, table, packets }: &Queues) {
    let round = &roster.round;
    // In a short round every queue stays in the cache, and prefetches its own entries in time.
    if round.len() > LONG_ROUND {
        table[round[LOOKAHEAD]].prefetch();
        packets.prefetch_front(&table[round[LOOKAHEAD / 2]]);
    }
}

fn quantum(link: &Link) -> i32 {
    link.rate().bytes_in(TURN).clamp(*QUANTUM.start(), *QUANTUM.end()) as i32
}
