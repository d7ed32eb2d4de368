//! Splits a text file into lines and words, and reads numbers with errors that name the line.

use super::TimeUnit;
use super::traffic::Endpoint;
use spillway::document::Document;
use spillway::{Error, Result};
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

/// The longest line, in bytes. A list of 8,192 switches fits.
pub(super) const MAX_LINE: usize = 64 << 10;
pub(super) const BEYOND_COUNT: &str =
    "this is beyond the count at the top of the file, so ns-3 ignores it too";

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub file: &'a str,
    /// Counting from 1.
    pub number: usize,
    pub text: &'a str,
}

/// The lines that have more than a comment, which begins with `#`.
pub(super) fn of(document: &Document) -> impl Iterator<Item = Line<'_>> {
    let line = |(number, text)| Line { file: document.name(), number, text };
    let texts = document.text().lines().map(|it| it.split('#').next().unwrap_or_default().trim());
    (1..).zip(texts).map(line).filter(|line| !line.text.is_empty())
}

pub(super) fn check_lengths(document: &Document) -> Result<()> {
    let long = (1..).zip(document.text().lines()).find(|(_, text)| text.len() > MAX_LINE);
    long.map_or(Ok(()), |(number, text)| {
        let line = Line { file: document.name(), number, text };
        Err(line.error("this line is longer than 64 KiB", "put each flow on a line of its own"))
    })
}

impl<'a> Line<'a> {
    pub fn words(self) -> std::str::SplitWhitespace<'a> {
        self.text.split_whitespace()
    }

    pub fn error(self, cause: impl Display, fix: impl Display) -> Error {
        self.locate(Error::new(cause).fix(fix))
    }

    pub fn locate(self, error: Error) -> Error {
        error.within(format!("{}, line {}", self.file, self.number))
    }

    /// The line's words, if there are as many as `names` has.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> Result<[&'a str; N]> {
        Vec::from_iter(self.words()).try_into().map_err(|words: Vec<_>| {
            let cause = format!("this line has {} values, and needs {N}", words.len());
            self.error(cause, format!("write {}", names.join(", ")))
        })
    }

    /// Refuses a file that has fewer of `what` than this line declares.
    pub fn check_count(self, declared: u64, found: usize, what: &str) -> Result<()> {
        if (found as u64) < declared {
            let cause = format!("this declares {declared} {what}, but the file has {found}");
            return Err(self.error(cause, "copy the whole file again, or correct the count"));
        }
        Ok(())
    }

    pub fn parse<T: FromStr<Err = Error>>(self, word: &str) -> Result<T> {
        word.parse().map_err(|error| self.locate(error))
    }

    pub fn host(self, word: &str) -> Result<Endpoint> {
        self.whole(word, "host's number").map(Endpoint::Number)
    }

    /// Reads a number that is not negative. `what` names it in the error.
    pub fn number(self, word: &str, what: &str) -> Result<f64> {
        let number = word.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
        number.ok_or_else(|| {
            self.error(format!("{word:?} is no {what}"), "write a number, 0 or more")
        })
    }

    pub fn whole(self, word: &str, what: &str) -> Result<u64> {
        let number = Some(self.number(word, what)?).filter(|it| it.fract() == 0.0);
        let error = || self.error(format!("{word:?} is no {what}"), "write a whole number");
        number.map(|it| it as u64).ok_or_else(error)
    }

    pub fn time(self, word: &str, unit: TimeUnit) -> Result<Duration> {
        self.multiple_of(word, unit.seconds())
    }

    /// Reads a time whose unit is this many `seconds`.
    pub fn multiple_of(self, word: &str, seconds: f64) -> Result<Duration> {
        Duration::try_from_secs_f64(self.number(word, "time")? * seconds)
            .map_err(|_| self.error(format!("the time {word} is too large"), "check --time-unit"))
    }
}
