//! Reports what the queues are doing now, and their past episodes. Each report looks at every queue.

use super::episode::{Bursts, Episode, Gaps};
use super::queues::Queues;
use super::state::QueueId;
use crate::config::Config;
use crate::link::Link;
use crate::traffic::Networks;
use crate::view::{CongestionPoint, Drain, EchoReport, QueueLoad, QueueView};
use spillway::units::Time;
use std::time::Duration;

/// For how long `busiest` still lists a queue after it has become empty.
const RECENT: Duration = Duration::from_secs(5);

impl Queues {
    pub fn episodes(&self, now: Time, out: &mut Vec<Episode>) -> Gaps {
        self.roster.recorder.read(now, |id| (self.table[id].bytes, self.waited(now, id)), out)
    }

    pub fn bursts(&self, now: Time) -> Bursts {
        self.roster.recorder.bursts(|id| (self.table[id].bytes, self.waited(now, id)))
    }

    /// Adds to `networks` the routed bytes that have come since the last call. This spares each
    /// packet a look-up, but misses the last bytes of a queue that has been reused in between.
    pub fn tally(&mut self, networks: &mut Networks) {
        for queue in self.table.queues.iter_mut().filter(|it| it.offered > it.tallied) {
            let bytes = queue.offered - std::mem::replace(&mut queue.tallied, queue.offered);
            if let (true, CongestionPoint::Host(host, _)) =
                (queue.key.is_routed(), queue.key.point())
            {
                let place = networks.place_of(host);
                networks.add_bytes(place, bytes);
            }
        }
    }

    pub fn take_loads(&mut self, now: Time) -> impl Iterator<Item = QueueLoad> {
        self.table.ids().filter_map(move |id| {
            let queue = &mut self.table[id];
            let offered = queue.offered - std::mem::replace(&mut queue.reported, queue.offered);
            let queue = Some(&self.table[id]).filter(|it| offered > 0 || !it.is_empty())?;
            let (point, window) = (queue.key.point(), queue.control.window());
            Some(QueueLoad {
                point,
                offered,
                bytes: queue.bytes,
                waited: self.waited(now, id),
                window,
            })
        })
    }

    pub fn note_troubles(&self, now: Time, report: &mut EchoReport) {
        for queue in &self.table.queues {
            let trouble = queue.control.trouble(now, !queue.is_empty());
            trouble.into_iter().for_each(|trouble| report.note(queue.key.point(), trouble));
        }
    }

    pub fn busiest(&self, now: Time, most: usize, link: &Link, config: &Config) -> Vec<QueueView> {
        let is_active =
            |id: &QueueId| !self.table[*id].is_empty() || now - self.table[*id].idle_since < RECENT;
        let rank = |id| {
            let queue = &self.table[id];
            (queue.bytes, self.roster.recorder.bytes_of(id, queue), queue.offered, id)
        };
        let mut best = Vec::with_capacity(most + 1);
        for entry in self.table.ids().filter(is_active).map(rank) {
            best.insert(best.partition_point(|other| *other > entry), entry);
            best.truncate(most);
        }
        let view = |(bytes, episode_bytes, _, id): (u64, u64, u64, QueueId)| QueueView {
            point: self.table[id].key.point(),
            tenant: self.table[id].key.tenant().unwrap_or_default(),
            bytes,
            waited: self.waited(now, id),
            episode_bytes,
            drain: self.drain(now, id, link, config),
            window: self.table[id].control.window(),
        };
        best.into_iter().map(view).collect()
    }

    fn waited(&self, now: Time, id: QueueId) -> Duration {
        self.backlog(id).map_or(Duration::ZERO, |backlog| now - backlog.arrived)
    }

    fn drain(&self, now: Time, id: QueueId, link: &Link, config: &Config) -> Drain {
        let queue = &self.table[id];
        match self.backlog(id).map_or(Drain::Idle, |backlog| queue.control.drain(now, &backlog)) {
            drain @ (Drain::Idle | Drain::Shedding) => drain,
            _ if link.paused_until(queue.priority) > now => Drain::Pfc,
            Drain::Open | Drain::Credit | Drain::Ramping(_) if queue.limits.is_slowed_by_cnps() => {
                Drain::Cnp
            }
            Drain::Open => queue.limits.network_rate(config).map_or(Drain::Open, Drain::Limited),
            drain => drain,
        }
    }
}
