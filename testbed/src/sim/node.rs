//! Models the buffer server around a simulated node's engines: one port, and workers that each have
//! a core and a receive ring.

use crate::model::plan::Plan;
use crate::model::scenario::{Kind, MTU};
use forwarder::config::Credit;
use reinjector::{Counters, Engine, Link, Node, is_nearly_full};
use spill_node::serve::{PrefixLoad, Reading};
use spill_node::{Episode, Status};
use spillway::Result;
use spillway::pool::{Cache, Packet};
use spillway::port::{self, BATCH};
use spillway::units::{LineClock, Rate, Time};
use spillway::wire::{Encapsulation, Ethernet, Ip, PrefixMap, ether_type};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const TRANSMIT_RING: usize = 2048;
/// What a tunnel adds to a frame, at most.
const TUNNEL_LEN: usize = 80;
/// A packet of up to this length takes one frame of a ring. A longer one counts as a full packet.
const SHORT_LEN: usize = 2048;

pub(super) struct Server {
    workers: Vec<Worker>,
    /// The node's own pool.
    cache: Cache,
    polled_at: Time,
    pub is_running: bool,
    pub ring_drops: u64,
    /// The frames that each worker's ring has, and that a full packet takes.
    ring_len: usize,
    full_packet_frames: usize,
    /// The key of the hash that picks a ring.
    hash_key: u64,
    is_steered: bool,
    /// Half of `node_cost`. A core spends this once to receive a packet, and once to send it.
    half_cost: Duration,
    handover_cost: Duration,
    tick: Duration,
    /// The packets being transmitted, each with the time at which its last bit leaves.
    line: VecDeque<(Time, Packet)>,
    line_free_at: Time,
    rate: Rate,
    clock: LineClock,
    batch: Vec<Packet>,
    bytes: Vec<u8>,
}

struct Worker {
    engine: Engine,
    /// The receive ring. Its packets belong to the fabric's pool, as do those on the line.
    ring: VecDeque<Packet>,
    ring_used: usize,
    free_at: Time,
}

impl Server {
    /// `most` is the most packets that the run can send, so the pool need never be larger.
    pub fn new(plan: &Plan<'_>, device: usize, most: usize) -> Result<Self> {
        let (settings, own) = (plan.settings, plan.topology.devices[device].ports[0]);
        let capacity = |len| port::capacity(plan.pool(device), MTU + Ethernet::MIN_LEN, len);
        let (ring_frames, _) = capacity(SHORT_LEN)?;
        let (ring_packets, room) = capacity(plan.frame_len() + TUNNEL_LEN)?;
        super::memory::check(plan)?;
        // A batch is in the pool already when the node decides whether to keep it.
        let pool = super::memory::pool(plan, room.min(most) + BATCH)?;
        let rate = plan.line_rate(device);
        let (mut config, link) = (plan.engine_config(device), Arc::new(Link::new(rate, rate)));
        config.max_queues = config.max_queues.min(most_queues(plan));
        let engines = Node::new(&pool, settings.workers()).add_port(&config, own.mac(), &link);
        let worker =
            |engine| Worker { engine, ring: VecDeque::new(), ring_used: 0, free_at: Time::ZERO };
        Ok(Self {
            workers: engines.into_iter().map(worker).collect(),
            cache: Cache::new(&pool),
            polled_at: Time::ZERO,
            is_running: true,
            ring_drops: 0,
            ring_len: ring_frames.div_ceil(settings.workers()),
            full_packet_frames: ring_frames / ring_packets,
            hash_key: plan.run_seed().into(),
            is_steered: settings.steers(),
            half_cost: settings.node_cost.0 / 2,
            handover_cost: settings.handover_cost.0,
            tick: settings.tick.0,
            line: VecDeque::new(),
            line_free_at: Time::ZERO,
            rate,
            clock: LineClock::default(),
            batch: Vec::new(),
            bytes: Vec::new(),
        })
    }

    pub fn receive(&mut self, packet: Packet, fabric: &mut Cache) {
        let head = fabric.pool().head(&packet);
        let worker = match self.workers.len() {
            1 => 0,
            workers => receive_hash(head, self.hash_key) as usize % workers,
        };
        let Worker { ring, ring_used, .. } = &mut self.workers[worker];
        let used = *ring_used + frames_of(&packet, self.full_packet_frames);
        if used <= self.ring_len {
            *ring_used = used;
            return ring.push_back(packet);
        }
        // Only hosts' packets count as drops, and not grants or pauses.
        let is_from_host =
            Encapsulation::parse(head, packet.wire_len()).is_ok_and(|it| match self.is_steered {
                true => it.tunnel.is_none() && it.outer.ether_type != ether_type::MAC_CONTROL,
                false => it.tunnel.is_some() && it.roce(head).is_ok(),
            });
        self.ring_drops += u64::from(is_from_host);
        fabric.free(packet);
    }

    /// Has each worker handle batches until its core is busy beyond `now`, or has nothing to do.
    /// Returns `None` if the fabric's pool has run out.
    pub fn advance(&mut self, now: Time, fabric: &mut Cache) -> Option<()> {
        for worker in 0..self.workers.len() {
            while self.is_running
                && self.workers[worker].free_at <= now
                && self.step(now, worker, fabric)?
            {}
        }
        Some(())
    }

    /// Runs a worker's loop once. Returns whether it had anything to do.
    fn step(&mut self, now: Time, worker: usize, fabric: &mut Cache) -> Option<bool> {
        let Self { workers, batch, cache, bytes, line, .. } = self;
        let Worker { engine, ring, ring_used, free_at } = &mut workers[worker];
        let taken = ring.len().min(BATCH).min(cache.available());
        let frames = ring.range(..taken).map(|it| frames_of(it, self.full_packet_frames));
        *ring_used -= frames.sum::<usize>();
        batch.extend(ring.drain(..taken).filter_map(|it| transfer(it, fabric, cache, bytes)));
        engine.handle_frames(now, batch, cache);
        let handed_over = engine.handle_handovers(now, BATCH, batch, cache) as u32;
        engine.poll_transmit(now, BATCH.min(TRANSMIT_RING - line.len()), batch, cache);
        self.polled_at = now;
        let handled = (taken + batch.len()) as u32;
        if handled + handed_over == 0 {
            return Some(false);
        }
        // The core may have started this work at any time during the last tick.
        let work = self.half_cost * handled + self.handover_cost * handed_over;
        *free_at = (*free_at).max(now - self.tick) + work;
        for packet in batch.drain(..) {
            let time = self.clock.time_for(self.rate, packet.wire_len());
            self.line_free_at = self.line_free_at.max(*free_at) + time;
            line.push_back((self.line_free_at, transfer(packet, cache, fabric, bytes)?));
        }
        Some(true)
    }

    /// The next packet that has left by `now`.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Packet> {
        self.line.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }

    pub fn next_deadline(&self) -> Time {
        let of_worker = |Worker { engine, ring, free_at, .. }: &Worker| match ring.is_empty()
            && engine.frames_in_handover() == 0
        {
            true => engine.next_deadline(self.line.len() < TRANSMIT_RING).max(*free_at),
            false => *free_at,
        };
        let leaving = self.line.front().map_or(Time::NEVER, |(due, _)| *due);
        self.workers.iter().filter(|_| self.is_running).map(of_worker).fold(leaving, Time::min)
    }

    pub fn held(&self) -> u64 {
        self.workers.iter().map(|it| it.engine.held() as u64).sum()
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.workers.iter().map(|it| Status::of_engine(&it.engine, self.polled_at))
    }

    /// What the policy of `--serve` samples. `served` has the indices of `count` prefixes.
    pub fn reading(&mut self, now: Time, served: &PrefixMap<usize>, count: usize) -> Reading {
        let (mut loads, mut total) = (vec![PrefixLoad::default(); count], Counters::default());
        let (workers, frames) = (self.workers.len(), self.cache.pool().frames() as u64);
        for Worker { engine, .. } in &mut self.workers {
            PrefixLoad::add_up(engine.take_loads(now), served, workers, &mut loads);
            total.add(engine.counters());
        }
        let is_pool_nearly_full = is_nearly_full(self.cache.available() as u64, frames);
        Reading {
            loads,
            ports: vec![(total, self.rate)],
            missed: self.ring_drops,
            is_pool_nearly_full,
        }
    }

    pub fn episodes(&mut self, now: Time, iface: &str) -> Vec<Episode> {
        let of_worker = |it: &mut Worker| Episode::all_of_engine(&mut it.engine, now, iface);
        self.workers.iter_mut().flat_map(of_worker).collect()
    }

    /// The number of packets from the fabric's pool that are in a receive ring or being
    /// transmitted.
    pub fn in_rings(&self) -> usize {
        self.workers.iter().map(|it| it.ring.len()).sum::<usize>() + self.line.len()
    }

    /// The number of frames in the node's own pool that are neither free, held nor being handed
    /// over.
    pub fn leaked(&self) -> usize {
        let in_use =
            self.workers.iter().map(|it| it.engine.held() + it.engine.frames_in_handover());
        self.cache.pool().frames() - self.cache.available() - in_use.sum::<usize>()
    }
}

fn frames_of(packet: &Packet, full_packet_frames: usize) -> usize {
    if packet.wire_len() <= SHORT_LEN { 1 } else { full_packet_frames }
}

/// The most queues that a node can need: one for each host, class and queue of its switch, or under
/// per-flow credit any number. Smaller tables save a large fabric much memory.
fn most_queues(plan: &Plan<'_>) -> usize {
    let classes = plan.scenario.classes.iter().filter(|class| class.deflect).count();
    match plan.settings.credit {
        Credit::PerFlow => usize::MAX,
        _ => plan.all(Kind::Host).count() * classes + 1024,
    }
}

/// The hash of a frame's outermost addresses and ports, by which a NIC picks a receive ring.
fn receive_hash(frame: &[u8], key: u64) -> u64 {
    let packet = &frame[Ethernet::MIN_LEN..];
    let ip = Ethernet::parse(frame).and_then(|it| Ip::parse(it.ether_type, packet));
    ip.map_or(0, |ip| ip.flow_hash(packet, key))
}

/// Moves a packet from one pool to another.
fn transfer(
    packet: Packet,
    from: &mut Cache,
    to: &mut Cache,
    bytes: &mut Vec<u8>,
) -> Option<Packet> {
    from.pool().copy_out(&packet, bytes);
    let moved = to.store_abridged(bytes, packet.wire_len());
    from.free(packet);
    moved
}
