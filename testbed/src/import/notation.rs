//! Tells how a column of a table writes its numbers: as `1,234.5` or as `1.234,5`.

use super::lines::Line;
use clap::ValueEnum;
use spillway::Result;

/// The decimal mark. The other one may separate thousands.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Decimal {
    Point,
    Comma,
}

/// What the cells of one column show.
#[derive(Clone, Copy)]
pub(super) enum Evidence<'a> {
    /// Every cell means the same with either mark.
    None,
    /// This cell, such as `1.125`, has two meanings, and no other decides between them.
    Unclear(Line<'a>, &'a str),
    /// A cell on this line can be read only with this mark.
    Shows(Line<'a>, Decimal),
}

impl Decimal {
    /// The cell with a decimal point and no separators, if it can be read with this mark. What
    /// follows the number, such as a unit, is kept.
    pub fn plain(self, cell: &str) -> Option<String> {
        let (decimal, thousands) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let cell = cell.replace(|c: char| c.is_whitespace() || "'’".contains(c), "");
        let (number, rest) = cell.split_at(cell.find(char::is_alphabetic).unwrap_or(cell.len()));
        let (whole, fraction) = number.split_once(decimal).unwrap_or((number, ""));
        let is_grouped = match Vec::from_iter(whole.split(thousands))[..] {
            // In India, the groups before the last have two digits.
            [first, ref middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && middle.iter().all(|it| matches!(it.len(), 2 | 3))
                    && last.len() == 3
                    && !rest.starts_with(['e', 'E'])
            }
            _ => true,
        };
        let point = if fraction.is_empty() { "" } else { "." };
        (is_grouped && !fraction.contains(['.', ',']))
            .then(|| format!("{}{point}{fraction}{rest}", whole.replace(thousands, "")))
    }
}

impl<'a> Evidence<'a> {
    /// Takes in the column's next cell, and refuses one that contradicts an earlier cell.
    pub fn add(&mut self, line: Line<'a>, cell: &'a str) -> Result<()> {
        let shown = match [Decimal::Point, Decimal::Comma].map(|it| it.plain(cell)) {
            [Some(_), None] => Decimal::Point,
            [None, Some(_)] => Decimal::Comma,
            [point, comma] => {
                if point != comma && matches!(self, Self::None) {
                    *self = Self::Unclear(line, cell);
                }
                return Ok(());
            }
        };
        match *self {
            Self::Shows(earlier, other) if other != shown => Err(line.error(
                format!("{cell:?} has another decimal mark than line {}", earlier.number),
                "write all the numbers of a column in one way",
            )),
            Self::Shows(..) => Ok(()),
            _ => {
                *self = Self::Shows(line, shown);
                Ok(())
            }
        }
    }

    /// The column's mark. If its own cells leave that open, the other `columns` decide. Failing that,
    /// a column that `is_whole` has no decimals, and a file has the `usual` mark of its delimiter.
    pub fn decide(
        self,
        columns: &[Self],
        is_whole: bool,
        usual: Option<Decimal>,
    ) -> Result<Decimal> {
        let (line, cell) = match self {
            Self::None => return Ok(Decimal::Point),
            Self::Shows(_, mark) => return Ok(mark),
            Self::Unclear(line, cell) => (line, cell),
        };
        let is_shown =
            |mark| columns.iter().any(|it| matches!(it, Self::Shows(_, it) if *it == mark));
        let (own, other) = match cell.contains('.') {
            true => (Decimal::Point, Decimal::Comma),
            false => (Decimal::Comma, Decimal::Point),
        };
        match (is_shown(own), is_shown(other)) {
            (true, false) => Ok(own),
            (false, true) => Ok(other),
            _ if is_whole && !cell.contains(char::is_alphabetic) => Ok(other),
            (false, false) if usual == Some(own) => Ok(own),
            _ => {
                let [a, b] = [own, other].map(|it| it.plain(cell).unwrap_or_default());
                let fix = "name the decimal mark, with --decimal point or --decimal comma";
                Err(line.error(format!("{cell:?} may mean {a} or {b}"), fix))
            }
        }
    }
}
