//! Scenario files. `docs/scenarios.md` describes them.

mod check;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use settings::{Feedback, Overrides, ReceiverKind, Settings, flag};

use forwarder::config::Class;
use serde::Deserialize;
use spillway::document::{Document, Spanned, suggest};
use spillway::units::{ByteCount, Rate, Span};
use spillway::{Error, Result};
use std::path::Path;

const VERSION: u32 = 1;
const BUILT_IN: [(&str, &str); 3] = [
    ("collision", include_str!("../../scenarios/collision.toml")),
    ("incast", include_str!("../../scenarios/incast.toml")),
    ("ecmp", include_str!("../../scenarios/ecmp.toml")),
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
    #[serde(rename = "link")]
    pub links: Vec<Link>,
    #[serde(rename = "class")]
    pub classes: Vec<Class>,
    #[serde(rename = "flow")]
    pub flows: Vec<Flow>,
    #[serde(rename = "variant")]
    variants: Vec<Spanned<Overrides>>,
    settings: Overrides,
    #[serde(skip)]
    document: Document,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    pub ends: Spanned<Vec<Name>>,
    pub rate: Rate,
    /// One way.
    #[serde(default)]
    pub delay: Span,
    pub buffer: Option<ByteCount>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Flow {
    pub from: Name,
    pub to: Name,
    pub size: ByteCount,
    #[serde(default)]
    pub start: Span,
    pub count: Option<u32>,
    pub dscp: Option<u8>,
    pub rate: Option<Rate>,
    /// Whether it counts toward `local_fct_ms` instead of `fct_ms`.
    #[serde(default)]
    pub local: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Host,
    Switch,
    Node,
}

/// The text of the built-in scenario called `name`.
pub(crate) fn built_in(name: &str) -> Result<&'static str> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found.map(|(_, text)| *text).ok_or_else(|| {
        Error::new(format!("there is no built-in scenario `{name}`"))
            .fix(suggest(name, BUILT_IN.map(|(known, _)| known)))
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
        let parsed = document.parse(VERSION)?;
        let scenario = Self { document, ..parsed };
        check::check(&scenario)?;
        Ok(scenario)
    }

    /// Hosts, then switches, then nodes. A device's place in this list is its number.
    pub fn devices(&self) -> impl Iterator<Item = (&Name, Kind)> {
        let lists =
            [(&self.hosts, Kind::Host), (&self.switches, Kind::Switch), (&self.nodes, Kind::Node)];
        lists.into_iter().flat_map(|(names, kind)| names.iter().map(move |name| (name, kind)))
    }

    /// The number and the kind of the device called `name`.
    pub fn find(&self, name: &Name) -> Option<(usize, Kind)> {
        self.devices()
            .enumerate()
            .find(|(_, (known, _))| *known == name)
            .map(|(i, (_, kind))| (i, kind))
    }

    /// The settings of each variant named in `only`, or of all, with `flags` on top.
    pub fn variants(&self, flags: &Overrides, only: &[String]) -> Result<Vec<Settings>> {
        let mut all: Vec<_> = self
            .variants
            .iter()
            .map(|variant| self.settings_of(flags, variant.get_ref()))
            .collect();
        if all.is_empty() {
            all.push(self.settings_of(flags, &Overrides::default()));
        }
        if let Some(name) = only.iter().find(|name| all.iter().all(|it| it.name != **name)) {
            return Err(Error::new(format!("the scenario has no variant `{name}`"))
                .fix(suggest(name, all.iter().map(|it| &it.name))));
        }
        all.retain(|variant| only.is_empty() || only.contains(&variant.name));
        all.iter().try_for_each(|settings| check::check_settings(self, settings))?;
        Ok(all)
    }

    fn settings_of(&self, flags: &Overrides, variant: &Overrides) -> Settings {
        Settings::new(&[flags, variant, &self.settings])
    }
}

impl Flow {
    pub fn dscp(&self) -> u8 {
        self.dscp.unwrap_or(26)
    }

    pub fn count(&self) -> u32 {
        self.count.unwrap_or(1)
    }
}
