//! A worker: the thread that drives one shard on its share of the RX queues.

use crate::node::{Counters, Node, Origin};
use crossbeam_queue::ArrayQueue;
use spillway::Result;
use spillway::history::{History, Sample};
use spillway::host::Host;
use spillway::pool::{Cache, Packet};
use spillway::port::{self, BATCH, Doorbell, MAX_BATCH, Port, Waiter};
use spillway::units::Time;
use spillway::wire::Mac;
use std::sync::Arc;
use std::time::Duration;

/// Enough to empty the largest receive ring.
const CATCH_UP_PACKETS: usize = 1 << 15;

/// What the control thread wants of every worker. It is the whole state, not a change to it, so
/// that an order that went unanswered leaves nothing behind.
#[derive(Clone)]
pub(crate) struct Orders {
    pub may_send: bool,
    pub takes_new: bool,
    pub keep_running: bool,
    pub wants_history: bool,
    pub mac: Mac,
    pub host: Arc<Host>,
}

/// Orders on their way to a worker, and its report on the way back. The control thread allocates
/// and frees it, so that a worker does neither.
pub(crate) struct Dispatch {
    pub serial: u64,
    pub orders: Orders,
    pub report: Report,
}

pub(crate) struct Report {
    pub counters: Counters,
    pub ports: Vec<port::Counters>,
    pub held: usize,
    pub frames_held: usize,
    pub frames_cached: usize,
    pub frames_in_mail: usize,
    pub went_back: u64,
    pub time: Timesheet,
    /// Filled in only if the orders ask for it, since that allocates.
    pub history: Vec<Sample>,
}

impl Report {
    pub fn blank(max_hold: Duration, ports: usize) -> Self {
        Self {
            counters: Counters::new(max_hold),
            ports: Vec::with_capacity(ports),
            held: 0,
            frames_held: 0,
            frames_cached: 0,
            frames_in_mail: 0,
            went_back: 0,
            time: Timesheet::default(),
            history: Vec::new(),
        }
    }
}

/// How a worker has spent its time. Polling that finds nothing is idle, like sleep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timesheet {
    pub busy: Duration,
    pub idle: Duration,
    until: Time,
}

impl Timesheet {
    /// Books the time since the last call. Returns the time now.
    fn book(&mut self, was_busy: bool) -> Time {
        let now = Time::now();
        *(if was_busy { &mut self.busy } else { &mut self.idle }) +=
            now - std::mem::replace(&mut self.until, now);
        now
    }
}

/// How many packets a step moved.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moved {
    pub arrived: usize,
    pub left: usize,
}

/// Where the control thread and one worker leave things for each other.
pub(crate) struct Desk {
    pub to_worker: ArrayQueue<Box<Dispatch>>,
    pub from_worker: ArrayQueue<Box<Dispatch>>,
}

pub(crate) struct Worker {
    shard: usize,
    pub node: Node,
    /// It receives on all of these, and sends on the first.
    ports: Vec<Box<dyn Port>>,
    cache: Cache,
    waiter: Waiter,
    /// Every worker's, by shard.
    doorbells: Vec<Doorbell>,
    packets: Vec<Packet>,
    time: Timesheet,
    pub may_send: bool,
    pub batch: usize,
    pub never_sleeps: bool,
    /// Of the number of packets held.
    pub history: Option<History>,
}

impl Worker {
    pub fn new(
        shard: usize,
        node: Node,
        ports: Vec<Box<dyn Port>>,
        cache: Cache,
        doorbells: &[Doorbell],
    ) -> Result<Self> {
        let waiter = Waiter::new(doorbells[shard].clone(), ports.iter().map(|port| port.as_fd()))?;
        let (doorbells, packets) = (doorbells.to_vec(), Vec::with_capacity(MAX_BATCH));
        Ok(Self {
            shard,
            node,
            ports,
            cache,
            waiter,
            doorbells,
            packets,
            time: Timesheet::default(),
            may_send: true,
            batch: BATCH,
            never_sleeps: false,
            history: None,
        })
    }

    pub fn doorbell(&self) -> Doorbell {
        self.doorbells[self.shard].clone()
    }

    pub fn port_count(&self) -> usize {
        self.ports.len()
    }

    /// Works until it is ordered to stop.
    pub fn run(&mut self, desk: &Desk) {
        Waiter::sharpen_timers();
        self.time.until = Time::now();
        let mut now = self.time.until;
        while self.follow_orders(desk, &mut now) {
            let moved = self.step(now);
            now = self.time.book(moved.arrived + moved.left > 0);
            if moved.arrived == 0 && !self.never_sleeps && self.next_deadline(now) > now {
                self.waiter.wait_until(now, self.next_deadline(now));
                now = self.time.book(false);
            }
        }
    }

    /// Moves one batch through each stage.
    pub fn step(&mut self, now: Time) -> Moved {
        let mut arrived = 0;
        for port in 0..self.ports.len() {
            self.ports[port].receive(&mut self.cache, &mut self.packets);
            if !self.packets.is_empty() {
                arrived += self.packets.len();
                self.node.handle_frames(now, Origin::Port, &mut self.packets, &mut self.cache);
            }
        }
        // A worker that never sleeps needs no waking, which would cost a system call.
        for shard in self.node.peers.sleepers().filter(|_| !self.never_sleeps) {
            self.doorbells[shard].ring();
        }
        // As much mail as all the other workers can have received, or it could pile up unchecked.
        for _ in 0..(self.doorbells.len() - 1) * (self.ports.len() + 1) {
            match self.node.handle_mail(now, self.batch, &mut self.packets, &mut self.cache) {
                0 => break,
                count => arrived += count,
            }
        }

        // As many may leave as could come, or a busy worker would fill its pool by itself.
        let (mut left, most) = (0, arrived.max(1));
        while left < most {
            self.node.poll_transmit(now, self.room(), &mut self.packets, &mut self.cache);
            let count = self.packets.len();
            let refused = self.ports[0].send(&mut self.cache, &mut self.packets);
            self.node.counters.on_send_failed(refused);
            left += count;
            if count < self.batch {
                break;
            }
        }
        if let Some(history) = &mut self.history {
            history.record(now, self.node.held() as u64);
        }
        Moved { arrived, left }
    }

    fn room(&self) -> usize {
        if self.may_send { self.ports[0].room().min(self.batch) } else { 0 }
    }

    fn next_deadline(&self, now: Time) -> Time {
        let retry = self.ports[0].retry_in().map_or(Time::NEVER, |time| now + time);
        self.node.next_deadline(self.room() > 0).min(retry)
    }

    /// Deals with all that has arrived so far, unless more keeps coming.
    pub fn catch_up(&mut self) {
        (0..CATCH_UP_PACKETS / self.batch).all(|_| self.step(Time::now()).arrived > 0);
    }

    /// Returns whether to keep running. What arrived before an order is handled under the old one.
    fn follow_orders(&mut self, desk: &Desk, now: &mut Time) -> bool {
        while let Some(mut dispatch) = desk.to_worker.pop() {
            self.catch_up();
            *now = self.time.book(true);
            let Orders { may_send, takes_new, keep_running, wants_history, mac, ref host } =
                dispatch.orders;
            self.may_send = may_send;
            self.node.takes_new = takes_new;
            self.node.return_path.own = mac;
            self.ports.iter_mut().for_each(|port| port.set_host(host));
            self.report(&mut dispatch.report);
            if wants_history && let Some(history) = &self.history {
                dispatch.report.history = history.samples();
            }
            desk.from_worker.force_push(dispatch);
            if !keep_running {
                return false;
            }
        }
        true
    }

    /// Drops what is still held, and counts what the port could not finish sending.
    pub fn abandon(&mut self) {
        self.catch_up();
        self.node.abandon(Time::now(), &mut self.cache);
        self.node.counters.on_send_failed(self.ports[0].counters().unsent as u64);
    }

    /// Fills in a blank report.
    pub fn report(&mut self, report: &mut Report) {
        report.counters.add(&self.node.counters);
        report.ports.extend(self.ports.iter_mut().map(|port| port.counters()));
        report.held = self.node.held();
        report.frames_held = self.node.held_frames();
        report.time = self.time;
        report.went_back = self.node.went_back();
        report.frames_cached = self.cache.cached();
        report.frames_in_mail = self.node.peers.frames_in_mail();
    }
}
