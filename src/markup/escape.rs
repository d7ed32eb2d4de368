//! Keeps text from being read as markup.

use std::fmt::{self, Formatter, Write};

/// Text from the user, displayed with escapes so that it cannot be read as markup.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ if c.is_control() => f.write_char(' '),
            _ => f.write_char(c),
        })
    }
}

/// Escapes `text`, and sets what it has between backticks as code.
pub fn sentence(text: &str) -> String {
    let part = |(i, part)| match i % 2 {
        0 => Escaped(part).to_string(),
        _ => format!("<code>{}</code>", Escaped(part)),
    };
    text.split('`').enumerate().map(part).collect()
}
