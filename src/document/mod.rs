//! Reads versioned TOML files, and migrates old ones, with errors that give the line.

mod migration;
mod source;
mod values;

pub use migration::{Step, Table, VERSION};
pub use toml::Spanned;

use crate::units::ByteCount;
use crate::{Error, Result};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

/// The text of a config or a scenario.
#[derive(Debug, Default)]
pub struct Document {
    name: String,
    text: String,
    notes: Vec<Error>,
}

impl Document {
    /// Reads the file at `path`: UTF-8, or UTF-16 with a byte-order mark. If `path` is a pipe,
    /// this waits until the writer closes it, and fails if no writer appears.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_up_to(path, source::MAX_LEN)
    }

    /// Like [`Document::open`], for a file of up to `max_len` bytes in place of 4 MiB.
    pub fn open_up_to(path: &Path, max_len: ByteCount) -> Result<Self> {
        Ok(Self::decode(path, &source::read_any(path, max_len)?))
    }

    /// Like [`Document::open`], for a program that is already running and must not wait for another
    /// process. It refuses a pipe or a device.
    pub fn reopen(path: &Path) -> Result<Self> {
        Ok(Self::decode(path, &source::read_regular(path)?))
    }

    fn decode(path: &Path, bytes: &[u8]) -> Self {
        Self::new(&path.display().to_string(), &encoding_rs::UTF_8.decode(bytes).0)
    }

    /// A document that errors will call `name`.
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
        Self { name: name.into(), text, notes: Vec::new() }
    }

    /// The name that errors use for the document.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The document's text, as the parser sees it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Parses the document as a `T`. A file of version 1 first goes through `steps`, which rewrite
    /// its text and leave [notes](Self::notes). Every line keeps its number.
    pub fn parse<T: DeserializeOwned>(&mut self, steps: &[Step<'_>]) -> Result<T> {
        self.migrate(steps)?;
        toml::from_str(&self.text).map_err(|error| self.toml_error(&error))
    }

    /// What the migration changed, for the user to see.
    pub fn notes(&self) -> &[Error] {
        &self.notes
    }

    fn toml_error(&self, error: &toml::de::Error) -> Error {
        match error.span() {
            Some(span) => self.error_at(span, explain(error.message())),
            None => self.error(explain(error.message())),
        }
    }

    /// Prefixes `error` with the document's name.
    pub fn error(&self, error: Error) -> Error {
        error.within(&self.name)
    }

    /// Prefixes `error` with the document's name and the line on which the bytes `span` start.
    pub fn error_at(&self, span: Range<usize>, error: Error) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        error.within(format!("{}, line {line}", self.name))
    }
}

/// Wraps a value that has no position in any file, because a default, a flag or a program set it.
pub fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

/// The fix to suggest when `name` is not among the `known` names: the most similar name, or the
/// list of names if none is similar.
pub fn suggest(name: &str, known: impl IntoIterator<Item = impl Display>) -> String {
    let known: Vec<String> = known.into_iter().map(|it| it.to_string()).collect();
    let similarity =
        |other: &&String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(&nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of {}", known[..known.len().min(50)].join(", ")),
        None => "define one first".into(),
    }
}

/// Puts a message from the TOML parser or from serde in the form of a cause and a fix.
fn explain(message: &str) -> Error {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next().unwrap_or_default(), quoted.next(), message.split_once("\n  fix: ")) {
        (.., Some((cause, fix))) => Error::new(cause).fix(fix),
        ("unknown field", Some(name), _) => Error::new(format!("there is no key `{name}` here")).fix(suggest(name, quoted)),
        ("unknown variant", Some(name), _) => Error::new(format!("`{name}` is not one of the choices")).fix(suggest(name, quoted)),
        ("missing field", Some(name), _) => Error::new(format!("this table has no `{name}`")).fix(format!("add `{name} = …`")),
        _ if message.starts_with("invalid type: string") => Error::new(message).fix("write plain numbers, true and false without quotes, and lists in [ ]"),
        _ => Error::new(message).fix("check the line against the manual; text and units go in straight quotes, like \"10ms\""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Rate;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Example {
        version: u32,
        rate: Rate,
    }

    fn read(bytes: &[u8]) -> Result<Example> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Document::open(file.path())?.parse(&[])
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "\u{feff}version = 1\r\nrate\u{a0}= \"10 Gbps\" # café\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16, b"version = 1\rrate = 10_000_000_000 # caf\xe9"] {
            assert_eq!(read(bytes), Ok(Example { version: 2, rate: Rate::from_mbps(10_000) }));
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_a_suggestion() {
        for (text, expected) in [
            (
                "version = 1\n\nrtae = 1",
                "line 3: there is no key `rtae` here\n  fix: did you mean `rate`?",
            ),
            (
                "version = 1\nrate = \"10 Gbits a second\"",
                "line 2: \"10 Gbits a second\" is not a rate",
            ),
            ("version = 1\nrate = 10Gbit", "line 2: "),
            ("version = 3\nspeed = 1", "line 1: this Spillway reads versions 1 and 2, not 3"),
            ("version = \"1\"", "without quotes"),
            ("rate = \"1G\"", "`version = 2`"),
        ] {
            let error = read(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected) && error.contains("fix: "), "{error}");
        }
    }
}
