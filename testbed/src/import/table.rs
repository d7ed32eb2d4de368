//! Reads a CSV of flows, as spreadsheets save it.

use super::TimeUnit;
use super::columns::Column;
use super::lines::Line;
use super::traffic::{Endpoint, Traffic, Transfer};
use csv::StringRecord;
use spillway::document::Document;
use spillway::units::{ByteCount, Rate, Span};
use spillway::{Error, Result};

pub(super) const DELIMITERS: [char; 3] = [',', ';', '\t'];

struct Table {
    delimiter: char,
    unit: Option<TimeUnit>,
    /// `None` until a heading or a flow has been read.
    columns: Option<Vec<Column>>,
    traffic: Traffic,
    has_bare_times: bool,
}

pub(super) fn read(document: &Document, unit: Option<TimeUnit>) -> Result<Traffic> {
    let text = document.text();
    let first = text.lines().find(|it| it.contains(DELIMITERS)).unwrap_or_default();
    // A semicolon or a tab separates the cells where a comma may be part of a number.
    let delimiter = DELIMITERS.into_iter().rfind(|it| first.contains(*it)).unwrap_or(',');
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter as u8).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut table = Table {
        delimiter,
        unit,
        columns: None,
        traffic: Traffic::default(),
        has_bare_times: false,
    };
    let (mut lines, mut number, mut counted) = (Vec::new(), 1, 0);
    for row in builder.from_reader(text.as_bytes()).records() {
        let row = row.map_err(|error| document.error(Error::new(error)))?;
        // The reader's own position is that of any blank lines before the row.
        let rest = &text[row.position().map_or(0, |it| it.byte() as usize)..];
        let start = text.len() - rest.trim_start_matches('\n').len();
        number += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        let line = Line { file: document.name(), number, text: "" };
        if table.is_flow(line, &row)? {
            let transfer = table.transfer(line, &row)?;
            table.traffic.add(transfer).map_err(|error| line.locate(error))?;
            lines.push(line);
        }
    }
    if table.has_bare_times {
        table
            .traffic
            .notes
            .push("Start times are taken as seconds. --time-unit changes that.".into());
    }
    table.traffic.start_at_zero(&lines).map(|()| table.traffic)
}

impl Table {
    /// Takes in a row that is blank, a comment, a title or the heading. Returns true for any other.
    fn is_flow(&mut self, line: Line<'_>, row: &StringRecord) -> Result<bool> {
        let has_number = row.iter().skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        if row.iter().all(str::is_empty) || row[0].starts_with("sep=") {
            return Ok(false);
        }
        if self.columns.is_none() && !has_number {
            self.columns = Column::all(line, row)?;
            if self.columns.is_none() && !row[0].starts_with('#') {
                self.traffic.remark(line.number, "this names no columns, and is taken as a title");
            }
            return Ok(false);
        }
        if row[0].starts_with('#') && has_number {
            self.traffic.remark(line.number, "this begins with #, and is taken as a comment");
        }
        Ok(!row[0].starts_with('#'))
    }

    fn transfer(&mut self, line: Line<'_>, row: &StringRecord) -> Result<Transfer> {
        let columns = self.columns.get_or_insert(Column::DEFAULT.into());
        let (mut transfer, mut from, mut to) = (Transfer::default(), None, None);
        let cells = row.iter().map(|it| it.trim_matches('"')).enumerate();
        for (i, cell) in cells.filter(|(_, cell)| !cell.is_empty()) {
            let plain = plain_number(cell, self.delimiter);
            let is_bare = plain.parse::<f64>().is_ok();
            let host = || match Endpoint::new(cell) {
                Endpoint::Name(..) if is_bare => {
                    line.whole(&plain, "host's number").map(Endpoint::Number)
                }
                endpoint => Ok(endpoint),
            };
            match columns.get(i).copied().unwrap_or(Column::Other) {
                Column::Source => from = Some(host()?),
                Column::Destination => to = Some(host()?),
                Column::Size(scale) if is_bare => {
                    transfer.bytes = (line.number(&plain, "size")? * scale as f64).round() as u64;
                }
                Column::Size(_) => transfer.bytes = parse::<ByteCount>(line, &plain)?.0,
                Column::Start(own) if is_bare => {
                    transfer.start = line.time(&plain, own.or(self.unit).unwrap_or(TimeUnit::S))?;
                    self.has_bare_times |= own.or(self.unit).is_none() && !transfer.start.is_zero();
                }
                Column::Start(_) => transfer.start = parse::<Span>(line, &plain)?.0,
                Column::Dscp => match line.whole(&plain, "DSCP")? {
                    dscp @ 0..64 => transfer.dscp = Some(dscp as u8),
                    _ => return Err(line.error("there is no such DSCP", "use 0 to 63")),
                },
                Column::Rate(scale) if is_bare => {
                    let bps = line.number(&plain, "rate")? * scale as f64;
                    transfer.rate = Some(parse::<Rate>(line, &bps.to_string())?);
                }
                Column::Rate(_) => transfer.rate = Some(parse(line, &plain)?),
                Column::Other => {
                    self.traffic.remark(
                        line.number,
                        &format!("column {} means nothing in a scenario", i + 1),
                    );
                }
            }
        }
        let error =
            || line.error("this row lacks a host", "give source, destination, bytes and start");
        from.zip(to).map(|(from, to)| Transfer { from, to, ..transfer }).ok_or_else(error)
    }
}

fn parse<T: std::str::FromStr<Err = Error>>(line: Line<'_>, cell: &str) -> Result<T> {
    cell.parse().map_err(|error| line.locate(error))
}

/// Removes the separators of thousands, and makes a decimal comma a point. A comma is decimal in a
/// file whose cells are separated by semicolons.
fn plain_number(cell: &str, delimiter: char) -> String {
    let (thousands, decimal) = if delimiter == ';' { ('.', ',') } else { (',', '.') };
    let mut groups = cell.split(decimal).next().unwrap_or_default().split(thousands);
    let leads = groups.next().is_some_and(|it| it.len() <= 3 && !it.starts_with('0'));
    let is_grouped =
        leads && groups.all(|it| it.chars().take_while(char::is_ascii_digit).count() == 3);
    let kept = cell.chars().filter(|c| !(c.is_whitespace() || is_grouped && *c == thousands));
    kept.map(|c| if c == ',' { '.' } else { c }).collect()
}
