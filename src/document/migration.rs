//! Migrates a document from version 1 to the current version.
//!
//! Each format has a list of steps. A step looks at the parsed file, and names the keys to remove
//! or replace. In a file of version 1 the change is made, and the user gets a note. In a current
//! file the same finding is an error, so an outdated key always gets its own explanation.

use super::Document;
use crate::{Error, Result};
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::ops::Range;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

/// The current version of node configs, forwarder configs and scenarios.
pub const VERSION: u32 = 2;

/// One step of a migration. It is given the top-level table, as the earlier steps left it.
pub type Step<'a> = &'a dyn Fn(Table<'_>);

/// A table of the file that is being migrated. `max-hold` and `Max_Hold` both match `max_hold`.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    text: &'a str,
    entries: &'a DeTable<'a>,
    changes: &'a RefCell<Vec<Change>>,
}

/// What a step found at one key.
struct Change {
    at: Range<usize>,
    why: Error,
    /// What happens to a file of version 1, as the end of a sentence.
    outcome: String,
    splices: Vec<Splice>,
}

/// Some bytes of the text, and what takes their place.
type Splice = (Range<usize>, String);

impl<'a> Table<'a> {
    /// The value of `key`, if it is a valid `T`. An invalid value is left for the format's own
    /// parser to report.
    pub fn get<T: DeserializeOwned>(self, key: &str) -> Option<T> {
        T::deserialize(ValueDeserializer::from(self.entry(key)?.1.clone())).ok()
    }

    /// Whether the table has `key`.
    pub fn has(self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// The table at `key`, or each table of the list at `key`.
    pub fn tables(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        let values = self.entry(key).map_or(&[][..], |(_, value)| match value.get_ref() {
            DeValue::Array(items) => items,
            _ => std::slice::from_ref(value),
        });
        values.iter().filter_map(move |it| Some(Self { entries: it.get_ref().as_table()?, ..self }))
    }

    /// Removes `key`, if the table has it.
    pub fn remove(self, key: &str, why: Error) {
        let Some((at, value)) = self.entry(key) else { return };
        let splices = self.extent(at.start, value).into_iter().map(|it| (it, String::new()));
        self.record(at, why, format!("`{key}` is ignored"), splices.collect());
    }

    /// Puts `setting`, such as `feedback = "echo"`, in the place of `key`, if the table has that.
    pub fn replace(self, key: &str, setting: &str, why: Error) {
        let Some((at, value)) = self.entry(key).filter(|it| !it.1.get_ref().is_table()) else {
            return;
        };
        let splice = (at.start..value.span().end, setting.into());
        self.record(at, why, format!("this is read as `{setting}`"), vec![splice]);
    }

    /// Tells the user of a version 1 file that `key` now means something else, and changes nothing.
    pub fn note(self, key: &str, outcome: &str, why: Error) {
        if let Some((at, _)) = self.entry(key) {
            self.record(at, why, outcome.into(), Vec::new());
        }
    }

    fn record(self, at: Range<usize>, why: Error, outcome: String, splices: Vec<Splice>) {
        self.changes.borrow_mut().push(Change { at, why, outcome, splices });
    }

    /// Where `key` is written, and its value.
    fn entry(self, key: &str) -> Option<(Range<usize>, &'a Spanned<DeValue<'a>>)> {
        let plain = |typed: &str| typed.trim_start_matches('-').replace('-', "_").to_lowercase();
        let (typed, value) = self.entries.iter().find(|it| plain(it.0.get_ref()) == key)?;
        Some((typed.span(), value))
    }

    /// The bytes that define `value`, whose key starts at `key`. A table that is written with a
    /// header or with dotted keys is in several pieces.
    fn extent(self, key: usize, value: &Spanned<DeValue<'_>>) -> Vec<Range<usize>> {
        let written = &self.text[value.span()];
        if let Some(table) = value.get_ref().as_table().filter(|_| !written.starts_with('{')) {
            let members = table.iter().flat_map(|(key, it)| self.extent(key.span().start, it));
            return members.chain(written.starts_with('[').then(|| value.span())).collect();
        }
        // The key may be the last part of a dotted key.
        let start = self.text[..key].rfind(['\n', '{', ',']).map_or(0, |it| it + 1);
        // In an inline table a comma may follow, even after comments.
        let mut rest = self.text[value.span().end..].trim_start();
        while rest.starts_with('#') {
            rest = rest.split_once('\n').map_or("", |it| it.1.trim_start());
        }
        let comma = self.text.len() - rest.len();
        let comma = rest.starts_with(',').then_some(comma..comma + 1);
        std::iter::once(start..value.span().end).chain(comma).collect()
    }
}

impl Document {
    /// Brings the text to the current version.
    pub(super) fn migrate(&mut self, mut steps: &[Step<'_>]) -> Result<()> {
        let version = self.version()?;
        let is_current = *version.get_ref() == VERSION;
        if !is_current {
            self.splice(vec![(version.span(), VERSION.to_string())]);
        }
        while !steps.is_empty() {
            let mut splices = Vec::new();
            for change in self.next_changes(&mut steps)? {
                if !is_current {
                    let note = Error::new(format!("{}, so {}", change.why.cause(), change.outcome));
                    let note = change.why.remedy().into_iter().fold(note, Error::fix);
                    self.notes.push(self.error_at(change.at, note));
                    splices.extend(change.splices);
                } else if !change.splices.is_empty() {
                    return Err(self.error_at(change.at, change.why));
                }
            }
            self.splice(splices);
        }
        Ok(())
    }

    fn version(&self) -> Result<Spanned<u32>> {
        #[derive(serde::Deserialize)]
        struct Header {
            version: Option<Spanned<u32>>,
        }
        let header: Header = toml::from_str(&self.text).map_err(|it| self.toml_error(&it))?;
        match header.version {
            Some(found) if (1..=VERSION).contains(found.get_ref()) => Ok(found),
            Some(found) => Err(self.error_at(
                found.span(),
                Error::new(format!("this Spillway reads versions 1 and {VERSION}, not {found}"))
                    .fix("use the release that the file was written for, or a later one"),
            )),
            None => Err(self.error(
                Error::new("it has no version").fix(format!("begin it with `version = {VERSION}`")),
            )),
        }
    }

    /// Takes steps off the front of `steps` until one finds something, and returns what it found.
    fn next_changes(&self, steps: &mut &[Step<'_>]) -> Result<Vec<Change>> {
        let file = DeTable::parse(&self.text).map_err(|it| self.toml_error(&it))?;
        let changes = RefCell::new(Vec::new());
        while changes.borrow().is_empty()
            && let Some(step) = steps.split_off_first()
        {
            step(Table { text: &self.text, entries: file.get_ref(), changes: &changes });
        }
        Ok(changes.take())
    }

    /// Makes the replacements. Each keeps the line breaks of what it replaces.
    fn splice(&mut self, mut splices: Vec<Splice>) {
        splices.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        for (range, new) in splices {
            let breaks = String::from_iter(self.text[range.clone()].matches('\n'));
            self.text.replace_range(range, &(new + &breaks));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(file: Table<'_>) {
        let why = || Error::new("it is gone").fix("do without");
        for table in [file].into_iter().chain(file.tables("inner")) {
            table.remove("old_key", why());
            table.replace("name", "title = 'x'", why());
        }
    }

    fn migrate(text: &str) -> Result<(toml::Table, Document)> {
        let mut document = Document::new("file", text);
        Ok((document.parse(&[&step])?, document))
    }

    #[test]
    fn a_key_is_changed_however_it_is_written_and_every_line_keeps_its_number() {
        for (old, new) in [
            ("old_key = 1 # why\na = 2", "a = 2"),
            ("'Old-Key' = [\n1,\n2]\na = 2", "a = 2"),
            ("old_key = { b = 1 }\na = 2", "a = 2"),
            ("old_key.b = 1\na = 2\nold_key.'c,d' = 1", "a = 2"),
            ("a = 2\n[old_key]\nb = 1\nc = 2\n[z]", "a = 2\n[z]"),
            ("inner.old_key = 1\ninner.name = 1", "inner.title = 'x'"),
            ("inner = { old_key = 1, a = 2 }", "inner.a = 2"),
            ("inner = { old_key = 1 # why\n, a = 2 }", "inner.a = 2"),
            ("inner = [{ a = 2, old_key = 1 }, { old_key = 1 }]", "inner = [{ a = 2 }, {}]"),
            ("[[inner]]\nname = [\n1]\n[[inner]]\nold_key = 1", "inner = [{ title = 'x' }, {}]"),
        ] {
            let text = format!("version = 1\n{old}\n# the end");
            let (table, document) = migrate(&text).unwrap();
            assert_eq!(table, format!("version = 2\n{new}").parse().unwrap(), "{old}");
            assert_eq!(document.text().lines().count(), text.lines().count(), "{old}");
        }
    }

    #[test]
    fn an_outdated_key_gets_a_note_in_version_1_and_an_error_in_version_2() {
        let (_, document) = migrate("version = 1\n\nold_key = 1").unwrap();
        let note = Error::new("file, line 3: it is gone, so `old_key` is ignored");
        assert_eq!(document.notes(), [note.fix("do without")]);
        let error = migrate("version = 2\n\nold_key = 1").unwrap_err();
        assert_eq!(error, Error::new("file, line 3: it is gone").fix("do without"));
    }

    #[test]
    fn a_step_sees_what_the_steps_before_it_did() {
        let mut document = Document::new("file", "version = 1\nname = 1");
        let second = |file: Table<'_>| file.remove("title", Error::new("that is gone too"));
        let table: toml::Table = document.parse(&[&step, &second]).unwrap();
        assert_eq!((table.len(), document.notes().len()), (1, 2));
    }
}
