//! Merges the episodes that the workers have recorded.

use super::WallClock;
use crate::daemon::ServedInterface;
use crate::daemon::worker::Report;
use crate::protocol::{Episode, Episodes, FlowShare};
use reinjector::Engine;
use spillway::units::Time;
use std::time::Duration;

/// The most episodes that one answer has.
const MAX_EPISODES: usize = 16_384;

impl Episodes {
    pub(crate) fn gather(
        reports: &[Report],
        served: &[ServedInterface],
        started: Time,
        recording: bool,
    ) -> Self {
        let (clock, gaps) = (WallClock::now(), reports.iter().map(|report| report.gaps));
        let mut episodes = Vec::from_iter(
            reports
                .iter()
                .flat_map(|report| report.episodes.iter().map(|it| (it, report.interface))),
        );
        episodes.sort_by_key(|(episode, _)| episode.start);
        let (calm, episodes): (Vec<_>, _) = episodes.into_iter().partition(|it| it.0.is_calm);
        let omitted = episodes.len().saturating_sub(MAX_EPISODES);
        let latest = |all: &[(&reinjector::Episode, usize)]| {
            let latest = all[all.len().saturating_sub(MAX_EPISODES)..].iter();
            latest.map(|&(it, port)| Episode::new(it, &served[port].current.name, &clock)).collect()
        };
        Self {
            version: Self::VERSION,
            recording,
            episodes: latest(&episodes),
            calm: latest(&calm),
            omitted: omitted as u64,
            overwritten: gaps.clone().map(|it| it.overwritten).sum(),
            complete_since: clock
                .stamp(gaps.clone().map(|it| it.complete_since).fold(started, Time::max)),
            unrecorded_packets: gaps.map(|it| it.unrecorded_packets).sum(),
        }
    }
}

impl Episode {
    /// The episodes of an engine in a simulation. Their dates count time zero as the start of 1970.
    pub fn all_of_engine(engine: &mut Engine, now: Time, iface: &str) -> Vec<Self> {
        let mut episodes = Vec::new();
        engine.episodes(now, &mut episodes);
        episodes.retain(|episode| !episode.is_calm);
        episodes.sort_by_key(|episode| episode.start);
        episodes.iter().map(|it| Self::new(it, iface, &WallClock::default())).collect()
    }

    fn new(episode: &reinjector::Episode, iface: &str, clock: &WallClock) -> Self {
        let millis = |time: Duration| time.as_micros() as f64 / 1e3;
        let share = |it: &reinjector::Share| FlowShare {
            source: it.flow.source,
            destination: it.flow.destination,
            qp: it.flow.qp,
            bytes: it.bytes,
            error_bytes: it.error,
        };
        let reinjector::Losses { pool_full, over_share, expired, superseded, .. } = episode.losses;
        let dropped = [
            ("pool_full", pool_full),
            ("over_share", over_share),
            ("expired", expired),
            ("superseded", superseded),
        ];
        Self {
            iface: iface.into(),
            destination: episode.point.to_string(),
            tenant: super::tenant_name(episode.tenant),
            dscp: episode.point.dscp(),
            start: clock.stamp(episode.start),
            length_ms: millis(episode.end - episode.start),
            ongoing: !episode.is_over,
            partial: episode.is_partial,
            packets: episode.packets,
            bytes: episode.bytes,
            peak_bytes: episode.peak_bytes,
            longest_hold_ms: millis(episode.longest_hold),
            bounces: episode.bounces,
            paused_ms: millis(episode.paused),
            blocked_ms: millis(episode.blocked),
            longest_round_trip_ms: millis(episode.longest_round_trip),
            markers_lost: episode.markers_lost,
            dropped: dropped.map(|(name, count)| (name.into(), count)).into(),
            flows: episode.flows.iter().flatten().map(share).collect(),
            unlisted_flow_max_bytes: episode.unlisted_at_most,
        }
    }
}
