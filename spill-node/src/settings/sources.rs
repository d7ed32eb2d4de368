//! Combines the flags with the config file, at start-up and at each reload. Flags take precedence.

use super::{Settings, file, interface_names, keys};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use spillway::document::Document;
use spillway::host::Interface;
use spillway::{Context, Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The keys that a reload applies to a running node. The others need a restart.
pub(crate) const RELOADABLE: &[&str] = &[
    "allow_from",
    "allow_to",
    "bounce_window",
    "drain_timeout",
    "ecn",
    "episode_gap",
    "episodes",
    "gateway",
    "grant_timeout",
    "max_hold",
    "max_quiet",
    "no_shed",
    "prefix_rate",
    "quiet",
    "rate",
    "remark",
    "serve",
    "serve_retry",
    "window",
    "worker_rate",
];

/// The unparsed text of each setting, by key.
pub(super) type Values = BTreeMap<String, Vec<String>>;

/// Where the settings come from: a config file, and the flags that override it.
#[derive(Default)]
pub(crate) struct ConfigSources {
    pub file: Option<PathBuf>,
    flags: Values,
}

/// The outcome of reading the file again.
pub(crate) struct Reloaded {
    pub settings: Settings,
    /// The keys that have new values in `settings`.
    pub changed: Vec<String>,
    /// The keys that keep their old values until a restart.
    pub deferred: Vec<String>,
    /// The keys whose values in the file are ignored, because a flag sets them too.
    pub overridden: Vec<String>,
}

impl ConfigSources {
    pub fn from_file(file: Option<PathBuf>) -> Self {
        Self { file, flags: Values::new() }
    }

    /// Parses flags as they would follow `spill-node run`.
    #[cfg(test)]
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let command = Self::augment_args(Command::new("run").no_binary_name(true));
        command
            .try_get_matches_from(flags)
            .and_then(|it| Self::from_arg_matches(&it))
            .context("bad flags")
    }

    /// Sets `key` as if by a flag, unless `value` is `None`.
    pub fn with(mut self, key: &str, value: Option<impl ToString>) -> Self {
        self.flags.extend(value.map(|value| (key.into(), vec![value.to_string()])));
        self
    }

    /// The settings for a node to run with.
    pub fn settings(&self) -> Result<Settings> {
        let (settings, in_file) = self.read()?;
        let is_left_out = |name: &&str| settings.interfaces().all(|own| own != *name);
        let named = in_file.get("iface").filter(|_| !settings.routes.serve.is_empty());
        let named = Vec::from_iter(interface_names(named.map_or(&[], |it| it)));
        // A flag that names other interfaces altogether is taken to mean another set-up.
        match named.iter().copied().partition::<Vec<_>, _>(is_left_out) {
            (left_out, kept) if left_out.is_empty() || kept.is_empty() => Ok(settings),
            (left_out, _) => Err(Error::new(format!(
                "the file names {}, which --iface leaves out, so traffic that is steered there would be lost",
                left_out.join(" and ")
            ))
            .fix(format!(
                "start spill-node@{}, or change the file and the routing daemon's config",
                named.join(":")
            ))),
        }
    }

    /// Like [`Self::settings`], for a command that looks at only some of the file's interfaces.
    pub fn settings_of_some_ports(&self) -> Result<Settings> {
        self.read().map(|(settings, _)| settings)
    }

    /// The settings, and the file's own values.
    fn read(&self) -> Result<(Settings, Values)> {
        let (in_file, notes) = self.read_file(Document::open)?;
        let settings =
            self.parse(in_file.clone().into_iter().chain(self.flags.clone()).collect())?;
        Ok((Settings { notes, ..settings }, in_file))
    }

    /// Reads the file again, and compares it with `running`, the settings that are in force.
    pub fn reload(&self, running: &Settings) -> Result<Reloaded> {
        if self.file.is_none() {
            return Err(Error::new("the node has no config file to read again")
                .fix("start it with --config FILE"));
        }
        let (in_file, notes) = self.read_file(Document::reopen)?;
        let is_overridden =
            |key: &&String| in_file.get(*key).is_some_and(|it| *it != self.flags[*key]);
        let overridden = self.flags.keys().filter(is_overridden).cloned().collect();
        let wanted = self.parse(in_file.into_iter().chain(self.flags.clone()).collect())?.values;

        let all = BTreeSet::from_iter(wanted.keys().chain(running.values.keys()).cloned());
        let differing = all
            .into_iter()
            .filter(|key| normalized(&wanted, key) != normalized(&running.values, key));
        let (changed, deferred): (Vec<_>, _) =
            differing.partition(|key| RELOADABLE.contains(&&**key));
        let mut values = running.values.clone();
        values.retain(|key, _| !changed.contains(key));
        values.extend(wanted.into_iter().filter(|(key, _)| changed.contains(key)));
        // The file is sound, so only a setting that must wait for a restart can be in the way.
        let merged = self.parse(values).map_err(|error| {
            error.fix(format!(
                "restart the node, since a reload cannot change {}",
                deferred.join(", ")
            ))
        })?;
        let settings = Settings { notes, pool: running.pool, ..merged };
        Ok(Reloaded { settings, changed, deferred, overridden })
    }

    /// The file's values, and the notes of its migration.
    fn read_file(&self, open: fn(&Path) -> Result<Document>) -> Result<(Values, Vec<Error>)> {
        let Some(path) = &self.file else { return Ok(Default::default()) };
        let mut document = open(path)?;
        Ok((file::read(&mut document, &self.flags)?, document.notes().into()))
    }

    fn parse(&self, values: Values) -> Result<Settings> {
        parse(&values).map_err(|error| match &self.file {
            Some(path) => error.within(path.display()),
            None => error,
        })
    }
}

/// Checks a config file without any flags, so the file need not name an interface. Those that it
/// names are checked too, if this machine has them. Returns how many
/// keys it sets, and any [cautions](Settings::cautions).
pub(crate) fn check(document: &mut Document) -> Result<(usize, Vec<Error>)> {
    let mut values = file::read(document, &Values::new())?;
    let count = values.len();
    values.entry("iface".into()).or_insert_with(|| vec!["any".into()]);
    let settings = parse(&values).map_err(|error| document.error(error))?;
    for (port, name) in settings.interfaces().enumerate() {
        let misfits = Interface::find(name).map(|it| settings.misfits(port, &it));
        misfits.into_iter().flatten().try_for_each(|error| Err(document.error(error)))?;
    }
    Ok((count, Settings { notes: document.notes().into(), ..settings }.cautions()))
}

fn parse(values: &Values) -> Result<Settings> {
    let settings = parse_unchecked(values)?;
    settings.check().map(|()| settings)
}

/// Parses each value, but does not check that they work together.
pub(super) fn parse_unchecked(values: &Values) -> Result<Settings> {
    if values.get("iface").is_none_or(Vec::is_empty) {
        return Err(Error::new("no interface is named").fix("pass --iface, or set `iface`"));
    }
    let command = Settings::augment_args(Command::new("run"));
    let matches = command.try_get_matches_from(arguments(values)).context("bad settings")?;
    let mut settings = Settings::from_arg_matches(&matches).context("bad settings")?;
    settings.values = raw_values(&matches, |_| true);
    Ok(settings)
}

/// A key's value without spaces, so that a change in spacing does not count as a change.
fn normalized(values: &Values, key: &str) -> String {
    values.get(key).map(|texts| texts.join(",").replace(' ', "")).unwrap_or_default()
}

/// A command line that gives these values.
pub(super) fn arguments(values: &Values) -> Vec<String> {
    let (flags, mut arguments) = (keys(), vec!["run".into()]);
    for (key, texts) in values {
        let takes_value =
            flags.iter().any(|it| it.get_id() == key && it.get_action().takes_values());
        let flag = key.replace('_', "-");
        arguments.extend(texts.iter().filter_map(|text| match takes_value {
            true => Some(format!("--{flag}={text}")),
            false => (text == "true").then(|| format!("--{flag}")),
        }));
    }
    arguments
}

/// The unparsed text of each setting in `matches` whose source `is_wanted` accepts.
fn raw_values(matches: &ArgMatches, is_wanted: impl Fn(ValueSource) -> bool) -> Values {
    let command = Settings::augment_args(Command::new("run"));
    let entry = |flag: &Arg| {
        let key = flag.get_id().as_str();
        matches.value_source(key).filter(|source| is_wanted(*source))?;
        Some((key.into(), matches.get_raw(key)?.map(|it| it.to_string_lossy().into()).collect()))
    };
    command.get_arguments().filter_map(entry).collect()
}

impl Args for ConfigSources {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .short('c')
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help(
                "A TOML file of settings, whose keys are these flags' names. Flags override the \
                 file, and SIGHUP reads it again",
            );
        Settings::augment_args(command.arg(config)).mut_args(|flag| {
            match flag.get_id() == "iface" {
                true => flag.required(false).required_unless_present("config"),
                false => flag,
            }
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ConfigSources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = raw_values(matches, |source| source == ValueSource::CommandLine);
        Ok(Self { file: matches.get_one("config").cloned(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
