//! A worker: the thread that drives one shard on its share of the RX queues.

use crate::node::{Counters, Node, Origin};
use crossbeam_queue::ArrayQueue;
use spillway::Result;
use spillway::history::{History, Sample};
use spillway::host::Host;
use spillway::pool::{Cache, Inbox, Packet};
use spillway::port::{self, BATCH, Doorbell, Port, Waiter};
use spillway::units::Time;
use spillway::wire::Mac;
use std::sync::Arc;
use std::time::Duration;

/// Enough steps to empty the largest receive ring.
const CATCH_UP_STEPS: usize = 512;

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
            history: Vec::new(),
        }
    }
}

/// Where the control thread and one worker leave things for each other.
pub(crate) struct Desk {
    pub to_worker: ArrayQueue<Box<Dispatch>>,
    pub from_worker: ArrayQueue<Box<Dispatch>>,
}

pub(crate) struct Worker {
    node: Node,
    /// It receives on all of these, and sends on the first.
    ports: Vec<Box<dyn Port>>,
    inbox: Inbox,
    cache: Cache,
    waiter: Waiter,
    /// Every worker's, by shard.
    doorbells: Vec<Doorbell>,
    packets: Vec<Packet>,
    may_send: bool,
    /// Of the number of packets held.
    pub history: Option<History>,
}

impl Worker {
    pub fn new(
        shard: usize,
        node: Node,
        ports: Vec<Box<dyn Port>>,
        inbox: Inbox,
        cache: Cache,
        doorbells: &[Doorbell],
    ) -> Result<Self> {
        let waiter = Waiter::new(doorbells[shard].clone(), ports.iter().map(|port| port.as_fd()))?;
        let (doorbells, packets) = (doorbells.to_vec(), Vec::with_capacity(BATCH));
        Ok(Self {
            node,
            ports,
            inbox,
            cache,
            waiter,
            doorbells,
            packets,
            may_send: true,
            history: None,
        })
    }

    /// Works until it is ordered to stop.
    pub fn run(&mut self, desk: &Desk) {
        Waiter::sharpen_timers();
        while self.follow_orders(desk) {
            let now = Time::now();
            if !self.step(now) {
                self.waiter.wait_until(now, self.next_deadline(now));
            }
        }
    }

    /// Moves one batch through each stage. Returns whether anything came in.
    fn step(&mut self, now: Time) -> bool {
        let mut is_busy = false;
        for port in 0..self.ports.len() {
            self.ports[port].receive(&mut self.cache, &mut self.packets);
            is_busy |= self.handle_packets(now, Origin::Port);
        }
        self.inbox.collect(BATCH, &mut self.packets);
        is_busy |= self.handle_packets(now, Origin::OtherShard);

        self.node.poll_transmit(now, self.room(), &mut self.packets, &mut self.cache);
        let refused = self.ports[0].send(&mut self.cache, &mut self.packets);
        self.node.counters.on_send_failed(refused);
        if let Some(history) = &mut self.history {
            history.record(now, self.node.held() as u64);
        }
        is_busy
    }

    fn handle_packets(&mut self, now: Time, origin: Origin) -> bool {
        if self.packets.is_empty() {
            return false;
        }
        self.node.handle_frames(now, origin, &mut self.packets, &mut self.cache);
        self.node.peers.flush(|shard| self.doorbells[shard].ring());
        true
    }

    fn room(&self) -> usize {
        if self.may_send { self.ports[0].room().min(BATCH) } else { 0 }
    }

    fn next_deadline(&self, now: Time) -> Time {
        let retry = self.ports[0].retry_in().map_or(Time::NEVER, |time| now + time);
        self.node.next_deadline(self.room() > 0).min(retry)
    }

    /// Deals with all that has arrived so far, unless more keeps coming.
    pub fn catch_up(&mut self) {
        (0..CATCH_UP_STEPS).all(|_| self.step(Time::now()));
    }

    /// Returns whether to keep running. What arrived before an order is handled under the old one.
    fn follow_orders(&mut self, desk: &Desk) -> bool {
        while let Some(mut dispatch) = desk.to_worker.pop() {
            self.catch_up();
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
        report.went_back = self.node.went_back();
        report.frames_cached = self.cache.cached();
        report.frames_in_mail = self.inbox.frames();
    }
}
