//! Admits a packet to its queue: checks that there is room, marks it with ECN, and counts it in.

use super::flows::FlowTable;
use super::key::QueueKey;
use super::packets::{Held, Note, header_len};
use super::queues::{Queues, Roster};
use super::state::{Queue, QueueId, Status};
use crate::accounts::Accounts;
use crate::config::Config;
use crate::counters::DropReason;
use spillway::pool::{Packet, PoolView};
use spillway::sys::prefetch;
use spillway::units::Time;
use spillway::wire::{Encapsulation, Ethernet, Ip, Psn, Roce};

/// A queue may hold this many frames for each one that is free. One congested destination thus
/// stops at eight ninths of the pool, which leaves room for the next.
const FRAMES_PER_FREE_FRAME: usize = 8;
/// If less than one frame in this many is free, a refusal counts as `PoolFull`, not `OverShare`.
const NEARLY_FULL: usize = 64;
/// A routed queue may be this many frames beyond its share, while its oldest packets are on their way out.
/// Only a link that is paused or too slow lets so many gather.
const MOST_EXCESS: u16 = 4 * spillway::port::MAX_BATCH as u16;
/// Up to this many queues stay in the CPU's cache without prefetching.
const CACHED_QUEUES: usize = 256;

/// A packet that has been classified, and that has the headers that it will leave with.
#[derive(Default)]
pub(crate) struct Arrival {
    pub packet: Packet,
    pub key: QueueKey,
    /// A keyed hash of its flow.
    pub flow: u32,
    pub psn: Psn,
    pub ttl: u8,
    pub role: Role,
    pub framing: Framing,
}

impl Arrival {
    /// Moves the packet out, as an entry for its queue.
    #[inline(always)]
    pub fn hold<N>(&mut self, arrived: Time, note: N) -> Held<N> {
        Held::new(self.packet.take(), arrived, self.framing.tags, note)
    }
}

/// What a packet is to its flow.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    /// A request that uses one PSN.
    #[default]
    Request,
    /// A READ request, which uses a PSN for each packet of its response.
    Read,
    Datagram,
    Response,
    /// An ACK or a NAK, which repeats the PSN of a request.
    Acknowledge,
    Cnp,
    /// A packet that is not RoCEv2, which the switch has routed along with the data.
    Other,
}

#[derive(Clone, Copy, Default)]
#[repr(align(4))]
pub(crate) struct Framing {
    /// The number of VLAN tags, and the PFC priority, that the packet leaves with.
    pub tags: u8,
    pub priority: u8,
    /// Whether it came to the node's own MAC with no tunnel, and so with its own tenant's tags.
    pub was_plain: bool,
}

/// The terms on which the packets of one batch are admitted.
#[derive(Clone, Copy)]
pub(crate) struct Room<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub pool: PoolView<'a>,
    /// The most frames that a queue may hold, and the reason for which a packet beyond them is dropped.
    pub frames: usize,
    pub refusal: DropReason,
    /// Beyond this many bytes in its queue, a packet may need an ECN mark.
    unmarked: u64,
    free_frames: usize,
}

impl<'a> Room<'a> {
    /// `free` of the pool's `frames` are free. Some of those are kept for bounces, so that new packets
    /// cannot crowd out the ones that were accepted before.
    pub fn new(
        now: Time,
        config: &'a Config,
        pool: PoolView<'a>,
        free: usize,
        frames: usize,
    ) -> Self {
        let usable = free.saturating_sub(frames / 128 + spillway::port::BATCH);
        let is_full = usable * NEARLY_FULL < frames;
        Self {
            now,
            config,
            pool,
            frames: usable * FRAMES_PER_FREE_FRAME,
            refusal: if is_full { DropReason::PoolFull } else { DropReason::OverShare },
            unmarked: config.ecn.map_or(u64::MAX, |thresholds| thresholds.min().0),
            free_frames: free,
        }
    }

    /// The terms for a bounce. It was admitted before, and it is what the receiver needs next.
    pub fn for_bounce(self) -> Self {
        let frames = if self.free_frames > 0 { usize::MAX } else { 0 };
        Self { frames, refusal: DropReason::PoolFull, ..self }
    }

    /// The terms for a packet that a dead port held. It has its frames already.
    pub fn for_adoption(self) -> Self {
        Self { frames: usize::MAX, unmarked: u64::MAX, ..self }
    }
}

impl Roster {
    /// Counts a packet into its queue, and returns true. The caller then puts it in one of that queue's
    /// lists. With no room, a routed queue sends its oldest packet early, and otherwise the new packet is dropped. No held
    /// packet is ever dropped to make room.
    #[inline(always)]
    pub fn admit(
        &mut self,
        (id, queue): (QueueId, &mut Queue),
        arrival: &mut Arrival,
        is_new: bool,
        room: &Room,
        accounts: &mut Accounts,
    ) -> bool {
        let (len, frames) = (arrival.packet.wire_len() as u64, arrival.packet.frames());
        if is_new {
            queue.offered += len;
        }
        let is_usual = queue.frames as usize + frames <= room.frames
            && queue.bytes <= room.unmarked
            && !queue.is_empty();
        if !is_usual && !self.prepare((id, queue), arrival, room, accounts) {
            return false;
        }
        let ip_len = len - header_len(arrival.framing.tags);
        if is_new && let Some(flows) = self.recorder.flows(room.now, id, queue) {
            flows.add(arrival.flow, ip_len, || Some(roce_of(&arrival.packet, room.pool)?.1.flow()));
        }
        (queue.frames, queue.bytes) = (queue.frames + frames as u32, queue.bytes + ip_len);
        (self.held, self.held_frames) = (self.held + 1, self.held_frames + frames);
        true
    }

    /// Does what only some packets need before they join a queue. Returns false if there is no room.
    #[cold]
    #[inline(never)]
    fn prepare(
        &mut self,
        (id, queue): (QueueId, &mut Queue),
        arrival: &mut Arrival,
        room @ &Room { now, config, .. }: &Room,
        accounts: &mut Accounts,
    ) -> bool {
        if queue.status == Status::Idle {
            queue.priority = arrival.framing.priority;
        }
        let is_over = queue.frames as usize + arrival.packet.frames() > room.frames;
        if is_over && queue.key.is_routed() && queue.excess < MOST_EXCESS && room.free_frames > 0 {
            queue.excess += arrival.packet.frames() as u16;
            self.wake(id, queue);
        } else if is_over {
            if room.refusal != DropReason::Stopping {
                self.recorder.on_refused(now, id, queue, room.refusal);
            }
            accounts.discard(arrival.packet.take(), room.refusal);
            return false;
        }
        if queue.bytes > room.unmarked
            && config.ecn.is_some_and(|it| queue.ecn.should_mark(it, queue.bytes))
        {
            let frame = room.pool.head_mut(&mut arrival.packet);
            accounts.counters.marked += u64::from(edit_ip_header(frame, Ip::mark));
        }
        if queue.is_empty() && queue.idle_since < now {
            let idle = now - queue.idle_since;
            queue.control.on_woken(now, idle, config);
            queue.limits.on_rested(now);
            queue.bounces_lower_ttl &= idle <= config.bounce_window;
        }
        if queue.status == Status::Idle {
            queue.status = Status::Listed;
            self.round.push_back(id);
        }
        self.recorder.on_arrival(now, id, queue);
        true
    }
}

impl Queues {
    /// Asks the CPU for what a batch will touch. Each step finds the addresses for the next.
    #[inline]
    pub fn prefetch<N: Note, T: Copy + Default>(
        &mut self,
        batch: &[Arrival],
        flows: &mut FlowTable<T>,
    ) {
        flows.prepare();
        let (queues, fifos) = (&self.table.queues, N::fifos(&mut self.packets));
        if queues.len() <= CACHED_QUEUES {
            return;
        }
        batch.iter().for_each(|arrival| flows.prefetch(arrival.flow));
        for batch in batch.chunks(spillway::port::BATCH) {
            let mut found = [&queues[0]; spillway::port::BATCH];
            for (arrival, found) in batch.iter().zip(&mut found) {
                *found = &queues[flows.get(arrival.flow).map_or(0, |it| it.queue.index())];
                prefetch(*found);
            }
            for (arrival, queue) in batch.iter().zip(found) {
                fifos.prefetch_back(&queue.fresh);
                self.roster.recorder.prefetch(queue, arrival.flow);
            }
        }
    }
}

/// The headers of a packet that is ready to leave, if it is RoCEv2. The node has removed
/// its own tunnel, so any tunnel that is left belongs to another host.
#[inline(never)]
pub(crate) fn roce_of(packet: &Packet, pool: PoolView<'_>) -> Option<(Encapsulation, Roce)> {
    let head = pool.head(packet);
    let encap =
        Encapsulation::parse(head, packet.wire_len()).ok().filter(|it| it.tunnel.is_none())?;
    Some((encap, encap.roce(head).ok()?))
}

/// The Ethernet and IP headers of a frame that is ready to leave.
pub(crate) fn headers_of(frame: &[u8]) -> (Ethernet, Ip) {
    let ethernet = Ethernet::parse(frame).expect("the node wrote it");
    let ip = Ip::parse(ethernet.ether_type, &frame[ethernet.header_len()..]);
    (ethernet, ip.expect("it has been read before"))
}

/// Changes the IP header of a frame that is ready to leave.
#[inline(never)]
pub(crate) fn edit_ip_header<R>(frame: &mut [u8], change: impl FnOnce(&mut Ip) -> R) -> R {
    let (ethernet, mut ip) = headers_of(frame);
    let result = change(&mut ip);
    ip.update(&mut frame[ethernet.header_len()..]);
    result
}
