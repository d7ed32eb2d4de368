//! `spill-node episodes`: lists recent congestion episodes. The field names are the keys of its
//! JSON.

mod merged;
mod place;
mod text;

use crate::commands::remote::NodeAddress;
use crate::protocol::{Command, Episode, Episodes, FlowShare, Reply};
use crate::settings::parse_network;
use clap::Args;
use place::{Evidence, Place};
use serde::Serialize;
use spillway::wire::Prefix;
use spillway::{Error, Result};

const SHOWN_AS_TEXT: usize = 20;

#[derive(Args)]
pub(crate) struct Flags {
    /// Show only episodes whose destination, or one of whose listed flows, is in this network
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    host: Option<Prefix>,
    /// Show only the latest N episodes [default: 20, or all with --json]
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

/// What `spill-node episodes --json` prints for one node.
///
/// The output for a single node.
#[derive(Serialize)]
struct OfNode {
    #[serde(flatten)]
    all: Episodes,
    /// Where the congestion was, if several destinations were blocked at once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    places: Vec<Place>,
}

pub(crate) fn run(flags: &Flags, nodes: &[NodeAddress]) -> Result<()> {
    let [node] = nodes else { return merged::run(flags, nodes) };
    let mut all = fetch(node)?;
    let (had_any, evidence) = (!all.episodes.is_empty(), Evidence::new(&all.episodes, &all.calm));
    all.calm.clear();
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

fn fetch(node: &NodeAddress) -> Result<Episodes> {
    match node.request(Command::Episodes)? {
        Reply::Episodes(all) => Ok(*all),
        _ => Err(Error::new(format!("{node} is not a node"))),
    }
}

impl Episode {
    /// The host, network or switch that the episode's queue is for.
    fn network(&self) -> Option<Prefix> {
        parse_network(self.destination.split(' ').next()?).ok()
    }

    fn involves(&self, host: Prefix) -> bool {
        self.network().is_some_and(|own| own.overlaps(host))
            || self.flows.iter().any(|it| host.contains(it.source) || host.contains(it.destination))
    }
}
