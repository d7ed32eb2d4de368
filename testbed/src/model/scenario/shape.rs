//! Generates the devices and links of a regular fabric from a scenario's `[topology]` table.

use super::check::{LocatedError, MAX_DEVICES, fail_at};
use super::{Link, Name, Scenario, Settings};
use serde::Deserialize;
use spillway::document::Spanned;
use spillway::units::{Rate, Span};
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    LeafSpine,
    /// Two leaf-spines, whose spines are linked in pairs.
    TwoDatacenters,
    /// Groups of leaves. Every pair of leaves in a group has a link, and so does every pair of
    /// groups.
    Dragonfly,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Shape {
    kind: Kind,
    /// The leaves in each datacenter or group. `spines` is counted in the same way.
    leaves: u16,
    spines: Option<u16>,
    groups: Option<u16>,
    hosts_per_leaf: u16,
    rate: Rate,
    uplink_rate: Option<Rate>,
    #[serde(default)]
    delay: Span,
    long_haul_rate: Option<Rate>,
    long_haul_delay: Option<Span>,
}

/// Adds devices and links to a scenario. Errors about any of them point at the byte range `at`.
struct Builder<'a> {
    scenario: &'a mut Scenario,
    at: Range<usize>,
}

impl Scenario {
    /// Adds the devices and links that `[topology]`, `nodes_per_switch` and `nodes_at` describe.
    pub(super) fn generate(&mut self, settings: &Settings) -> Result<(), LocatedError> {
        let count = self.node_count(settings);
        if let Some(shape) = self.topology.take() {
            shape.get_ref().check(shape.span())?;
            let wants_nodes = count.is_some() && self.nodes.is_empty();
            Builder { scenario: self, at: shape.span() }.build(shape.get_ref(), wants_nodes);
        }
        count.map_or(Ok(()), |count| self.place_nodes(&count, settings))
    }
}

impl Shape {
    fn parts(&self) -> usize {
        match self.kind {
            Kind::LeafSpine => 1,
            Kind::TwoDatacenters => 2,
            Kind::Dragonfly => self.groups.unwrap_or(0).into(),
        }
    }

    fn check(&self, at: Range<usize>) -> Result<(), LocatedError> {
        let is_direct = self.kind == Kind::Dragonfly;
        let counts = [Some(self.leaves), Some(self.hosts_per_leaf), self.spines, self.groups];
        let hosts = self.parts() * usize::from(self.leaves) * usize::from(self.hosts_per_leaf);
        let has_long_haul = self.long_haul_rate.is_some() || self.long_haul_delay.is_some();
        if self.groups.is_some() != is_direct || self.spines.is_some() == is_direct {
            fail_at(
                at,
                "these keys do not fit this `kind`",
                "give `groups` for a dragonfly, and `spines` for the others",
            )
        } else if has_long_haul && self.kind == Kind::LeafSpine {
            fail_at(
                at,
                "a leaf-spine has no long-haul link",
                "remove that key, or use \"two-datacenters\"",
            )
        } else if counts.into_iter().flatten().any(|count| !(1..=120).contains(&count)) {
            fail_at(at, "a count in this topology is out of range", "give each from 1 to 120")
        } else if hosts > MAX_DEVICES {
            fail_at(
                at,
                format!("this topology has {hosts} hosts"),
                format!("give at most {MAX_DEVICES} devices"),
            )
        } else {
            Ok(())
        }
    }
}

impl Builder<'_> {
    fn name(&self, text: String) -> Name {
        Spanned::new(self.at.clone(), text)
    }

    fn link(&mut self, ends: [&Name; 2], rate: Rate, delay: Span) {
        let ends = Spanned::new(self.at.clone(), ends.map(Name::clone).into());
        self.scenario.links.push(Link { ends, rate, delay, buffer: None });
    }

    fn names(&self, stem: &str, count: usize) -> Vec<Name> {
        (1..=count).map(|number| self.name(format!("{stem}{number}"))).collect()
    }

    fn build(&mut self, shape: &Shape, wants_nodes: bool) {
        let [per_part, per_leaf] = [shape.leaves, shape.hosts_per_leaf].map(usize::from);
        let leaves = self.names("leaf", shape.parts() * per_part);
        let spines = self.names("spine", shape.parts() * usize::from(shape.spines.unwrap_or(0)));
        let hosts = self.names("h", leaves.len() * per_leaf);
        for (i, host) in hosts.iter().enumerate() {
            self.link([host, &leaves[i / per_leaf]], shape.rate, shape.delay);
        }
        let parts = Vec::from_iter(leaves.chunks(per_part));
        match shape.kind {
            Kind::Dragonfly => self.link_directly(shape, &parts),
            Kind::LeafSpine | Kind::TwoDatacenters => self.link_by_spines(shape, &parts, &spines),
        }
        for leaf in leaves.iter().filter(|_| wants_nodes) {
            let node = self.name(format!("{leaf}-node"));
            self.link([leaf, &node], shape.rate, shape.delay);
            self.scenario.nodes.push(node);
        }
        self.scenario.hosts.splice(..0, hosts);
        self.scenario.switches.splice(..0, [leaves, spines].concat());
    }

    fn link_by_spines(&mut self, shape: &Shape, datacenters: &[&[Name]], spines: &[Name]) {
        let (uplink, each) =
            (shape.uplink_rate.unwrap_or(shape.rate), spines.len() / datacenters.len());
        for (leaves, spines) in datacenters.iter().zip(spines.chunks(each)) {
            for leaf in *leaves {
                spines.iter().for_each(|spine| self.link([leaf, spine], uplink, shape.delay));
            }
        }
        let rate = shape.long_haul_rate.unwrap_or(uplink.times(shape.leaves.into()));
        for (near, far) in spines.iter().zip(&spines[each..]) {
            self.link([near, far], rate, shape.long_haul_delay.unwrap_or(shape.delay));
        }
    }

    fn link_directly(&mut self, shape: &Shape, groups: &[&[Name]]) {
        let local = shape.uplink_rate.unwrap_or(shape.rate);
        let global =
            (shape.long_haul_rate.unwrap_or(local), shape.long_haul_delay.unwrap_or(shape.delay));
        for (g, group) in groups.iter().enumerate() {
            for (i, leaf) in group.iter().enumerate() {
                group[i + 1..]
                    .iter()
                    .for_each(|other| self.link([leaf, other], local, shape.delay));
            }
            // A group's links to other groups are spread round-robin over its leaves.
            for (h, other) in groups.iter().enumerate().skip(g + 1) {
                self.link(
                    [&group[(h - 1) % group.len()], &other[g % other.len()]],
                    global.0,
                    global.1,
                );
            }
        }
    }
}
