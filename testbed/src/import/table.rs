//! Reads a CSV of flows, as spreadsheets save it.

use super::TimeUnit;
use super::columns::Column;
use super::lines::{Line, MAX_LINE};
use super::notation::{Decimal, Evidence};
use super::traffic::{Endpoint, Traffic, Transfer};
use crate::model::scenario::MAX_FLOWS;
use csv::StringRecord;
use spillway::document::Document;
use spillway::units::{ByteCount, Span};
use spillway::{Error, Result};
use std::collections::BTreeSet;
use std::net::IpAddr;

pub(super) const DELIMITERS: [char; 3] = [',', ';', '\t'];
/// The most lines of text above the heading.
const MAX_TITLES: usize = 100;

#[derive(Default)]
struct Table<'a> {
    /// The columns that mean something, each with its index. It is empty until a heading or a flow
    /// has been read.
    columns: Vec<(usize, Column)>,
    /// Each flow's cells in those columns.
    rows: Vec<(Line<'a>, Vec<String>)>,
    /// The numbers of the other columns that are not empty, and the lines on which any is not.
    others: (BTreeSet<usize>, Vec<usize>),
    traffic: Traffic,
}

pub(super) fn read(
    document: &Document,
    unit: Option<TimeUnit>,
    decimal: Option<Decimal>,
) -> Result<Traffic> {
    let first = document.text().lines().find(|it| it.contains(DELIMITERS)).unwrap_or_default();
    // A semicolon or a tab separates the cells where a comma may be part of a number.
    let delimiter = DELIMITERS.into_iter().rfind(|it| first.contains(*it)).unwrap_or(',');
    let table = Table::read(document, delimiter)?;
    let marks =
        decimal.map_or_else(|| table.marks(delimiter), |it| Ok(vec![it; table.columns.len()]))?;
    let Table { columns, rows, others: (others, lines), mut traffic } = table;
    let mut has_bare_times = false;
    for (line, cells) in &rows {
        let mut flow = Row { line: *line, unit, ends: [None, None], transfer: Transfer::default() };
        for ((&(_, column), cell), mark) in columns.iter().zip(cells).zip(&marks) {
            flow.take(column, cell, *mark)?;
            has_bare_times |= column == Column::Start(None)
                && mark.plain(cell).is_some_and(|it| it.parse().is_ok_and(|it: f64| it > 0.0));
        }
        traffic.add(flow.finish()?).map_err(|error| line.locate(error))?;
    }
    let others = Vec::from_iter(others.iter().take(10).map(usize::to_string)).join(", ");
    let what = format!("a scenario has no use for column {others}");
    lines.into_iter().for_each(|line| traffic.remark(line, &what));
    if has_bare_times && unit.is_none() {
        traffic.notes.push("Start times are taken as seconds. --time-unit changes that.".into());
    }
    traffic.start_at_zero(&Vec::from_iter(rows.iter().map(|(line, _)| *line))).map(|()| traffic)
}

impl<'a> Table<'a> {
    /// Stops after one flow too many, which is then refused.
    fn read(document: &'a Document, delimiter: char) -> Result<Self> {
        let (text, mut table) = (document.text(), Self::default());
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter as u8).has_headers(false).flexible(true);
        let (mut number, mut counted) = (1, 0);
        for row in builder.from_reader(text.as_bytes()).records() {
            let mut row = row.map_err(|error| document.error(Error::new(error)))?;
            // The reader's own position is that of any blank lines before the row.
            let rest = &text[row.position().map_or(0, |it| it.byte() as usize)..];
            let start = text.len() - rest.trim_start_matches('\n').len();
            number += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
            let line = Line { file: document.name(), number, text: "" };
            if row.as_slice().len() > MAX_LINE {
                return Err(line.error("a quotation mark here is not closed", "remove it"));
            }
            row.trim();
            if table.is_flow(line, &row)? {
                table.add(line, &row);
            }
            if table.rows.len() > MAX_FLOWS {
                break;
            }
        }
        Ok(table)
    }

    /// Takes in a row that is blank, a comment, a title or the heading. Returns true for any other.
    fn is_flow(&mut self, line: Line<'_>, row: &StringRecord) -> Result<bool> {
        let has_number = row.iter().skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        if row.iter().all(str::is_empty) || row[0].starts_with("sep=") {
            return Ok(false);
        }
        if self.columns.is_empty() && !has_number {
            if self.traffic.remarks.first().is_some_and(|it| it.lines.len() == MAX_TITLES) {
                let fix = "name the columns source, destination, bytes and start";
                return Err(line.error("no line up to here is a heading or a flow", fix));
            }
            let columns = Column::all(line, row)?.into_iter().flatten().enumerate();
            self.columns.extend(columns.filter(|(_, it)| *it != Column::Other));
            if self.columns.is_empty() && !row[0].starts_with('#') {
                self.traffic.remark(line.number, "this names no columns, and is taken as a title");
            }
            return Ok(false);
        }
        if row[0].starts_with('#') && has_number {
            self.traffic.remark(line.number, "this begins with #, and is taken as a comment");
        }
        Ok(!row[0].starts_with('#'))
    }

    fn add(&mut self, line: Line<'a>, row: &StringRecord) {
        if self.columns.is_empty() {
            self.columns.extend(Column::DEFAULT.into_iter().enumerate());
        }
        let cell = |i: usize| row.get(i).unwrap_or_default().trim_matches('"');
        self.rows.push((line, self.columns.iter().map(|&(i, _)| cell(i).into()).collect()));
        let is_other = |i: &usize| !cell(*i).is_empty() && self.columns.iter().all(|it| it.0 != *i);
        let others = Vec::from_iter((0..row.len()).filter(is_other).take(10).map(|i| i + 1));
        self.others.1.extend((!others.is_empty()).then_some(line.number));
        self.others.0.extend(others);
    }

    /// The decimal mark of each column.
    fn marks(&self, delimiter: char) -> Result<Vec<Decimal>> {
        let mut all = vec![Evidence::None; self.columns.len()];
        for (line, cells) in &self.rows {
            for ((evidence, cell), (_, column)) in all.iter_mut().zip(cells).zip(&self.columns) {
                if !matches!(column, Column::Source | Column::Destination) || is_number(cell) {
                    evidence.add(*line, cell)?;
                }
            }
        }
        let usual = [(',', Decimal::Point), (';', Decimal::Comma)];
        let usual = usual.into_iter().find(|it| it.0 == delimiter).map(|it| it.1);
        let columns = all.iter().zip(&self.columns);
        columns.map(|(own, (_, column))| own.decide(&all, column.is_whole(), usual)).collect()
    }
}

/// Whether a host's cell is a number, and so neither a name nor an address.
fn is_number(cell: &str) -> bool {
    !cell.contains(char::is_alphabetic)
        && cell.parse::<IpAddr>().is_err()
        && [Decimal::Point, Decimal::Comma]
            .iter()
            .any(|mark| mark.plain(cell).is_some_and(|it| it.parse::<f64>().is_ok()))
}

/// A flow, as far as its cells have been read.
struct Row<'a> {
    line: Line<'a>,
    unit: Option<TimeUnit>,
    ends: [Option<Endpoint>; 2],
    transfer: Transfer,
}

impl Row<'_> {
    fn take(&mut self, column: Column, cell: &str, mark: Decimal) -> Result<()> {
        let Self { line, unit, ends, transfer } = self;
        // A cell that does not fit the mark must not be read with the other one.
        let plain = mark.plain(cell).ok_or_else(|| {
            line.error(format!("{cell:?} is no number"), "correct it, or check --decimal")
        });
        let is_bare = plain.as_ref().is_ok_and(|it| it.parse::<f64>().is_ok());
        match column {
            _ if cell.is_empty() => {}
            Column::Source | Column::Destination => {
                let host = if is_number(cell) { line.host(&plain?)? } else { Endpoint::new(cell) };
                ends[usize::from(column == Column::Destination)] = Some(host);
            }
            Column::Size(scale) if is_bare => {
                transfer.bytes = (line.number(&plain?, "size")? * scale as f64).round() as u64;
            }
            Column::Size(_) => transfer.bytes = line.parse::<ByteCount>(&plain?)?.0,
            Column::Start(own) if is_bare => {
                let seconds = own.unwrap_or(unit.unwrap_or(TimeUnit::S).seconds());
                transfer.start = line.multiple_of(&plain?, seconds)?;
            }
            Column::Start(_) => transfer.start = line.parse::<Span>(&plain?)?.0,
            Column::Dscp => match line.whole(&plain?, "DSCP")? {
                dscp @ 0..64 => transfer.dscp = Some(dscp as u8),
                _ => return Err(line.error("there is no such DSCP", "use 0 to 63")),
            },
            Column::Rate(scale) if is_bare => {
                let bps = line.number(&plain?, "rate")? * scale as f64;
                transfer.rate = Some(line.parse(&bps.to_string())?);
            }
            Column::Rate(_) => transfer.rate = Some(line.parse(&plain?)?),
            Column::Other => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<Transfer> {
        let [Some(from), Some(to)] = self.ends else {
            let fix = "give source, destination, bytes and start";
            return Err(self.line.error("this row lacks a host", fix));
        };
        Ok(Transfer { from, to, ..self.transfer })
    }
}
