//! Generates the devices and links of a regular fabric from a scenario's `[topology]` table.

use super::check::{LocatedError, MAX_DEVICES, MAX_PORTS, fail_at};
use super::link::Delay;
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
    /// Leaf-spines whose spines are linked to border switches. The borders have the long-haul
    /// links.
    ThreeTier,
    /// Groups of leaves. Every pair of leaves in a group has a link, and so does every pair of
    /// groups.
    Dragonfly,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Shape {
    /// The shape of the fabric.
    kind: Kind,
    /// The leaves of each datacenter or group, up to 120.
    leaves: u16,
    /// The spines of each datacenter, up to 120. A dragonfly has none.
    spines: Option<u16>,
    /// In `three-tier`, the border switches of each datacenter [default: 1]
    borders: Option<u16>,
    /// In `three-tier`, the number of datacenters [default: 2]
    datacenters: Option<u16>,
    /// The groups of a dragonfly, up to 120.
    groups: Option<u16>,
    /// The NICs of each server. Each is a host, on a leaf of its own rail, so `leaves` must be a
    /// multiple of this. Traffic inside a server is not modelled [default: 1]
    rails: Option<u16>,
    /// The hosts of each leaf, up to 120.
    hosts_per_leaf: u16,
    /// The rate of a host's link.
    rate: Rate,
    /// The rate of a link from a leaf to another switch [default: `rate`]
    uplink_rate: Option<Rate>,
    /// The rate of a link from a spine to a border [default: an equal share of the spine's links to
    /// leaves]
    border_rate: Option<Rate>,
    /// The delay of every link [default: 0]
    #[serde(default)]
    delay: Span,
    /// The rate of each link between datacenters or groups [default: an equal share of what its
    /// switch gets from below; in a dragonfly, `uplink_rate`]
    long_haul_rate: Option<Rate>,
    /// The delay of each of those links, as a time or in km [default: `delay`]
    long_haul_delay: Option<Delay>,
    /// The parallel links between each two switches that the long haul joins.
    long_haul_links: Option<u16>,
}

/// Adds devices and links to a scenario. Errors about any of them point at the byte range `at`.
struct Builder<'a> {
    scenario: &'a mut Scenario,
    at: Range<usize>,
}

impl Scenario {
    /// Adds the devices and links that `[topology]` and the nodes' settings describe.
    pub(super) fn generate(&mut self, settings: &Settings) -> Result<(), LocatedError> {
        let count = self.node_count(settings);
        if let Some(shape) = self.topology.take() {
            shape.get_ref().check(shape.span())?;
            let wants_nodes = count.is_some() && self.nodes.is_empty();
            Builder { scenario: self, at: shape.span() }.build(shape.get_ref(), wants_nodes);
        }
        count.map_or(Ok(()), |count| self.place_nodes(&count, settings))?;
        self.add_ports(settings)
    }
}

impl Shape {
    fn parts(&self) -> usize {
        match self.kind {
            Kind::LeafSpine => 1,
            Kind::TwoDatacenters => 2,
            Kind::ThreeTier => self.datacenters.unwrap_or(2).into(),
            Kind::Dragonfly => self.groups.unwrap_or(0).into(),
        }
    }

    fn borders(&self) -> usize {
        if self.kind == Kind::ThreeTier { self.borders.unwrap_or(1).into() } else { 0 }
    }

    fn long_haul_links(&self) -> usize {
        self.long_haul_links.unwrap_or(1).into()
    }

    fn check(&self, at: Range<usize>) -> Result<(), LocatedError> {
        let is_direct = self.kind == Kind::Dragonfly;
        let counts = [Some(self.leaves), Some(self.hosts_per_leaf), self.spines, self.groups];
        let counts = counts.into_iter().chain([
            self.borders,
            self.datacenters,
            self.rails,
            self.long_haul_links,
        ]);
        let has_borders = self.borders.or(self.datacenters).is_some() || self.border_rate.is_some();
        let hosts = self.parts() * usize::from(self.leaves) * usize::from(self.hosts_per_leaf);
        let has_long_haul = self.long_haul_rate.is_some()
            || self.long_haul_delay.is_some()
            || self.long_haul_links.is_some();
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
        } else if has_borders && self.kind != Kind::ThreeTier {
            let fix = "remove `borders`, `border_rate` and `datacenters`, or use \"three-tier\"";
            fail_at(at, "this `kind` has no border switches", fix)
        } else if counts.flatten().any(|count| !(1..=120).contains(&count)) {
            fail_at(at, "a count in this topology is out of range", "give each from 1 to 120")
        } else if !self.leaves.is_multiple_of(self.rails.unwrap_or(1)) {
            fail_at(
                at,
                "the rails do not share the leaves evenly",
                "make `leaves` a multiple of `rails`",
            )
        } else if hosts > MAX_DEVICES {
            fail_at(
                at,
                format!("this topology has {hosts} hosts"),
                format!("give at most {MAX_DEVICES} devices"),
            )
        } else if self.parts().saturating_sub(1) * self.long_haul_links() > MAX_PORTS {
            let fix = format!("lower `long_haul_links`: a switch has at most {MAX_PORTS} links");
            fail_at(at, "this topology has too many long-haul links", fix)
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
        self.scenario.links.push(Link::new(ends, rate, delay));
    }

    fn long_haul(&mut self, shape: &Shape, ends: [&Name; 2], default_rate: Rate) {
        let rate = shape.long_haul_rate.unwrap_or(default_rate);
        let delay = shape.long_haul_delay.map_or(shape.delay, |it| it.0);
        (0..shape.long_haul_links()).for_each(|_| self.link(ends, rate, delay));
    }

    fn names(&self, stem: &str, count: usize) -> Vec<Name> {
        (1..=count).map(|number| self.name(format!("{stem}{number}"))).collect()
    }

    fn build(&mut self, shape: &Shape, wants_nodes: bool) {
        let [per_part, per_leaf] = [shape.leaves, shape.hosts_per_leaf].map(usize::from);
        let leaves = self.names("leaf", shape.parts() * per_part);
        let spines = self.names("spine", shape.parts() * usize::from(shape.spines.unwrap_or(0)));
        let borders = self.names("border", shape.parts() * shape.borders());
        let hosts = self.names("h", leaves.len() * per_leaf);
        let rails = usize::from(shape.rails.unwrap_or(1));
        for (i, host) in hosts.iter().enumerate() {
            let leaf = i / (rails * per_leaf) * rails + i % rails;
            self.link([host, &leaves[leaf]], shape.rate, shape.delay);
        }
        match shape.kind {
            Kind::Dragonfly => self.link_directly(shape, &Vec::from_iter(leaves.chunks(per_part))),
            _ => self.link_by_tiers(shape, &leaves, &spines, &borders),
        }
        for leaf in leaves.iter().filter(|_| wants_nodes) {
            let node = self.name(format!("{leaf}-node"));
            self.link([leaf, &node], shape.rate, shape.delay);
            self.scenario.nodes.push(node);
        }
        self.scenario.hosts.splice(..0, hosts);
        self.scenario.switches.splice(..0, [leaves, spines, borders].concat());
    }

    /// By default no tier blocks: each carries as much upward as it gets from below.
    fn link_by_tiers(&mut self, shape: &Shape, leaves: &[Name], spines: &[Name], borders: &[Name]) {
        let uplink = shape.uplink_rate.unwrap_or(shape.rate);
        self.link_tiers(shape, [leaves, spines], uplink);
        let (mut top, mut from_below) = (spines, uplink.times(shape.leaves.into()));
        if !borders.is_empty() {
            let rate = shape.border_rate.unwrap_or(from_below.times(1.0 / shape.borders() as f64));
            self.link_tiers(shape, [spines, borders], rate);
            (top, from_below) = (borders, rate.times((spines.len() / shape.parts()) as f64));
        }
        let (each, others) = (top.len() / shape.parts(), (shape.parts() - 1).max(1));
        let rate = from_below.times(1.0 / (others * shape.long_haul_links()) as f64);
        for (i, near) in top.iter().enumerate() {
            for far in top[i..].iter().step_by(each).skip(1) {
                self.long_haul(shape, [near, far], rate);
            }
        }
    }

    /// Within each datacenter, links every switch of one tier to every switch of the next.
    fn link_tiers(&mut self, shape: &Shape, tiers: [&[Name]; 2], rate: Rate) {
        let [lower, upper] = tiers.map(|tier| tier.chunks(tier.len() / shape.parts()));
        for (lower, upper) in lower.zip(upper) {
            for below in lower {
                upper.iter().for_each(|above| self.link([below, above], rate, shape.delay));
            }
        }
    }

    fn link_directly(&mut self, shape: &Shape, groups: &[&[Name]]) {
        let local = shape.uplink_rate.unwrap_or(shape.rate);
        for (g, group) in groups.iter().enumerate() {
            for (i, leaf) in group.iter().enumerate() {
                group[i + 1..]
                    .iter()
                    .for_each(|other| self.link([leaf, other], local, shape.delay));
            }
            // A group's links to other groups are spread round-robin over its leaves.
            for (h, other) in groups.iter().enumerate().skip(g + 1) {
                let ends = [&group[(h - 1) % group.len()], &other[g % other.len()]];
                self.long_haul(shape, ends, local);
            }
        }
    }
}
