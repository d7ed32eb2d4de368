//! Reports what the queues are doing now, and their past episodes.

use super::Reinjector;
use crate::control::EchoControl;
use crate::table::QueueId;
use crate::{Drain, Episode, Gaps, Holdable, QueueLoad, QueueView, WindowView};
use spillway::units::Time;
use std::time::Duration;

/// For how long `busiest` still lists a queue after it has become empty.
const RECENT: Duration = Duration::from_secs(5);

impl<P: Holdable> Reinjector<P> {
    /// Adds the remembered episodes to `out`, in no particular order. Returns what the record
    /// lacks.
    pub fn episodes(&self, now: Time, out: &mut Vec<Episode>) -> Gaps {
        self.recorder.read(now, |id| (self.table[id].bytes, self.waited(now, id)), out)
    }

    /// The queues that hold packets, or have been offered any since the last call. This looks at
    /// every queue.
    pub fn take_loads(&mut self, now: Time) -> impl Iterator<Item = QueueLoad> {
        let entries = &self.entries;
        let active = self.table.queues_mut().filter(|queue| queue.offered > 0 || !queue.is_empty());
        active.map(move |queue| QueueLoad {
            point: queue.key.point(),
            offered: std::mem::take(&mut queue.offered),
            bytes: queue.bytes,
            waited: queue.next(entries).map_or(Duration::ZERO, |it| now - it.stamp.arrived),
            is_silent: queue.echo().is_some_and(EchoControl::is_silent),
            is_window_limited: queue.echo().is_some_and(EchoControl::is_window_limited),
            window_rate: queue.echo().and_then(EchoControl::window_rate),
        })
    }

    pub(super) fn waited(&self, now: Time, id: QueueId) -> Duration {
        self.table[id].next(&self.entries).map_or(Duration::ZERO, |it| now - it.stamp.arrived)
    }

    /// Up to `most` of the queues that have had packets lately: the longest, and then those whose
    /// episodes have brought the most. This looks at every queue.
    pub fn busiest(&self, now: Time, most: usize) -> Vec<QueueView> {
        let is_active = |id: &QueueId| {
            let queue = &self.table[*id];
            !queue.is_empty() || now - queue.idle_since < RECENT
        };
        let ids = (0..).map_while(|position| self.table.nth(position)).filter(is_active);
        let rank = |id| (self.table[id].bytes, self.recorder.bytes_of(id, &self.table[id]), id);
        let mut best = Vec::with_capacity(most + 1);
        for entry in ids.map(rank) {
            best.insert(best.partition_point(|other| *other > entry), entry);
            best.truncate(most);
        }
        let view = |(bytes, episode_bytes, id): (u64, u64, QueueId)| {
            let queue = &self.table[id];
            let waited = self.waited(now, id);
            let drain = match queue.drain(now, &self.entries, &self.prefix_limits) {
                drain @ (Drain::Idle | Drain::Shedding) => drain,
                _ if self.link.paused_until(queue.priority.into()) > now => Drain::Pfc,
                drain => drain,
            };
            let window = queue.echo().map(|echo| WindowView {
                bytes: echo.window,
                under_way: echo.under_way(),
                round_trip: echo.round_trip(),
            });
            let (point, tenant) = (queue.key.point(), queue.key.tenant().unwrap_or_default());
            QueueView { point, tenant, bytes, waited, episode_bytes, drain, window }
        };
        best.into_iter().map(view).collect()
    }
}
