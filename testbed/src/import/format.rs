//! Tells a text file's format by its content.

use super::{htsim, lines, table};
use clap::ValueEnum;
use serde::Serialize;
use spillway::document::Document;
use spillway::{Error, Result};

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Format {
    Htsim,
    Hpcc,
    Conweave,
    Ns3Rdma,
    HpccTopology,
    Cdf,
    Msccl,
    Csv,
    Capture,
}

impl Format {
    /// Goes by the first line that is neither blank nor a comment.
    pub fn of(document: &Document) -> Result<Self> {
        if document.text().trim_start().starts_with('<') {
            return Ok(Self::Msccl);
        }
        lines::check_lengths(document)?;
        let Some(first) = lines::of(document).next() else {
            let error = Error::new("it is empty").fix("check that it is the right file");
            return Err(document.error(error));
        };
        let is_numeric = first.words().all(|word| word.parse::<f64>().is_ok());
        let keyword = first.words().next().unwrap_or_default();
        Ok(match first.words().count() {
            _ if htsim::HEADERS.contains(&keyword) || keyword.contains("->") => Self::Htsim,
            1 if is_numeric => Self::of_flows(document, first.whole(keyword, "count")?)?,
            2 if is_numeric => Self::Cdf,
            3 | 4 | 6 if is_numeric && has_link(document) => Self::HpccTopology,
            _ if lines::of(document).take(3).any(|it| it.text.contains(table::DELIMITERS)) => {
                Self::Csv
            }
            _ => {
                let fix = "name it with --format, whose values --help lists";
                return Err(first.error("this begins no format that is known", fix));
            }
        })
    }

    /// A flow of HPCC ends in a port, bytes and a start. One of ns3-rdma has as many values, and ends
    /// in packets, a start and a later stop.
    fn of_flows(document: &Document, count: u64) -> Result<Self> {
        let rows = || lines::of(document).skip(1).take(count as usize);
        let Some(first) = rows().next() else { return Ok(Self::Hpcc) };
        if first.words().count() == 5 {
            return Ok(Self::Conweave);
        }
        let mut all_could_stop = true;
        for row in rows() {
            let words = Vec::from_iter(row.words().skip(3));
            let numbers = Vec::from_iter(words.iter().map_while(|it| it.parse::<f64>().ok()));
            match numbers[..] {
                [packets, start, stop] if stop > start => {
                    if packets > u16::MAX.into() || words[1].contains('.') {
                        return Ok(Self::Ns3Rdma);
                    }
                }
                _ => all_could_stop = false,
            }
        }
        let cause = "this may end in a port, bytes and a start, or in packets, a start and a stop";
        match all_could_stop {
            true => Err(first.error(cause, "give --format hpcc or --format ns3-rdma")),
            false => Ok(Self::Hpcc),
        }
    }
}

/// Whether lines of plain numbers, which would list the switches, are followed by a link.
fn has_link(document: &Document) -> bool {
    let mut lines = lines::of(document).enumerate();
    let other = lines.find(|(_, line)| line.words().any(|word| word.parse::<f64>().is_err()));
    other.is_some_and(|(before, line)| {
        before >= 2 && line.words().skip(2).any(|unit| unit.ends_with('s'))
    })
}
