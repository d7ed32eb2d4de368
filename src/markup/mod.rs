//! What the programs' reports share: tables, the style of a page, and the parts of a plot.

mod escape;
pub mod svg;
mod table;

pub use escape::{Escaped, sentence};
pub use table::Table;

use std::fmt::{self, Formatter};

const STYLE: &str = "body{font:15px/1.5 sans-serif;color:#1a202c;max-width:1240px;margin:2em auto;padding:0 1em}\
h1{font-size:1.4em;margin-bottom:0}h2{font-size:1.1em;margin:1.6em 0 .4em}svg{max-width:100%}\
table{border-collapse:collapse;margin:1em 0;display:block;overflow-x:auto}\
th,td{padding:.2em .5em;font-size:14px;text-align:right;border-bottom:1px solid #dde1e6}td{white-space:nowrap}\
.words{text-align:left}pre{background:#f3f5f8;padding:.8em;overflow-x:auto}dt{font-weight:bold}\
dl{display:grid;grid-template-columns:max-content auto;gap:.1em 1em}dd{margin:0}\
.verdict{font-size:1.15em;background:#ebf4ff;border-left:4px solid #2b6cb0;padding:.6em 1em}\
.warning{color:#9b2c2c}.note{color:#4a5568}";

/// Begins a page that needs no other file and runs no script. It ends with `</html>`.
pub fn begin_page(f: &mut Formatter<'_>, title: &str) -> fmt::Result {
    let title = Escaped(title);
    f.write_str(r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
    writeln!(f, r#"<meta name="viewport" content="width=device-width">"#)?;
    writeln!(f, "<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>")
}
