//! Merges the episodes of several nodes into one list. The field names are the keys of its JSON.

use super::place::{Evidence, Place};
use super::{Episode, Episodes, Flags, fetch};
use crate::commands::remote::{NodeAddress, all_answered, ask_all};
use serde::Serialize;
use spillway::Result;
use std::fmt;

/// What `spill-node episodes --json` prints for several nodes.
#[derive(Serialize)]
struct Merged {
    /// The version of this format.
    version: u32,
    /// Each node, and what its record lacks.
    nodes: Vec<NodeEntry>,
    /// Sorted by start time. Each start is by the clock of the node that recorded it.
    episodes: Vec<AtNode>,
    /// How many earlier episodes were left out, by the nodes or by this command.
    omitted: u64,
    /// Where the congestion was, if several destinations were blocked at once.
    places: Vec<Place>,
}

/// A node, and what is missing from its record of episodes.
#[derive(Serialize)]
struct NodeEntry {
    /// Its name.
    node: String,
    /// Why it did not answer, if it did not.
    error: Option<String>,
    #[serde(flatten)]
    gaps: Option<Gaps>,
}

/// These fields mean the same as in [`Episodes`].
#[derive(Serialize)]
struct Gaps {
    /// False under `--episodes 0`.
    recording: bool,
    /// How many episodes it has forgotten.
    overwritten: u64,
    /// No episode that ended after this time has been forgotten.
    complete_since: String,
    /// Packets that are in no episode.
    unrecorded_packets: u64,
}

#[derive(Serialize)]
struct AtNode {
    /// The node that recorded it.
    node: String,
    #[serde(flatten)]
    episode: Episode,
}

pub(super) fn run(flags: &Flags, sources: &[NodeAddress]) -> Result<()> {
    let (mut nodes, mut episodes, mut omitted) = (Vec::new(), Vec::new(), 0u64);
    let mut calm = Vec::new();
    for (source, answer) in sources.iter().zip(ask_all(sources, fetch)) {
        let (node, error) =
            (source.to_string(), answer.as_ref().err().map(|it| source.describe_failure(it)));
        let gaps = answer.ok().map(|all| {
            let Episodes { recording, overwritten, complete_since, unrecorded_packets, .. } = all;
            episodes.extend(
                all.episodes.into_iter().map(|episode| AtNode { node: node.clone(), episode }),
            );
            calm.extend(all.calm);
            omitted = omitted.saturating_add(all.omitted);
            Gaps { recording, overwritten, complete_since, unrecorded_packets }
        });
        nodes.push(NodeEntry { node, error, gaps });
    }
    let mut evidence = Evidence::new(episodes.iter().map(|it| &it.episode), &calm);
    evidence.missing_nodes =
        nodes.iter().filter(|node| node.gaps.as_ref().is_none_or(|it| !it.recording)).count();
    episodes.retain(|it| flags.selects(&it.episode));
    episodes.sort_by(|a, b| a.episode.start.cmp(&b.episode.start));
    let earlier = episodes.drain(..episodes.len().saturating_sub(flags.most_shown())).len();

    let places = evidence.places(episodes.iter().map(|it| &it.episode));
    let (silent, omitted) = (
        nodes.iter().filter(|it| it.error.is_some()).count(),
        omitted.saturating_add(earlier as u64),
    );
    spillway::report(
        &Merged { version: Episodes::VERSION, nodes, episodes, omitted, places },
        flags.json,
    )?;
    all_answered(silent, sources.len())
}

impl fmt::Display for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.omitted {
            0 if self.episodes.is_empty() => writeln!(f, "the nodes have no such episode")?,
            0 => {}
            omitted => writeln!(f, "{omitted} earlier episodes are not shown; see --last")?,
        }
        for AtNode { node, episode } in &self.episodes {
            episode.write(f, &format!("{} of {node}", episode.iface))?;
            writeln!(f)?;
        }
        self.places.iter().try_for_each(|place| writeln!(f, "{place}"))?;
        self.nodes.iter().try_for_each(|node| node.fmt(f))
    }
}

/// Writes a line for each gap in the node's record.
impl fmt::Display for NodeEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, error, gaps } = self;
        error.iter().try_for_each(|error| writeln!(f, "{node}: NO ANSWER: {error}"))?;
        let Some(Gaps { recording, overwritten, complete_since, unrecorded_packets }) = gaps else {
            return Ok(());
        };
        if !recording {
            writeln!(f, "{node}: it is not recording, since --episodes is 0")?;
        }
        if *overwritten > 0 {
            writeln!(
                f,
                "{node}: {overwritten} episodes up to {complete_since} have been overwritten"
            )?;
        }
        if *unrecorded_packets > 0 {
            writeln!(f, "{node}: {unrecorded_packets} packets are in no episode")?;
        }
        Ok(())
    }
}
