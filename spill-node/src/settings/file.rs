//! Reads the config file. Its keys are the flags' names, and the flags' own parsers read its
//! values.

use super::sources::{Values, arguments};
use super::{Settings, migration};
use clap::{Arg, ArgAction, Args, Command};
use spillway::document::{Document, suggest};
use spillway::{Error, Result};
use std::error::Error as _;
use toml::Value;

/// The flags that a config file may set. A flag's clap id is its key.
pub(crate) fn keys() -> Vec<Arg> {
    let mut command = Settings::augment_args(Command::new("run").disable_help_flag(true));
    command.build();
    command.get_arguments().filter(|flag| !flag.is_hide_set()).cloned().collect()
}

/// Reads the file's values. `overrides` are the flags that will take precedence over them.
pub(super) fn read(document: &mut Document, overrides: &Values) -> Result<Values> {
    let entries = migration::parse(document, overrides)?;
    let mut entries = Vec::from_iter(entries.into_iter().filter(|it| it.0.get_ref() != "version"));
    entries.sort_by_key(|(key, _)| key.span().start);
    let (flags, mut values) = (keys(), Values::new());
    for (key, value) in entries {
        add(&mut values, &flags, key.get_ref(), &value)
            .map_err(|error| document.error_at(key.span(), error))?;
    }
    Ok(values)
}

fn add(values: &mut Values, flags: &[Arg], typed: &str, value: &Value) -> Result<()> {
    let key = typed.trim_start_matches('-').replace('-', "_").to_lowercase();
    let Some(flag) = flags.iter().find(|flag| *flag.get_id() == key) else {
        let fix = match value {
            Value::Table(table)
                if table.keys().all(|key| flags.iter().any(|it| it.get_id() == key)) =>
            {
                "remove this line: the file has no sections".into()
            }
            _ if key.starts_with("interface") => "did you mean `iface`?".into(),
            _ => suggest(&key, flags.iter().map(Arg::get_id)),
        };
        return Err(Error::new(format!("there is no key `{typed}`")).fix(fix));
    };
    let texts = texts(flag, value).map_err(|error| error.within(&key))?;
    let alone = Values::from([(key.clone(), texts)]);
    let command = Command::new("run").arg(flag.clone().required(false));
    command
        .try_get_matches_from(arguments(&alone))
        .map_err(|error| explain(&error).within(&key))?;
    if values.contains_key(&key) {
        return Err(Error::new(format!("`{key}` is set twice")).fix("keep one of the two lines"));
    }
    values.extend(alone);
    Ok(())
}

/// Converts a TOML value to command-line text, with one string for each use of the flag.
pub(super) fn texts(flag: &Arg, value: &Value) -> Result<Vec<String>> {
    let is_list = matches!(flag.get_action(), ArgAction::Append);
    match value {
        Value::Boolean(_) if !flag.get_action().takes_values() => Ok(vec![text(value)?]),
        _ if !flag.get_action().takes_values() => {
            Err(Error::new("it is either on or off").fix("write true or false, without quotes"))
        }
        Value::Boolean(is_on) => Ok(vec![if *is_on { "on" } else { "off" }.into()]),
        Value::Array(items) if items.is_empty() && flag.get_id() == "allow_to" => {
            Err(Error::new("an empty list would allow everything")
                .fix("list a network, or remove the key if that is meant"))
        }
        Value::Array(items) if is_list => items.iter().map(text).collect(),
        Value::Array(items) => {
            Ok(vec![items.iter().map(text).collect::<Result<Vec<_>>>()?.join(",")])
        }
        Value::Table(pairs) if is_list => {
            pairs.iter().map(|(left, right)| Ok(format!("{left}={}", text(right)?))).collect()
        }
        _ => Ok(vec![text(value)?]),
    }
}

pub(super) fn text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(Error::new(format!("a {} is not allowed here", value.type_str()))
            .fix("write the value in quotes, as it would follow its flag")),
    }
}

/// Extracts the value parser's own error. clap's wording is left out, since it speaks of flags.
fn explain(error: &clap::Error) -> Error {
    let source = error.source();
    source.and_then(|it| it.downcast_ref().cloned()).unwrap_or_else(|| {
        Error::new(source.map_or_else(|| error.kind().to_string(), ToString::to_string))
            .fix("see what `spill-node run --help-all` says of its flag")
    })
}
