//! Formats tables for the terminal.

use std::fmt;

/// Text in aligned columns.
pub struct Table {
    rows: Vec<Vec<String>>,
    pub(super) left_aligned: usize,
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

    /// Whether the table has no rows besides its headings.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The headings, then each row.
    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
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
