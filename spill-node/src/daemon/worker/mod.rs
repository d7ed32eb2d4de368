//! A worker is a thread that receives, holds and sends packets. It has one lane for each interface,
//! with a shard and a share of that interface's RX queues.

mod control;
mod in_memory;
mod lane;
mod loads;
mod packet_time;
mod send_monitor;

pub(crate) use control::{
    ControlChannel, ControlMessage, DesiredPortState, DesiredState, Detail, Report,
};
pub use in_memory::InMemoryWorker;
pub(crate) use lane::Lane;
pub use loads::PrefixLoad;
pub(crate) use loads::USABLE;

use crate::settings::WorkerConfig;
use crossbeam_utils::CachePadded;
use lane::LaneResources;
use packet_time::PacketTime;
use reinjector::{Config, Link, Node, Observer};
use spillway::Result;
use spillway::history::History;
use spillway::pool::{Cache, Pool};
use spillway::port::{Doorbell, MAX_BATCH, Port, Waiter};
use spillway::units::Time;
use spillway::wire::Mac;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The most packets that `catch_up` handles, which is enough to empty the largest receive ring.
const CATCH_UP_PACKETS: usize = 1 << 15;

/// How a worker has spent its time. Polling that finds no packets counts as idle, as sleep does.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimeUsage {
    pub busy: Duration,
    pub idle: Duration,
    until: Time,
}

impl TimeUsage {
    /// Adds the time since the last call to `busy` or to `idle`. Returns the current time.
    fn record(&mut self, was_busy: bool) -> Time {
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

/// Lets another thread see whether a worker is making progress, without asking it.
#[derive(Clone)]
pub(crate) struct Progress {
    steps: Arc<CachePadded<AtomicU64>>,
    doorbell: Doorbell,
}

impl Progress {
    /// Returns how many steps the worker has taken. It also wakes the worker, so that even an idle
    /// worker's count keeps rising.
    pub fn poll(&self) -> u64 {
        let steps = self.steps.load(Relaxed);
        self.doorbell.ring();
        steps
    }

    fn has_begun(&self) -> bool {
        self.steps.load(Relaxed) > 0
    }

    fn on_step(&self) {
        self.steps.store(self.steps.load(Relaxed) + 1, Relaxed);
    }
}

/// One interface's sockets, with its MAC address and its link.
pub(crate) struct InterfacePorts {
    pub mac: Mac,
    pub link: Arc<Link>,
    pub ports: Vec<Box<dyn Port>>,
}

pub(crate) struct Worker {
    index: usize,
    /// One for each interface.
    pub lanes: Vec<Lane>,
    /// For each lane that has no carrier, one bit for each lane that may take over its packets.
    failover_lanes: [u16; Config::MAX_PORTS],
    resources: LaneResources,
    waiter: Waiter,
    time: TimeUsage,
    packet_time: PacketTime,
    pub progress: Progress,
    /// The settings that the lanes have now.
    config: Arc<WorkerConfig>,
    /// The number of held packets over time, under `--history`.
    history: Option<History>,
}

impl Worker {
    /// Makes `count` workers, and assigns each interface's sockets to them round-robin.
    pub fn all(
        config: &Arc<WorkerConfig>,
        pool: &Arc<Pool>,
        interfaces: Vec<InterfacePorts>,
        count: usize,
    ) -> Result<Vec<Self>> {
        let mut lanes: Vec<Vec<Lane>> = (0..count).map(|_| Vec::new()).collect();
        let mut node = Node::new(pool, count);
        for InterfacePorts { mac, link, ports } in interfaces {
            let mut shares: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
            ports.into_iter().enumerate().for_each(|(i, port)| shares[i % count].push(port));
            let engines = node.add_port(&config.engine, mac, &link);
            for ((lanes, ports), engine) in lanes.iter_mut().zip(shares).zip(engines) {
                lanes.push(Lane::new(engine, ports));
            }
        }
        let doorbells = (0..count).map(|_| Doorbell::new()).collect::<Result<Vec<_>>>()?;
        let make = |(index, lanes)| Self::new(index, lanes, config, Cache::new(pool), &doorbells);
        lanes.into_iter().enumerate().map(make).collect()
    }

    fn new(
        index: usize,
        lanes: Vec<Lane>,
        config: &Arc<WorkerConfig>,
        cache: Cache,
        doorbells: &[Doorbell],
    ) -> Result<Self> {
        let sockets = lanes.iter().flat_map(|lane| &lane.ports).map(|port| port.as_fd());
        Ok(Self {
            index,
            waiter: Waiter::new(doorbells[index].clone(), sockets)?,
            lanes,
            failover_lanes: Default::default(),
            resources: LaneResources {
                cache,
                packets: Vec::with_capacity(MAX_BATCH),
                doorbells: doorbells.to_vec(),
                batch: config.batch,
                never_sleeps: config.busy_poll,
                max_hold: config.engine.max_hold,
                observer: None,
            },
            time: TimeUsage::default(),
            packet_time: PacketTime::default(),
            progress: Progress { steps: Arc::default(), doorbell: doorbells[index].clone() },
            config: Arc::clone(config),
            history: config.history.then(History::default),
        })
    }

    /// Makes the worker only look at its frames, and send none of them on.
    pub fn observe(&mut self) {
        self.resources.observer = Some(Box::new(Observer::new(self.config.engine.seed)));
    }

    pub fn doorbell(&self) -> Doorbell {
        self.resources.doorbells[self.index].clone()
    }

    /// Moves packets until the control thread tells the worker to stop.
    pub fn run(&mut self, channel: &ControlChannel) {
        Waiter::sharpen_timers();
        // The first message brings the server's addresses. Without them, a tunnel that ends at one
        // would look like routed traffic for another host.
        while channel.to_worker.is_empty() {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.time.until = Time::now();
        let (mut now, mut polls_until, mut data_packets) = (self.time.until, Time::ZERO, 0);
        while self.handle_control_messages(channel, &mut now) {
            let (start, moved) = (now, self.step(now));
            now = self.time.record(moved.arrived + moved.left > 0);
            self.packet_time.on_step(start, now, moved);
            // Feedback does not count, or a switch's heartbeats would keep an idle worker polling.
            let total = self.lanes.iter().map(|lane| lane.engine.data_packets()).sum();
            if std::mem::replace(&mut data_packets, total) != total {
                polls_until = now + self.config.poll_after;
            }
            if moved.arrived == 0
                && now >= polls_until
                && !self.resources.never_sleeps
                && let deadline =
                    self.lanes.iter().map(|it| it.next_deadline(now)).fold(Time::NEVER, Time::min)
                && deadline > now
            {
                self.waiter.wait_until(now, deadline);
                now = self.time.record(false);
            }
        }
    }

    /// Moves one batch through each lane.
    pub fn step(&mut self, now: Time) -> Moved {
        self.progress.on_step();
        let mut total = Moved::default();
        for i in 0..self.lanes.len() {
            let moved = self.lanes[i].step(now, &mut self.resources);
            total.arrived += moved.arrived;
            if self.failover_lanes[i] != 0 {
                total.arrived += self.fail_over(now, i);
            }
            total.left += moved.left;
            while let Some((port, reply)) = self.lanes[i].engine.poll_stray_reply() {
                self.lanes[port].take_reply(now, reply, &mut self.resources);
            }
        }
        if let Some(history) = &mut self.history {
            history.record(now, self.lanes.iter().map(|lane| lane.engine.held() as u64).sum());
        }
        total
    }

    /// Moves a batch from the lane `from` to the next lane that has a router for any of its packets.
    #[cold]
    fn fail_over(&mut self, now: Time, from: usize) -> usize {
        let (count, fit) = (self.lanes.len(), self.failover_lanes[from]);
        let others = (1..count).map(|step| (from + step) % count).filter(|to| fit >> to & 1 != 0);
        let take_over = |to| {
            let [dead, live] = self.lanes.get_disjoint_mut([from, to]).expect("they differ");
            live.engine.take_over(now, &mut dead.engine, MAX_BATCH, &mut self.resources.cache)
        };
        others.map(take_over).find(|moved| *moved > 0).unwrap_or(0)
    }

    /// Handles every packet that has arrived so far. It gives up after [`CATCH_UP_PACKETS`] if more
    /// keep coming.
    pub fn catch_up(&mut self) {
        (0..CATCH_UP_PACKETS / self.resources.batch).all(|_| self.step(Time::now()).arrived > 0);
    }

    /// Drops what is still held, and counts what the ports could not finish sending.
    pub fn abandon(&mut self) {
        self.catch_up();
        self.lanes.iter_mut().for_each(|lane| lane.abandon(Time::now(), &mut self.resources));
    }
}
