//! Reads scenario files, which `docs/lab.md` describes.

mod changes;
mod check;
mod dependencies;
mod edit;
mod link;
mod migration;
mod nodes;
mod qos;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;

pub(crate) use changes::Changes;
pub(crate) use dependencies::{Stage, Wait};
pub(crate) use edit::{Edit, Sweep};
pub(crate) use link::Link;
pub(crate) use nodes::{Place, Tier};
pub(crate) use settings::{
    Failover, Feedback, NicScheduler, Overrides, ReceiverKind, Settings, flag,
};
pub(crate) use topology::{Device, MTU, Port, Topology};
pub(crate) use traffic::{Barrier, Demand, Flow, Job, Pattern, Role};

use check::LocatedError;
pub(crate) use check::{MAX_FLOWS, MAX_PORTS, MAX_TIME, MAX_TRANSFER};
use foldhash::HashMap;
use forwarder::config::Class;
use serde::Deserialize;
use shape::Shape;
use spillway::document::{Document, Spanned, suggest};
use spillway::units::{ByteCount, Span};
use spillway::{Error, Result};
use std::path::Path;
use std::sync::Arc;

/// The largest scenario file. It has room for the most flows that a simulation takes.
pub(crate) const MAX_FILE: ByteCount = ByteCount(64 << 20);

/// The endings of files that `spill-lab import` reads.
const IMPORTED: [&str; 5] = ["cm", "csv", "pcap", "pcapng", "xml"];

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
    "paper",
    "experts",
    "fan-in",
    "incast-4096"
];

type Name = Spanned<String>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Scenario {
    /// The version of the format, which is 2.
    version: u32,
    /// A line that says what the scenario shows.
    pub title: String,
    /// What the capture showed, if the scenario was imported from one.
    pub captured: Option<Captured>,
    /// The names of the hosts. A name has up to 32 letters, digits, `-` and `_`.
    hosts: Vec<Name>,
    /// The names of the switches.
    switches: Vec<Name>,
    /// The names of the nodes.
    nodes: Vec<Name>,
    /// Generates a regular fabric, with names like `h1`, `leaf1`, `spine1` and `border1`.
    topology: Option<Spanned<Shape>>,
    /// As the setting of that name.
    nodes_per_switch: Option<Spanned<usize>>,
    /// As the setting of that name.
    node_place: Option<Spanned<Option<Place>>>,
    /// The links. A host or a node has one, and a switch up to 120.
    #[serde(rename = "link")]
    pub links: Vec<Link>,
    /// The traffic classes, which apply to every switch.
    #[serde(rename = "class")]
    pub classes: Vec<Class>,
    /// Single transfers.
    #[serde(rename = "flow")]
    pub flows: Vec<Flow>,
    /// Points that flows can wait for, and that send nothing.
    #[serde(rename = "barrier")]
    barriers: Vec<Barrier>,
    /// Traffic whose steps wait for each other, as in distributed training.
    #[serde(rename = "job")]
    pub jobs: Vec<Job>,
    /// Links that fail.
    #[serde(rename = "cut")]
    pub cuts: Vec<Cut>,
    /// Nodes that stop running for a while.
    #[serde(rename = "stall")]
    pub stalls: Vec<Stall>,
    /// The sets of settings to compare. With none, the scenario runs once, as `default`.
    #[serde(rename = "variant")]
    variants: Vec<Spanned<Overrides>>,
    /// The settings of every variant that does not override them.
    settings: Overrides,
    #[serde(skip)]
    document: Arc<Document>,
    /// Whether the file was of version 1.
    #[serde(skip)]
    is_migrated: bool,
    /// The scenario as it was parsed, from which each variant is laid out.
    #[serde(skip)]
    parsed: Option<Arc<Scenario>>,
    /// What each flow waits for, and then each barrier. It is empty if nothing waits.
    #[serde(skip)]
    pub waits: Vec<Wait>,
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

/// The data packets in a capture, and how many of them were sent again.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Captured {
    /// The data packets in the capture.
    pub packets: u64,
    /// How many of them repeat an earlier one.
    pub resent: u64,
}

/// A link that fails.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cut {
    /// The two switches whose link goes down.
    pub ends: Spanned<Vec<Name>>,
    /// When it goes down.
    pub at: Span,
    /// How long it stays down [default: for ever]
    pub lasts: Option<Span>,
}

/// A node that stops running for a while.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stall {
    /// The node.
    pub node: Name,
    /// When it stops.
    pub at: Span,
    /// For how long.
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
            Err(_) => Self::read_stored(Document::open_up_to(source, MAX_FILE)?).map_err(|error| {
                match source.extension().is_some_and(|it| IMPORTED.iter().any(|known| it == *known))
                {
                    true => error.fix("make a scenario from this file with `spill-lab import`"),
                    false => error,
                }
            }),
        }
    }

    /// Reads a user's file, and prints what its migration changed.
    pub fn read_stored(document: Document) -> Result<Self> {
        let scenario = Self::read(document)?;
        scenario.document.notes().iter().for_each(|note| eprintln!("note: {note}"));
        Ok(scenario)
    }

    pub fn read(document: Document) -> Result<Self> {
        Self::read_edited(document, false)
    }

    /// `is_migrated` says whether `document` is an edit of a file that was of version 1.
    fn read_edited(mut document: Document, is_migrated: bool) -> Result<Self> {
        let stored = document.text().to_owned();
        let mut parsed: Self = document.parse(migration::STEPS)?;
        parsed.is_migrated = is_migrated || document.text() != stored;
        parsed.document = Arc::new(document);
        parsed.settings.node_place = parsed.settings.node_place.or(parsed.node_place.take());
        let settings = Settings::new(&[&parsed.settings]);
        Self::lay_out(&Arc::new(parsed), &settings)
    }

    /// Makes the devices, links and classes that `settings` ask for, and checks the result.
    fn lay_out(parsed: &Arc<Self>, settings: &Settings) -> Result<Self> {
        let mut scenario = Self { parsed: Some(Arc::clone(parsed)), ..Self::clone(parsed) };
        scenario.generate(settings).map_err(|error| scenario.locate(error))?;
        let entry =
            |(number, (name, kind)): (_, (&Name, _))| (name.get_ref().clone(), (number, kind));
        scenario.directory = scenario.devices().enumerate().map(entry).collect();
        scenario.size_endless_flows(settings).map_err(|error| scenario.locate(error))?;
        check::check(&mut scenario)?;
        scenario.waits = scenario.resolve_waits().map_err(|error| scenario.locate(error))?;
        scenario.apply_qos(settings).map_err(|error| scenario.locate(error))?;
        Ok(scenario)
    }

    /// Returns the scenario that results from applying `edits` to this one's file.
    pub fn edited(&self, edits: &[Edit]) -> Result<Self> {
        let Some((first, rest)) = edits.split_first() else { return Ok(self.clone()) };
        let document = first.apply(&self.document)?;
        let document = rest.iter().try_fold(document, |document, edit| edit.apply(&document))?;
        Self::read_edited(document, self.is_migrated)
    }

    /// The text of the scenario's file, with any edits.
    pub fn text(&self) -> &str {
        self.document.text()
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

    /// The class that the scenario gives `dscp`, if any.
    pub fn class(&self, dscp: u8) -> Option<&Class> {
        self.classes.iter().find(|class| *class.dscp.get_ref() == dscp)
    }

    /// The priority, and so the queue, of `dscp` at switches and at hosts.
    pub fn priority(&self, dscp: u8) -> usize {
        self.class(dscp).map_or((dscp >> 3).into(), Class::queue)
    }

    /// Whether `dscp` is a long-haul class: one that switches deflect or steer to their nodes.
    pub fn deflects(&self, dscp: u8) -> bool {
        self.class(dscp).is_some_and(|class| class.deflect)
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
                .map(|variant| self.settings_under(&[flags, variant])),
        );
        let names = || all.iter().map(|settings| &settings.name);
        if let Some(name) = only.iter().find(|name| names().all(|known| known != *name)) {
            return Err(Error::new(format!("the scenario has no variant `{name}`"))
                .fix(suggest(name, names())));
        }
        all.retain(|settings| only.is_empty() || only.contains(&settings.name));
        all.into_iter().map(|settings| self.variant(settings)).collect()
    }

    /// The settings that result if `layers` override the file's `[settings]`, the first winning.
    pub fn settings_under(&self, layers: &[&Overrides]) -> Settings {
        let settings = Settings::new(&[layers, &[&self.settings]].concat());
        if self.is_migrated { migration::keep_max_hold(settings) } else { settings }
    }

    /// The variant that has `settings`, which need not be one of the file's.
    pub fn variant(&self, settings: Settings) -> Result<Variant> {
        let scenario = Self::lay_out(self.parsed.as_ref().expect("it has been read"), &settings)?;
        check::check_settings(&scenario, &settings).map(|()| Variant { scenario, settings })
    }
}
