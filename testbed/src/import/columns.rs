//! Reads the headings of a CSV, such as `dst`, `Size (MiB)` or `start_us`.

use super::TimeUnit;
use super::lines::Line;
use spillway::Result;
use spillway::units::{ByteCount, Rate};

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
    Start(Option<TimeUnit>),
    Dscp,
    /// Holds the bit/s that 1 stands for.
    Rate(u64),
    Other,
}

impl Column {
    /// The columns of a file that has no heading.
    pub const DEFAULT: [Self; 4] =
        [Self::Source, Self::Destination, Self::Size(1), Self::Start(None)];

    /// Returns `None` if `row` names no host's column, as a title does.
    pub fn all(line: Line<'_>, row: &csv::StringRecord) -> Result<Option<Vec<Self>>> {
        let named = |heading| {
            Self::named(heading).ok_or_else(|| {
                let fix = "write it like `size (MiB)`, `start (us)` or `rate (Gbps)`";
                line.error(format!("the unit in the heading {heading:?} is unknown"), fix)
            })
        };
        if !row.iter().any(|it| matches!(Self::named(it), Some(Self::Source | Self::Destination))) {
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

    /// Returns `None` if the heading has a unit that is not known.
    fn named(heading: &str) -> Option<Self> {
        let heading = heading.to_lowercase().replace(['µ', 'μ'], "u").replace("/s", "ps");
        let words = heading.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
        let has = |names: &[&str]| words.clone().any(|word| names.contains(&word));
        let unit = String::from_iter(words.clone().filter(|it| !FILLERS.contains(it)));
        Some(match () {
            () if has(&["port", "qp", "end", "stop", "finish", "completion"]) => Self::Other,
            () if has(&["source", "src", "from", "sender"]) => Self::Source,
            () if has(&["destination", "dst", "dest", "to", "receiver"]) => Self::Destination,
            () if has(&["size"]) || unit.ends_with("bytes") => Self::Size(size_unit(&unit)?),
            () if has(&["start", "time", "timestamp"]) && unit.is_empty() => Self::Start(None),
            () if has(&["start", "time", "timestamp"]) => Self::Start(Some(time_unit(&unit)?)),
            () if has(&["dscp"]) => Self::Dscp,
            () if has(&["rate"]) => {
                let thousand: Rate =
                    format!("1000{}", unit.replace("bitps", "bps")).parse().ok()?;
                Self::Rate(thousand.bps() / 1000)
            }
            () => Self::Other,
        })
    }
}

fn size_unit(unit: &str) -> Option<u64> {
    let short = [("bytes", "b"), ("kilo", "k"), ("mega", "m"), ("giga", "g")];
    let unit =
        short.into_iter().fold(unit.to_owned(), |unit, (long, short)| unit.replace(long, short));
    format!("1{unit}").parse().ok().map(|it: ByteCount| it.0)
}

fn time_unit(unit: &str) -> Option<TimeUnit> {
    Some(match unit.trim_end_matches("econds").trim_end_matches("ec") {
        "s" => TimeUnit::S,
        "ms" | "millis" => TimeUnit::Ms,
        "us" | "micros" => TimeUnit::Us,
        "ns" | "nanos" => TimeUnit::Ns,
        "ps" | "picos" => TimeUnit::Ps,
        _ => return None,
    })
}
