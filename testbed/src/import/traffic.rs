//! Holds a workload in the form that every format's reader yields.

use super::lines::Line;
use crate::model::scenario::{MAX_FLOWS, MAX_TIME, MAX_TRANSFER, Stage, Wait};
use serde::Serialize;
use spillway::units::{ByteCount, Rate};
use spillway::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

/// A remark lists at most this many of its lines in text. JSON has them all.
const LINES_SHOWN: usize = 10;

#[derive(Default)]
pub(super) struct Traffic {
    pub transfers: Vec<Transfer>,
    /// A wait names a transfer by its index, and a barrier by its index plus the transfers' number.
    pub barriers: Vec<Wait>,
    /// How many hosts the file says that there are.
    pub declared_hosts: usize,
    /// For a capture, its data packets, and how many of them were resent.
    pub captured: Option<(u64, u64)>,
    pub remarks: Vec<Remark>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub(super) struct Transfer {
    pub from: Endpoint,
    pub to: Endpoint,
    /// It is 0 if the transfer is endless.
    pub bytes: u64,
    pub is_endless: bool,
    pub start: Duration,
    pub wait: Wait,
    pub dscp: Option<u8>,
    pub rate: Option<Rate>,
}

/// A host, as the file calls it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Endpoint {
    /// Counting from 0.
    Number(u64),
    Address(std::net::IpAddr),
    /// A name's text, and then the number that it ends in, so that `gpu9` sorts before `gpu10`.
    Name(String, Option<u64>, String),
}

/// Something on these lines of the file that the scenario cannot express.
#[derive(Serialize)]
pub(super) struct Remark {
    /// The lines of the file, counting from 1.
    pub lines: Vec<usize>,
    /// What they have, and what became of it.
    pub what: String,
}

impl Traffic {
    pub fn add(&mut self, transfer: Transfer) -> Result<()> {
        let (cause, fix) = match transfer.bytes {
            _ if self.transfers.len() == MAX_FLOWS => {
                (format!("there are more than {MAX_FLOWS} flows"), "import a part of the workload")
            }
            _ if transfer.from == transfer.to => (
                format!("this flow goes from {} to itself", transfer.from),
                "remove it, or correct it",
            ),
            0 if !transfer.is_endless => ("this flow has no bytes".into(), "give it a size"),
            bytes if bytes > MAX_TRANSFER.0 => (
                format!("this flow has {}", ByteCount(bytes)),
                "split it into flows of 16GiB or less",
            ),
            _ => {
                self.transfers.push(transfer);
                return Ok(());
            }
        };
        Err(Error::new(cause).fix(fix))
    }

    pub fn remark(&mut self, line: usize, what: &str) {
        match self.remarks.iter_mut().find(|it| it.what == what) {
            Some(remark) => remark.lines.push(line),
            None => self.remarks.push(Remark { lines: vec![line], what: what.into() }),
        }
    }

    /// Moves the first start to time 0, and refuses a start that is later than any run lasts.
    /// `lines` has each transfer's line.
    pub fn start_at_zero(&mut self, lines: &[Line<'_>]) -> Result<()> {
        let timed = self.transfers.iter().filter(|it| it.wait.needed == 0);
        let first = timed.map(|it| it.start).min().unwrap_or_default();
        if !first.is_zero() {
            self.notes.push(format!("The first flow starts at {first:?}, which is now time 0."));
        }
        for (transfer, line) in self.transfers.iter_mut().zip(lines) {
            transfer.start = transfer.start.saturating_sub(first);
            if transfer.start >= MAX_TIME {
                let cause = format!("this flow starts {:?} after the first", transfer.start);
                return Err(line.error(cause, "a run lasts under 10min: check --time-unit"));
            }
        }
        Ok(())
    }

    /// What each transfer waits for, and then each barrier.
    pub fn waits(&self) -> Vec<Wait> {
        self.transfers.iter().map(|it| &it.wait).chain(&self.barriers).cloned().collect()
    }

    /// The most that any host sends, or receives.
    pub fn bytes_of_busiest_host(&self) -> u64 {
        let mut bytes = BTreeMap::<_, u64>::new();
        for transfer in &self.transfers {
            for end in [&transfer.from, &transfer.to].into_iter().enumerate() {
                *bytes.entry(end).or_default() += transfer.bytes;
            }
        }
        bytes.into_values().max().unwrap_or_default()
    }

    pub fn endpoints(&self) -> BTreeSet<&Endpoint> {
        self.transfers.iter().flat_map(|it| [&it.from, &it.to]).collect()
    }

    /// The endpoints, if there are any and all are numbers.
    pub fn numbers(&self) -> Option<BTreeSet<u64>> {
        let number = |it: &Endpoint| if let Endpoint::Number(it) = it { Some(*it) } else { None };
        let numbers: BTreeSet<_> =
            self.endpoints().into_iter().map(number).collect::<Option<_>>()?;
        Some(numbers).filter(|it| !it.is_empty())
    }

    /// Each endpoint's position among the hosts that the workload needs, in the endpoints' order.
    pub fn positions(&self) -> Vec<usize> {
        let endpoints = self.endpoints();
        let ranks = endpoints.iter().map(|it| Some(it.rank()? as usize)).collect::<Option<_>>();
        ranks.unwrap_or_else(|| (0..endpoints.len()).collect())
    }

    /// The hosts that the workload needs. Where hosts have numbers, those that are skipped count.
    pub fn hosts_needed(&self) -> usize {
        self.positions().into_iter().map(|it| it + 1).fold(self.declared_hosts, usize::max)
    }
}

/// A wait for all of `after`.
pub(super) fn wait_for_all(after: impl IntoIterator<Item = (usize, Stage)>) -> Wait {
    let after = Vec::from_iter(after);
    Wait { needed: after.len(), after }
}

impl Endpoint {
    pub fn new(text: &str) -> Self {
        let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let name = || Self::Name(stem.into(), text[stem.len()..].parse().ok(), text.into());
        text.parse()
            .map(Self::Number)
            .or(text.parse().map(Self::Address))
            .unwrap_or_else(|_| name())
    }

    /// Its position among the hosts, if it is a number or has a generated host's name, like `h3`.
    pub fn rank(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(stem, number, _) if stem == "h" => (*number)?.checked_sub(1),
            _ => None,
        }
        .filter(|rank| *rank < u32::MAX.into())
    }
}

impl Default for Endpoint {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Address(address) => address.fmt(f),
            Self::Name(.., text) => text.escape_debug().fmt(f),
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = Vec::from_iter(self.lines.iter().take(LINES_SHOWN).map(usize::to_string));
        write!(f, "line{} {}", if self.lines.len() == 1 { "" } else { "s" }, shown.join(", "))?;
        if self.lines.len() > LINES_SHOWN {
            write!(f, " and {} more", self.lines.len() - LINES_SHOWN)?;
        }
        write!(f, ": {}", self.what)
    }
}
