//! Writes the tables of scenario keys and of JSON keys.
//!
//! A type is a command's JSON if its doc comment names the command, like `spill-lab sim --json`.

use super::links::anchor;
use super::source::{Key, Type, Types, WRITTEN_AS};
use heck::ToKebabCase;
use spill_node::manual::{self, split_default, table};
use std::collections::BTreeMap;
use syn::{Expr, GenericArgument, Lit, PathArguments};

pub(super) struct Keys<'a> {
    types: &'a Types,
    /// The types whose keys have a place on the page, each with a link to that place.
    listed: Vec<(&'a Type, String)>,
    /// The file, type and name of each key that has no doc comment.
    pub undescribed: Vec<String>,
}

/// A key's path, default and meaning.
type Row = [String; 3];

impl<'a> Keys<'a> {
    pub fn new(types: &'a Types) -> Self {
        Self { types, listed: Vec::new(), undescribed: Vec::new() }
    }

    pub fn of_scenarios(&mut self) -> String {
        let [file, settings] = ["Scenario", "Overrides"].map(|name| {
            let is_it = |it: &&Type| it.name == name && it.file.starts_with("testbed/src/model");
            self.types.all.iter().find(is_it).expect(name)
        });
        self.listed.push((settings, "[the settings](#scenario-settings)".into()));
        let [file, settings] = [(file, "scenario-keys"), (settings, "scenario-settings")]
            .map(|(it, anchor)| table(["Key", "Default", "Meaning"], self.rows(it, "", anchor)));
        format!("{file}### Scenario settings\n\nA variant also has a `name`.\n\n{settings}")
    }

    pub fn of_json(&mut self) -> String {
        let mut by_heading = BTreeMap::<_, Vec<_>>::new();
        for it in &self.types.all {
            let mut quoted = it.doc.split('`').skip(1).step_by(2);
            let Some(command) = quoted.find_map(|it| it.strip_suffix(" --json")) else { continue };
            let heading = format!("JSON of {command}");
            self.listed.push((it, format!("[`{command}`](#{})", anchor(&heading))));
            let program = ["spill-node", "spill-lab"].iter().position(|it| command.starts_with(it));
            by_heading.entry((program.unwrap_or(2), heading)).or_default().push(it);
        }
        let mut text = String::new();
        for ((_, heading), types) in by_heading {
            text += &format!("### {heading}\n\n");
            for it in types.into_iter().rev() {
                let rows = self.rows(it, "", &anchor(&heading)).into_iter();
                let rows = rows.map(|[key, _, meaning]| [key, meaning]);
                text += &format!("{}\n\n{}", it.doc, table(["Key", "Meaning"], rows));
            }
        }
        text
    }

    /// The rows of `owner`, whose keys begin with `prefix`, in the section with this `anchor`.
    fn rows(&mut self, owner: &'a Type, prefix: &str, anchor: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for key in &owner.keys {
            let inner = key.of_type.as_ref().and_then(|it| self.inner(owner, it));
            let place = inner.as_ref().and_then(|(inner, _)| {
                self.listed.iter().find(|it| std::ptr::eq(it.0, *inner)).map(|it| it.1.clone())
            });
            let has_keys = inner.clone().filter(|(inner, _)| self.has_keys(inner));
            match (&key.name[..], place, has_keys) {
                ("", Some(place), _) => {
                    rows.push([format!("`{prefix}*`"), "".into(), format!("The keys of {place}.")]);
                }
                ("", None, Some((inner, _))) => {
                    let name = prefix.strip_suffix('.').map(|it| format!("[`{it}`](#{anchor})"));
                    self.listed.extend(name.map(|name| (inner, name)));
                    rows.extend(self.rows(inner, prefix, anchor));
                }
                ("", None, None) => {}
                (_, place, has_keys) => {
                    let values = inner.map_or(&[][..], |(inner, _)| &inner.values);
                    rows.push(self.row(owner, key, prefix, values, place.as_deref()));
                    if let Some((inner, path)) = has_keys.filter(|_| place.is_none()) {
                        let path = format!("{prefix}{}{path}", key.name);
                        self.listed.push((inner, format!("[`{path}`](#{anchor})")));
                        rows.extend(self.rows(inner, &format!("{path}."), anchor));
                    }
                }
            }
        }
        rows
    }

    /// False for a type that only wraps a number or a text.
    fn has_keys(&self, owner: &Type) -> bool {
        let inner = |key: &Key| self.inner(owner, key.of_type.as_ref()?);
        let is_table = |key: &Key| inner(key).is_some_and(|(inner, _)| self.has_keys(inner));
        owner.keys.iter().any(|key| !key.name.is_empty() || is_table(key))
    }

    fn row(
        &mut self,
        owner: &Type,
        key: &Key,
        prefix: &str,
        values: &[(String, String)],
        place: Option<&str>,
    ) -> Row {
        if key.doc.is_empty() {
            self.undescribed.push(format!("{} {}.{}", owner.file.display(), owner.name, key.name));
        }
        let (mut meaning, default) = split_default(&key.doc);
        let default = default.map(Into::into).or(key.default.as_ref().and_then(written));
        meaning = format!("{}.", meaning.trim_end_matches('.'));
        if values.iter().any(|(value, _)| !meaning.contains(&format!("`{value}`"))) {
            meaning += &manual::values(values);
        }
        meaning.extend(place.map(|place| format!(" Its keys are those of {place}.")));
        [format!("`{prefix}{}`", key.name), default.unwrap_or_default(), meaning]
    }

    /// The workspace's type inside any lists, maps and options, and the path that leads through them.
    fn inner(&self, owner: &Type, outer: &syn::Type) -> Option<(&'a Type, String)> {
        let (step, next) = match outer {
            syn::Type::Reference(it) => ("", &*it.elem),
            syn::Type::Slice(it) => ("[]", &*it.elem),
            syn::Type::Array(it) => ("[]", &*it.elem),
            syn::Type::Path(syn::TypePath { path, .. }) => {
                if let Some(found) = self.types.resolve(&owner.file, path) {
                    return Some((found, String::new()));
                }
                if let Some((_, other)) = WRITTEN_AS.iter().find(|it| path.is_ident(it.0)) {
                    return self.inner(owner, &syn::parse_str(other).unwrap());
                }
                let last = path.segments.last()?;
                let PathArguments::AngleBracketed(within) = &last.arguments else { return None };
                let GenericArgument::Type(next) = within.args.last()? else { return None };
                match last.ident.to_string() {
                    name if name == "Vec" || name.ends_with("Set") => ("[]", next),
                    name if name.ends_with("Map") => (".*", next),
                    _ => ("", next),
                }
            }
            _ => return None,
        };
        self.inner(owner, next).map(|(found, path)| (found, format!("{step}{path}")))
    }
}

/// A setting's default as a scenario would have it, if the expression is plain enough to show that.
fn written(default: &Expr) -> Option<String> {
    plain(default).map(|value| format!("`{value}`"))
}

fn plain(expression: &Expr) -> Option<String> {
    let last = |path: &syn::ExprPath| path.path.segments.last().map(|it| it.ident.to_string());
    match expression {
        Expr::Lit(it) => match &it.lit {
            Lit::Bool(it) => Some(it.value.to_string()),
            Lit::Int(it) => Some(it.base10_digits().into()),
            Lit::Float(it) => Some(it.base10_digits().into()),
            Lit::Str(it) => Some(it.value()),
            _ => None,
        },
        Expr::Path(it) if it.path.segments.len() == 2 => Some(last(it)?.to_kebab_case()),
        Expr::MethodCall(it) if it.method == "parse" || it.method == "expect" => {
            plain(&it.receiver)
        }
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else { return None };
            let unit = match last(function)?.trim_start_matches("from_") {
                "default" => return Some("0".into()),
                "secs" => "s",
                "millis" => "ms",
                "micros" => "us",
                "nanos" => "ns",
                _ => "",
            };
            Some(plain(call.args.first()?)? + unit)
        }
        _ => None,
    }
}
