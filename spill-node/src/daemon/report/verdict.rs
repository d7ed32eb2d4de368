//! Concludes from a node's figures whether nodes would help, or whether this one has.

use crate::protocol::status::text::{counted, percent, seconds};
use crate::protocol::{NetworkTraffic, Status, Verdict, VerdictKind};
use spillway::units::ByteCount;

/// Losses matter once they cost this share of the bytes, or of the time with traffic. One stalled flow
/// holds up a whole collective, so the flows' lost times are added up, and not averaged.
const MATTERS: f64 = 0.001;
const NAMED: usize = 4;

impl NetworkTraffic {
    fn matters(&self, resent_bytes: u64, time_lost_s: f64) -> bool {
        resent_bytes as f64 >= MATTERS * self.bytes.max(1) as f64
            || time_lost_s >= MATTERS * self.active_s.max(1) as f64
    }

    /// Whether its losses after this point matter.
    pub(super) fn loses_after(&self) -> bool {
        self.matters(self.losses.resent_bytes_after, self.losses.time_lost_after_s)
    }

    fn loses_before(&self) -> bool {
        let bytes = self.losses.resent_bytes - self.losses.resent_bytes_after;
        self.matters(bytes, self.losses.time_lost_s - self.losses.time_lost_after_s)
    }

    /// Describes its losses after this point, which is called `place`.
    fn cost_after(&self, place: &str) -> String {
        let (bytes, time) = (self.losses.resent_bytes_after, self.losses.time_lost_after_s);
        format!(
            "Senders went back {} for packets lost after {place}. They resent {}, {} of their traffic, and lost {}.",
            counted(self.losses.after_node, "time"),
            ByteCount(bytes),
            percent(bytes as f64 / self.bytes.max(1) as f64),
            seconds(time),
        )
    }
}

impl Verdict {
    pub(super) fn of(status: &Status) -> Self {
        let losing = Vec::from_iter(status.networks.iter().filter(|it| it.loses_after()));
        let networks = Vec::from_iter(losing.iter().map(|it| it.network.clone()));
        let losing = (!losing.is_empty()).then(|| NetworkTraffic::sum(&names(&networks), losing));
        let (kind, summary) = match status.mirror {
            Some(_) => of_observer(status, losing),
            None => in_service(status, losing),
        };
        Self { kind, networks, summary: gaps_in_service(status) + &summary }
    }
}

/// Sentences that must come first, because the traffic that they describe was not protected.
fn gaps_in_service(status: &Status) -> String {
    let direct = status.serve.iter().filter(|it| !it.announced).map(|it| it.prefix.clone());
    let direct = Some(names(&Vec::from_iter(direct))).filter(|it| !it.is_empty());
    let direct =
        direct.map(|it| format!("Traffic to {it} now goes direct, and is not counted here. "));
    let beyond = status.echo.as_ref().map(|it| it.sent_beyond_window).filter(|it| *it > 0);
    let beyond =
        beyond.map(|it| format!("{} had to leave without a window. ", counted(it, "packet")));
    direct.into_iter().chain(beyond).collect()
}

fn names(networks: &[String]) -> String {
    match networks.len().saturating_sub(NAMED) {
        0 => networks.join(", "),
        more => format!("{} and {more} more", networks[..NAMED].join(", ")),
    }
}

fn of_observer(status: &Status, losing: Option<NetworkTraffic>) -> (VerdictKind, String) {
    let (before, after) = (status.losses.before_node, status.losses.after_node);
    let late = status.mirror.map_or(0, |it| it.late);
    match losing {
        Some(it) => (
            VerdictKind::WouldHelp,
            format!("Nodes here would help {}. {}", it.network, it.cost_after("this point")),
        ),
        None if status.networks.is_empty() => (
            VerdictKind::NoTraffic,
            "There is no verdict yet, since no RoCEv2 has been seen. Check the switch's mirror session.".into(),
        ),
        None if status.networks.iter().any(NetworkTraffic::loses_before) => (
            VerdictKind::LossIsBefore,
            format!(
                "Nodes here would not help. Senders went back {} for packets lost before this point, on the long haul or at its far end.",
                counted(before, "time")
            ),
        ),
        None if before + after == 0 && late > 0 => (
            VerdictKind::NoNeed,
            format!(
                "Nodes here would not help. No loss after this point has been seen, but {} came late.",
                counted(late, "packet")
            ),
        ),
        None if before + after == 0 => {
            (VerdictKind::NoNeed, "Nodes here would not help. No sender has had to go back.".into())
        }
        None => (
            VerdictKind::NoNeed,
            format!(
                "Nodes here would not help much. Senders went back {}, which cost each network under {} of its bytes and of its time.",
                counted(before + after, "time"),
                percent(MATTERS)
            ),
        ),
    }
}

fn in_service(status: &Status, losing: Option<NetworkTraffic>) -> (VerdictKind, String) {
    let (bursts, dropped) = (status.bursts, status.drops().values().sum::<u64>());
    let absorbed =
        format!("It has absorbed {} of {}", bursts.absorbed, counted(bursts.count, "burst"));
    let drops_matter = dropped as f64 >= MATTERS * status.received.max(1) as f64;
    match losing {
        _ if drops_matter || bursts.absorbed < bursts.count => (
            VerdictKind::StillLosing,
            format!(
                "The node has dropped {}, and `spill-node status` says why. {absorbed}.",
                counted(dropped, "packet")
            ),
        ),
        Some(it) => (
            VerdictKind::StillLosing,
            format!(
                "The node does not prevent all loss toward {}. {absorbed}. {}",
                it.network,
                it.cost_after("the node")
            ),
        ),
        None if status.received == 0 => (
            VerdictKind::NoTraffic,
            "There is no verdict yet, since no packet has come to the node.".into(),
        ),
        None if bursts.count == 0 => (
            VerdictKind::NoBursts,
            "The node has recorded no burst, so it has made no difference so far.".into(),
        ),
        None => (
            VerdictKind::Absorbing,
            format!(
                "The node is absorbing bursts. {absorbed}, holding up to {} for a destination, and a packet for up to {}.",
                ByteCount(bursts.peak_bytes),
                seconds(bursts.longest_hold_ms / 1e3)
            ),
        ),
    }
}
