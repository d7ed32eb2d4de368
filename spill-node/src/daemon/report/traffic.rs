//! Adds up the workers' counts for each network, and keeps what only their course over time shows.

use crate::daemon::worker::Report;
use crate::protocol::{Bursts, Losses, Mirror, NetworkTraffic, Status, Step, Timeline};
use reinjector::{Counters, MAX_NETWORKS, Traffic};
use spillway::wire::Prefix;

const MAX_STEPS: usize = 512;

/// A network's figures, and the last second in which it had traffic.
#[derive(Default)]
struct Entry {
    traffic: NetworkTraffic,
    active_at: Option<u64>,
}

/// The traffic since the node started.
pub(crate) struct TrafficLog {
    /// `None` stands for the networks beyond the limit, which holds for all workers together.
    networks: foldhash::HashMap<Option<Prefix>, Entry>,
    total: Entry,
    pub timeline: Timeline,
    /// The sum of the timeline's steps, and the milliseconds that they cover.
    so_far: Step,
    covered_ms: u64,
}

impl TrafficLog {
    pub fn new() -> Self {
        Self {
            networks: Default::default(),
            total: Entry::default(),
            timeline: Timeline { step_s: 1, steps: Vec::new() },
            so_far: Step::default(),
            covered_ms: 0,
        }
    }

    /// All the networks together.
    pub fn total(&self) -> NetworkTraffic {
        self.total.traffic.clone()
    }

    /// Takes in the workers' latest `reports`, and fills in what `status` says about traffic.
    pub fn update(
        &mut self,
        status: &mut Status,
        reports: &[Report],
        links_bps: u64,
        is_observing: bool,
    ) {
        let mut sums = foldhash::HashMap::<_, NetworkTraffic>::default();
        for traffic in reports.iter().flat_map(|report| &report.traffic) {
            let sum = sums.entry(self.key_of(traffic.network)).or_default();
            *sum = NetworkTraffic::sum("", [&*sum, &figures(traffic, is_observing)]);
        }
        let peak_bps = Some(reports.iter().map(|report| report.peak_bps).sum());
        let total = NetworkTraffic { peak_bps, ..NetworkTraffic::sum("all", sums.values()) };
        // A worker that has stalled reads its backlog faster than the links brought it. But a truncated
        // mirror stands for more traffic than its links carry.
        let stands_for = (total.bytes as f64 / status.received_bytes.max(1) as f64).max(1.0);
        let (second, most_bps) = (status.uptime_s as u64, (links_bps as f64 * stands_for) as u64);
        self.total.update(second, total, most_bps);
        for (key, sum) in sums {
            let network = key.map_or("other".into(), |it| it.to_string());
            let entry = self.networks.entry(key).or_default();
            entry.update(second, NetworkTraffic { network, ..sum }, most_bps);
        }
        status.networks = self.costliest_first();
        status.losses = self.total.traffic.losses;
        status.bursts = bursts(reports);
        status.mirror = is_observing.then(|| mirror(reports, most_bps));
        self.extend_timeline(status);
    }

    fn key_of(&mut self, network: Option<Prefix>) -> Option<Prefix> {
        if self.networks.len() < MAX_NETWORKS {
            self.networks.entry(network).or_default();
        }
        network.filter(|_| self.networks.contains_key(&network))
    }

    fn costliest_first(&self) -> Vec<NetworkTraffic> {
        let mut all = Vec::from_iter(self.networks.values().map(|it| it.traffic.clone()));
        let rank =
            |it: &NetworkTraffic| (it.losses.resent_bytes_after, it.losses.resent_bytes, it.bytes);
        all.sort_by(|a, b| rank(b).cmp(&rank(a)).then_with(|| a.network.cmp(&b.network)));
        all
    }

    fn extend_timeline(&mut self, status: &Status) {
        let Losses { before_node, after_node, resent_bytes, .. } = status.losses;
        let bytes = status.mirror.map_or(status.received_bytes, |_| self.total.traffic.bytes);
        let now =
            Step { bytes, before_node, after_node, resent_bytes, bursts: status.bursts.count };
        let more = now.zip(std::mem::replace(&mut self.so_far, now), u64::saturating_sub);
        let now_ms = (1e3 * status.uptime_s) as u64;
        self.timeline.add(std::mem::replace(&mut self.covered_ms, now_ms), now_ms, more);
    }
}

impl Entry {
    fn update(&mut self, second: u64, latest: NetworkTraffic, most_bps: u64) {
        let is_new_second =
            latest.bytes > self.traffic.bytes && self.active_at.replace(second) != Some(second);
        self.traffic = NetworkTraffic {
            peak_bps: latest.peak_bps.map(|bps| bps.min(most_bps)).max(self.traffic.peak_bps),
            active_s: self.traffic.active_s + u64::from(is_new_second),
            ..latest
        };
    }
}

impl Step {
    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: join(self.bytes, other.bytes),
            before_node: join(self.before_node, other.before_node),
            after_node: join(self.after_node, other.after_node),
            resent_bytes: join(self.resent_bytes, other.resent_bytes),
            bursts: join(self.bursts, other.bursts),
        }
    }
}

impl Timeline {
    /// Spreads what happened between two readings over the steps that they span, since readings and
    /// steps do not keep time with each other.
    fn add(&mut self, from_ms: u64, to_ms: u64, more: Step) {
        let sum = |a: Step, b: Step| a.zip(b, u64::saturating_add);
        while to_ms / 1000 / self.step_s >= MAX_STEPS as u64 {
            let pairs = self.steps.chunks(2).filter_map(|pair| pair.iter().copied().reduce(sum));
            (self.steps, self.step_s) = (pairs.collect(), 2 * self.step_s);
        }
        let (step_ms, mut spread) = (1000 * self.step_s, Step::default());
        self.steps.resize((to_ms / step_ms + 1) as usize, Step::default());
        for (index, step) in (0..).zip(&mut self.steps).skip((from_ms / step_ms) as usize) {
            let share = ((index + 1) * step_ms - from_ms) as f64 / (to_ms - from_ms) as f64;
            let part =
                more.zip(spread, |all, given| all.min((all as f64 * share).round() as u64) - given);
            (*step, spread) = (sum(*step, part), sum(spread, part));
        }
    }
}

fn figures(
    &Traffic { bytes, before, after, peak_bps, .. }: &Traffic,
    has_peak: bool,
) -> NetworkTraffic {
    let losses = Losses {
        before_node: before.losses,
        after_node: after.losses,
        resent_packets: before.packets + after.packets,
        resent_bytes: before.bytes + after.bytes,
        resent_bytes_after: after.bytes,
        time_lost_s: (before.time + after.time).as_secs_f64(),
        time_lost_after_s: after.time.as_secs_f64(),
    };
    NetworkTraffic { bytes, peak_bps: has_peak.then_some(peak_bps), losses, ..Default::default() }
}

fn bursts(reports: &[Report]) -> Bursts {
    let mut all = reinjector::Bursts::default();
    reports.iter().for_each(|report| all.add(report.bursts));
    Bursts {
        count: all.count,
        absorbed: all.count - all.with_drops,
        bytes: all.bytes,
        peak_bytes: all.peak_bytes,
        longest_hold_ms: all.longest_hold.as_micros() as f64 / 1e3,
    }
}

fn mirror(reports: &[Report], most_bps: u64) -> Mirror {
    let mut total = Counters::default();
    reports.iter().for_each(|report| total.add(&report.counters));
    let (all, fastest) = (total.mirror, reports.iter().map(|report| report.fastest_flow_bps).max());
    Mirror {
        packets: all.packets,
        duplicates: all.duplicates,
        unreadable: all.unreadable,
        other: all.other,
        truncated: all.truncated,
        missed: all.skipped.saturating_sub(all.filled),
        late: all.filled,
        forgotten_flows: all.forgotten_flows,
        fastest_flow_bps: fastest.unwrap_or(0).min(most_bps),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_of_a_week_keeps_its_sums_and_the_place_of_each_event() {
        let mut timeline = TrafficLog::new().timeline;
        for second in 0..604_800 {
            let after_node = u64::from(second == 300_000);
            timeline.add(
                1000 * second,
                1000 * second + 1000,
                Step { bytes: 7, after_node, ..Step::default() },
            );
        }
        assert_eq!((timeline.step_s, timeline.steps.len()), (2048, 296));
        assert_eq!(timeline.steps.iter().map(|it| it.bytes).sum::<u64>(), 7 * 604_800);
        assert_eq!(timeline.steps.iter().position(|it| it.after_node == 1), Some(300_000 / 2048));
    }

    #[test]
    fn steady_traffic_is_level_whenever_it_is_read() {
        let mut timeline = TrafficLog::new().timeline;
        for pair in [0, 990, 990, 2010, 2020, 3500].windows(2) {
            timeline.add(pair[0], pair[1], Step { bytes: pair[1] - pair[0], ..Step::default() });
        }
        assert_eq!(
            Vec::from_iter(timeline.steps.iter().map(|it| it.bytes)),
            [1000, 1000, 1000, 500]
        );
    }

    #[test]
    fn a_peak_is_bounded_by_the_links_unless_the_mirror_is_truncated() {
        for (received_bytes, peak_bps) in [(4000, 100), (200, 900)] {
            let traffic = vec![Traffic { bytes: 4000, ..Traffic::default() }];
            let (mut log, mut status) =
                (TrafficLog::new(), Status { received_bytes, ..Status::default() });
            log.update(
                &mut status,
                &[Report { traffic, peak_bps: 900, ..Report::default() }],
                100,
                true,
            );
            assert_eq!(log.total().peak_bps, Some(peak_bps));
        }
    }

    #[test]
    fn workers_share_the_limit_on_networks_and_their_peaks_add_up_only_within_one_reading() {
        let report = |second: u8, bytes, peak_bps| {
            let network = |third| Some(Prefix::new([198, second, third, 0].into(), 24));
            let of =
                |third| Traffic { network: network(third), bytes, peak_bps, ..Traffic::default() };
            Report { traffic: (0..200).map(of).collect(), peak_bps, ..Report::default() }
        };
        let (mut log, mut status) =
            (TrafficLog::new(), Status { received_bytes: 800, ..Status::default() });
        log.update(&mut status, &[report(18, 1, 30), report(19, 1, 20)], 99, true);
        status.uptime_s = 5.0;
        log.update(&mut status, &[report(18, 2, 0), report(19, 2, 40)], 99, true);
        let NetworkTraffic { bytes, peak_bps, active_s, .. } = log.total();
        assert_eq!((bytes, peak_bps, active_s), (800, Some(50), 2));
        let other = &status.networks[0];
        assert_eq!((status.networks.len(), &*other.network, other.bytes), (257, "other", 288));
        assert_eq!(other.peak_bps, Some(99));
    }
}
