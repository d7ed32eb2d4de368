//! Applies the settings that say how many nodes a variant has, at which switches, and with which
//! ports. A node with several ports runs a daemon on each, so each port becomes a device.

use super::check::{LocatedError, fail_at};
use super::{Link, Name, Scenario, Settings, Stall};
use serde::Deserialize;
use spillway::Error;
use spillway::document::{Spanned, suggest};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The switches that get nodes.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) enum Place {
    Tier(Tier),
    Switches(Vec<String>),
}

impl TryFrom<toml::Value> for Place {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let place = match value.is_array() {
            true => value.try_into().map(Self::Switches),
            false => value.try_into().map(Self::Tier),
        };
        place.map_err(|error: toml::de::Error| error.message().into())
    }
}

/// A kind of switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Tier {
    /// Switches that have hosts.
    #[serde(alias = "leaf")]
    Leaves,
    /// Switches that have no hosts, and are linked to a leaf.
    #[serde(alias = "spine")]
    Spines,
    /// Switches at the ends of long-haul links.
    #[serde(alias = "border")]
    Borders,
}

impl Tier {
    /// As a scenario has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leaves => "leaves",
            Self::Spines => "spines",
            Self::Borders => "borders",
        }
    }
}

impl Scenario {
    /// The number of nodes for each switch that has any. `None` keeps the file's own nodes.
    pub(super) fn node_count(&self, settings: &Settings) -> Option<Spanned<usize>> {
        let placed = |key, count| Spanned::new(settings.span_of(key).unwrap_or_default(), count);
        let of_variant = settings.nodes_per_switch.map(|count| placed("nodes_per_switch", count));
        let implied = settings.node_place.as_ref().map(|_| placed("node_place", 1));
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
        if let Some(place) = &settings.node_place {
            let at = settings.span_of("node_place").unwrap_or_default();
            let find = |name: &String| {
                let error = || Error::new(format!("there is no switch `{name}`"));
                let found = self.switches.iter().find(|it| it.get_ref() == name).cloned();
                found.ok_or_else(|| (at.clone(), error().fix(suggest(name, &self.switches))))
            };
            let switches = match place {
                Place::Tier(tier) => self.switches_of(*tier, settings),
                Place::Switches(names) => names.iter().map(find).collect::<Result<_, _>>()?,
            };
            self.move_nodes(&switches, at)?;
        }
        self.copy_nodes(*count.get_ref(), count.span())
    }

    /// Gives each node `node_ports` links, of `node_rate`. A stall stops all ports of its node.
    pub(super) fn add_ports(&mut self, settings: &Settings) -> Result<(), LocatedError> {
        let (ports, at) = (settings.node_ports, |key| settings.span_of(key).unwrap_or_default());
        if !(1..=16).contains(&ports) {
            return fail_at(at("node_ports"), "`node_ports` is out of range", "give 1 to 16");
        }
        if settings.node_cores.is_some_and(|it| !(1..=64).contains(&it) || it % ports != 0) {
            let cause = format!("`node_cores` cannot be shared evenly by {ports} ports");
            return fail_at(at("node_cores"), cause, "give a multiple of `node_ports`, up to 64");
        }
        for link in &mut self.links {
            let has_node = link.ends.get_ref().iter().any(|end| self.nodes.contains(end));
            link.rate = settings.node_rate.filter(|_| has_node).unwrap_or(link.rate);
        }
        if ports == 1 {
            return Ok(());
        }
        let names = |node: &Name| {
            Vec::from_iter(
                (1..=ports).map(|port| Spanned::new(node.span(), format!("{node}-{port}"))),
            )
        };
        let (nodes, links) = self.take_nodes();
        for link in &links {
            let Some((switch, node)) = switch_and_node(link, &nodes) else { continue };
            names(node).into_iter().for_each(|port| self.add_node(port, switch, link));
        }
        let of_ports = |stall: Stall| {
            names(&stall.node).into_iter().map(move |node| Stall { node, ..stall.clone() })
        };
        self.stalls = std::mem::take(&mut self.stalls).into_iter().flat_map(of_ports).collect();
        Ok(())
    }

    pub fn switches_of(&self, tier: Tier, settings: &Settings) -> Vec<Name> {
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

    /// Replaces all nodes with one node at each of `switches`, linked like the first old node, or
    /// else like the fastest host. All stalls move to the first new node.
    fn move_nodes(&mut self, switches: &[Name], at: Range<usize>) -> Result<(), LocatedError> {
        if switches.is_empty() {
            let fix = "name another kind, or for \"borders\" lower `long_haul_threshold`";
            return fail_at(at, "the scenario has no switch of this kind", fix);
        }
        let (old, links) = self.take_nodes();
        let hosts = BTreeSet::from_iter(&self.hosts);
        let has_host = |link: &&Link| link.ends.get_ref().iter().any(|end| hosts.contains(end));
        let of_hosts = self.links.iter().filter(has_host);
        let fastest = of_hosts.max_by_key(|link| (link.rate, Reverse(link.delay.0)));
        let Some(like) = &links.first().or(fastest).cloned() else {
            return fail_at(at, "the scenario has no host", "link one to any switch");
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
            let Some((switch, old)) = switch_and_node(link, &nodes) else { continue };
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

/// The end of `link` that is not one of `nodes`, and the end that is.
fn switch_and_node<'a>(link: &'a Link, nodes: &[Name]) -> Option<(&'a Name, &'a Name)> {
    let find = |is_node| link.ends.get_ref().iter().find(|it| nodes.contains(it) == is_node);
    find(false).zip(find(true))
}
