//! Applies one rule to every loss that the node can see, whether the node, the kernel or an
//! interface counted it. Any loss causes a warning, and losing most traffic makes the node
//! unhealthy. Losses after the node are what it is there to prevent, so far fewer of those do.

use crate::protocol::Status;
use crate::protocol::status::text::{list, percent};
use crate::protocol::status::{Counts, LOST_AFTER, meaning_of_loss, since};
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// How long a loss stays among the warnings.
const WARN_FOR: Duration = Duration::from_secs(300);
/// The node's health is judged by the traffic of this last period.
const WINDOW: Duration = Duration::from_secs(10);
/// Fewer losses than this never make the node unhealthy, even on a link that carries nothing else.
const MIN_LOSSES: u64 = 10;
/// The same threshold for receive drops that only an interface has counted. It is higher, because
/// those frames may not have been meant for the node.
const MIN_LOSSES_AT_INTERFACE: u64 = 100;
/// Losses after the node make it unhealthy if there are this many, and one byte in [`RESENT_ONE_IN`]
/// is resent for them.
const MIN_LOSSES_AFTER: u64 = 3;
const RESENT_ONE_IN: u64 = 100;
/// How far a driver's counters may lag. Drivers update them every second or two.
const COUNTER_LAG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct LossMonitor {
    /// For each port: the state for its RX drop counter, and for its TX drop counter.
    attributions: Vec<[DropAttribution; 2]>,
    /// Each reason's count, and when it last rose.
    latest: BTreeMap<String, (u64, Instant)>,
    /// The same for losses after the node.
    latest_after: Option<(u64, Instant)>,
    /// Oldest first, and a second or more apart.
    samples: VecDeque<Sample>,
}

#[derive(Clone, Default)]
struct Sample {
    at: Option<Instant>,
    /// What the node has received, and what was lost before it could.
    offered: u64,
    lost: Counts,
    received_bytes: u64,
    /// The losses after a node in service, and the bytes that were resent for them.
    after: (u64, u64),
}

impl Sample {
    fn much_resent_since(&self, first: &Self) -> Option<String> {
        let (losses, resent) = (self.after.0 - first.after.0, self.after.1 - first.after.1);
        let bytes = self.received_bytes.saturating_sub(first.received_bytes);
        (losses >= MIN_LOSSES_AFTER && resent * RESENT_ONE_IN >= bytes).then(|| {
            let share = percent(resent as f64 / bytes.max(1) as f64);
            format!("packets are being lost after the node: {share} of the traffic is resent")
        })
    }
}

/// One port's events since start-up that its interface may count as drops, although they are not
/// losses or are already counted elsewhere.
#[derive(Clone, Copy)]
pub(super) struct ExplainedDrops {
    pub rx: u64,
    pub tx: u64,
    /// The packets that the node has sent. TX drops beyond this number must be of the server's own
    /// frames.
    pub sent: u64,
}

impl LossMonitor {
    /// Fills in everything that `status` says about losses. `explained` has an entry for each port.
    pub fn assess(&mut self, now: Instant, status: &mut Status, explained: &[ExplainedDrops]) {
        self.attributions.resize_with(status.ports.len(), Default::default);
        for ((port, [rx, tx]), explained) in
            status.ports.iter_mut().zip(&mut self.attributions).zip(explained)
        {
            let counts = port.kernel_drops.iter().filter(|it| it.0.starts_with("interface_"));
            let lost = |(name, &count): (&String, &u64)| match &**name {
                "interface_rx_dropped" => {
                    (name.clone(), rx.unexplained(now, count, explained.rx, None))
                }
                "interface_tx_dropped" => {
                    (name.clone(), tx.unexplained(now, count, explained.tx, Some(explained.sent)))
                }
                _ => (name.clone(), count),
            };
            port.interface_losses = counts.map(lost).collect();
        }
        let lost = status.drops();
        for (reason, &count) in lost.iter().filter(|it| *it.1 > 0) {
            let latest = self.latest.entry(reason.clone()).or_insert((count, now));
            *latest = if count > latest.0 { (count, now) } else { *latest };
        }
        let recent = self.latest.iter().filter(|(_, (_, at))| now - *at < WARN_FOR);
        status.warnings.extend(recent.map(|(reason, _)| warning(reason)));
        let offered = status.received - status.bounced + status.lost_on_arrival();
        let (after, received_bytes) = (self.note_losses_after(now, status), status.received_bytes);
        status.losing = self.judge(Sample { at: Some(now), offered, lost, received_bytes, after });
    }

    /// Warns of recent losses after the node. Returns their count and the bytes resent for them. An
    /// observing node cannot prevent them, so it has none.
    fn note_losses_after(&mut self, now: Instant, status: &mut Status) -> (u64, u64) {
        let losses = status.mirror.map_or(status.losses, |_| Default::default());
        if losses.after_node > self.latest_after.map_or(0, |it| it.0) {
            self.latest_after = Some((losses.after_node, now));
        }
        let is_recent = self.latest_after.is_some_and(|(_, at)| now - at < WARN_FOR);
        status.warnings.extend(is_recent.then(|| LOST_AFTER.into()));
        (losses.after_node, losses.resent_bytes_after)
    }

    fn judge(&mut self, latest: Sample) -> Option<String> {
        let age = |sample: &Sample| Some(latest.at? - sample.at?);
        if self.samples.is_empty() {
            self.samples.push_back(Sample::default());
        }
        while self.samples.get(1).and_then(age) >= Some(WINDOW) {
            self.samples.pop_front();
        }
        let first = &self.samples[0];
        let (lost, much_resent) =
            (since(&latest.lost, &first.lost), latest.much_resent_since(first));
        let (total, offered) =
            (lost.values().sum::<u64>(), latest.offered.saturating_sub(first.offered));
        if self.samples.back().and_then(age).is_none_or(|age| age >= Duration::from_secs(1)) {
            self.samples.push_back(latest.clone());
        }
        let at_interface = lost.iter().filter(|it| it.0.starts_with("interface_rx")).map(|it| it.1);
        let at_interface: u64 = at_interface.sum();
        ((total - at_interface >= MIN_LOSSES || at_interface >= MIN_LOSSES_AT_INTERFACE)
            && 2 * total > offered)
            .then(|| format!("most traffic is being lost: {}", list(&lost)))
            .or(much_resent)
    }
}

/// The warning contains no count, so that its text stays the same and it is logged only once.
fn warning(reason: &str) -> String {
    let minutes = WARN_FOR.as_secs() / 60;
    format!(
        "packets have been lost as {reason} in the last {minutes} minutes: {}",
        meaning_of_loss(reason)
    )
}

/// Subtracts from an interface's drop counter the drops that other counters explain.
#[derive(Default)]
struct DropAttribution {
    counted: u64,
    explanations: Recent,
    sent: Recent,
    unexplained: u64,
}

impl DropAttribution {
    fn unexplained(
        &mut self,
        now: Instant,
        counted: u64,
        explained: u64,
        sent: Option<u64>,
    ) -> u64 {
        let more = counted.saturating_sub(std::mem::replace(&mut self.counted, counted));
        let more = more - self.explanations.take(now, explained, more);
        self.unexplained += sent.map_or(more, |sent| self.sent.take(now, sent, more));
        self.unexplained
    }
}

/// Recent events of one kind, each of which can explain one drop. A driver may or may not count
/// such events as drops. So an event that is not matched soon expires, and cannot hide a later
/// loss.
#[derive(Default)]
struct Recent {
    total: u64,
    /// The events not yet matched with a drop: those of the previous period, and of the current
    /// one.
    unused: [u64; 2],
    aged_at: Option<Instant>,
}

impl Recent {
    /// Matches up to `wanted` drops with recent events, and returns how many it matched. `total` is
    /// the number of events since start-up.
    fn take(&mut self, now: Instant, total: u64, wanted: u64) -> u64 {
        if self.aged_at.is_none_or(|at| now - at >= COUNTER_LAG) {
            (self.unused, self.aged_at) = ([self.unused[1], 0], Some(now));
        }
        self.unused[1] += total.saturating_sub(std::mem::replace(&mut self.total, total));
        self.unused.iter_mut().fold(0, |taken, unused| {
            let used = (wanted - taken).min(*unused);
            *unused -= used;
            taken + used
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PortStatus;

    struct Node(LossMonitor, Instant);

    impl Node {
        /// The node's status at `second`, with these totals of received packets, kernel drops, and
        /// explained RX drops.
        fn at(&mut self, second: u64, received: u64, drops: &[(&str, u64)], rx: u64) -> Status {
            let kernel_drops = drops.iter().map(|&(name, count)| (name.into(), count)).collect();
            let ports = vec![PortStatus { kernel_drops, ..PortStatus::default() }];
            let mut status = Status { received, ports, ..Status::default() };
            self.0.assess(
                self.1 + Duration::from_secs(second),
                &mut status,
                &[ExplainedDrops { rx, tx: 0, sent: received }],
            );
            status
        }
    }

    #[test]
    fn any_loss_warns_for_five_minutes_but_only_losing_most_traffic_is_unhealthy() {
        let mut node = Node(LossMonitor::default(), Instant::now());
        let mut at = |second, received, refused| {
            let status = node.at(second, received, &[("not_allowed", refused)], 0);
            assert!(status.warnings.iter().all(|it| it.contains("allow_from")));
            (status.warnings.len(), status.losing.is_some())
        };
        assert_eq!(
            [at(0, 0, 0), at(1, 0, 9), at(2, 100, 100)],
            [(0, false), (1, false), (1, false)]
        );
        assert_eq!([at(3, 100, 101), at(4, 500, 101)], [(1, true), (1, false)]);
        assert!((5..20).all(|second| at(second, 500, 101) == (1, false)));
        assert!((20..29).all(|second| at(second, 500, 120) == (1, true)));
        assert_eq!(
            [at(31, 500, 120), at(319, 500, 120), at(320, 500, 120)],
            [(1, false), (1, false), (0, false)]
        );
    }

    #[test]
    fn a_loss_after_the_node_warns_and_resending_a_hundredth_is_unhealthy_except_for_an_observer() {
        for mirror in [None, Some(Default::default())] {
            let (mut monitor, start) = (LossMonitor::default(), Instant::now());
            let mut at = |second, after_node, resent_bytes_after| {
                let mut status =
                    Status { received_bytes: 1000 * second, mirror, ..Status::default() };
                (status.losses.after_node, status.losses.resent_bytes_after) =
                    (after_node, resent_bytes_after);
                monitor.assess(start + Duration::from_secs(second), &mut status, &[]);
                status.warnings.len() + usize::from(status.losing.is_some())
            };
            let found = [
                at(1, 0, 0),
                at(2, 2, 25),
                at(3, 3, 29),
                at(4, 4, 40),
                at(20, 4, 40),
                at(304, 4, 40),
            ];
            assert_eq!(found, if mirror.is_some() { [0; 6] } else { [0, 1, 1, 2, 1, 0] });
        }
    }

    #[test]
    fn bounces_do_not_count_as_traffic_that_got_through() {
        let dropped = [("expired".into(), 300)].into();
        let mut status = Status { received: 1645, bounced: 1345, dropped, ..Status::default() };
        LossMonitor::default().assess(Instant::now(), &mut status, &[]);
        assert_eq!(status.losing.unwrap(), "most traffic is being lost: expired 300");
    }

    #[test]
    fn drops_of_the_servers_own_frames_leave_an_idle_node_healthy() {
        let mut node = Node(LossMonitor::default(), Instant::now());
        let mut at = |second, sent, rx, tx| {
            let drops = [("interface_rx_dropped", rx), ("interface_tx_dropped", tx)];
            let status = node.at(second, sent, &drops, 0);
            (status.drops()["interface_tx_dropped"], status.losing.is_some())
        };
        assert_eq!(at(0, 0, 99, 500), (0, false));
        assert_eq!(at(1, 0, 100, 500), (0, true));
        assert_eq!(at(30, 40, 100, 600), (40, true));
    }

    #[test]
    fn interface_drops_are_losses_unless_recent_events_explain_them() {
        let mut node = Node(LossMonitor::default(), Instant::now());
        let mut lost = |second, counted, explained| {
            node.at(second, 0, &[("interface_rx_dropped", counted)], explained).drops()["interface_rx_dropped"]
        };
        // The driver counts the first 50 explained drops two seconds late, and never counts the
        // next 50.
        assert_eq!([lost(0, 0, 50), lost(2, 50, 50), lost(3, 50, 100)], [0; 3]);
        assert_eq!([lost(6, 50, 100), lost(9, 50, 100), lost(10, 57, 100)], [0, 0, 7]);
    }
}
