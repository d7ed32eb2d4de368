//! Shares the link between queues by deficit round robin, and sends what each one's controller allows.

use super::hold_times::Run;
use super::markers::Markers;
use super::pacer::Pacer;
use super::timers::Timers;
use crate::accounts::{Accounts, DROP_BUDGET};
use crate::classify::Rules;
use crate::config::Config;
use crate::control::{Allowance, Backlog, Burst, Context, Permit};
use crate::counters::DropReason;
use crate::deflect::SentLog;
use crate::link::Link;
use crate::queue::{Held, Note, QueueId, Queues, Status};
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

pub(crate) struct Scheduler {
    quantum: i32,
    pacer: Pacer,
    timers: Timers,
    hold_times: Run,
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
            hold_times: Run::default(),
            sweep: (Time::ZERO, 0),
        }
    }

    pub fn reconfigure(&mut self, now: Time, link: &Link) {
        (self.quantum, self.pacer, self.sweep.0) = (quantum(link), Pacer::new(link), now);
    }

    /// When [`Self::poll`] next has something to do, unless an arrival or feedback comes first.
    pub fn next_deadline(&self, queues: &Queues, link: &Link, can_send: bool) -> Time {
        match queues.round.is_empty() {
            _ if queues.held == 0 => Time::NEVER,
            _ if !can_send => self.sweep.0,
            true => self.timers.next(link).min(self.sweep.0),
            false => self.pacer.ready_at().min(self.sweep.0),
        }
    }

    #[inline]
    pub fn poll(&mut self, queues: &mut Queues, context: &Context, out: &mut Outlet) {
        let now = context.now;
        queues.recorder.on_poll(now, out.link, out.room == 0);
        if queues.held > 0 && self.sweep.0 <= now {
            self.sweep(queues, context, out.accounts);
        }
        self.timers.wake_due(now, queues, out.link);
        while let Some(&id) = queues.round.front() {
            let Some(backlog) = queues.backlog(id) else {
                queues.table[id].status = Status::Idle;
                queues.round.pop_front();
                continue;
            };
            if out.room == 0 || self.pacer.ready_at() > now || !out.accounts.may_drop() {
                return self.hold_times.flush(&mut out.accounts.counters);
            }
            if !self.take_turn(id, &backlog, queues, context, out) {
                queues.round.pop_front();
                look_ahead(queues);
            }
        }
        self.hold_times.flush(&mut out.accounts.counters);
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
        if backlog.arrived < now - config.max_hold {
            return discard(id, Time::NEVER, DropReason::Expired, now, queues, out.accounts);
        }
        let permit = match queue.limits.ready_at {
            ready_at if ready_at > now => Permit::Wait(ready_at),
            _ => queue.control.permit(backlog, context),
        };
        match permit {
            Permit::Send(allowance) => {
                return self.send(id, backlog, allowance, queues, context, out);
            }
            Permit::Shed => {
                discard(id, Time::NEVER, DropReason::Superseded, now, queues, out.accounts);
            }
            Permit::Ping(count, serial, sample) => {
                self.ping(id, (count, serial), queues, now, out);
                queues.record(id, sample, &mut out.accounts.counters.echo);
            }
            Permit::Wait(until) => {
                self.timers.wait(id, until, queues);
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
                queues.round.push_back(id);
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

        let mut burst = Burst { packets: 0, frames: 0, bytes: 0, ip_bytes: 0, full_rate };
        let (ages, have_left) = (ages(now, allowance, config), !queue.earlier.is_empty());
        let oldest = match queue.key.is_routed() {
            true => {
                self.pass::<()>(id, (&mut burst, allowance.bytes, ages), queues, out, |_, _| {})
            }
            false => {
                self.pass(id, (&mut burst, allowance.bytes, ages), queues, out, |sent, leaving| {
                    sent.record(now, leaving, have_left)
                })
            }
        };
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
        queues.round.push_back(id);
        false
    }

    /// Moves the queue's next packets to the port, up to `most` bytes, for as long as their times of
    /// arrival are within `ages`. Adds them to `burst`, and returns the earliest of those times.
    #[inline(never)]
    fn pass<N: Note>(
        &mut self,
        id: QueueId,
        (burst, most, ages): (&mut Burst, u64, Ages),
        queues: &mut Queues,
        out: &mut Outlet,
        log: impl Fn(&mut SentLog, &[Option<Held<N>>]),
    ) -> Time {
        let (list, fifos) = (queues.table[id].next_list(), N::fifos(&mut queues.packets));
        let (counters, mut run) = (&mut out.accounts.counters, self.hold_times);
        let (mut sums, mut held_for, mut longest) = (*burst, 0, 0);
        loop {
            let block = fifos.front_block(list);
            let (len, before) = (block.len().min(out.room), sums.packets);
            for held in block[..len].iter().map_while(Option::as_ref) {
                let (bytes, age) = (sums.bytes + held.packet.wire_len() as u64, ages.of(held));
                if bytes > most || !ages.covers(age) {
                    break;
                }
                (sums.packets, sums.bytes) = (sums.packets + 1, bytes);
                sums.frames += held.packet.frames();
                sums.ip_bytes += held.ip_len();
                (held_for, longest) = (held_for + age, age.max(longest));
                run.add(age, counters);
            }
            let taken = &mut block[..sums.packets - before];
            log(out.sent, taken);
            out.leaving
                .extend(taken.iter_mut().map(|it| it.take().expect("it was counted").packet));
            let count = taken.len();
            fifos.advance(list, count);
            out.room -= count;
            if count < len.max(1) {
                break;
            }
        }
        counters.hold_time_nanos += u128::from(held_for);
        (*burst, self.hold_times) = (sums, run);
        Time::from_nanos(ages.now - longest)
    }

    #[inline(never)]
    fn ping(
        &mut self,
        id: QueueId,
        (count, serial): (u64, u16),
        queues: &Queues,
        now: Time,
        out: &mut Outlet,
    ) {
        let key = queues.table[id].key;
        let (destination, (dscp, priority)) = (key.address(), key.class());
        let marker = Marker { destination, dscp, priority, count, serial, sent_at: now };
        let data = queues.packets.newest(&queues.table[id]).expect("only routed queues ping");
        let counters = &mut out.accounts.counters.echo;
        out.leaving.extend(out.markers.make(&marker, data, out.rules, counters, out.cache));
        out.room -= 1;
        self.pacer.on_sent(now, Marker::MAX_LEN as u64, out.link);
    }

    /// Drops the expired packets of queues that are not sending.
    #[cold]
    fn sweep(
        &mut self,
        queues: &mut Queues,
        &Context { now, config, .. }: &Context,
        accounts: &mut Accounts,
    ) {
        for _ in 0..DROP_BUDGET {
            if self.sweep.1 >= queues.table.queues.len() {
                let interval = (config.max_hold / 32)
                    .clamp(Duration::from_micros(100), Duration::from_millis(50));
                return self.sweep = (now + interval, 0);
            }
            let (id, cutoff) = (QueueId(self.sweep.1 as u16), now - config.max_hold);
            self.sweep.1 +=
                usize::from(!discard(id, cutoff, DropReason::Expired, now, queues, accounts));
        }
    }
}

/// The ages, in nanoseconds, of the packets that may leave now.
#[derive(Clone, Copy)]
struct Ages {
    now: u64,
    least: u64,
    range: u64,
}

impl Ages {
    #[inline(always)]
    fn of<N>(self, held: &Held<N>) -> u64 {
        self.now.saturating_sub(held.arrived().as_nanos())
    }

    #[inline(always)]
    fn covers(self, age: u64) -> bool {
        age.wrapping_sub(self.least) <= self.range
    }
}

#[inline(always)]
fn ages(now: Time, allowance: Allowance, config: &Config) -> Ages {
    let least = now.as_nanos().saturating_sub(allowance.arrived_by.as_nanos());
    Ages {
        now: now.as_nanos(),
        least,
        range: (config.max_hold.as_nanos() as u64).saturating_sub(least),
    }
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
    queues.recorder.on_lost(&queues.table[id], reason);
    accounts.discard(packet, reason);
    true
}

#[inline(always)]
fn look_ahead(Queues { round, table, packets, .. }: &Queues) {
    // In a short round every queue stays in the cache, and prefetches its own entries in time.
    if round.len() > 256 {
        table[round[LOOKAHEAD]].prefetch();
        packets.prefetch_front(&table[round[LOOKAHEAD / 2]]);
    }
}

fn quantum(link: &Link) -> i32 {
    link.rate().bytes_in(TURN).clamp(*QUANTUM.start(), *QUANTUM.end()) as i32
}
