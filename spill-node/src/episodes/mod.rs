//! `spill-node episodes`. The field names are the keys of its JSON.

mod merged;
mod place;
mod text;

use crate::control::{Command, Reply};
use crate::daemon::Served;
use crate::remote::Source;
use crate::settings::parse_network;
use crate::status::WallClock;
use crate::worker::Report;
use clap::Args;
use place::{Evidence, Place};
use serde::{Deserialize, Serialize};
use spillway::units::Time;
use spillway::wire::{Address, Prefix};
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::time::Duration;

const VERSION: u32 = 1;
/// The most that one answer has.
const MAX_EPISODES: usize = 16_384;
const SHOWN_AS_TEXT: usize = 20;

/// What a node's flight recorder has. Times of day are in RFC 3339, in UTC.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Episodes {
    /// The version of this format.
    pub version: u32,
    /// False under `--episodes 0`.
    pub recording: bool,
    /// In the order of their starts.
    pub episodes: Vec<Episode>,
    /// How many earlier ones the node remembers, that are left out here.
    pub omitted: u64,
    /// How many have made way for later ones.
    pub overwritten: u64,
    /// No episode that ended after this has been overwritten, or came while recording was off.
    pub complete_since: String,
    /// Packets that came while a worker had 1,024 episodes under way, and so are in none.
    pub unrecorded_packets: u64,
}

/// One destination's queue, from its first packet until it stayed empty. Bytes are counted from the
/// IP header on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Episode {
    /// The port that it left by.
    pub iface: String,
    /// A host, a network, or a switch and the queue that it names.
    pub destination: String,
    /// Its DSCP, unless the switch names the queue.
    pub dscp: Option<u8>,
    /// When its first packet came.
    pub start: String,
    /// From then until its last packet left, or until now.
    pub length_ms: f64,
    /// Whether it may yet go on.
    pub ongoing: bool,
    /// Whether it had begun before recording did, so that its figures are too low.
    pub partial: bool,
    /// The packets taken in, without bounces.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The most held at once.
    pub peak_bytes: u64,
    /// The longest that a packet was held, whether it was then sent or dropped.
    pub longest_hold_ms: f64,
    /// The packets that came back.
    pub bounces: u64,
    /// How long it could not send: for PFC, `pause`, no carrier or a full transmit ring.
    pub paused_ms: f64,
    /// Under echo, how long its packets waited for a full window.
    pub blocked_ms: f64,
    /// Under echo, the longest round trip of a marker that was answered.
    pub longest_round_trip_ms: f64,
    /// Under echo, the markers that had no reply by the time that a later one had.
    pub markers_lost: u64,
    /// Its drops, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Up to eight flows that brought the most, the largest first.
    pub flows: Vec<FlowShare>,
    /// No other flow brought more than this.
    pub unlisted_flow_max_bytes: u64,
}

/// A flow that brought from `bytes` to `bytes + error_bytes`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FlowShare {
    /// Its sender.
    pub source: Address,
    /// Its receiver.
    pub destination: Address,
    /// Its destination queue pair.
    pub qp: u32,
    /// What it was seen to bring.
    pub bytes: u64,
    /// How much more it may have brought.
    pub error_bytes: u64,
}

#[derive(Args)]
pub(crate) struct Flags {
    /// Only those whose destination, or one of whose listed flows, is in this network
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    host: Option<Prefix>,
    /// Only the latest [default: 20, or all with --json]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Flags {
    fn selects(&self, episode: &Episode) -> bool {
        self.host.is_none_or(|host| episode.involves(host))
    }

    fn most_shown(&self) -> usize {
        self.last.unwrap_or(if self.json { usize::MAX } else { SHOWN_AS_TEXT })
    }
}

/// What is printed of one node.
#[derive(Serialize)]
struct OfNode {
    #[serde(flatten)]
    all: Episodes,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    places: Vec<Place>,
}

pub(crate) fn run(flags: &Flags, nodes: &[Source]) -> Result<()> {
    let [node] = nodes else { return merged::run(flags, nodes) };
    let mut all = fetch(node)?;
    let (had_any, evidence) = (!all.episodes.is_empty(), Evidence::new(&all.episodes));
    all.episodes.retain(|episode| flags.selects(episode));
    if let Some(host) = flags.host.filter(|_| had_any && all.episodes.is_empty() && !flags.json) {
        let since = all.complete_since;
        return spillway::print(format!(
            "no episode since {since} has {host} as its destination, or among its largest flows"
        ));
    }
    all.keep_last(flags.most_shown());
    spillway::report(&OfNode { places: evidence.places(&all.episodes), all }, flags.json)
}

fn fetch(node: &Source) -> Result<Episodes> {
    match node.request(Command::Episodes)? {
        Reply::Episodes(all) => Ok(*all),
        _ => Err(Error::new(format!("{node} is not a node"))),
    }
}

impl Episodes {
    pub(crate) fn gather(
        reports: &[Report],
        served: &[Served],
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
        let omitted = episodes.len().saturating_sub(MAX_EPISODES);
        Self {
            version: VERSION,
            recording,
            episodes: episodes[omitted..]
                .iter()
                .map(|&(it, port)| Episode::new(it, &served[port].now.name, &clock))
                .collect(),
            omitted: omitted as u64,
            overwritten: gaps.clone().map(|it| it.overwritten).sum(),
            complete_since: clock
                .stamp(gaps.clone().map(|it| it.complete_since).fold(started, Time::max)),
            unrecorded_packets: gaps.map(|it| it.unrecorded_packets).sum(),
        }
    }

    pub(crate) fn keep_last(&mut self, count: usize) {
        self.omitted +=
            self.episodes.drain(..self.episodes.len().saturating_sub(count)).len() as u64;
    }
}

impl Episode {
    pub(crate) fn new(episode: &reinjector::Episode, iface: &str, clock: &WallClock) -> Self {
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

    /// The host, network or switch that its queue is for.
    fn network(&self) -> Option<Prefix> {
        parse_network(self.destination.split(' ').next()?).ok()
    }

    fn involves(&self, host: Prefix) -> bool {
        self.network().is_some_and(|own| own.overlaps(host))
            || self.flows.iter().any(|it| host.contains(it.source) || host.contains(it.destination))
    }
}
