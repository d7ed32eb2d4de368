//! Follows the episodes that are under way, and keeps the latest of those that have ended.

use super::pauses::PauseClocks;
use super::sketch::Sketch;
use super::summary::{Bursts, Episode, Gaps, Losses};
use crate::config::Config;
use crate::control::Sample;
use crate::counters::DropReason;
use crate::link::Link;
use crate::queue::key::QueueKey;
use crate::queue::state::{EpisodeSlot, Queue, QueueId};
use spillway::units::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// The most episodes that a shard follows at once.
const SLOTS: usize = 1024;
/// The most slots that one call looks at for episodes that have ended.
const SCAN_BUDGET: usize = 64;
/// A routed packet that waits this long has met a burst. A window alone makes packets wait for about
/// one round trip within the datacenter, which is far shorter.
const BURST_WAIT: Duration = Duration::from_micros(500);
/// A burst of routed packets has ended once none has waited so long for this time, or for the gap if
/// that is shorter.
const BURST_GAP: Duration = Duration::from_millis(2);
/// A calm period's counts start again after this many bytes, so that a burst inherits no more of them.
/// Starting again at each batch would cost too much.
const CALM_BYTES: u64 = 256 << 10;

/// The fields of an episode that change each time its queue sends. They fit in one cache line.
#[repr(align(64))]
struct EpisodeCounters {
    /// `None` in a free slot.
    queue: Option<QueueId>,
    /// When the queue became empty, or `NEVER` while it has packets.
    emptied: Time,
    /// The pause clock of `priority` at the time `emptied`, in nanoseconds. `priority` is that of
    /// the episode's first packet.
    paused: u64,
    priority: u8,
    /// The peak up to the queue's last turn to send. A queue is at its longest just before a turn.
    peak_bytes: u64,
    longest_hold_ns: u64,
    /// When the queue last ceased to be empty, while the period was calm.
    filled: Time,
    /// In a burst of routed packets, when it is over unless more of them wait. Otherwise `NEVER`.
    burst_ends: Time,
    /// The low bits of the queue's `offered` bytes when the counts were started.
    counted_from: u32,
    is_routed: bool,
    is_calm: bool,
}

const _: () = assert!(size_of::<EpisodeCounters>() == 64);

/// The fields of an episode that seldom change.
struct EpisodeDetails {
    key: QueueKey,
    start: Time,
    paused_before: u64,
    is_partial: bool,
    bounces: u64,
    losses: Losses,
    blocked: Duration,
    longest_round_trip: Duration,
    markers_lost: u64,
}

#[derive(Default)]
pub(crate) struct Recorder {
    /// These three vectors are indexed by slot.
    counters: Vec<EpisodeCounters>,
    details: Vec<EpisodeDetails>,
    sketches: Vec<Sketch>,
    free: Vec<EpisodeSlot>,
    ended: VecDeque<Episode>,
    calm: VecDeque<Episode>,
    /// The sums over all the bursts that have ended.
    bursts: Bursts,
    /// How many ended episodes to keep. With 0, nothing is recorded.
    keep: usize,
    gap: Duration,
    gaps: Gaps,
    pauses: PauseClocks,
    /// When the slots are next scanned for ended episodes, and the slot at which the scan resumes.
    next_scan: (Time, usize),
}

impl Recorder {
    pub fn new(config: &Config) -> Self {
        Self {
            counters: Vec::with_capacity(SLOTS),
            details: Vec::with_capacity(SLOTS),
            sketches: Vec::with_capacity(SLOTS),
            free: Vec::with_capacity(SLOTS),
            ended: VecDeque::with_capacity(config.episodes),
            calm: VecDeque::with_capacity(config.episodes),
            keep: config.episodes,
            gap: config.episode_gap,
            ..Self::default()
        }
    }

    pub fn reconfigure(&mut self, now: Time, config: &Config, queues: &mut [Queue]) {
        if !self.is_on() {
            self.gaps.complete_since = now;
        }
        (self.keep, self.gap) = (config.episodes, config.episode_gap);
        if self.keep == 0 {
            (0..self.counters.len()).for_each(|slot| self.close(now, slot));
            queues.iter_mut().for_each(|queue| queue.episode = EpisodeSlot::NONE);
        }
        self.trim(self.keep);
        self.ended.reserve(self.keep - self.ended.len());
        self.calm.drain(..self.calm.len().saturating_sub(self.keep));
        self.calm.reserve(self.keep - self.calm.len());
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.keep > 0
    }

    /// Call this before each round of departures. `is_stalled` says that the port has no room.
    #[inline]
    pub fn on_poll(&mut self, now: Time, link: &Link, is_stalled: bool) {
        if self.is_on() {
            self.pauses.observe(now, link, is_stalled);
            self.close_ended(now);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, queue: &Queue, flow: u32) {
        self.sketches.get(queue.episode.index()).inspect(|sketch| sketch.prefetch(flow));
    }

    /// A packet is about to join the queue. This need be called only if the queue is empty.
    #[inline]
    pub fn on_arrival(&mut self, now: Time, id: QueueId, queue: &mut Queue) {
        let Some(slot) = self.join(now, id, queue) else { return };
        let counters = &mut self.counters[slot];
        if std::mem::replace(&mut counters.emptied, Time::NEVER) != Time::NEVER && counters.is_calm
        {
            counters.filled = now;
            if u64::from((queue.offered as u32).wrapping_sub(counters.counted_from)) > CALM_BYTES {
                self.restart_counts(now, slot, queue);
            }
        }
    }

    #[inline(never)]
    fn restart_counts(&mut self, now: Time, slot: usize, queue: &Queue) {
        let (counters, detail) = (&mut self.counters[slot], &mut self.details[slot]);
        (counters.counted_from, counters.peak_bytes) = (queue.offered as u32, 0);
        (detail.blocked, detail.markers_lost) = (Duration::ZERO, 0);
        detail.paused_before = self.pauses.at(now, counters.priority);
        (detail.longest_round_trip, detail.is_partial) = (Duration::ZERO, false);
        self.sketches[slot].clear();
    }

    /// The flow sketch of the episode of a queue that a packet is joining, if it can have one.
    #[inline(always)]
    pub fn flows(&mut self, now: Time, id: QueueId, queue: &mut Queue) -> Option<&mut Sketch> {
        if queue.episode.index() >= self.sketches.len() {
            std::hint::cold_path();
            self.on_arrival(now, id, queue);
            self.gaps.unrecorded_packets += u64::from(queue.episode == EpisodeSlot::MISSED);
        }
        self.sketches.get_mut(queue.episode.index())
    }

    pub fn on_bounce(&mut self, id: QueueId, queue: &Queue) {
        self.slot_of(id, queue).into_iter().for_each(|slot| self.details[slot].bounces += 1);
    }

    pub fn on_sample(&mut self, id: QueueId, queue: &Queue, sample: Sample) {
        let Some(slot) = self.slot_of(id, queue) else { return };
        let detail = &mut self.details[slot];
        detail.blocked += sample.blocked;
        detail.markers_lost += u64::from(sample.markers_lost);
        detail.longest_round_trip =
            detail.longest_round_trip.max(sample.round_trip.unwrap_or_default());
    }

    #[cold]
    pub fn on_refused(&mut self, now: Time, id: QueueId, queue: &mut Queue, reason: DropReason) {
        let Some(slot) = self.join(now, id, queue) else {
            return self.gaps.unrecorded_packets += u64::from(self.is_on());
        };
        let counters = &mut self.counters[slot];
        if queue.is_empty() {
            (counters.emptied, counters.paused) = (now, self.pauses.at(now, counters.priority));
        }
        self.on_lost(queue, reason);
    }

    /// Packets were sent or dropped from a queue that held `bytes` before. The oldest of them came
    /// at `arrived`.
    #[inline(always)]
    pub fn on_left(&mut self, now: Time, queue: &Queue, bytes: u64, arrived: Time) {
        let Some(counters) = self.counters.get_mut(queue.episode.index()) else { return };
        counters.peak_bytes = counters.peak_bytes.max(bytes);
        let held_for = now.as_nanos().saturating_sub(arrived.as_nanos());
        counters.longest_hold_ns = counters.longest_hold_ns.max(held_for);
        if held_for >= BURST_WAIT.as_nanos() as u64 && counters.is_routed {
            (counters.is_calm, counters.burst_ends) = (false, now + self.gap.min(BURST_GAP));
        }
        if queue.is_empty() {
            (counters.emptied, counters.paused) = (now, self.pauses.last(counters.priority));
        }
    }

    pub fn on_lost(&mut self, queue: &Queue, reason: DropReason) {
        let Some(detail) = self.details.get_mut(queue.episode.index()) else { return };
        self.counters[queue.episode.index()].is_calm = false;
        match reason {
            DropReason::PoolFull => detail.losses.pool_full += 1,
            DropReason::OverShare => detail.losses.over_share += 1,
            DropReason::Expired => detail.losses.expired += 1,
            DropReason::Superseded => detail.losses.superseded += 1,
            _ => {}
        }
    }

    /// The bytes that the queue's latest episode has brought, or 0 if its packets pass without waiting.
    pub fn bytes_of(&self, id: QueueId, queue: &Queue) -> u64 {
        let is_burst = |slot: &usize| !self.counters[*slot].is_calm || !queue.is_empty();
        self.slot_of(id, queue).filter(is_burst).map_or(0, |slot| self.sketches[slot].total())
    }

    /// Adds to `out` the episodes and calm periods that have ended, and then those under way. `held`
    /// gives a queue's bytes, and how long its next packet has waited.
    pub fn read(
        &self,
        now: Time,
        held: impl Fn(QueueId) -> (u64, Duration),
        out: &mut Vec<Episode>,
    ) -> Gaps {
        out.extend(self.ended.iter().chain(&self.calm));
        out.extend(self.under_way(held).map(|(slot, held)| self.episode(now, slot, held)));
        Gaps {
            complete_since: if self.is_on() { self.gaps.complete_since } else { now },
            ..self.gaps
        }
    }

    /// Sums up the bursts so far. `held` is as for [`Self::read`].
    pub fn bursts(&self, held: impl Fn(QueueId) -> (u64, Duration)) -> Bursts {
        let mut bursts = self.bursts;
        self.under_way(held).for_each(|(slot, held)| bursts.add(self.as_burst(slot, held)));
        bursts
    }

    /// The slots in use, each with what its queue holds.
    fn under_way(
        &self,
        held: impl Fn(QueueId) -> (u64, Duration),
    ) -> impl Iterator<Item = (usize, (u64, Duration))> {
        self.counters.iter().enumerate().filter_map(move |(slot, counters)| {
            let id = counters.queue?;
            Some((
                slot,
                if counters.emptied == Time::NEVER { held(id) } else { Default::default() },
            ))
        })
    }

    /// The slot's episode as one burst, or none if it is calm.
    fn as_burst(&self, slot: usize, (bytes, waited): (u64, Duration)) -> Bursts {
        let counters = &self.counters[slot];
        if counters.is_calm && waited < BURST_WAIT {
            return Bursts::default();
        }
        Bursts {
            count: 1,
            with_drops: u64::from(self.details[slot].losses != Losses::default()),
            bytes: self.sketches[slot].total(),
            peak_bytes: counters.peak_bytes.max(bytes),
            longest_hold: Duration::from_nanos(counters.longest_hold_ns).max(waited),
        }
    }

    #[inline(always)]
    fn slot_of(&self, id: QueueId, queue: &Queue) -> Option<usize> {
        let slot = queue.episode.index();
        self.counters.get(slot).filter(|counters| counters.queue == Some(id)).map(|_| slot)
    }

    /// The slot of the episode that an arrival belongs to.
    #[inline(always)]
    fn join(&mut self, now: Time, id: QueueId, queue: &mut Queue) -> Option<usize> {
        match self.slot_of(id, queue) {
            _ if !self.is_on() => None,
            Some(slot) if !self.is_over(now, slot) => Some(slot),
            None if self.free.is_empty()
                && self.counters.len() == SLOTS
                && now < self.next_scan.0 =>
            {
                self.miss(queue)
            }
            ended => self.open(now, id, queue, ended),
        }
    }

    #[inline(always)]
    fn miss(&mut self, queue: &mut Queue) -> Option<usize> {
        queue.episode = EpisodeSlot::MISSED;
        None
    }

    #[inline(never)]
    fn open(
        &mut self,
        now: Time,
        id: QueueId,
        queue: &mut Queue,
        ended: Option<usize>,
    ) -> Option<usize> {
        match ended {
            Some(slot) => self.close(now, slot),
            None => self.close_ended(now),
        }
        let unused =
            (self.counters.len() < SLOTS).then_some(EpisodeSlot(self.counters.len() as u16));
        let Some(slot) = self.free.pop().or(unused) else { return self.miss(queue) };
        let was_missed = std::mem::replace(&mut queue.episode, slot) == EpisodeSlot::MISSED;
        let is_partial = !queue.is_empty() || was_missed && now - queue.idle_since <= self.gap;
        let (key, paused_before) = (queue.key, self.pauses.at(now, queue.priority));
        let detail = EpisodeDetails {
            key,
            start: now,
            paused_before,
            is_partial,
            bounces: 0,
            losses: Losses::default(),
            blocked: Duration::ZERO,
            longest_round_trip: Duration::ZERO,
            markers_lost: 0,
        };
        let counters = EpisodeCounters {
            queue: Some(id),
            emptied: Time::NEVER,
            paused: paused_before,
            priority: queue.priority,
            peak_bytes: queue.bytes,
            longest_hold_ns: 0,
            filled: now,
            burst_ends: Time::NEVER,
            counted_from: queue.offered as u32,
            is_routed: key.is_routed(),
            is_calm: key.is_routed(),
        };
        let slot = slot.index();
        if slot == self.counters.len() {
            self.counters.push(counters);
            self.details.push(detail);
            self.sketches.push(Sketch::default());
        } else {
            (self.counters[slot], self.details[slot]) = (counters, detail);
            self.sketches[slot].clear();
        }
        Some(slot)
    }

    #[inline]
    fn is_over(&self, now: Time, slot: usize) -> bool {
        let EpisodeCounters { emptied, burst_ends, .. } = self.counters[slot];
        emptied + self.gap < now || emptied.max(burst_ends) < now
    }

    /// If a scan is due, closes some of the episodes that have ended and frees their slots.
    #[inline]
    fn close_ended(&mut self, now: Time) {
        if self.next_scan.0 <= now {
            let slots = self.next_scan.1..self.counters.len().min(self.next_scan.1 + SCAN_BUDGET);
            self.next_scan = match slots.end < self.counters.len() {
                true => (now, slots.end),
                false => (now + self.gap, 0),
            };
            for slot in slots {
                if self.is_over(now, slot) {
                    self.close(now, slot);
                }
            }
        }
    }

    #[inline(never)]
    fn close(&mut self, now: Time, slot: usize) {
        if self.counters[slot].queue.take().is_none() {
            return;
        }
        let (episode, room) =
            (self.episode(now, slot, Default::default()), self.keep.saturating_sub(1));
        if episode.is_calm {
            self.calm.drain(..self.calm.len().saturating_sub(room));
            self.calm.push_back(episode);
        } else {
            self.trim(room);
            self.ended.push_back(episode);
            self.bursts.add(self.as_burst(slot, Default::default()));
        }
        self.free.push(EpisodeSlot(slot as u16));
    }

    fn trim(&mut self, len: usize) {
        for episode in self.ended.drain(..self.ended.len().saturating_sub(len)) {
            self.gaps.overwritten += 1;
            self.gaps.complete_since = self.gaps.complete_since.max(episode.end);
        }
    }

    fn episode(&self, now: Time, slot: usize, (bytes, waited): (u64, Duration)) -> Episode {
        let (counters, detail, sketch) =
            (&self.counters[slot], &self.details[slot], &self.sketches[slot]);
        let (end, paused) = match counters.emptied {
            Time::NEVER => (now, self.pauses.at(now, counters.priority)),
            emptied => (emptied, counters.paused),
        };
        let (flows, unlisted_at_most) = sketch.largest();
        let is_calm = counters.is_calm && waited < BURST_WAIT;
        Episode {
            point: detail.key.point(),
            tenant: detail.key.tenant().unwrap_or_default(),
            start: if is_calm { detail.start } else { counters.filled },
            end,
            is_calm,
            is_over: self.is_over(now, slot),
            is_partial: detail.is_partial,
            packets: sketch.packets(),
            bytes: sketch.total(),
            peak_bytes: counters.peak_bytes.max(bytes),
            longest_hold: Duration::from_nanos(counters.longest_hold_ns).max(waited),
            bounces: detail.bounces,
            paused: Duration::from_nanos(paused.saturating_sub(detail.paused_before)),
            blocked: detail.blocked,
            longest_round_trip: detail.longest_round_trip,
            markers_lost: detail.markers_lost,
            losses: detail.losses,
            flows,
            unlisted_at_most,
        }
    }
}
