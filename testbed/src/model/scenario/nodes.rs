//! Applies `nodes_per_switch` and `nodes_at`, which set how many nodes a variant has and at which
//! switches.

use super::check::{LocatedError, fail_at};
use super::{Link, Name, Scenario, Settings};
use serde::Deserialize;
use spillway::document::Spanned;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A kind of switch.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Tier {
    /// Switches that have hosts.
    Leaves,
    /// Switches that have no hosts, and are linked to a leaf.
    Spines,
    /// Switches at the ends of long-haul links.
    Borders,
}

impl Scenario {
    /// The number of nodes for each switch that has any. `None` keeps the file's own nodes.
    pub(super) fn node_count(&self, settings: &Settings) -> Option<Spanned<usize>> {
        let placed = |key, count| Spanned::new(settings.span_of(key).unwrap_or_default(), count);
        let of_variant = settings.nodes_per_switch.map(|count| placed("nodes_per_switch", count));
        let implied = settings.nodes_at.map(|_| placed("nodes_at", 1));
        of_variant.or(self.nodes_per_switch.clone()).or(implied)
    }

    pub(super) fn place_nodes(
        &mut self,
        count: &Spanned<usize>,
        settings: &Settings,
    ) -> Result<(), LocatedError> {
        if *count.get_ref() > 100 {
            return fail_at(count.span(), "a switch cannot have so many nodes", "give 0 to 100");
        }
        if let Some(tier) = settings.nodes_at {
            let switches = self.switches_of(tier, settings);
            self.move_nodes(&switches, settings.span_of("nodes_at").unwrap_or_default())?;
        }
        self.copy_nodes(*count.get_ref(), count.span())
    }

    fn switches_of(&self, tier: Tier, settings: &Settings) -> Vec<Name> {
        let linked_to = |peers: &[Name]| {
            let peers = BTreeSet::from_iter(peers);
            self.switches_on(|link| link.ends.get_ref().iter().any(|end| peers.contains(end)))
        };
        let leaves = linked_to(&self.hosts);
        match tier {
            Tier::Leaves => leaves,
            Tier::Spines => {
                linked_to(&leaves).into_iter().filter(|it| !leaves.contains(it)).collect()
            }
            Tier::Borders => self.switches_on(|link| self.is_long_haul(link, settings)),
        }
    }

    /// The switches that are at an end of a link that `is_wanted`.
    fn switches_on(&self, is_wanted: impl Fn(&Link) -> bool) -> Vec<Name> {
        let links = self.links.iter().filter(|link| is_wanted(link));
        let ends = BTreeSet::from_iter(links.flat_map(|link| link.ends.get_ref()));
        self.switches.iter().filter(|switch| ends.contains(switch)).cloned().collect()
    }

    /// Whether `link` joins two sites. A node is part of its switch's site, however far away it is.
    pub fn is_long_haul(&self, link: &Link, settings: &Settings) -> bool {
        link.delay.0 >= settings.long_haul_threshold.0
            && !link.ends.get_ref().iter().any(|end| self.nodes.contains(end))
    }

    /// Removes all nodes. Returns their names, and their links.
    fn take_nodes(&mut self) -> (Vec<Name>, Vec<Link>) {
        let nodes = std::mem::take(&mut self.nodes);
        let has_node = |link: &mut Link| link.ends.get_ref().iter().any(|end| nodes.contains(end));
        let links = self.links.extract_if(.., has_node).collect();
        (nodes, links)
    }

    fn add_node(&mut self, node: Name, switch: &Name, like: &Link) {
        let ends = Spanned::new(like.ends.span(), vec![switch.clone(), node.clone()]);
        self.links.push(Link { ends, ..*like });
        self.nodes.push(node);
    }

    /// Replaces all nodes with one node at each of `switches`, linked like the first old node. All
    /// stalls move to the first new node.
    fn move_nodes(&mut self, switches: &[Name], at: Range<usize>) -> Result<(), LocatedError> {
        if switches.is_empty() {
            let fix = "name another kind, or for \"borders\" lower `long_haul_threshold`";
            return fail_at(at, "the scenario has no switch of this kind", fix);
        }
        let (old, links) = self.take_nodes();
        let Some(like) = links.first() else {
            return fail_at(at, "the scenario has no node to move", "link one to any switch");
        };
        for switch in switches {
            self.add_node(Spanned::new(at.clone(), format!("{switch}-node")), switch, like);
        }
        for stall in self.stalls.iter_mut().filter(|stall| old.contains(&stall.node)) {
            stall.node = self.nodes[0].clone();
        }
        Ok(())
    }

    /// Replaces the nodes of each switch with `count` nodes, linked like its first old node. The
    /// old nodes' stalls move to the new ones.
    fn copy_nodes(&mut self, count: usize, at: Range<usize>) -> Result<(), LocatedError> {
        let (nodes, links) = self.take_nodes();
        // For each switch, the new nodes and how many of the old have been seen.
        let (mut served, mut successors) = (BTreeMap::new(), BTreeMap::new());
        for link in &links {
            let find = |wanted| link.ends.get_ref().iter().find(|it| nodes.contains(it) == wanted);
            let Some((switch, old)) = find(false).zip(find(true)) else { continue };
            let (new, seen) = served.entry(switch).or_insert_with(|| {
                let name = |number| Spanned::new(at.clone(), format!("{switch}-node{number}"));
                let new = Vec::from_iter((1..=count).map(name));
                new.iter().for_each(|node| self.add_node(node.clone(), switch, link));
                (new, 0)
            });
            successors.insert(old, new.get(*seen).or(new.last()).cloned());
            *seen += 1;
        }
        self.stalls.retain_mut(|stall| match successors.get(&stall.node) {
            Some(successor) => successor.clone().map(|node| stall.node = node).is_some(),
            None => true,
        });
        match served.is_empty() {
            true => fail_at(at, "no switch has a node to make more of", "link a node to one"),
            false => Ok(()),
        }
    }
}
