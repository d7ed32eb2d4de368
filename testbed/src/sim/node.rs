//! Models the buffer server around a simulated node's engine: a receive ring, one worker on one
//! core, and a link.

use crate::model::plan::Plan;
use crate::model::scenario::MTU;
use reinjector::Link;
use reinjector::engine::Engine;
use spill_node::Status;
use spillway::Result;
use spillway::pool::{Cache, Packet, Pool};
use spillway::port::{self, BATCH};
use spillway::units::{LineClock, Rate, Time};
use spillway::wire::{Encapsulation, Ethernet, ether_type};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const TRANSMIT_RING: usize = 2048;
/// What a tunnel adds to a frame, at most.
const TUNNEL_LEN: usize = 80;

pub(super) struct Server {
    pub engine: Engine,
    /// The node's own pool.
    cache: Cache,
    polled_at: Time,
    pub is_running: bool,
    pub ring_drops: u64,
    /// The receive ring. Its packets belong to the fabric's pool, as do those in `line`.
    ring: VecDeque<Packet>,
    ring_len: usize,
    is_steered: bool,
    /// Half of `node_cost`. The core spends this once to receive a packet, and once to send it.
    half_cost: Duration,
    tick: Duration,
    core_free_at: Time,
    /// The packets being transmitted, each with the time at which its last bit leaves.
    line: VecDeque<(Time, Packet)>,
    line_free_at: Time,
    rate: Rate,
    clock: LineClock,
    batch: Vec<Packet>,
    bytes: Vec<u8>,
}

impl Server {
    /// `most` is the most packets that the run can send, so the pool need never be larger.
    pub fn new(plan: &Plan<'_>, device: usize, most: usize) -> Result<Self> {
        let (settings, own) = (plan.settings, plan.topology.devices[device].ports[0]);
        let (ring_len, room) = port::capacity(
            settings.node_pool,
            MTU + Ethernet::MIN_LEN,
            plan.frame_len() + TUNNEL_LEN,
        )?;
        super::memory::check(plan)?;
        // A batch is in the pool already when the node decides whether to keep it.
        let pool = Pool::abridged(room.min(most) + BATCH)?;
        let rate = plan.line_rate(device);
        let (config, link) = (plan.engine_config(device), Arc::new(Link::new(rate, rate)));
        Ok(Self {
            engine: Engine::shards(&config, (0, own.mac()), &link, &pool, 1).remove(0),
            cache: Cache::new(&pool),
            polled_at: Time::ZERO,
            is_running: true,
            ring_drops: 0,
            ring: VecDeque::new(),
            ring_len,
            is_steered: settings.steers(),
            half_cost: settings.node_cost.0 / 2,
            tick: settings.tick.0,
            core_free_at: Time::ZERO,
            line: VecDeque::new(),
            line_free_at: Time::ZERO,
            rate,
            clock: LineClock::default(),
            batch: Vec::new(),
            bytes: Vec::new(),
        })
    }

    pub fn receive(&mut self, packet: Packet, fabric: &mut Cache) {
        if self.ring.len() < self.ring_len {
            return self.ring.push_back(packet);
        }
        let head = fabric.pool().head(&packet);
        // Only hosts' packets count as drops, and not grants, pauses or mirrored marks.
        let is_from_host =
            Encapsulation::parse(head, packet.wire_len()).is_ok_and(|it| match self.is_steered {
                true => it.tunnel.is_none() && it.outer.ether_type != ether_type::MAC_CONTROL,
                false => it.tunnel.is_some() && it.roce(head).is_ok(),
            });
        self.ring_drops += u64::from(is_from_host);
        fabric.free(packet);
    }

    /// Handles batches until the core is busy beyond `now`, or has nothing to do. Returns `None` if
    /// the fabric's pool has run out.
    pub fn advance(&mut self, now: Time, fabric: &mut Cache) -> Option<()> {
        while self.is_running && self.core_free_at <= now {
            let taken = self.take_batch(now, fabric);
            self.engine.poll_transmit(
                now,
                BATCH.min(TRANSMIT_RING - self.line.len()),
                &mut self.batch,
                &mut self.cache,
            );
            self.polled_at = now;
            let handled = (taken + self.batch.len()) as u32;
            if handled == 0 {
                break;
            }
            // The core may have started this work at any time during the last tick.
            self.core_free_at = self.core_free_at.max(now - self.tick) + self.half_cost * handled;
            for packet in self.batch.drain(..) {
                let time = self.clock.time_for(self.rate, packet.wire_len());
                self.line_free_at = self.line_free_at.max(self.core_free_at) + time;
                let packet = transfer(packet, &mut self.cache, fabric, &mut self.bytes)?;
                self.line.push_back((self.line_free_at, packet));
            }
        }
        Some(())
    }

    fn take_batch(&mut self, now: Time, fabric: &mut Cache) -> usize {
        let count = self.ring.len().min(BATCH).min(self.cache.available());
        let arrivals = self.ring.drain(..count);
        self.batch.extend(
            arrivals.filter_map(|it| transfer(it, fabric, &mut self.cache, &mut self.bytes)),
        );
        self.engine.handle_frames(now, &mut self.batch, &mut self.cache);
        count
    }

    /// The next packet that has left by `now`.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Packet> {
        self.line.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }

    pub fn next_deadline(&self) -> Time {
        let work = match (self.is_running, self.ring.is_empty()) {
            (false, _) => Time::NEVER,
            (true, false) => Time::ZERO,
            (true, true) => self.engine.next_deadline(self.line.len() < TRANSMIT_RING),
        };
        work.max(self.core_free_at).min(self.line.front().map_or(Time::NEVER, |(due, _)| *due))
    }

    pub fn status(&self) -> Status {
        Status::of_engine(&self.engine, self.polled_at)
    }

    /// The number of packets from the fabric's pool that are in the receive ring or being
    /// transmitted.
    pub fn in_rings(&self) -> usize {
        self.ring.len() + self.line.len()
    }

    /// The number of frames in the node's own pool that are neither free nor held.
    pub fn leaked(&self) -> usize {
        self.cache.pool().frames() - self.cache.available() - self.engine.held()
    }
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
