//! Infers where in the network the congestion was. Hosts that are blocked at the same time may
//! share a switch queue, but one collective also congests many separate ports at once. So a place is
//! named only within one network, and never as certain. This works only for
//! routed packets, since only their queues record how long a host was blocked.

use super::Episode;
use serde::Serialize;
use spillway::wire::Prefix;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

/// The threshold for being blocked. A shorter wait for the window is normal, and a marker with a
/// shorter round trip met no blocked queue.
const BLOCKED: Duration = Duration::from_millis(1);
/// Only this many of the latest places are assessed, since each is compared with every episode.
const MAX_PLACES: usize = 256;
const NAMED: usize = 4;

/// Several destinations of one class that were blocked in overlapping episodes.
#[derive(Debug, Serialize)]
pub(super) struct Place {
    /// The start of the time in which all those episodes were in progress.
    start: String,
    /// Their class.
    dscp: Option<u8>,
    /// The destinations that were blocked.
    destinations: Vec<String>,
    /// The longest prefix that they share.
    prefix: String,
    /// Whether the evidence suggests that the congestion was on the link into that prefix.
    likely: bool,
    /// If `likely` is false, the reasons. If it is true, what remains uncertain.
    doubts: Vec<String>,
}

/// The parts of an episode that the inference uses. `start` and `end` are times since 1970.
struct EpisodeSpan {
    network: Prefix,
    dscp: Option<u8>,
    start: Duration,
    end: Duration,
    blocked: Duration,
    had_late_reply: bool,
    is_over: bool,
}

/// All episodes, whether or not they are shown, and the calm periods between them.
pub(super) struct Evidence {
    /// Sorted by DSCP and address family, and then by start.
    spans: Vec<EpisodeSpan>,
    /// How many nodes' episodes are missing.
    pub missing_nodes: usize,
}

impl EpisodeSpan {
    fn new(episode: &Episode) -> Option<Self> {
        let millis = |ms: f64| Duration::try_from_secs_f64(ms / 1e3).ok();
        let start = humantime::parse_rfc3339(&episode.start).ok()?;
        let start = start.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        Some(Self {
            network: episode.network()?,
            dscp: episode.dscp,
            start,
            end: start.saturating_add(millis(episode.length_ms)?),
            blocked: millis(episode.blocked_ms)?,
            had_late_reply: millis(episode.longest_round_trip_ms)? >= BLOCKED,
            is_over: !episode.ongoing,
        })
    }

    fn class(&self) -> (Option<u8>, bool) {
        (self.dscp, self.network.address.is_ipv4())
    }

    /// Whether a queue on the path was blocked. If an episode has ended and every marker came back
    /// in time, its packets waited only because the window was too small.
    fn was_blocked(&self) -> bool {
        self.blocked >= BLOCKED && (self.had_late_reply || !self.is_over)
    }
}

impl Evidence {
    pub fn new<'a>(episodes: impl IntoIterator<Item = &'a Episode>, calm: &[Episode]) -> Self {
        let calm = calm.iter().filter_map(EpisodeSpan::new);
        let calm = calm.map(|it| EpisodeSpan { blocked: Duration::ZERO, ..it });
        let mut spans =
            Vec::from_iter(episodes.into_iter().filter_map(EpisodeSpan::new).chain(calm));
        spans.sort_by_key(|it| (it.class(), it.start));
        Self { spans, missing_nodes: 0 }
    }

    /// The places that any of the `shown` episodes is part of, in the order of their starts.
    pub fn places<'a>(&self, shown: impl IntoIterator<Item = &'a Episode>) -> Vec<Place> {
        let key = |it: &EpisodeSpan| (it.network, it.start);
        let shown = foldhash::HashSet::from_iter(
            shown.into_iter().filter_map(EpisodeSpan::new).map(|it| key(&it)),
        );
        let mut groups = self.groups();
        groups.retain(|group| {
            group.iter().any(|it| it.network != group[0].network)
                && group.iter().any(|it| shown.contains(&key(it)))
        });
        groups.sort_by_key(|group| group[group.len() - 1].start);
        groups[groups.len().saturating_sub(MAX_PLACES)..].iter().map(|it| self.judge(it)).collect()
    }

    /// Divides the blocked episodes into groups. The episodes of a group were all in progress at
    /// one moment.
    fn groups(&self) -> Vec<Vec<&EpisodeSpan>> {
        let (mut groups, mut first_end) = (Vec::<Vec<&EpisodeSpan>>::new(), Duration::ZERO);
        for span in self.spans.iter().filter(|it| it.was_blocked()) {
            match groups.last_mut() {
                Some(group) if group[0].class() == span.class() && span.start < first_end => {
                    group.push(span);
                    first_end = first_end.min(span.end);
                }
                _ => {
                    groups.push(vec![span]);
                    first_end = span.end;
                }
            }
        }
        groups
    }

    fn judge(&self, group: &[&EpisodeSpan]) -> Place {
        let (first, start) = (group[0], group[group.len() - 1].start);
        let ends = || group.iter().map(|it| it.end);
        let (end, last_end) =
            (ends().fold(first.end, Duration::min), ends().fold(first.end, Duration::max));
        let prefix = group.iter().map(|it| it.network).fold(first.network, shared_prefix);
        // Several nodes may have served one destination.
        let mut blocked = BTreeMap::new();
        for EpisodeSpan { network, blocked: time, .. } in group {
            let longest = &mut blocked.entry(network.address).or_insert((*network, *time)).1;
            *longest = (*longest).max(*time);
        }
        let total = blocked.values().map(|it| it.1).fold(Duration::ZERO, Duration::saturating_add);

        // Find the hosts that had traffic for over half of the group's common time, and were not
        // blocked. They are evidence of where the congestion was not.
        let (inside, outside): (Vec<_>, Vec<_>) = (self.spans.iter())
            .filter(|it| it.class() == first.class() && !it.was_blocked())
            .filter(|it| it.end.min(end).saturating_sub(it.start.max(start)) > (end - start) / 2)
            .filter(|it| !blocked.contains_key(&it.network.address))
            .partition(|it| prefix.overlaps(it.network));
        let network_bits = reinjector::network_of(prefix.address).network_bits();
        let objections = [
            // Two hosts must have been blocked at once only if their blocked times add up to more
            // than the group's whole duration.
            (total <= last_end - first.start).then(|| {
                "their episodes overlap, but they may have been blocked at different times".into()
            }),
            (!group.iter().any(|it| it.had_late_reply)).then(|| {
                "no marker has come back late yet, so --window may only be too low".into()
            }),
            (prefix.network_bits() < network_bits).then(|| {
                "they are in different networks, so separate ports may have been congested at once".into()
            }),
            inside.first().map(|it| {
                format!(
                    "{} is in that prefix too, and its traffic was not blocked",
                    name(it.network)
                )
            }),
        ];
        let reservations = [
            Some("it is not certain: each host's own port may have been congested at once".into()),
            outside.is_empty().then(|| {
                "no traffic to elsewhere was seen to flow, so the queue may be nearer to the nodes".into()
            }),
            (self.missing_nodes > 0).then(|| "some nodes' episodes are missing, so it may be wider".into()),
        ];
        let likely = objections.iter().all(Option::is_none);
        Place {
            start: humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + start).to_string(),
            dscp: first.dscp,
            destinations: blocked.values().map(|it| name(it.0)).collect(),
            prefix: prefix.to_string(),
            likely,
            doubts: objections
                .into_iter()
                .chain(reservations.into_iter().filter(|_| likely))
                .flatten()
                .collect(),
        }
    }
}

/// The longest prefix that holds two networks of one family.
fn shared_prefix(a: Prefix, b: Prefix) -> Prefix {
    let lengths = (0..=a.network_bits().min(b.network_bits())).rev();
    lengths
        .map(|len| Prefix::new(a.address, len))
        .find(|it| it.contains(b.address))
        .unwrap_or(a)
        .network()
}

/// Formats a network, leaving out the prefix length for a single host.
fn name(network: Prefix) -> String {
    match network == Prefix::new(network.address, 128) {
        true => network.address.to_string(),
        false => network.to_string(),
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, destinations, prefix, .. } = self;
        let (count, names) =
            (destinations.len(), destinations[..destinations.len().min(NAMED)].join(", "));
        let more = if count > NAMED { " and others" } else { "" };
        writeln!(f, "{start}  {count} destinations were blocked: {names}{more}")?;
        match self.likely {
            true => writeln!(f, "  likely place: the way into {prefix}")?,
            false => writeln!(f, "  they share {prefix}, but the evidence cannot tell the place")?,
        }
        self.doubts.iter().try_for_each(|doubt| writeln!(f, "  - {doubt}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An episode of 50 ms that starts at this millisecond.
    fn episode(destination: &str, start: u32, blocked_ms: f64) -> Episode {
        Episode {
            destination: destination.into(),
            dscp: Some(26),
            start: format!("2026-01-01T00:00:00.{start:03}000Z"),
            length_ms: 50.0,
            blocked_ms,
            longest_round_trip_ms: blocked_ms,
            ..Episode::default()
        }
    }

    fn places(episodes: &[Episode]) -> Vec<Place> {
        Evidence::new(episodes, &[]).places(episodes)
    }

    #[test]
    fn hosts_blocked_together_while_others_flow_point_to_their_shared_prefix() {
        for (hosts, prefix) in [
            (["198.18.2.1", "198.18.2.200", "198.18.4.1"], "198.18.2.0/24"),
            (["2001:db8:2::1", "2001:db8:2:0:8000::", "2001:db8:4::1"], "2001:db8:2::/64"),
        ] {
            let all =
                [episode(hosts[0], 0, 40.0), episode(hosts[1], 5, 40.0), episode(hosts[2], 0, 0.0)];
            let [place] = &places(&all)[..] else { panic!("{:?}", places(&all)) };
            assert_eq!((&*place.prefix, place.likely, place.doubts.len()), (prefix, true, 1));
            assert!(place.doubts[0].contains("not certain"));
            assert_eq!(place.destinations, hosts[..2]);
            // An episode that is not shown still counts as evidence, but adds no place to the
            // output.
            assert_eq!(
                [&all[..1], &all[2..]].map(|it| Evidence::new(&all, &[]).places(it).len()),
                [1, 0]
            );
        }
    }

    #[test]
    fn weak_evidence_is_reported_as_a_doubt() {
        let a = || episode("198.18.2.1", 0, 40.0);
        let b = || episode("198.18.2.9", 0, 40.0);
        let unanswered = |it| Episode { ongoing: true, longest_round_trip_ms: 0.1, ..it };
        for (all, likely, doubt) in [
            (vec![a(), b()], true, "nearer to the nodes"),
            (
                vec![a(), b(), episode("198.18.2.5", 0, 0.0)],
                false,
                "198.18.2.5 is in that prefix too",
            ),
            (vec![a(), episode("198.18.2.9", 0, 5.0)], false, "at different times"),
            (vec![a(), episode("198.19.2.1", 0, 40.0)], false, "separate ports"),
            (vec![a(), episode("198.18.1.1", 0, 40.0)], false, "separate ports"),
            (vec![unanswered(a()), unanswered(b())], false, "only be too low"),
        ] {
            let place = places(&all).remove(0);
            let text = place.to_string();
            assert!(
                place.doubts.len() == 1 + usize::from(likely) && text.contains(doubt),
                "{text}"
            );
            assert_eq!([place.likely, !text.contains("cannot tell")], [likely; 2], "{text}");
        }
    }

    #[test]
    fn a_host_whose_packets_passed_without_waiting_speaks_against_its_network() {
        let blocked = ["198.18.2.1", "198.18.2.9"].map(|host| episode(host, 0, 40.0));
        // Many short waits for the window add up, and are still no burst.
        let place =
            Evidence::new(&blocked, &[episode("198.18.2.5", 0, 9.0)]).places(&blocked).remove(0);
        assert!(!place.likely && place.destinations.len() == 2, "{place}");
    }

    #[test]
    fn one_host_other_times_other_classes_and_small_windows_name_no_place() {
        let other = || episode("198.18.2.9", 0, 40.0);
        for second in [
            episode("198.18.2.1", 5, 40.0),
            episode("198.18.2.9", 60, 40.0),
            episode("2001:db8:2::1", 0, 40.0),
            Episode { dscp: Some(10), ..other() },
            Episode { longest_round_trip_ms: 0.1, ..other() },
            Episode { start: "yesterday".into(), length_ms: -1.0, ..other() },
        ] {
            assert!(
                places(&[episode("198.18.2.1", 0, 40.0), second.clone()]).is_empty(),
                "{second:?}"
            );
        }
    }
}
