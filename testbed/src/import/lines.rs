//! Splits a text file into lines and words, and reads numbers with errors that name the line.

use super::TimeUnit;
use spillway::document::Document;
use spillway::{Error, Result};
use std::fmt::Display;
use std::time::Duration;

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
        Duration::try_from_secs_f64(self.number(word, "time")? * unit.seconds())
            .map_err(|_| self.error(format!("the time {word} is too large"), "check --time-unit"))
    }
}
