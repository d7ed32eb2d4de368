//! Applies `--set` and `--sweep` by editing the text of the scenario file.

use spillway::document::{Document, suggest};
use spillway::{Context, Error, Result};
use std::fmt;
use std::str::FromStr;
use toml_edit::{DocumentMut, Item, TableLike, Value};

/// The top-level keys of a file. Any other key without a dot belongs to `[settings]`.
const TOP_LEVEL: [&str; 4] = ["title", "nodes_per_switch", "node_place", "class"];

/// One `KEY=VALUE`. Within a list of tables, a part of the key selects tables by number, `name` or
/// `kind`, as in `link.3.delay` or `job.gradients.size`.
#[derive(Debug, Clone)]
pub(crate) struct Edit {
    pub key: String,
    pub value: String,
}

impl Edit {
    pub fn new(key: &str, value: impl ToString) -> Self {
        Self { key: key.trim().into(), value: value.to_string().trim().into() }
    }

    /// Returns a copy of `document` with this edit applied.
    pub(super) fn apply(&self, document: &Document) -> Result<Document> {
        let mut file: DocumentMut = document.text().parse().context("cannot read the scenario")?;
        // A value that is not valid TOML, such as `2MB` or `echo`, is taken as a string.
        let value = self.value.parse().unwrap_or_else(|_| Value::from(&self.value));
        let key = plain_key(&self.key);
        // The command line overrides the variants too.
        for variant in file.get_mut("variant").map(tables).unwrap_or_default() {
            variant.remove(key);
        }
        if key.contains('.') || TOP_LEVEL.contains(&key) {
            // `nodes_per_switch` and `node_place` may be in `[settings]` instead, but not in both.
            if let Some(settings) = file.get_mut("settings").and_then(Item::as_table_like_mut) {
                settings.remove(key);
            }
            set(file.as_table_mut(), &Vec::from_iter(key.split('.')), &value)
        } else {
            file.entry("settings").or_insert_with(toml_edit::table);
            set(file.as_table_mut(), &["settings", key], &value)
        }
        .map_err(|error| error.within(self))?;
        Ok(Document::new(&format!("{} with {self}", document.name()), &file.to_string()))
    }
}

/// Removes the optional `settings.` prefix from a key.
pub(super) fn plain_key(key: &str) -> &str {
    key.strip_prefix("settings.").unwrap_or(key)
}

fn set(table: &mut dyn TableLike, path: &[&str], value: &Value) -> Result<()> {
    let (&key, rest) = path.split_first().expect("a key has a part");
    if rest.is_empty() {
        *table.entry(key).or_insert(Item::None) = Item::Value(value.clone());
        return Ok(());
    }
    let fix = suggest(key, table.iter().filter(|(_, it)| !it.is_str()).map(|(key, _)| key));
    let item = table
        .get_mut(key)
        .ok_or_else(|| Error::new(format!("the scenario has no `{key}`")).fix(fix))?;
    if let Some(inner) = item.as_table_like_mut() {
        return set(inner, rest, value);
    }
    let [wanted, _, ..] = *rest else {
        return Err(Error::new(format!("`{key}` is not one table"))
            .fix(format!("pick one, as in {key}.1.{}", rest[0])));
    };
    let (mut known, mut is_found) = (Vec::new(), false);
    for (number, table) in (1..).zip(tables(item)) {
        let names = ["name", "kind"].map(|key| Some(table.get(key)?.as_str()?.to_owned()));
        let names = Vec::from_iter(names.into_iter().flatten().chain([u32::to_string(&number)]));
        if names.iter().any(|name| name == wanted) {
            set(table, &rest[1..], value)?;
            is_found = true;
        }
        known.extend(names.into_iter().next());
    }
    is_found.then_some(()).ok_or_else(|| {
        Error::new(format!("there is no {key} `{wanted}`")).fix(suggest(wanted, known))
    })
}

/// The tables of a list, in either of TOML's ways to write one.
fn tables(list: &mut Item) -> Vec<&mut dyn TableLike> {
    match list {
        Item::ArrayOfTables(tables) => tables.iter_mut().map(|it| it as _).collect(),
        Item::Value(Value::Array(values)) => {
            values.iter_mut().filter_map(|it| Some(it.as_inline_table_mut()? as _)).collect()
        }
        _ => Vec::new(),
    }
}

impl FromStr for Edit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=').map(|(key, value)| Self::new(key, value)) {
            Some(edit) if !edit.key.is_empty() && !edit.value.is_empty() => Ok(edit),
            _ => Err(Error::new("that is not a key and a value").fix("write it like buffer=2MB")),
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

/// `KEY=A,B,C`: one edit for each value.
#[derive(Debug, Clone)]
pub(crate) struct Sweep {
    pub key: String,
    pub values: Vec<String>,
}

impl FromStr for Sweep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Edit { key, value } = text.parse()?;
        let values = value.split(',').map(|it| it.trim().to_owned());
        let values = Vec::from_iter(values.filter(|it| !it.is_empty()));
        match values.len() {
            1..=32 if (1..values.len()).all(|i| !values[..i].contains(&values[i])) => {
                Ok(Self { key, values })
            }
            _ => Err(Error::new("a sweep takes 1 to 32 different values")
                .fix("write it like buffer=1MB,2MB,4MB")),
        }
    }
}
