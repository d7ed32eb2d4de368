//! All the queues of one shard, and the round in which they take turns.

use super::episode::Recorder;
use super::key::QueueKey;
use super::packets::Packets;
use super::state::{Queue, QueueId, Status};
use super::table::QueueTable;
use crate::config::Config;
use crate::control::{Backlog, Sample};
use crate::counters::EchoCounters;
use spillway::pool::Packet;
use spillway::units::Time;
use std::collections::VecDeque;

pub(crate) struct Queues {
    pub table: QueueTable,
    pub packets: Packets,
    pub roster: Roster,
}

/// What is kept of all the queues together.
pub(crate) struct Roster {
    /// The queues that may be able to send, in the order of their turns.
    pub round: VecDeque<QueueId>,
    pub recorder: Recorder,
    /// The packets held, and the frames that they take up.
    pub held: usize,
    pub held_frames: usize,
}

impl Roster {
    #[inline]
    pub(super) fn wake(&mut self, id: QueueId, queue: &mut Queue) {
        if queue.status == Status::Waiting {
            queue.status = Status::Listed;
            self.round.push_back(id);
        }
    }
}

impl Queues {
    /// Queues that may come to hold all of a pool of `pool_frames`.
    pub fn new(config: &Config, pool_frames: usize) -> Self {
        Self {
            table: QueueTable::new(config),
            packets: Packets::new(pool_frames, config.max_queues),
            roster: Roster {
                round: VecDeque::with_capacity(config.max_queues),
                recorder: Recorder::new(config),
                held: 0,
                held_frames: 0,
            },
        }
    }

    pub fn reconfigure(&mut self, now: Time, config: &Config) {
        for id in self.table.ids() {
            self.table[id].reconfigure(now, config);
            self.wake(id);
        }
        self.roster.recorder.reconfigure(now, config, &mut self.table.queues);
    }

    /// Returns `None` if `key` has no queue, and the table has no room for one.
    #[inline(never)]
    pub fn find_or_add(&mut self, now: Time, key: &QueueKey, config: &Config) -> Option<QueueId> {
        self.table.find(key).or_else(|| self.table.add(now, *key, &mut self.packets, config))
    }

    /// Puts a waiting queue back in the round, so that its controller is asked again.
    #[inline]
    pub fn wake(&mut self, id: QueueId) {
        self.roster.wake(id, &mut self.table[id]);
    }

    #[inline(always)]
    pub fn backlog(&self, id: QueueId) -> Option<Backlog> {
        self.packets.backlog(&self.table[id])
    }

    /// Whether any queue's next packet had arrived by `cutoff`.
    pub fn holds_older(&self, cutoff: Time) -> bool {
        self.table.ids().filter_map(|id| self.backlog(id)).any(|next| next.arrived <= cutoff)
    }

    /// Counts packets as taken from a queue. The one that had waited longest came at `oldest`.
    #[inline(always)]
    pub fn on_left(
        &mut self,
        now: Time,
        id: QueueId,
        (packets, frames, ip_bytes): (usize, usize, u64),
        oldest: Time,
    ) {
        let queue = &mut self.table[id];
        let before = queue.bytes;
        (self.roster.held, self.roster.held_frames) =
            (self.roster.held - packets, self.roster.held_frames - frames);
        (queue.frames, queue.bytes) = (queue.frames - frames as u32, before - ip_bytes);
        (queue.idle_since, queue.excess) = (now, queue.excess.saturating_sub(frames as u16));
        self.roster.recorder.on_left(now, queue, before, oldest);
    }

    /// Takes a queue's next packet out of turn, if it arrived before `cutoff`. Also returns that time.
    pub fn pop_older(&mut self, now: Time, id: QueueId, cutoff: Time) -> Option<(Packet, Time)> {
        let (packet, ip_len, arrived) = self.packets.pop_older(&mut self.table[id], cutoff)?;
        self.on_left(now, id, (1, packet.frames(), ip_len), arrived);
        if self.table[id].is_empty() {
            self.wake(id);
        }
        Some((packet, arrived))
    }

    /// Counts what a reply or a retry has measured.
    #[inline]
    pub fn record(&mut self, id: QueueId, sample: Sample, counters: &mut EchoCounters) {
        counters.markers_lost += u64::from(sample.markers_lost);
        counters.blocked += sample.blocked;
        if sample.is_window_limited {
            counters.window_limited += sample.blocked;
        }
        sample.round_trip.inspect(|time| counters.round_trips.record(time.as_nanos() as u64));
        self.roster.recorder.on_sample(id, &self.table[id], sample);
    }
}
