//! A worker: the thread that drives one shard on its share of the RX queues.

mod orders;

pub(crate) use orders::{Desk, Detail, Dispatch, Orders, Report};

use crate::capture::Point;
use crate::node::{Node, Origin, Tuning};
use spillway::Result;
use spillway::history::History;
use spillway::pool::{Cache, Packet};
use spillway::port::{BATCH, Doorbell, MAX_BATCH, Port, Waiter};
use spillway::units::Time;
use std::sync::Arc;
use std::time::Duration;

/// Enough to empty the largest receive ring.
const CATCH_UP_PACKETS: usize = 1 << 15;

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
    /// What the node has been tuned to.
    tuning: Arc<Tuning>,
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
        tuning: &Arc<Tuning>,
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
            tuning: Arc::clone(tuning),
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
        self.node.tap.set_time(now);
        for port in 0..self.ports.len() {
            self.ports[port].receive(&mut self.cache, &mut self.packets);
            if !self.packets.is_empty() {
                arrived += self.packets.len();
                self.node.tap.on_batch(Point::Arriving, &self.packets, self.cache.pool());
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
            self.node.tap.on_batch(Point::Leaving, &self.packets, self.cache.pool());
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

    /// Drops what is still held, and counts what the port could not finish sending.
    pub fn abandon(&mut self) {
        self.catch_up();
        self.node.abandon(Time::now(), &mut self.cache);
        self.node.counters.on_send_failed(self.ports[0].counters().unsent as u64);
    }
}
