//! Reads scenario files, which `docs/scenarios.md` describes.

mod changes;
mod check;
mod edit;
mod nodes;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;

pub(crate) use changes::Changes;
pub(crate) use edit::{Edit, Sweep};
pub(crate) use settings::{Failover, Feedback, Overrides, ReceiverKind, Settings, flag};
pub(crate) use topology::{MTU, Port, Topology};
pub(crate) use traffic::{Demand, Flow, Job, Pattern, Role};

use check::LocatedError;
pub(crate) use check::MAX_PORTS;
use foldhash::HashMap;
use forwarder::config::Class;
use serde::Deserialize;
use shape::Shape;
use spillway::document::{Document, Spanned, suggest};
use spillway::units::{ByteCount, Rate, Span};
use spillway::{Error, Result};
use std::path::Path;

const VERSION: u32 = 1;

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../scenarios/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "collision",
    "incast",
    "ecmp",
    "balance",
    "failover",
    "alternatives",
    "tenants",
    "training",
    "fan-in",
    "incast-4096"
];

type Name = Spanned<String>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Scenario {
    version: u32,
    pub title: String,
    hosts: Vec<Name>,
    switches: Vec<Name>,
    nodes: Vec<Name>,
    topology: Option<Spanned<Shape>>,
    nodes_per_switch: Option<Spanned<usize>>,
    #[serde(rename = "link")]
    pub links: Vec<Link>,
    #[serde(rename = "class")]
    pub classes: Vec<Class>,
    #[serde(rename = "flow")]
    pub flows: Vec<Flow>,
    #[serde(rename = "job")]
    pub jobs: Vec<Job>,
    #[serde(rename = "cut")]
    pub cuts: Vec<Cut>,
    #[serde(rename = "stall")]
    pub stalls: Vec<Stall>,
    #[serde(rename = "variant")]
    variants: Vec<Spanned<Overrides>>,
    settings: Overrides,
    #[serde(skip)]
    document: Document,
    /// Each device's number and kind.
    #[serde(skip)]
    directory: HashMap<String, (usize, Kind)>,
}

/// One variant of a scenario.
#[derive(Debug)]
pub(crate) struct Variant {
    /// The scenario, with its nodes placed as this variant asks.
    pub scenario: Scenario,
    pub settings: Settings,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    pub ends: Spanned<Vec<Name>>,
    pub rate: Rate,
    /// The one-way delay.
    #[serde(default)]
    pub delay: Span,
    pub buffer: Option<ByteCount>,
}

/// A link that fails.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cut {
    pub ends: Spanned<Vec<Name>>,
    pub at: Span,
    pub lasts: Option<Span>,
}

/// A node that stops running for a while.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stall {
    pub node: Name,
    pub at: Span,
    pub lasts: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Host,
    Switch,
    Node,
}

/// The help for a command's scenario argument.
pub(crate) fn source_help() -> String {
    format!("A scenario file, or one of {}", built_in_names().join(", "))
}

pub(crate) fn built_in_names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|(name, _)| *name).collect()
}

/// The text of the built-in scenario called `name`.
pub(crate) fn built_in(name: &str) -> Result<&'static str> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found.map(|(_, text)| *text).ok_or_else(|| {
        Error::new(format!("there is no built-in scenario `{name}`"))
            .fix(suggest(name, built_in_names()))
    })
}

impl Scenario {
    /// Reads the built-in scenario with this name, or else the file.
    pub fn load(source: &Path) -> Result<Self> {
        let name = source.to_string_lossy();
        match built_in(&name) {
            Ok(text) => Self::read(Document::new(&name, text)),
            Err(error) if !source.exists() && !name.contains(['.', '/']) => Err(error),
            Err(_) => Self::read(Document::open(source)?),
        }
    }

    pub fn read(document: Document) -> Result<Self> {
        Self::read_with(document, &Overrides::default())
    }

    /// Reads the scenario, and places its nodes as `variant` asks.
    fn read_with(document: Document, variant: &Overrides) -> Result<Self> {
        let parsed = document.parse(VERSION)?;
        let mut scenario = Self { document, ..parsed };
        let settings = Settings::new(&[variant, &scenario.settings]);
        scenario.generate(&settings).map_err(|error| scenario.locate(error))?;
        let entry =
            |(number, (name, kind)): (_, (&Name, _))| (name.get_ref().clone(), (number, kind));
        scenario.directory = scenario.devices().enumerate().map(entry).collect();
        check::check(&mut scenario)?;
        Ok(scenario)
    }

    /// Returns the scenario that results from applying `edits` to this one's file.
    pub fn edited(&self, edits: &[Edit]) -> Result<Self> {
        Self::read(edits.iter().try_fold(self.source(), |document, edit| edit.apply(&document))?)
    }

    fn source(&self) -> Document {
        Document::new(self.document.name(), self.document.text())
    }

    /// Refuses a scenario in which nothing is sent.
    pub fn check_has_traffic(&self) -> Result<()> {
        let error = || {
            Error::new("the scenario has no flow to measure")
                .fix("add one, or use `spill-lab up` for traffic of your own")
        };
        self.demands().next().map(drop).ok_or_else(error)
    }

    fn locate(&self, (at, error): LocatedError) -> Error {
        self.document.error_at(at, error)
    }

    /// Lists the hosts, then the switches, then the nodes. A device's number is its index here.
    pub fn devices(&self) -> impl Iterator<Item = (&Name, Kind)> {
        let lists =
            [(&self.hosts, Kind::Host), (&self.switches, Kind::Switch), (&self.nodes, Kind::Node)];
        lists.into_iter().flat_map(|(names, kind)| names.iter().map(move |name| (name, kind)))
    }

    /// The number and the kind of the device called `name`.
    pub fn find(&self, name: &Name) -> Option<(usize, Kind)> {
        self.directory.get(name.get_ref()).copied()
    }

    fn is_switch(&self, name: &Name) -> bool {
        matches!(self.find(name), Some((_, Kind::Switch)))
    }

    /// The number of a device whose name has been checked.
    pub fn number(&self, name: &Name) -> usize {
        self.directory[name.get_ref()].0
    }

    fn host(&self, name: &Name) -> Result<usize, LocatedError> {
        if let Some((number, Kind::Host)) = self.find(name) {
            return Ok(number);
        }
        let error = Error::new(format!("there is no host `{name}`"));
        Err((name.span(), error.fix(suggest(name.get_ref(), &self.hosts))))
    }

    /// The first link with these ends, in either order.
    pub fn link_between(&self, ends: &Spanned<Vec<Name>>) -> Option<usize> {
        let joins = |own: &[Name]| own == ends.get_ref() || own.iter().rev().eq(ends.get_ref());
        self.links.iter().position(|link| joins(link.ends.get_ref()))
    }

    /// The demand of each flow, and of each job that sends anything.
    pub fn demands(&self) -> impl Iterator<Item = Demand> {
        let all = self.flows.iter().map(Flow::demand).chain(self.jobs.iter().map(Job::demand));
        all.filter(|demand| demand.connections > 0)
    }

    /// The sender, the receiver and the demand of each connection.
    pub fn connections(&self) -> impl Iterator<Item = (usize, usize, Demand)> {
        let of_flow = |flow: &Flow| {
            let connection = (self.number(&flow.from), self.number(&flow.to), flow.demand());
            std::iter::repeat_n(connection, flow.demand().connections as usize)
        };
        let of_job = |job: &Job| {
            let demand = job.demand();
            job.pairs().into_iter().map(move |(from, to)| (from, to, demand))
        };
        self.flows.iter().flat_map(of_flow).chain(self.jobs.iter().flat_map(of_job))
    }

    /// The class that the scenario gives `dscp`, if any.
    pub fn class(&self, dscp: u8) -> Option<&Class> {
        self.classes.iter().find(|class| *class.dscp.get_ref() == dscp)
    }

    /// The priority, and so the queue, of `dscp` at switches and at hosts.
    pub fn priority(&self, dscp: u8) -> usize {
        self.class(dscp).and_then(|class| class.priority).unwrap_or(dscp >> 3).into()
    }

    /// The number of data packets in the scenario's traffic, if none is resent.
    pub fn packets(&self, settings: &Settings) -> u64 {
        self.demands().map(|demand| demand.packets(settings.rdma_mtu.0)).sum()
    }

    /// Returns the variants named in `only`, or all if it is empty. `flags` override their
    /// settings.
    pub fn variants(&self, flags: &Overrides, only: &[String]) -> Result<Vec<Variant>> {
        let default = Overrides::default();
        let own = self.variants.iter().map(Spanned::get_ref);
        let mut all = Vec::from_iter(
            own.chain(self.variants.is_empty().then_some(&default))
                .map(|variant| (variant, Settings::new(&[flags, variant, &self.settings]))),
        );
        let names = || all.iter().map(|(_, settings)| &settings.name);
        if let Some(name) = only.iter().find(|name| names().all(|known| known != *name)) {
            return Err(Error::new(format!("the scenario has no variant `{name}`"))
                .fix(suggest(name, names())));
        }
        all.retain(|(_, settings)| only.is_empty() || only.contains(&settings.name));
        let lay_out = |(variant, settings)| {
            let scenario = Self::read_with(self.source(), variant)?;
            check::check_settings(&scenario, &settings).map(|()| Variant { scenario, settings })
        };
        all.into_iter().map(lay_out).collect()
    }
}
