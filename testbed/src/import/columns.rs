//! Reads the headings of a CSV, such as `dst`, `Size (MiB)` or `start_us`.
//!
//! A unit goes to the parser that reads it in a cell, so it means the same in both.

use super::lines::Line;
use spillway::Result;
use spillway::units::{ByteCount, Rate, Span};

/// Words that say nothing about a column's unit.
const FILLERS: [&str; 12] = [
    "size",
    "start",
    "time",
    "timestamp",
    "rate",
    "in",
    "at",
    "of",
    "flow",
    "message",
    "msg",
    "transfer",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Source,
    Destination,
    /// Holds the bytes that 1 stands for.
    Size(u64),
    /// Holds the seconds that 1 stands for, if the heading says.
    Start(Option<f64>),
    Dscp,
    /// Holds the bit/s that 1 stands for.
    Rate(u64),
    Other,
}

impl Column {
    /// The columns of a file that has no heading.
    pub const DEFAULT: [Self; 4] =
        [Self::Source, Self::Destination, Self::Size(1), Self::Start(None)];

    /// Returns `None` if `row` is a title, and no heading.
    pub fn all(line: Line<'_>, row: &csv::StringRecord) -> Result<Option<Vec<Self>>> {
        let named = |heading| {
            Self::named(heading).ok_or_else(|| {
                let fix = "write it like `size (MiB)`, `start (us)` or `rate (Gbps)`";
                line.error(format!("the unit in the heading {heading:?} is unknown"), fix)
            })
        };
        let is_host =
            |cell: &&str| matches!(Self::named(cell), Some(Self::Source | Self::Destination));
        // A line above the heading, such as `Source: our cluster`, may have one such word by chance.
        let (hosts, cells) = (row.iter().filter(is_host), row.iter().filter(|it| !it.is_empty()));
        if matches!((hosts.count(), cells.count()), (0, _) | (1, ..=2)) {
            return Ok(None);
        }
        let columns = row.iter().map(named).collect::<Result<Vec<_>>>()?;
        let count = |is_it: fn(&Self) -> bool| columns.iter().filter(|it| is_it(it)).count();
        let needed = [
            count(|it| *it == Self::Source),
            count(|it| *it == Self::Destination),
            count(|it| matches!(it, Self::Size(_))),
        ];
        if needed != [1; 3] || count(|it| matches!(it, Self::Start(_))) > 1 {
            let fix = "name them source, destination, bytes and start";
            return Err(line.error("these headings do not name each of the columns once", fix));
        }
        Ok(Some(columns))
    }

    /// Whether a number with no unit of its own cannot have a fraction here.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Source | Self::Destination | Self::Size(1) | Self::Dscp)
    }

    /// Returns `None` if the heading has a unit that is not known.
    fn named(heading: &str) -> Option<Self> {
        let heading = heading.replace(['µ', 'μ'], "u").replace("/s", "ps");
        let words = words(&heading);
        let is_in =
            |names: &[&str], word: &str| names.iter().any(|it| it.eq_ignore_ascii_case(word));
        let has = |names: &[&str]| words.iter().any(|word| is_in(names, word));
        let unit = String::from_iter(words.iter().copied().filter(|it| !is_in(&FILLERS, it)));
        let lower = unit.to_lowercase();
        Some(match () {
            () if has(&["port", "qp", "end", "stop", "finish", "completion"]) => Self::Other,
            () if has(&["source", "src", "from", "sender"]) => Self::Source,
            () if has(&["destination", "dst", "dest", "to", "receiver"]) => Self::Destination,
            () if has(&["size"]) || lower.ends_with("bytes") => Self::Size(size_unit(&lower)?),
            () if has(&["start", "time", "timestamp"]) && unit.is_empty() => Self::Start(None),
            () if has(&["start", "time", "timestamp"]) => Self::Start(Some(time_unit(&lower)?)),
            () if has(&["dscp"]) => Self::Dscp,
            () if has(&["rate"]) => Self::Rate(rate_unit(&unit)?),
            () => Self::Other,
        })
    }
}

/// Splits `start_time`, `start time` and `startTime` alike.
fn words(heading: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in heading.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()) {
        let is_hump = |[a, b]: &[u8; 2]| a.is_ascii_lowercase() && b.is_ascii_uppercase();
        while let Some(at) = rest.as_bytes().array_windows().position(is_hump) {
            words.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        words.push(rest);
    }
    words
}

/// Shortens a unit that is spelled out in lower case, such as `megabytes`.
fn short(unit: &str) -> String {
    let short = [("bytes", "B"), ("kilo", "k"), ("mega", "m"), ("giga", "g"), ("bitps", "bps")];
    short.into_iter().fold(unit.to_owned(), |unit, (long, short)| unit.replace(long, short))
}

fn size_unit(unit: &str) -> Option<u64> {
    format!("1{}", short(unit)).parse().ok().map(|it: ByteCount| it.0)
}

/// The case of the letter before `ps` tells bytes from bits.
fn rate_unit(unit: &str) -> Option<u64> {
    let unit = if unit.ends_with("Bps") { unit.into() } else { short(&unit.to_lowercase()) };
    format!("1000{unit}").parse().ok().map(|thousand: Rate| thousand.bps() / 1000)
}

fn time_unit(unit: &str) -> Option<f64> {
    let short = match unit.trim_end_matches("econds").trim_end_matches("ec") {
        "millis" => "ms",
        "micros" => "us",
        "nanos" => "ns",
        "picos" | "ps" => return Some(1e-12),
        "minutes" => "min",
        short => short,
    };
    format!("1{short}").parse().ok().map(|it: Span| it.0.as_secs_f64())
}
