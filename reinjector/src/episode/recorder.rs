//! Following the episodes under way, and keeping the latest that have ended.

use super::pauses::PauseClocks;
use super::sketch::Sketch;
use super::{Episode, Gaps, Losses};
use crate::queue::Queue;
use crate::table::{Key, QueueId};
use crate::{Config, Link};
use spillway::sys::large_table;
use spillway::units::Time;
use spillway::wire::Flow;
use std::collections::VecDeque;
use std::time::Duration;

/// The most episodes that a shard follows at once.
const SLOTS: usize = 4096;
/// The most slots that one call looks at for episodes that have ended.
const TIDY_BUDGET: usize = 64;

/// Where a queue's episode was last kept. Another queue may have the slot by now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Slot(u16);

impl Slot {
    pub const NONE: Self = Self(u16::MAX);
    /// The queue has had packets for which there was no slot.
    const MISSED: Self = Self(u16::MAX - 1);
}

#[derive(Clone, Copy)]
pub(crate) enum Loss {
    PoolFull,
    OverShare,
    Expired,
    Superseded,
}

/// The part of an episode that every packet touches.
#[repr(align(64))]
struct Pulse {
    /// `None` in a free slot.
    queue: Option<QueueId>,
    /// When the queue became empty, or `NEVER` while it is not.
    emptied: Time,
    /// The reading then of the pause clock of its first packet's priority.
    paused: u64,
    priority: u8,
    packets: u64,
    bounces: u64,
    peak_bytes: u64,
    longest_hold_ns: u64,
}

struct Detail {
    key: Key,
    start: Time,
    paused_before: u64,
    is_partial: bool,
    losses: Losses,
}

#[derive(Default)]
pub(crate) struct Recorder {
    /// These three are by slot.
    pulses: Vec<Pulse>,
    details: Vec<Detail>,
    sketches: Vec<Sketch>,
    free: Vec<Slot>,
    ended: VecDeque<Episode>,
    /// How many of those to keep. With none, nothing is recorded.
    keep: usize,
    gap: Duration,
    gaps: Gaps,
    pauses: PauseClocks,
    /// When slots are next looked through, and the one to go on from.
    tidy: (Time, usize),
}

impl Recorder {
    pub fn new(config: &Config) -> Self {
        let mut recorder = Self {
            pulses: Vec::with_capacity(SLOTS),
            details: Vec::with_capacity(SLOTS),
            sketches: large_table(SLOTS),
            free: Vec::with_capacity(SLOTS),
            ..Self::default()
        };
        recorder.configure(Time::ZERO, config);
        recorder
    }

    pub fn configure(&mut self, now: Time, config: &Config) {
        (self.keep, self.gap) = (config.episodes, config.episode_gap);
        if self.keep == 0 {
            (0..self.pulses.len()).for_each(|slot| self.close(now, slot));
        }
        self.trim(self.keep);
        self.ended.reserve(self.keep - self.ended.len());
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
            self.tidy(now);
        }
    }

    /// A packet of `len` is about to join the queue. `flow` is `None` for a bounce.
    #[inline(always)]
    pub fn on_held(
        &mut self,
        now: Time,
        (id, queue): (QueueId, &mut Queue),
        priority: u8,
        len: u16,
        flow: Option<(u32, impl FnOnce() -> Option<Flow>)>,
    ) {
        let Some(slot) = self.join(now, id, queue, priority) else { return };
        let pulse = &mut self.pulses[slot];
        pulse.emptied = Time::NEVER;
        pulse.peak_bytes = pulse.peak_bytes.max(queue.bytes + u64::from(len));
        match flow {
            Some((hash, name)) => {
                pulse.packets += 1;
                self.sketches[slot].add(hash, len, name);
            }
            None => pulse.bounces += 1,
        }
    }

    #[cold]
    pub fn on_refused(
        &mut self,
        now: Time,
        (id, queue): (QueueId, &mut Queue),
        priority: u8,
        is_bounce: bool,
        loss: Loss,
    ) {
        let Some(slot) = self.join(now, id, queue, priority) else { return };
        let pulse = &mut self.pulses[slot];
        pulse.bounces += u64::from(is_bounce);
        if queue.is_empty() {
            (pulse.emptied, pulse.paused) = (now, self.pauses.at(now, pulse.priority));
        }
        self.on_lost(id, queue, loss);
    }

    /// Packets have left the queue, sent or not. The oldest of them came at `arrived`.
    #[inline(always)]
    pub fn on_left(&mut self, now: Time, id: QueueId, queue: &Queue, arrived: Time) {
        let Some(slot) = self.slot_of(id, queue) else { return };
        let pulse = &mut self.pulses[slot];
        let held_for = now.as_nanos().saturating_sub(arrived.as_nanos());
        pulse.longest_hold_ns = pulse.longest_hold_ns.max(held_for);
        if queue.is_empty() {
            (pulse.emptied, pulse.paused) = (now, self.pauses.last(pulse.priority));
        }
    }

    #[inline(never)]
    pub fn on_lost(&mut self, id: QueueId, queue: &Queue, loss: Loss) {
        let Some(slot) = self.slot_of(id, queue) else { return };
        let losses = &mut self.details[slot].losses;
        *match loss {
            Loss::PoolFull => &mut losses.pool_full,
            Loss::OverShare => &mut losses.over_share,
            Loss::Expired => &mut losses.expired,
            Loss::Superseded => &mut losses.superseded,
        } += 1;
    }

    /// The bytes that the queue's latest episode has brought.
    pub fn bytes_of(&self, id: QueueId, queue: &Queue) -> u64 {
        self.slot_of(id, queue).map_or(0, |slot| self.sketches[slot].total())
    }

    /// Adds to `out` those that have ended, and then those under way.
    pub fn read(&self, now: Time, out: &mut Vec<Episode>) -> Gaps {
        out.extend(&self.ended);
        let in_use = (0..self.pulses.len()).filter(|&slot| self.pulses[slot].queue.is_some());
        out.extend(in_use.map(|slot| self.episode(now, slot)));
        self.gaps
    }

    #[inline(always)]
    fn slot_of(&self, id: QueueId, queue: &Queue) -> Option<usize> {
        let slot = usize::from(queue.episode.0);
        self.pulses.get(slot).filter(|pulse| pulse.queue == Some(id)).map(|_| slot)
    }

    /// The slot of the episode that an arrival belongs to.
    #[inline(always)]
    fn join(&mut self, now: Time, id: QueueId, queue: &mut Queue, priority: u8) -> Option<usize> {
        match self.slot_of(id, queue) {
            Some(slot) if !queue.is_empty() || !self.is_over(now, slot) => Some(slot),
            ended => self.open(now, id, queue, priority, ended),
        }
    }

    #[inline(never)]
    fn open(
        &mut self,
        now: Time,
        id: QueueId,
        queue: &mut Queue,
        priority: u8,
        ended: Option<usize>,
    ) -> Option<usize> {
        match ended {
            Some(slot) => self.close(now, slot),
            None => self.tidy(now),
        }
        let unused = (self.pulses.len() < SLOTS).then_some(Slot(self.pulses.len() as u16));
        let Some(slot) = self.free.pop().or(unused) else {
            self.gaps.unrecorded_packets += 1;
            queue.episode = Slot::MISSED;
            return None;
        };
        let was_missed = std::mem::replace(&mut queue.episode, slot) == Slot::MISSED;
        let is_partial = !queue.is_empty() || was_missed && now - queue.idle_since <= self.gap;
        let (key, paused_before) = (queue.key, self.pauses.at(now, priority));
        let losses = Losses::default();
        let detail = Detail { key, start: now, paused_before, is_partial, losses };
        let pulse = Pulse {
            queue: Some(id),
            emptied: Time::NEVER,
            paused: paused_before,
            priority,
            packets: 0,
            bounces: 0,
            peak_bytes: queue.bytes,
            longest_hold_ns: 0,
        };
        let slot = usize::from(slot.0);
        if slot == self.pulses.len() {
            self.pulses.push(pulse);
            self.details.push(detail);
            self.sketches.push(Sketch::default());
        } else {
            (self.pulses[slot], self.details[slot]) = (pulse, detail);
            self.sketches[slot].clear();
        }
        Some(slot)
    }

    #[inline]
    fn is_over(&self, now: Time, slot: usize) -> bool {
        self.pulses[slot].emptied + self.gap < now
    }

    /// Frees some of the slots of episodes that have ended, when that is due.
    #[inline]
    fn tidy(&mut self, now: Time) {
        if self.tidy.0 <= now {
            let slots = self.tidy.1..self.pulses.len().min(self.tidy.1 + TIDY_BUDGET);
            self.tidy = match slots.end < self.pulses.len() {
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
        if self.pulses[slot].queue.take().is_some() {
            self.trim(self.keep.saturating_sub(1));
            self.ended.push_back(self.episode(now, slot));
            self.free.push(Slot(slot as u16));
        }
    }

    fn trim(&mut self, len: usize) {
        for episode in self.ended.drain(..self.ended.len().saturating_sub(len)) {
            self.gaps.overwritten += 1;
            self.gaps.overwritten_until = self.gaps.overwritten_until.max(episode.end);
        }
    }

    fn episode(&self, now: Time, slot: usize) -> Episode {
        let (pulse, detail, sketch) =
            (&self.pulses[slot], &self.details[slot], &self.sketches[slot]);
        let (end, paused) = match pulse.emptied {
            Time::NEVER => (now, self.pauses.at(now, pulse.priority)),
            emptied => (emptied, pulse.paused),
        };
        let (flows, unlisted_at_most) = sketch.largest();
        Episode {
            point: detail.key.point(),
            start: detail.start,
            end,
            is_over: self.is_over(now, slot),
            is_partial: detail.is_partial,
            packets: pulse.packets,
            bytes: sketch.total(),
            peak_bytes: pulse.peak_bytes,
            longest_hold: Duration::from_nanos(pulse.longest_hold_ns),
            bounces: pulse.bounces,
            paused: Duration::from_nanos(paused.saturating_sub(detail.paused_before)),
            losses: detail.losses,
            flows,
            unlisted_at_most,
        }
    }
}
