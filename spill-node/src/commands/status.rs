//! `spill-node status`, and its combined view of several nodes. The field names are the keys of
//! that view's JSON.

use crate::commands::remote::{NodeAddress, all_answered, ask_all};
use crate::protocol::Status;
use crate::protocol::status::text::list;
use crate::protocol::{Command, Losses, Reply};
use serde::Serialize;
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::fmt;

const VERSION: u32 = 1;

/// What `spill-node status --json` prints for several nodes.
#[derive(Serialize)]
struct Overview {
    /// The version of this format.
    version: u32,
    /// Sums over the nodes that answered.
    total: Total,
    /// Each prefix that any node serves, and the nodes that hold its route now.
    serve: BTreeMap<String, Vec<String>>,
    /// Each node that was asked.
    nodes: Vec<NodeEntry>,
}

/// Totals over the nodes that answered.
#[derive(Default, Serialize)]
struct Total {
    /// How many nodes answered.
    answering: usize,
    /// How many of them are healthy.
    healthy: usize,
    /// Packets taken in.
    received: u64,
    /// Packets sent.
    reinjected: u64,
    /// Packets held now.
    held: u64,
    /// What the nodes, their kernels and their interfaces have dropped, by reason.
    lost: BTreeMap<String, u64>,
    /// What the senders of routed packets have lost and resent.
    losses: Losses,
}

/// One node, with either its status or the error from asking for it.
#[derive(Serialize)]
struct NodeEntry {
    /// Its name.
    node: String,
    /// Its status, if it answered.
    status: Option<Status>,
    /// Why it did not answer, if it did not.
    error: Option<String>,
}

pub(crate) fn run(nodes: &[NodeAddress], json: bool) -> Result<()> {
    let [node] = nodes else { return Overview::show(nodes, json) };
    match node.request(Command::Status)? {
        Reply::Status(status) => spillway::report(&status, json),
        Reply::Forwarder(status) => spillway::report(&status, json),
        other => Err(Error::new(format!("that is no status: {other:?}"))),
    }
}

impl Overview {
    /// Prints the overview, and then fails if any node did not answer.
    pub fn show(nodes: &[NodeAddress], json: bool) -> Result<()> {
        let member = |(node, answer): (&NodeAddress, Result<Status>)| NodeEntry {
            node: node.to_string(),
            error: answer.as_ref().err().map(|error| node.describe_failure(error)),
            status: answer.ok(),
        };
        let overview =
            Self::of(nodes.iter().zip(ask_all(nodes, NodeAddress::status)).map(member).collect());
        spillway::report(&overview, json)?;
        all_answered(nodes.len() - overview.total.answering, nodes.len())
    }

    fn of(nodes: Vec<NodeEntry>) -> Self {
        let (mut total, mut serve) = (Total::default(), BTreeMap::<_, Vec<_>>::new());
        for NodeEntry { node, status, .. } in &nodes {
            let Some(status) = status else { continue };
            total.add(status);
            for served in &status.serve {
                let holders = serve.entry(served.prefix.clone()).or_default();
                holders.extend(served.announced.then(|| node.clone()));
            }
        }
        Self { version: VERSION, total, serve, nodes }
    }
}

impl Total {
    fn add(&mut self, status: &Status) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        self.answering += 1;
        self.healthy += usize::from(status.health_problem().is_none());
        add(&mut self.received, status.received);
        add(&mut self.reinjected, status.reinjected);
        add(&mut self.held, status.held);
        self.losses.add(&status.losses);
        for (reason, count) in status.drops() {
            add(self.lost.entry(reason).or_default(), count);
        }
    }
}

impl Status {
    /// The node's state in a few words, for a table of nodes.
    pub(crate) fn short_state(&self) -> &str {
        self.unavailable_reason().or(self.idle_reason()).unwrap_or(if self.losing.is_some() {
            "losing"
        } else {
            "running"
        })
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.nodes.iter().map(|it| it.node.chars().count()).fold(4, usize::max);
        let mut row = |name: &str, state: &str, cells: [String; 5]| {
            let [received, reinjected, held, lost, pool] = cells;
            let row = format!(
                "{name:<width$}  {state:<15} {received:>13} {reinjected:>13} {held:>9} {lost:>9} {pool:>5}"
            );
            writeln!(f, "{}", row.trim_end())
        };
        let cells = |[received, reinjected, held]: [u64; 3], lost: &BTreeMap<String, u64>, pool| {
            let lost = lost.values().copied().fold(0, u64::saturating_add);
            [received.to_string(), reinjected.to_string(), held.to_string(), lost.to_string(), pool]
        };
        row("node", "state", ["received", "reinjected", "held", "lost", "pool"].map(String::from))?;
        for NodeEntry { node, status, .. } in &self.nodes {
            match status {
                Some(it) => {
                    let pool = format!("{:.0}%", 100.0 * it.pool_fill());
                    row(
                        node,
                        it.short_state(),
                        cells([it.received, it.reinjected, it.held], &it.drops(), pool),
                    )?;
                }
                None => row(node, "NO ANSWER", Default::default())?,
            }
        }
        let Total { healthy, received, reinjected, held, ref lost, .. } = self.total;
        let state = format!("{healthy} of {} well", self.nodes.len());
        row("all", &state, cells([received, reinjected, held], lost, String::new()))?;

        writeln!(f, "\nlost: {}", list(lost))?;
        if self.total.losses != Losses::default() {
            writeln!(f, "senders' losses: {}", self.total.losses)?;
        }
        for (prefix, holders) in &self.serve {
            match holders.join(", ") {
                names if names.is_empty() => {
                    writeln!(f, "{prefix} is served by no node that answers")?
                }
                names => writeln!(f, "{prefix} is served by {names}")?,
            }
        }
        for NodeEntry { node, status, error } in &self.nodes {
            error.iter().try_for_each(|error| writeln!(f, "{node}: NO ANSWER: {error}"))?;
            let Some(Status { losing, warnings, .. }) = status else { continue };
            losing.iter().try_for_each(|how| writeln!(f, "{node}: NOT HEALTHY: {how}"))?;
            warnings.iter().try_for_each(|warning| writeln!(f, "{node}: warning: {warning}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ServedPrefix;

    #[test]
    fn the_overview_lists_the_nodes_that_announce_each_prefix_or_says_that_none_does() {
        let member = |node: &str, prefixes: [(&str, bool); 2]| {
            let serve = prefixes.map(|(prefix, announced)| ServedPrefix {
                prefix: prefix.into(),
                announced,
                ..ServedPrefix::default()
            });
            let status = Status { serve: serve.into(), received: u64::MAX, ..Status::default() };
            NodeEntry { node: node.into(), status: Some(status), error: None }
        };
        let overview = Overview::of(vec![
            member("a", [("198.18.2.0/24", true), ("198.18.4.0/24", false)]),
            member("b", [("198.18.2.0/24", true), ("198.18.5.0/24", true)]),
        ]);
        let expected = "198.18.2.0/24 is served by a, b\n\
            198.18.4.0/24 is served by no node that answers\n\
            198.18.5.0/24 is served by b\n";
        assert!(overview.to_string().ends_with(expected), "{overview}");
    }
}
