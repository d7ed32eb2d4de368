//! Formats tables for the terminal and for pages.

use super::escape::Escaped;
use std::fmt;

/// Text in aligned columns.
pub struct Table {
    rows: Vec<Vec<String>>,
    left_aligned: usize,
}

impl Table {
    /// The first `left_aligned` columns hold words, and the rest numbers.
    pub fn new(left_aligned: usize, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self { rows: Vec::new(), left_aligned };
        table.add(headings);
        table
    }

    /// Adds a row.
    pub fn add(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    /// Replaces the cells below the heading of one column.
    pub fn set_column(&mut self, column: usize, cells: impl IntoIterator<Item = String>) {
        self.rows[1..].iter_mut().zip(cells).for_each(|(row, cell)| row[column] = cell);
    }

    /// Whether the table has no rows besides its headings.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The headings, then each row.
    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
    }

    /// Writes the table as HTML.
    pub fn write_html(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<table>")?;
        for (i, row) in self.rows().iter().enumerate() {
            let cell = if i == 0 { "th" } else { "td" };
            f.write_str("<tr>")?;
            for (column, text) in row.iter().enumerate() {
                let class = if column < self.left_aligned { r#" class="words""# } else { "" };
                write!(f, "<{cell}{class}>{}</{cell}>", Escaped(text))?;
            }
            f.write_str("</tr>\n")?;
        }
        f.write_str("</table>\n")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell = |(column, text): (usize, &String)| {
            let widths =
                self.rows.iter().filter_map(|row| row.get(column)).map(|it| it.chars().count());
            let width = widths.max().unwrap_or(0);
            if column < self.left_aligned {
                format!("{text:<width$}")
            } else {
                format!("{text:>width$}")
            }
        };
        self.rows.iter().try_for_each(|row| {
            writeln!(
                f,
                "{}",
                Vec::from_iter(row.iter().enumerate().map(cell)).join("  ").trim_end()
            )
        })
    }
}
